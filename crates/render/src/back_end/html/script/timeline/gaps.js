// The gaps in a GPU's work, and what the launching thread did in them.

/** @import { Item, Track, Tracks } from './tracks.js' */
/** @import { Span } from './view.js' */
import { itemsIn } from './tracks.js';

/**
 * @typedef {object} Gap
 * @property {number} from
 * @property {number} to
 * @property {Track} track
 * @property {boolean} isOfGpu If not, only this track is empty.
 * @property {boolean} isRough Whether merged events hide an edge of it.
 * @property {Item | undefined} next The work that ended it.
 * @property {[string, number][]} [causes] Those that the report gives, if it lists this gap.
 */

/** @type {(tracks: Track[], ns: number, whole: Span) => Omit<Gap, 'track' | 'isOfGpu'> | undefined} */
const emptyAround = (tracks, ns, whole) => {
  /** @type {Item | undefined} */
  let last;
  /** @type {Item | undefined} */
  let next;
  for (const item of tracks.flatMap(track => track.events.concat(track.slices))) {
    if (item.from <= ns && ns < item.to) return undefined;
    if (item.to <= ns && item.to > (last?.to ?? -Infinity)) last = item;
    if (item.from > ns && item.from < (next?.from ?? Infinity)) next = item;
  }
  return {
    from: last?.to ?? whole.from,
    to: next?.from ?? whole.to,
    next,
    isRough: Boolean(last?.merged || next?.merged),
  };
};

/**
 * The gap that a GPU's `track` has at `ns`. It is the whole GPU's, if that has no work then.
 * @type {(tracks: Tracks, track: Track, ns: number) => Gap | undefined}
 */
export const gapAt = (tracks, track, ns) => {
  const { start, end, gaps } = tracks.data;
  const { gpu } = track.data;
  const whole = { from: start, to: end };
  if (!gpu || ns < start || ns > end) return undefined;
  const ofGpu = emptyAround(
    tracks.all.filter(other => other.data.gpu === gpu),
    ns,
    whole,
  );
  const listed = gaps.find(gap => gap.gpu === gpu && gap.from <= ns && ns < gap.to);
  if (listed) return { ...listed, track, isOfGpu: true, isRough: false, next: ofGpu?.next };
  const found = ofGpu ?? emptyAround([track], ns, whole);
  return found && { ...found, track, isOfGpu: Boolean(ofGpu) };
};

/**
 * Gives `spend` the time that `items` have in `spans`, and returns the rest of the spans.
 * @type {(spans: Span[], items: Item[], spend: (item: Item, ns: number) => void) => Span[]}
 */
const takeOut = (spans, items, spend) =>
  spans.flatMap(span => {
    const rest = [];
    let reached = span.from;
    for (const item of itemsIn(items, span)) {
      if (item.from > reached) rest.push({ from: reached, to: item.from });
      const end = Math.max(reached, Math.min(item.to, span.to));
      spend(item, end - Math.max(item.from, reached));
      reached = end;
    }
    return reached < span.to ? [...rest, { from: reached, to: span.to }] : rest;
  });

/** @typedef {{causes: [string, number][], remark?: string}} Explanation */

/**
 * As in the report, a gap is put down to the thread that launched the work which ended it, until that
 * launch returned.
 * @type {(tracks: Tracks, gap: Gap) => Explanation}
 */
export const explainGap = (tracks, { from, to, next, causes, isRough }) => {
  if (causes) return { causes };
  const unknown = (/** @type {string} */ why) => ({ causes: [], remark: `Its cause is not known here: ${why}.` });
  if (!next) return unknown('no work came after it');
  if (isRough) return unknown('the work around it is merged. A report on this stretch gives it');
  if (!next.launch) return unknown('the launch of the next work was not traced');
  const [calls, regions, samples, waits] = /** @type {const} */ (['calls', 'regions', 'samples', 'waits']).map(kind =>
    tracks.launchersTrack(next, kind),
  );
  const host = { from, to: Math.max(from, Math.min(typeof next.launch === 'object' ? next.launch.to : to, to)) };
  if (!calls || [calls, regions].some(track => track && itemsIn(track.slices, host).length > 0)) {
    return unknown("the launching thread's events are merged or left out. A report on this stretch gives it");
  }
  const spent = new Map([['not late: the next work was already queued', to - host.to]]);
  /** @type {(words: string, ns: number) => void} */
  const add = (words, ns) => void spent.set(words, (spent.get(words) ?? 0) + ns);
  const nameOf = (/** @type {Item} */ item) => tracks.names[tracks.stemOf(item.name)].short;
  const outside = takeOut([host], calls.rows[0].items, (call, ns) => add(`in ${nameOf(call)}`, ns));
  let rest = outside;
  for (const row of regions?.rows.toReversed() ?? []) {
    rest = takeOut(rest, row.items, (region, ns) => add(`in ${nameOf(region)}`, ns));
  }
  for (const span of rest) add('outside traced calls', span.to - span.from);

  // A brief gap has too few samples for figures, so they only name what was seen.
  /** @type {Map<string, number>} */
  const seen = new Map();
  for (const [verb, track] of /** @type {const} */ ([
    ['running', samples],
    ['waiting in', waits],
  ])) {
    takeOut(outside, track?.events ?? [], (item, ns) => {
      const words = `${verb} ${nameOf(item)}`;
      seen.set(words, (seen.get(words) ?? 0) + ns);
    });
  }
  const longestFirst = (/** @type {Map<string, number>} */ times) =>
    [...times].filter(([, ns]) => ns > 0).sort((a, b) => b[1] - a[1]);
  const sightings = longestFirst(seen)
    .slice(0, 3)
    .map(([words]) => words);
  return {
    causes: longestFirst(spent).slice(0, 5),
    remark: sightings.length
      ? `Outside traced calls, samples near that time show it ${sightings.join(', ')}.`
      : undefined,
  };
};
