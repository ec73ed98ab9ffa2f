// What the timeline says about an event or a gap.

/** @import { FactData, TimelineData } from '../data.js' */
/** @import { Child } from '../dom.js' */
/** @import { Gap } from './gaps.js' */
/** @import { Item, Track, Tracks } from './tracks.js' */
import { element, note } from '../dom.js';
import { nameElement } from '../names.js';
import { count, duration, moment, percent } from '../units.js';
import { explainGap } from './gaps.js';

/** @typedef {[label: string, text: string]} Fact */

/** @type {(facts: Fact[], classes?: string) => Child} */
const factList = (facts, classes = '') =>
  facts.length > 0 &&
  element(
    'dl',
    { class: classes },
    ...facts.map(([label, text]) =>
      element('div', { class: text.length > 64 ? 'long' : '' }, element('dt', {}, label), element('dd', {}, text)),
    ),
  );

/** @type {(data: TimelineData, facts: FactData[] | undefined) => Fact[]} */
const readFacts = (data, facts = []) => facts.map(([label, text]) => [label, data.texts[text]]);

/** @type {(tracks: Tracks, track: Track) => string} */
export const trackTitle = (tracks, { data }) =>
  `${data.owner}, ${data.label}${tracks.headings.length ? ` (${tracks.data.processes[data.process]})` : ''}`;

/**
 * The words on an event's box, which has room for so many letters. A wait's cause is the last to go.
 * @type {(tracks: Tracks, item: Item, room: number) => string}
 */
export const itemLabel = (tracks, item, room) => {
  const wait = tracks.waitOf(item);
  if (!wait) return tracks.names[item.name].short;
  const cause = wait.awaited.replace(/^(a|another|other|the) /, '');
  const place = wait.place ? `: ${wait.place}` : '';
  return [`waiting for ${wait.awaited}${place}`, `${cause}${place}`].find(words => words.length <= room) ?? cause;
};

/** @type {(tracks: Tracks, item: Item) => string} */
const timesOf = (tracks, { from, to, merged, row }) => {
  const where = `at ${moment(from, Math.min((to - from) / 10, from / 1000))} on ${trackTitle(tracks, row.track)}`;
  if (merged) return `together ${duration(merged.busy)} in a slice of ${duration(to - from)} ${where}`;
  return `${['samples', 'waits'].includes(row.track.data.kind) ? 'about ' : ''}${duration(to - from)} ${where}`;
};

/** @type {(item: Item) => string} */
const mergedLead = ({ merged }) => (merged ? `${count(merged.count)} merged, of which the longest is ` : '');

/** @type {(tracks: Tracks, item: Item) => string} */
export const itemTooltip = (tracks, item) =>
  `${mergedLead(item)}${itemLabel(tracks, item, Infinity)}\n${timesOf(tracks, item)}`;

/** @type {(tracks: Tracks, work: Item) => Fact[]} */
const launchFacts = (tracks, work) => {
  const { launch } = work;
  if (!launch && tracks.lacksStart) return [['launched by', 'not known: it may have been launched before the window']];
  if (!launch) return [['launched by', 'not known: the call was not traced']];
  if (launch === 'left out') return [['launched by', 'left out, to keep the page small']];
  const [call, thread, facts] = tracks.data.sites[launch.site];
  const owner = tracks.launchersTrack(work, 'calls')?.data.owner ?? `thread ${thread ?? 'unknown'}`;
  const began = work.from - launch.from;
  const returned = work.from - launch.to;
  let delay = `${duration(began)} after the call began, ${returned < 0 ? 'before' : `${duration(returned)} after`} it returned`;
  if (began < 0) delay = `not known: by the GPU's clock it began ${duration(-began)} before the call`;
  return [
    ['launched by', `${tracks.names[call].short}, ${duration(launch.to - launch.from)}, on ${owner}`],
    ['delay', delay],
    ...readFacts(tracks.data, facts),
  ];
};

/**
 * @param {Tracks} tracks
 * @param {Item} item
 * @param {Item[]} work What the item launched.
 * @param {Child[]} actions
 * @returns {Child[]}
 */
export function itemCaption(tracks, item, work, actions) {
  const facts = item.row.track.data.gpu && !item.merged ? launchFacts(tracks, item) : [];
  if (work.length) {
    const more = work.length > 1 ? ` and ${count(work.length - 1)} more` : '';
    const ofSite = launchFacts(tracks, work[0]).slice(2);
    facts.push(['launched', `${tracks.names[work[0].name].short}${more}`], ...ofSite);
  }
  facts.push(...readFacts(tracks.data, tracks.data.details[item.detail - 1]));
  return [
    element('p', {}, mergedLead(item), nameElement(tracks.names[item.name]), `: ${timesOf(tracks, item)} `, ...actions),
    factList(facts),
    item.merged && note('The single events of this slice are not on the page.'),
  ];
}

/** @type {(tracks: Tracks, gap: Gap, actions: Child[]) => Child[]} */
export const gapCaption = (tracks, gap, actions) => {
  const { from, to, track, isOfGpu, isRough } = gap;
  const { isFiltered, hasUntimed, hasLosses, lacksProcesses } = tracks.data;
  const { causes, remark } = explainGap(tracks, gap);
  const length = `${isRough ? 'roughly ' : ''}${duration(to - from)} at ${moment(from, (to - from) / 100)}`;
  const lead = isOfGpu
    ? `A gap of ${length}, in which ${track.data.owner} had no work.`
    : `A gap of ${length} on ${trackTitle(tracks, track)}, in some of which the GPU had other work.`;
  const mayHideWork = !gap.causes && (isFiltered || hasUntimed || hasLosses || lacksProcesses);
  return [
    element('p', {}, `${lead} `, ...actions),
    causes.length > 0 && element('p', {}, 'The launching thread was:'),
    factList(
      causes.map(([words, ns]) => [`${percent(ns, to - from)}, ${duration(ns)}`, words]),
      'causes',
    ),
    remark && note(remark),
    mayHideWork && note('Some work is not on this timeline, and may have been in this gap.'),
  ];
};
