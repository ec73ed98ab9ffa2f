// Drawing a timeline.

/** @import { Surface } from '../surface.js' */
/** @import { Gap } from './gaps.js' */
/** @import { Item, Row, Tracks } from './tracks.js' */
/** @import { Span, View } from './view.js' */
import { clamp, duration, moment, roundStep } from '../units.js';
import { itemLabel } from './captions.js';
import { AXIS_HEIGHT, lastBegun, ROW_HEIGHT } from './tracks.js';

const BOX_HEIGHT = ROW_HEIGHT - 1;
const KIND_WIDTH = 74;
const THIN_PIXELS = 3;

/**
 * What is marked on a timeline.
 * @typedef {object} Marks
 * @property {Item} [item]
 * @property {Item[]} [work] The kernels and copies whose launches are drawn.
 * @property {Gap} [gap]
 * @property {Span} [stretch]
 */

export class Painter {
  /**
   * @param {Surface} surface
   * @param {Tracks} tracks
   * @param {View} view
   * @param {number} share The part of the window that the timeline may take.
   */
  constructor(surface, tracks, view, share) {
    this.surface = surface;
    this.tracks = tracks;
    this.view = view;
    this.share = share;
  }

  /** Where the labels end and the events begin. */
  get left() {
    return Math.min(230, Math.floor(this.surface.width / 3));
  }

  get pixelNs() {
    return this.view.length / (this.surface.width - this.left);
  }

  /** @param {number} ns */
  x(ns) {
    return this.left + (ns - this.view.from) / this.pixelNs;
  }

  /** @param {number} x */
  time(x) {
    return this.view.from + (x - this.left) * this.pixelNs;
  }

  /**
   * The left end and the width of `span`, cut off a little outside the view.
   * @param {Span} span
   */
  extent({ from, to }) {
    const [start, end] = [from, to].map(ns => clamp(this.x(ns), this.left - 9, this.surface.width + 9));
    return [start, end - start];
  }

  /**
   * @param {Marks} marks
   * @param {((item: Item) => boolean) | undefined} isWanted During a search, the others fade.
   */
  paint(marks, isWanted) {
    const { surface, tracks, view } = this;
    surface.clear(tracks.height, this.share);
    const { pen, palette, top } = surface;
    const fills = tracks.hues.map(palette.fill);
    const thinFills = tracks.hues.map(palette.thinFill);
    const thinNs = THIN_PIXELS * this.pixelNs;
    const colourOf = (/** @type {Item} */ item) => {
      if (isWanted && !isWanted(item)) return palette.faded;
      return (item.merged || item.to - item.from < thinNs ? thinFills : fills)[item.name];
    };
    const rows = tracks.rows.filter(row => row.y + ROW_HEIGHT > top + AXIS_HEIGHT && row.y < top + surface.height);
    pen.translate(0, -top);
    this.paintLabels(rows);
    pen.save();
    pen.beginPath();
    pen.rect(this.left, top, surface.width, surface.height);
    pen.clip();
    for (const row of rows) this.paintRow(row, colourOf, Boolean(isWanted));
    this.paintMarks(marks);
    pen.restore();
    pen.translate(0, top);
    this.paintAxis(marks.stretch);
    surface.canvas.dataset.view = `${Math.round(view.from)} ${Math.round(view.to)}`;
  }

  /** @param {Row[]} rows Those in view. The first that is whole always says whose it is. */
  paintLabels(rows) {
    const { surface, left } = this;
    for (const { text, y } of this.tracks.headings) surface.write(text, 0, y + 15, surface.width);
    const whole = rows.filter(row => row.y >= surface.top + AXIS_HEIGHT - 4);
    for (const [place, { track, y }] of whole.entries()) {
      const above = whole[place - 1]?.track.data;
      const { owner, label, process } = track.data;
      if (above?.owner !== owner || above.process !== process) surface.write(owner, 0, y + 10, left - KIND_WIDTH);
      if (above !== track.data) surface.write(label, left - KIND_WIDTH, y + 10, KIND_WIDTH, surface.palette.soft);
    }
  }

