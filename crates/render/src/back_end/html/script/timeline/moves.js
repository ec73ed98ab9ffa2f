// Where the keyboard's choice goes next.

/** @import { Item, Row, Tracks } from './tracks.js' */
/** @import { View } from './view.js' */
import { itemsIn, lastBegun } from './tracks.js';

/**
 * The item that is at `ns`, or else the nearest.
 * @type {(items: Item[], ns: number) => Item | undefined}
 */
export const nearestTo = (items, ns) => {
  const place = lastBegun(items, ns);
  const [before, after] = [items[place], items[place + 1]];
  return !before || (after && after.from - ns < ns - before.to) ? after : before;
};

/**
 * The first item in view, from the top.
 * @type {(rows: Row[], view: View) => Item | undefined}
 */
export const firstInView = (rows, view) => {
  for (const { items } of rows) {
    const first = items[lastBegun(items, view.from)];
    const found = first?.from === view.from ? first : itemsIn(items, view).at(0);
    if (found) return found;
  }
  return undefined;
};

/**
 * What is drawn straight below or above `item`, in the nearest row that has anything there. If none has,
 * it is the nearest item in view. The view never has to move for it.
 * @type {(tracks: Tracks, view: View, item: Item, direction: number) => Item | undefined}
 */
export const acrossRows = (tracks, view, item, direction) => {
  const place = tracks.rows.indexOf(item.row);
  const rows = direction > 0 ? tracks.rows.slice(place + 1) : tracks.rows.slice(0, place).reverse();
  const shown = { from: Math.max(item.from, view.from), to: Math.min(item.to, view.to) };
  for (const span of [shown, view]) {
    for (const { items } of rows) {
      const found = nearestTo(itemsIn(items, span), view.middleOf(item));
      if (found) return found;
    }
  }
  return undefined;
};

/** @type {(item: Item, direction: number) => Item | undefined} */
export const alongRow = (item, direction) => item.row.items[item.row.items.indexOf(item) + direction];
