// What the mouse and fingers do on a timeline.

/** @import { Timeline } from './figure.js' */
import { showTip } from '../tooltip.js';
import { clamp } from '../units.js';
import { itemTooltip, trackTitle } from './captions.js';
import { gapAt } from './gaps.js';
import { nearestTo } from './moves.js';
import { AXIS_HEIGHT, ROW_HEIGHT } from './tracks.js';

/** How many pixels a click may miss an event by, or slip before it is a drag. */
const SLACK = 3;

/** @param {Timeline} timeline */
export function listenToPointer(timeline) {
  const { surface, painter, tracks, view } = timeline;
  const { canvas } = surface;
  const xOf = (/** @type {MouseEvent} */ event) => event.clientX - canvas.getBoundingClientRect().left;
  const timeOf = (/** @type {MouseEvent} */ event) => painter.time(clamp(xOf(event), painter.left, surface.width));

  const under = (/** @type {MouseEvent} */ event) => {
    const y = event.offsetY < AXIS_HEIGHT ? -1 : event.offsetY + surface.top;
    const row = tracks.rows.find(row => y >= row.y && y < row.y + ROW_HEIGHT);
    const isOnLabel = xOf(event) < painter.left;
    const ns = timeOf(event);
    const nearest = row && !isOnLabel ? nearestTo(row.items, ns) : undefined;
    const reach = SLACK * painter.pixelNs;
    return {
      row,
      isOnLabel,
      item: nearest && nearest.from - reach <= ns && ns <= nearest.to + reach ? nearest : undefined,
    };
  };

  /** @type {{x: number, ns: number, pans: boolean, hasMoved: boolean} | undefined} */
  let drag;
  const dragged = (/** @type {number} */ ns, /** @type {MouseEvent} */ event) => ({
    from: Math.round(Math.min(ns, timeOf(event))),
    to: Math.round(Math.max(ns, timeOf(event))),
  });

  canvas.addEventListener('pointerdown', event => {
    if (event.button > 1) return;
    const pans = event.shiftKey || event.button === 1 || event.offsetY < AXIS_HEIGHT || event.pointerType === 'touch';
    drag = { x: xOf(event), ns: timeOf(event), pans, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener('pointermove', event => {
    if (drag && Math.abs(xOf(event) - drag.x) > SLACK) drag.hasMoved = true;
    if (!drag?.hasMoved) {
      const { row, isOnLabel, item } = under(event);
      canvas.style.cursor = event.offsetY < AXIS_HEIGHT ? 'grab' : '';
      showTip(event, item ? itemTooltip(tracks, item) : row && isOnLabel ? trackTitle(tracks, row.track) : undefined);
    } else if (drag.pans) {
      view.pan(drag.ns - painter.time(xOf(event)));
    } else {
      timeline.marks = { stretch: dragged(drag.ns, event) };
      timeline.paint();
    }
  });
  canvas.addEventListener('pointerup', event => {
    const { row, isOnLabel, item } = under(event);
    if (drag?.hasMoved) {
      if (!drag.pans) timeline.chooseStretch(dragged(drag.ns, event));
    } else if (drag && row && !isOnLabel) {
      const gap = item ? undefined : gapAt(tracks, row.track, timeOf(event));
      if (gap) timeline.chooseGap(gap);
      else timeline.chooseItem(item);
      // The caption sticks to the bottom of the window, where it may now cover what was clicked.
      if (surface.caption.getBoundingClientRect().top < event.clientY + ROW_HEIGHT / 2) surface.reveal();
    }
    drag = undefined;
  });
  canvas.addEventListener('pointercancel', () => {
    drag = undefined;
  });
  canvas.addEventListener('dblclick', event => {
    if (timeline.choice) view.fit(timeline.choice);
    else view.zoom(0.25, timeOf(event));
  });
  canvas.addEventListener(
    'wheel',
    event => {
      const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (event.ctrlKey || event.metaKey) view.zoom(Math.exp(clamp(event.deltaY / 100, -0.5, 0.5)), timeOf(event));
      else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY)) view.pan(sideways * painter.pixelNs);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
}
