// A timeline's events, in the rows in which they are drawn.

/** @import { Kind, TimelineData, TrackData } from '../data.js' */
/** @import { Span } from './view.js' */
import { chooseHues } from '../colours.js';
import { readNames } from '../names.js';

export const AXIS_HEIGHT = 22;
export const ROW_HEIGHT = 20;
/** Events that overlap more deeply than this share a track's last row. */
const MAX_ROWS = 500;
/** The names that stand in for a wait's function when its stack was not read. */
const UNKNOWN_PLACES = ['[waits too brief to place]', '[Python that was not read]'];

/**
 * An event, or a slice of time whose short events are merged.
 * @typedef {object} Item
 * @property {number} from
 * @property {number} to
 * @property {number} name For a slice, that of its longest event.
 * @property {Row} row
 * @property {number} detail Counted from 1.
 * @property {{count: number, busy: number}} [merged]
 * @property {Launch | 'left out'} [launch]
 * @property {Item} [parent] For a call or a region, the innermost one of its track that it is inside.
 */

/** @typedef {Span & {site: number}} Launch The call that launched some work. */
/** @typedef {{track: Track, items: Item[], y: number}} Row The items are in order of time. */

/**
 * @typedef {object} Track
 * @property {TrackData} data
 * @property {Row[]} rows What is nested, or overlaps, is on a lower row. Slices are on the last.
 * @property {Item[]} events In order of their starts.
 * @property {Item[]} slices
 */

/**
 * The place of the last item that starts by `ns`, or -1.
 * @type {(items: Span[], ns: number) => number}
 */
export const lastBegun = (items, ns) => {
  let low = -1;
  let high = items.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (items[middle].from <= ns) low = middle;
    else high = middle;
  }
  return low;
};

/**
 * Those of a row's items that have some time in `span`.
 * @type {(items: Item[], span: Span) => Item[]}
 */
export const itemsIn = (items, { from, to }) =>
  items
    .slice(Math.max(lastBegun(items, from), 0), lastBegun(items, to) + 1)
    .filter(item => item.to > from && item.from < to);

/** @type {(track: Track, start: number) => void} */
const addEvents = (track, start) => {
  const { events, launches, kind } = track.data;
  const isSampled = kind === 'samples' || kind === 'waits';
  for (let at = 0, launchAt = 0, from = start; at < events.length; at += 4) {
    from += events[at];
    const to = from + events[at + 1];
    const name = events[at + 2];
    const detail = events[at + 3];
    const last = track.events.at(-1);
    // Samples in one function, and the pieces of one wait, are drawn as one.
    if (
      isSampled &&
      last?.name === name &&
      last.detail === detail &&
      from - last.to < (kind === 'waits' ? 1 : (to - from) / 2)
    ) {
      last.to = Math.max(last.to, to);
      continue;
    }
    const free = kind === 'samples' ? 0 : track.rows.findIndex(row => row.items[row.items.length - 1].to <= from);
    const depth = free < 0 ? Math.min(track.rows.length, MAX_ROWS - 1) : free;
    track.rows[depth] ??= { track, items: [], y: 0 };
    /** @type {Item} */
    const item = { from, to, name, row: track.rows[depth], detail, launch: undefined };
    const site = launches[launchAt++];
    if (site < 0) item.launch = 'left out';
    if (site > 0) {
      const called = from - launches[launchAt++];
      item.launch = { site: site - 1, from: called, to: called + launches[launchAt++] };
    }
    item.row.items.push(item);
    track.events.push(item);
  }
};

/** @type {(track: Track, start: number) => void} */
const addSlices = (track, start) => {
  const { slices } = track.data;
  const row = { track, items: track.slices, y: 0 };
  for (let at = 0, from = start; at < slices.length; at += 5) {
    from += slices[at];
    const merged = { count: slices[at + 3], busy: slices[at + 4] };
    row.items.push({ from, to: from + slices[at + 1], name: slices[at + 2], row, detail: 0, merged });
  }
  if (slices.length) track.rows.push(row);
};

/** @type {(track: Track) => void} */
const findParents = ({ events }) => {
  /** @type {Item | undefined} */
  let parent;
  for (const item of events.toSorted((a, b) => a.from - b.from || b.to - a.to)) {
    while (parent && parent.to <= item.from) parent = parent.parent;
    item.parent = parent;
    parent = item;
  }
};

