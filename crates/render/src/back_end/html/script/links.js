// Clicks that lead from a table or a chart to the timeline or a flame graph.

/** @import { Kind } from './data.js' */
/** @import { FlameGraph } from './flame/graph.js' */
/** @import { Timeline } from './timeline/figure.js' */
import { all, element } from './dom.js';
import { wholeNameIn } from './names.js';

/**
 * By a section's id, the events that its rows are about.
 * @type {Record<string, Kind | undefined>}
 */
const KIND_IN_SECTION = {
  kernels: 'kernels',
  'api-calls': 'calls',
  copies: 'copies',
  regions: 'regions',
  operators: 'regions',
  waits: 'waits',
};

/** @typedef {{label: string, follow: () => void}} Link */

export class Links {
  /**
   * @param {Timeline[]} timelines
   * @param {FlameGraph[]} flames
   */
  constructor(timelines, flames) {
    this.timelines = timelines;
    this.flames = flames;
    /** @type {Map<Timeline | FlameGraph, Set<string>>} */
    this.namesIn = new Map();
    for (const timeline of timelines)
      this.namesIn.set(timeline, new Set(timeline.tracks.names.map(name => name.whole)));
    for (const flame of flames) this.namesIn.set(flame, new Set(flame.names.map(name => name.whole)));
    this.offerIn(document);
    for (const { panel } of timelines) {
      new MutationObserver(() => this.offerIn(panel.box)).observe(panel.box, { childList: true });
    }
    document.addEventListener('click', ({ target }) => {
      // A click that copies a name, or that ends a selection of text, stays where it is.
      if (!(target instanceof Element) || target.closest('.copy')) return;
      if (!target.closest('.show') && target.closest('tr') && !getSelection()?.isCollapsed) return;
      const source = target.closest('.linked, svg [data-from]');
      if (source instanceof HTMLElement || source instanceof SVGElement) this.linkOf(source)?.follow();
    });
  }

  /**
   * Marks the rows that lead somewhere, and gives each a button for the keyboard.
   * @param {ParentNode} parent
   */
  offerIn(parent) {
    for (const row of all(parent, '.table tbody tr:not(.linked), .bars li')) {
      const link = this.linkOf(row);
      if (!link) continue;
      row.classList.add('linked');
      const opener = element('button', { type: 'button', class: 'show', 'aria-label': link.label, title: link.label });
      (row.querySelector('.subject') ?? row.lastElementChild)?.append(opener);
    }
  }

  /**
   * @param {HTMLElement | SVGElement} source
   * @returns {Link | undefined}
   */
  linkOf(source) {
    const { from, to, events } = source.dataset;
    const label = 'Show on the timeline';
    if (source.closest('.roofline')) return undefined;
    if (from !== undefined) {
      const timeline = this.timelines.find(({ tracks }) => !tracks.data.hasCuts);
      return timeline && { label, follow: () => timeline.showStretch({ from: Number(from), to: Number(to) }) };
    }
    const whole = events ?? all(source, '.subject code').map(wholeNameIn).at(0);
    if (whole === undefined) return undefined;
    const has = (/** @type {Timeline | FlameGraph} */ figure) => this.namesIn.get(figure)?.has(whole);
    const own = this.timelines.find(({ panel }) => panel.box.contains(source));
    if (own) {
      const kind = /** @type {Kind} */ (source.closest('[data-kind]')?.getAttribute('data-kind'));
      return { label, follow: () => own.find(whole, kind, own.marks.stretch) };
    }
    const section = source.closest('[data-of]')?.getAttribute('data-of') ?? source.closest('section')?.id ?? '';
    const timelines = ['functions', 'python'].includes(section) ? [] : this.timelines.filter(has);
    const flame = this.flames.find(has);
    if (timelines.length === 0) return flame && { label: 'Show in the flame graph', follow: () => flame.find(whole) };
    const follow = () => {
      // In a comparison each side finds its own, and the view ends on the baseline's.
      for (const timeline of timelines.toReversed()) timeline.find(whole, KIND_IN_SECTION[section]);
      // A thread that waits by spinning has samples, and no waits.
      if (timelines.every(({ finder }) => finder.matches.length === 0) && section === 'waits') flame?.find(whole);
    };
    return { label, follow };
  }
}
