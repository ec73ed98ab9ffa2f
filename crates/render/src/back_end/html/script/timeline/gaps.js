// The gaps in a GPU's work, and what the launching thread did in them.

/** @import { Item, Track, Tracks } from './tracks.js' */
/** @import { Span } from './view.js' */
import { itemsIn } from './tracks.js';

/** What samples saw for less than this share of a gap is too slight to name as a cause. */
const LEAST_SEEN_SHARE = 0.1;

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
 * The first gap that `track`'s whole GPU has from `ns` on.
 * @type {(tracks: Tracks, track: Track, ns: number) => Gap | undefined}
 */
export const gapFrom = (tracks, track, ns) => {
  const ofGpu = tracks.all.filter(other => other.data.gpu === track.data.gpu);
  let reached = ns;
  for (const item of ofGpu.flatMap(({ events, slices }) => events.concat(slices)).sort((a, b) => a.from - b.from)) {
    if (item.from > reached) break;
    reached = Math.max(reached, item.to);
  }
  return reached < tracks.data.end ? gapAt(tracks, track, reached) : undefined;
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

/** @type {(times: Map<string, number>) => [string, number][]} */
const longestFirst = times => [...times].filter(([, ns]) => ns > 0).sort((a, b) => b[1] - a[1]);

/** @type {(tracks: Tracks, item: Item) => string} */
const sightingOf = (tracks, item) => {
  const wait = tracks.waitOf(item);
  if (wait) return `waiting for ${wait.awaited}${wait.place ? ` in ${wait.place}` : ''}`;
  return item.row.track.data.kind === 'waits' ? 'waiting' : `running ${tracks.names[item.name].short}`;
};

/**
 * What a thread's samples and waits show for `leastNs` of `spans`, the longest first. A brief gap has too few
 * samples for figures, so these are only words.
 * @type {(tracks: Tracks, spans: Span[], sampled: (Track | undefined)[], leastNs: number) => string[]}
 */
const sightingsIn = (tracks, spans, sampled, leastNs) => {
  /** @type {Map<string, number>} */
  const seen = new Map();
  for (const { items } of sampled.flatMap(track => track?.rows ?? [])) {
    takeOut(spans, items, (item, ns) => {
      const words = sightingOf(tracks, item);
      seen.set(words, (seen.get(words) ?? 0) + ns);
    });
  }
  // Many slight functions together can outweigh a wait, which must not then seem to be the cause.
  const slight = [...seen].filter(([words, ns]) => words.startsWith('running') && ns < leastNs);
  seen.set(
    'running various functions',
    slight.reduce((sum, [, ns]) => sum + ns, 0),
  );
  return longestFirst(seen)
    .filter(([, ns]) => ns >= leastNs)
    .slice(0, 3)
    .map(([words]) => words);
};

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
  if (!next.launch && tracks.lacksStart) return unknown('the next work may have been launched before the window');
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

  const sightings = sightingsIn(tracks, outside, [samples, waits], LEAST_SEEN_SHARE * (to - from));
  return {
    causes: longestFirst(spent).slice(0, 5),
    remark: sightings.length
      ? `Outside traced calls, samples near that time show it ${sightings.join(', ')}.`
      : undefined,
  };
};