export class Tracks {
  /** @param {TimelineData} data */
  constructor(data) {
    this.data = data;
    this.names = readNames(data.names);
    this.stems = new Map(data.stems);
    this.all = data.tracks.map(trackData => {
      /** @type {Track} */
      const track = { data: trackData, rows: [], events: [], slices: [] };
      addEvents(track, data.start);
      addSlices(track, data.start);
      if (trackData.thread && ['calls', 'regions'].includes(trackData.kind)) findParents(track);
      return track;
    });
    this.rows = this.all.flatMap(track => track.rows);
    this.hues = chooseHues(
      this.names,
      this.rows.map(row => row.items),
    );
    /** @type {{text: string, y: number}[]} */
    this.headings = [];
    this.height = AXIS_HEIGHT;
    this.layOut();
  }

  layOut() {
    const hasSeveral = this.all.some(track => track.data.process !== this.all[0].data.process);
    for (const [place, { data, rows }] of this.all.entries()) {
      const above = this.all[place - 1]?.data;
      if (hasSeveral && above?.process !== data.process) {
        this.headings.push({ text: this.data.processes[data.process], y: this.height });
        this.height += ROW_HEIGHT;
      }
      this.height += above?.owner === data.owner ? 2 : 6;
      for (const row of rows) {
        row.y = this.height;
        this.height += ROW_HEIGHT;
      }
    }
    this.height += 4;
  }

  /**
   * The name under which tables count the events that are called `name`.
   * @param {number} name
   */
  stemOf(name) {
    return this.stems.get(name) ?? name;
  }

  /**
   * What a wait was for, and its function if that is known. Other events give nothing.
   * @param {Item} item
   */
  waitOf({ name, detail, row }) {
    const awaited = row.track.data.kind === 'waits' && this.data.details[detail - 1]?.[0];
    if (!awaited) return undefined;
    const { short, whole } = this.names[name];
    return { awaited: this.data.texts[awaited[1]], place: UNKNOWN_PLACES.includes(whole) ? undefined : short };
  }

  /**
   * Whether the regions around `item` are exactly `parents`.
   * @param {Item} item
   * @param {string[]} parents Their whole names, the innermost first.
   */
  isInside(item, parents) {
    let { parent } = item;
    for (const whole of parents) {
      if (!parent || this.names[this.stemOf(parent.name)].whole !== whole) return false;
      parent = parent.parent;
    }
    return !parent;
  }

  /** Whether the page's window begins after the run did, and so leaves out earlier launches. */
  get lacksStart() {
    return Boolean(this.data.window[0]);
  }

  /**
   * The track of this `kind` of the thread that launched `work`.
   * @param {Item} work
   * @param {Kind} kind
   */
  launchersTrack({ launch, row }, kind) {
    if (typeof launch !== 'object') return undefined;
    const [, thread] = this.data.sites[launch.site];
    const { process } = row.track.data;
    return this.all.find(({ data }) => data.process === process && data.thread === thread && data.kind === kind);
  }

  /**
   * The call that launched `work`, or the slice into which that call is merged.
   * @param {Item} work
   */
  callOf(work) {
    const { launch } = work;
    const track = this.launchersTrack(work, 'calls');
    if (typeof launch !== 'object' || !track) return undefined;
    for (let at = lastBegun(track.events, launch.from); track.events[at]?.from === launch.from; at--) {
      if (track.events[at].to === launch.to) return track.events[at];
    }
    return /** @type {Item | undefined} */ (track.slices[lastBegun(track.slices, launch.from)]);
  }

  /**
   * The kernels and copies that `call` launched, as far as they are not merged.
   * @param {Item} call
   */
  workOf(call) {
    const { process, kind } = call.row.track.data;
    if (kind !== 'calls' || call.merged) return [];
    const isIts = (/** @type {Item} */ work) =>
      typeof work.launch === 'object' && work.launch.from === call.from && this.callOf(work) === call;
    return this.all.flatMap(({ data, events }) => (data.gpu && data.process === process ? events.filter(isIts) : []));
  }
}
