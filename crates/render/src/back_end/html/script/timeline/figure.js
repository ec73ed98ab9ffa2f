// A timeline: what is chosen on it, its search, and its keys.

/** @import { Kind, TimelineData } from '../data.js' */
/** @import { Child } from '../dom.js' */
/** @import { FlameGraph } from '../flame/graph.js' */
/** @import { Gap } from './gaps.js' */
/** @import { Marks } from './painter.js' */
/** @import { Item } from './tracks.js' */
/** @import { Span, View } from './view.js' */
import { button, element, fill, listenForKeys, note, one } from '../dom.js';
import { Finder } from '../finder.js';
import { addCopyButtons, nameHas } from '../names.js';
import { Surface } from '../surface.js';
import { duration, moment } from '../units.js';
import { gapCaption, itemCaption } from './captions.js';
import { gapAt, gapFrom } from './gaps.js';
import { acrossRows, alongRow, firstInView } from './moves.js';
import { Painter } from './painter.js';
import { listenToPointer } from './pointer.js';
import { StretchPanel } from './stretch.js';
import { AXIS_HEIGHT, ROW_HEIGHT, Tracks } from './tracks.js';

const TIMELINE_HINT =
  "Click an event, or a gap in a GPU's work. Drag over a stretch to sum it up. Ctrl+wheel zooms, and Shift+drag pans.";
/** A match that is narrower than this many pixels is zoomed to. */
const LEGIBLE_PIXELS = 6;
/** A graph's launch can have thousands of kernels, whose lines would hide all else. */
const MAX_LAUNCH_LINES = 50;

export class Timeline {
  /**
   * @param {HTMLElement} figure
   * @param {TimelineData} data
   * @param {{view: View, flames: FlameGraph[], share: number}} page
   */
  constructor(figure, data, { view, flames, share }) {
    this.figure = figure;
    this.view = view;
    this.tracks = new Tracks(data);
    this.surface = new Surface(figure, () => this.paint());
    this.painter = new Painter(this.surface, this.tracks, view, share);
    this.panel = new StretchPanel(one(figure, '.stretch', HTMLElement), this.tracks, flames);
    /** @type {Marks} */
    this.marks = {};
    /** @type {((item: Item) => boolean) | undefined} */
    this.isWanted = undefined;
    /** @type {Finder<Item>} */
    this.finder = new Finder(
      figure,
      text => this.searchFor(text),
      item => this.visit(item),
    );
    const keys = one(figure, '.keys', HTMLButtonElement);
    keys.addEventListener('click', () => {
      const isHidden = one(figure, '.key-list', HTMLElement).toggleAttribute('hidden');
      keys.setAttribute('aria-expanded', String(!isHidden));
    });
    view.addEventListener('change', () => this.paint());
    listenForKeys(figure, this.surface.canvas, key => this.press(key));
    listenToPointer(this);
    this.chooseItem(undefined);
  }

  /** @returns {Span | undefined} */
  get choice() {
    return this.marks.item ?? this.marks.stretch;
  }

  paint() {
    this.painter.paint(this.marks, this.isWanted);
  }

  /**
   * @param {Marks} marks
   * @param {Child[]} caption
   */
  mark(marks, caption) {
    this.marks = marks;
    fill(this.surface.caption, caption);
    addCopyButtons(this.surface.caption);
    this.paint();
  }

  /**
   * A button in the caption. The caption may be replaced, so the focus goes back to the canvas.
   * @param {string} label
   * @param {string} key
   */
  action(label, key) {
    return button(label, () => {
      this.surface.canvas.focus({ preventScroll: true });
      this.press(key);
    });
  }

  /**
   * A stretch that is summed up stays, so that its rows can be looked into. Choosing nothing clears it.
   * @param {Item | undefined} item
   */
  chooseItem(item) {
    if (!item) {
      this.panel.show(undefined);
      this.mark({}, [note(TIMELINE_HINT)]);
      return;
    }
    const work = this.tracks.workOf(item);
    const hasCall = Boolean(this.tracks.callOf(item));
    const actions = [
      this.action('Zoom to it', 'Enter'),
      hasCall && this.action('Go to its launch', 'l'),
      work.length > 0 && this.action('Go to its work', 'l'),
      this.action('Sum up', 's'),
    ];
    const marks = { item, work: hasCall ? [item] : work.slice(0, MAX_LAUNCH_LINES), stretch: this.marks.stretch };
    this.mark(marks, itemCaption(this.tracks, item, work, actions));
  }