  /**
   * Whatever is narrower than a pixel shares that pixel, which is as high as they fill it.
   * @param {Row} row
   * @param {(item: Item) => string} colourOf
   * @param {boolean} isSearching A match then fills its pixel, however short it is.
   */
  paintRow({ items, y }, colourOf, isSearching) {
    const { surface, view, pixelNs, left } = this;
    const { accent, faded, track } = surface.palette;
    surface.box(track, left, y, surface.width, BOX_HEIGHT);
    /** @type {(colour: string, x: number, width: number, share: number) => void} */
    const bar = (colour, x, width, share) => {
      const height = clamp(BOX_HEIGHT * share, 5, BOX_HEIGHT);
      surface.box(colour, x, y + BOX_HEIGHT - height, width, height);
    };
    let pixel = { x: -1, busy: 0, longest: -1, colour: track };
    const flush = () => {
      if (isSearching && pixel.colour !== faded) bar(accent, pixel.x, 1, 1);
      else bar(pixel.colour, pixel.x, 1, pixel.busy / pixelNs);
    };
    for (let at = Math.max(lastBegun(items, view.from), 0); items[at]?.from <= view.to; at++) {
      const item = items[at];
      const length = item.to - item.from;
      const busy = item.merged?.busy ?? length;
      const colour = colourOf(item);
      if (item.to < view.from) continue;
      const x = Math.max(left, left + (item.from - view.from) / pixelNs);
      if (length >= pixelNs) {
        const width = Math.min(this.x(item.to), surface.width + 1) - x;
        // The slit tells apart two events of one name.
        bar(colour, x, width - (width > 3 && !item.merged ? 1 : 0), busy / length);
        if (!item.merged && width > 12)
          surface.write(itemLabel(this.tracks, item, surface.roomIn(width)), x, y + 10, width);
        continue;
      }
      if (pixel.x !== Math.floor(x)) {
        flush();
        pixel = { x: Math.floor(x), busy: 0, longest: -1, colour };
      }
      pixel.busy += busy;
      const claim = colour === faded ? -1 : busy;
      if (claim > pixel.longest) {
        pixel.longest = claim;
        pixel.colour = colour;
      }
    }
    flush();
  }

  /** @param {Marks} marks */
  paintMarks({ item, work = [], gap, stretch }) {
    const { surface, tracks } = this;
    const { pen, palette } = surface;
    /** @type {(span: Span, y: number, colour: string) => void} */
    const frame = (span, y, colour) => {
      const [x, width] = this.extent(span);
      surface.outline(colour, x, y, Math.max(width, 1), BOX_HEIGHT);
    };
    if (stretch) {
      const [x, width] = this.extent(stretch);
      pen.globalAlpha = 0.1;
      surface.box(palette.accent, x, 0, width, tracks.height);
      pen.globalAlpha = 1;
      for (const edge of [x, x + width - 1]) surface.box(palette.accent, edge, 0, 1, tracks.height);
    }
    if (gap) frame(gap, gap.track.rows[0].y, palette.ink);
    for (const launched of work) {
      const { launch, row } = launched;
      const callRow = tracks.callOf(launched)?.row;
      if (typeof launch !== 'object' || !callRow) continue;
      frame(launch, callRow.y, palette.accent);
      frame(launched, row.y, palette.accent);
      // A canvas loses precision on a line to a point far outside it.
      const [start, end] = [launch.from, launched.from].map(ns => clamp(this.x(ns), -1e5, 1e5));
      pen.beginPath();
      pen.moveTo(start, callRow.y);
      pen.lineTo(end, row.y + BOX_HEIGHT);
      pen.lineWidth = 1.5;
      pen.stroke();
    }
    if (item) frame(item, item.row.y, palette.ink);
  }

  /** @param {Span | undefined} stretch */
  paintAxis(stretch) {
    const { surface, view } = this;
    const { card, soft, accent } = surface.palette;
    surface.box(card, 0, 0, surface.width, AXIS_HEIGHT);
    // The rows at the top would not say whose they are once their heading is scrolled away.
    const heading = this.tracks.headings.findLast(({ y }) => y <= surface.top + AXIS_HEIGHT + ROW_HEIGHT / 2);
    const isHidden = heading && heading.y + ROW_HEIGHT / 2 < surface.top + AXIS_HEIGHT;
    const whose = isHidden ? `${heading.text.split(' · ')[0]} · ` : '';
    surface.write(`${whose}${duration(view.length)} in view`, 0, 11, this.left, soft);
    const step = Math.max(1, roundStep(110 * this.pixelNs));
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
      const x = Math.round(this.x(tick * step));
      const label = tick ? moment(tick * step, step) : '0';
      surface.box(soft, x, 4, 1, AXIS_HEIGHT - 4);
      if (x + 4 + label.length * surface.letterWidth < surface.width) surface.write(label, x + 1, 11, Infinity, soft);
    }
    if (!stretch || !view.overlaps(stretch)) return;
    const label = `↔ ${duration(stretch.to - stretch.from)}`;
    const width = label.length * surface.letterWidth + 7;
    const x = clamp(this.x(view.middleOf(stretch)) - width / 2, this.left, surface.width - width);
    surface.box(accent, x, 2, width, AXIS_HEIGHT - 4);
    surface.write(label, x, 11, Infinity, card);
  }
}
