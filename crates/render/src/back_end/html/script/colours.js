// The colours of names. A name has one hue all over the page, and neighbours have different ones.

/** @import { Name } from './names.js' */

const HUES = [255, 60, 175, 305, 15, 125, 215, 90, 340, 150, 38, 280];

/** @type {Map<string, number>} */
const hueByName = new Map();

/** @type {(text: string) => number} */
const hashOf = text => {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) >>> 0;
  return hash;
};

/**
 * The hue of each of `names`.
 * @param {Name[]} names
 * @param {{name: number}[][]} rows Things that stand side by side.
 */
export function chooseHues(names, rows) {
  /** @type {Map<number, number>[]} */
  const meetings = names.map(() => new Map());
  for (const row of rows) {
    for (let at = 1; at < row.length; at++) {
      const left = row[at - 1].name;
      const right = row[at].name;
      if (left === right) continue;
      const times = (meetings[left].get(right) ?? 0) + 1;
      meetings[left].set(right, times);
      meetings[right].set(left, times);
    }
  }
  const crowdedFirst = [...names.keys()].sort((a, b) => meetings[b].size - meetings[a].size);
  for (const name of crowdedFirst.filter(name => !hueByName.has(names[name].whole))) {
    const clashes = HUES.map(() => 0);
    for (const [other, times] of meetings[name]) {
      const taken = hueByName.get(names[other].whole);
      if (taken !== undefined) clashes[HUES.indexOf(taken)] += times;
    }
    const free = HUES.filter((_, place) => clashes[place] === Math.min(...clashes));
    hueByName.set(names[name].whole, free[hashOf(names[name].short) % free.length]);
  }
  return names.map(name => hueByName.get(name.whole) ?? 0);
}

/** The colours of the present theme. All hues are equally light, so text is as legible on each. */
export function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
  const tone = colour('tone');
  const thinTone = colour('thin-tone');
  return {
    ink: colour('ink'),
    soft: colour('soft'),
    card: colour('card'),
    track: colour('track'),
    faded: colour('faded'),
    accent: colour('now'),
    /** @type {(hue: number) => string} */
    fill: hue => `oklch(${tone} ${hue})`,
    /** @type {(hue: number) => string} For what is too thin to have a label, and would be hard to see. */
    thinFill: hue => `oklch(${thinTone} ${hue})`,
  };
}

/** @typedef {ReturnType<typeof readPalette>} Palette */