  /** @param {Gap} gap */
  chooseGap(gap) {
    const work = gap.next ? [gap.next] : [];
    this.mark({ gap, work, stretch: gap }, gapCaption(this.tracks, gap, [this.action('Zoom to it', 'Enter')]));
    this.panel.show(gap);
  }

  /** @param {Span} span */
  chooseStretch({ from, to }) {
    const words = `A stretch of ${duration(to - from)} from ${moment(from, (to - from) / 100)}. Its figures are below. `;
    const actions = [this.action('Zoom to it', 'Enter'), this.action('Clear', 'Escape')];
    this.mark({ stretch: { from, to } }, [element('p', {}, words, ...actions)]);
    this.panel.show({ from, to });
  }

  /**
   * Zooms to a stretch that a table or a chart names. If it is a gap, it comes with its causes.
   * @param {Span} span
   */
  showStretch(span) {
    const listed = this.tracks.data.gaps.find(gap => gap.from === span.from && gap.to === span.to);
    const track = listed && this.tracks.all.find(({ data }) => data.gpu === listed.gpu);
    const gap = track && gapAt(this.tracks, track, (span.from + span.to) / 2);
    if (gap) this.chooseGap(gap);
    else this.chooseStretch(span);
    this.view.fit(span);
    // The GPU goes to the top, under its process's heading, since the threads that feed it are below it.
    if (track) this.surface.frame.scrollTop = track.rows[0].y - AXIS_HEIGHT - ROW_HEIGHT - 6;
    // The stretch's figures are below the timeline.
    this.surface.stage.scrollIntoView({ block: 'start' });
    this.surface.canvas.focus({ preventScroll: true });
  }

  /**
   * @param {((item: Item) => boolean) | undefined} isWanted
   * @param {string} [scope] Words for where the matches have to be.
   */
  search(isWanted, scope = '') {
    this.isWanted = isWanted;
    const matches = isWanted ? this.tracks.rows.flatMap(row => row.items.filter(isWanted)) : [];
    const isPartial = this.tracks.data.lacksEvents || this.tracks.all.some(track => track.slices.length > 0);
    this.finder.offer(
      matches.sort((a, b) => a.from - b.from),
      `${scope}${isPartial ? ', among the events that are drawn' : ''}`,
    );
    this.paint();
  }

  /** @param {string} lowerCaseText */
  searchFor(lowerCaseText) {
    const isMatch = this.tracks.names.map(name => nameHas(name, lowerCaseText));
    this.search(lowerCaseText ? item => isMatch[item.name] : undefined);
  }

  /**
   * Searches for the events of one row of a table, and visits the first.
   * @param {string} whole Their name.
   * @param {Kind | undefined} kind
   * @param {{during?: Span, parents?: string[]}} where The parents are those of a row in the tree of regions.
   */
  find(whole, kind, { during, parents }) {
    const { names } = this.tracks;
    const isMatch = names.map((name, place) => [name, names[this.tracks.stemOf(place)]].some(it => it.whole === whole));
    this.finder.input.value = whole;
    const isNamed = (/** @type {Item} */ { name, row, from, to }) =>
      isMatch[name] &&
      (kind ?? row.track.data.kind) === row.track.data.kind &&
      (!during || (from < during.to && (to > during.from || from === during.from)));
    if (parents) {
      const scope = parents.length ? ` in ${parents[0]}` : '';
      this.search(item => isNamed(item) && this.tracks.isInside(item, parents), scope);
    }
    // A merged event has no known parents, so the name alone may be all that there is to go by.
    if (!parents || this.finder.matches.length === 0) this.search(isNamed, parents ? ' under any parent' : '');
    this.finder.step(1);
    this.surface.reveal();
    this.finder.input.focus({ preventScroll: true });
  }

