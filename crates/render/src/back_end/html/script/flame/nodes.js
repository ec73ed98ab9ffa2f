// The tree of a flame graph, for the whole run or for a stretch of it.

/** @import { FlameData, FlameTimesData } from '../data.js' */

/**
 * @typedef {object} FlameNode
 * @property {number} depth
 * @property {number} name
 * @property {number[]} times One for each side.
 * @property {number} weight The sum of its times.
 * @property {number} start The weight of all that is to its left.
 * @property {FlameNode | undefined} parent
 * @property {FlameNode[]} children
 */

/**
 * The nodes that have any time, each before its callees.
 * @param {FlameData['nodes']} rows
 */
export function growTree(rows) {
  /** @type {FlameNode[]} */
  const path = [];
  return rows.flatMap(([depth, name, ...times]) => {
    const weight = times.reduce((sum, ns) => sum + ns);
    if (weight === 0) return [];
    const parent = depth ? path[depth - 1] : undefined;
    const last = parent?.children.at(-1);
    const start = last ? last.start + last.weight : (parent?.start ?? 0);
    path[depth] = { depth, name, times, weight, start, parent, children: [] };
    parent?.children.push(path[depth]);
    return [path[depth]];
  });
}

/**
 * `rows` with only the time that was spent from `from` to `to`.
 * @param {FlameData['nodes']} rows
 * @param {FlameTimesData} times
 * @param {number} from
 * @param {number} to
 */
export function rowsDuring(rows, { moments, waits, width }, from, to) {
  const spent = rows.map(() => 0);
  for (let at = 0, time = 0; at < moments.length; at += 3) {
    time += moments[at];
    if (time + width > from && time < to) spent[moments[at + 1]] += moments[at + 2];
  }
  for (let at = 0, start = 0; at < waits.length; at += 3) {
    start += waits[at];
    spent[waits[at + 1]] += Math.max(0, Math.min(start + waits[at + 2], to) - Math.max(start, from));
  }
  // Going backwards, a node comes after all its callees.
  /** @type {number[]} */
  const ofCallees = [];
  for (let place = rows.length - 1; place >= 0; place--) {
    const [depth] = rows[place];
    spent[place] += ofCallees[depth + 1] ?? 0;
    ofCallees[depth + 1] = 0;
    ofCallees[depth] = (ofCallees[depth] ?? 0) + spent[place];
  }
  return rows.map(([depth, name], place) => [depth, name, spent[place]]);
}
