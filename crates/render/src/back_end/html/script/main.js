// Brings the page to life.

/** @import { FlameData, RooflineData, TimelineData } from './data.js' */
import { all, dataOf } from './dom.js';
import { FlameGraph } from './flame/graph.js';
import { Links } from './links.js';
import { addCopyButtons } from './names.js';
import { Roofline } from './roofline/figure.js';
import { Table } from './tables.js';
import { setUpTheme } from './theme.js';
import { Timeline } from './timeline/figure.js';
import { View } from './timeline/view.js';
import { setUpTooltips } from './tooltip.js';

/** @param {FlameGraph[]} flames */
function setUpTimelines(flames) {
  const figures = all(document, '.timeline');
  if (figures.length === 0) return [];
  const data = figures.map(figure => /** @type {TimelineData} */ (dataOf(figure)));
  const page = { view: new View(data), flames, share: figures.length > 1 ? 0.5 : 1 };
  return figures.map((figure, place) => new Timeline(figure, data[place], page));
}

function setUpPage() {
  setUpTheme();
  setUpTooltips();
  addCopyButtons(document);
  for (const box of all(document, '.table')) new Table(box);
  for (const figure of all(document, '.roofline')) new Roofline(figure, /** @type {RooflineData} */ (dataOf(figure)));
  // Timelines choose their names' colours first, since only there do they have to differ.
  /** @type {FlameGraph[]} */
  const flames = [];
  const timelines = setUpTimelines(flames);
  for (const figure of all(document, '.flame'))
    flames.push(new FlameGraph(figure, /** @type {FlameData} */ (dataOf(figure))));
  new Links(timelines, flames);
}

setUpPage();