  /**
   * Chooses `item`, and brings it and its caption into view.
   * @param {Item | undefined} item
   */
  moveTo(item) {
    if (item) {
      this.chooseItem(item);
      this.view.bringIn(item);
    }
    this.surface.reveal(item?.row.y);
  }

  /**
   * Moves to `item`, and zooms in if it is too narrow to see.
   * @param {Item} item
   */
  visit(item) {
    const length = item.to - item.from;
    if (length > 0 && length < LEGIBLE_PIXELS * this.painter.pixelNs)
      this.view.show(item.from - 10 * length, item.to + 10 * length);
    // What launched it, or is inside it, is further down.
    const { frame, top, height } = this.surface;
    if (item.row.y > top + height - ROW_HEIGHT) frame.scrollTop = item.row.y - 3 * ROW_HEIGHT;
    this.moveTo(item);
  }

  /** @param {number} factor */
  zoom(factor) {
    const about = this.choice ?? this.view;
    this.view.bringIn(about);
    this.view.zoom(factor, this.view.middleOf(about));
  }

  /** @param {Item} item */
  followLaunch(item) {
    const other = this.tracks.callOf(item) ?? this.tracks.workOf(item).at(0);
    if (!other) return;
    const both = { from: Math.min(item.from, other.from), to: Math.max(item.to, other.to) };
    const isHard =
      both.from < this.view.from || both.to > this.view.to || both.to - both.from < 40 * this.painter.pixelNs;
    if (isHard) this.view.fit(both);
    this.moveTo(other);
  }

  /** Chooses the gap after the choice, or the first in view. A thread's event stands for its process's GPU. */
  chooseNextGap() {
    const { tracks, view, surface } = this;
    const { item, gap } = this.marks;
    const own = item?.row.track ?? gap?.track;
    const track = own?.data.gpu
      ? own
      : tracks.all.find(({ data }) => data.gpu && (!own || data.process === own.data.process));
    const ns = this.choice?.to ?? Math.max(view.from, tracks.data.start);
    // After a kernel, a gap in its own queue counts too, though the GPU may have other work then.
    const adjoining = item && gapAt(tracks, item.row.track, ns);
    const next = adjoining && adjoining.to > ns ? adjoining : track && gapFrom(tracks, track, ns);
    if (next) {
      this.chooseGap(next);
      view.bringIn(next);
    } else if (!surface.caption.querySelector('.no-gap')) {
      surface.caption.prepend(element('p', { class: 'note no-gap' }, "There is no later gap in a GPU's work."));
    }
    surface.reveal(next?.track.rows[0].y);
  }

  /** @param {string} key */
  press(key) {
    const { view, tracks, choice } = this;
    const { item, gap } = this.marks;
    /** @type {(from: (item: Item) => Item | undefined) => void} */
    const move = from => this.moveTo(item ? from(item) : (gap?.next ?? firstInView(tracks.rows, view)));
    /** @type {Record<string, (() => unknown) | undefined>} */
    const actions = {
      '+': () => this.zoom(0.5),
      '=': () => this.zoom(0.5),
      '-': () => this.zoom(2),
      0: () => view.show(view.start, view.end),
      ArrowLeft: () => view.pan(-view.length / 8),
      ArrowRight: () => view.pan(view.length / 8),
      ArrowUp: () => move(from => acrossRows(tracks, view, from, -1)),
      ArrowDown: () => move(from => acrossRows(tracks, view, from, 1)),
      '[': () => move(from => alongRow(from, -1)),
      ']': () => move(from => alongRow(from, 1)),
      Enter: () => choice && view.fit(choice),
      l: () => item && this.followLaunch(item),
      g: () => this.chooseNextGap(),
      s: () => this.chooseStretch(choice ?? { from: Math.round(view.from), to: Math.round(view.to) }),
      '/': () => this.finder.input.select(),
      Escape: () => this.chooseItem(undefined),
    };
    actions[key]?.();
    return key in actions;
  }
}
