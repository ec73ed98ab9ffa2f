// The shapes of a roofline.

/** @import { Point, Roof } from '../data.js' */
import { shape } from '../dom.js';
import { groupBy } from '../groups.js';
import { clamp, quantity, roundStep } from '../units.js';

export const PLOT_WIDTH = 640;
export const PLOT_HEIGHT = 360;
/** This many of the commonest roofs are always drawn, each in a colour of its own. */
const COLOURED_ROOFS = 6;

/** @typedef {{low: number, high: number}} Axis The ends are powers of ten. */
/** @typedef {{across: Axis, up: Axis}} Axes */
/** @typedef {{kernel: number, now: Point, before: Point | null, isMatch: boolean}} Dot */

/** @type {(values: number[]) => Axis} */
const axisAround = values => {
  const powers = values.map(value => clamp(Math.log10(value), -30, 30));
  return { low: Math.floor(Math.min(...powers) - 0.3), high: Math.ceil(Math.max(...powers) + 0.2) };
};

/**
 * Axes that hold all the points, and the corners of their roofs.
 * @type {(dots: Dot[]) => Axes}
 */
export const axesFor = dots => {
  const points = dots.flatMap(({ now, before }) => (before ? [now, before] : [now]));
  const corners = points.flatMap(({ bandwidth, compute }) =>
    bandwidth && compute ? [{ intensity: compute.rate / bandwidth.rate, gflops: compute.rate }] : [],
  );
  const held = [...points, ...corners];
  return { across: axisAround(held.map(it => it.intensity)), up: axisAround(held.map(it => it.gflops)) };
};

/** @type {(axes: Axes, intensity: number, gflops: number) => number[]} */
export const placeOn = ({ across, up }, intensity, gflops) => [
  Math.round((10 * PLOT_WIDTH * (Math.log10(intensity) - across.low)) / (across.high - across.low)) / 10,
  Math.round((10 * PLOT_HEIGHT * (up.high - Math.log10(gflops))) / (up.high - up.low)) / 10,
];

/**
 * The GFLOP/s that a point's roof allows it.
 * @type {(point: Point) => number | undefined}
 */
export const attainable = ({ intensity, bandwidth, compute }) =>
  bandwidth && compute ? Math.min(intensity * bandwidth.rate, compute.rate) : undefined;

/** @type {(roof: Roof, unit: string) => string} */
export const roofLabel = ({ rate, isMeasured }, unit) => `${quantity(rate)} ${unit}${isMeasured ? '' : '*'}`;

/**
 * Powers of ten, and finer steps as the axis gets shorter.
 * @type {(axis: Axis) => number[]}
 */
const ticksOf = ({ low, high }) => {
  const ticks = [];
  if (high - low < 0.8) {
    const step = roundStep((10 ** high - 10 ** low) / 6);
    for (let tick = Math.ceil(10 ** low / step); tick * step <= 10 ** high; tick++) ticks.push(tick * step);
    return ticks;
  }
  for (let power = Math.floor(low); power <= high; power++) {
    ticks.push(...(high - low < 2.5 ? [1, 2, 5] : [1]).map(factor => factor * 10 ** power));
  }
  return ticks.filter(tick => Math.log10(tick) >= low - 1e-9 && Math.log10(tick) <= high + 1e-9);
};

/** @type {(axes: Axes, level: string) => SVGElement[]} */
const drawGrid = (axes, level) => {
  const label = (/** @type {number} */ tick) =>
    tick.toLocaleString('en', { maximumSignificantDigits: 6, notation: tick < 1e6 ? 'standard' : 'compact' });
  const title = { class: 'title', 'text-anchor': 'middle' };
  return [
    ...ticksOf(axes.across).flatMap(tick => {
      const [x] = placeOn(axes, tick, 1);
      return [
        shape('path', { class: 'grid', d: `M${x} 0V${PLOT_HEIGHT}` }),
        shape('text', { x, y: PLOT_HEIGHT + 18, 'text-anchor': 'middle' }, label(tick)),
      ];
    }),
    ...ticksOf(axes.up).flatMap(tick => {
      const [, y] = placeOn(axes, 1, tick);
      return [
        shape('path', { class: 'grid', d: `M0 ${y}H${PLOT_WIDTH}` }),
        shape('text', { x: -8, y: y + 4, 'text-anchor': 'end' }, label(tick)),
      ];
    }),
    shape('text', { ...title, x: PLOT_WIDTH / 2, y: PLOT_HEIGHT + 42 }, `FLOP for each byte at ${level}`),
    shape('text', { ...title, transform: `translate(-64 ${PLOT_HEIGHT / 2})rotate(-90)` }, 'GFLOP/s'),
  ];
};

/** @type {(axes: Axes, point: Point, classes: string) => SVGElement[]} */
const drawRoof = (axes, { bandwidth, compute }, classes) => {
  if (!bandwidth || !compute) return [];
  const ridge = compute.rate / bandwidth.rate;
  const first = Math.min(ridge, Math.max(10 ** axes.across.low, 10 ** axes.up.low / bandwidth.rate));
  const start = placeOn(axes, first, first * bandwidth.rate);
  const corner = placeOn(axes, ridge, compute.rate);
  return [shape('path', { class: `roof ${classes}`, d: `M${start}L${corner}H${Math.max(PLOT_WIDTH, corner[0])}` })];
};

/**
 * The rates of the roofs of `points`, as far as they do not cover each other. The first has its slope's too.
 * @type {(axes: Axes, points: Point[], chosen: Point | undefined) => SVGElement[]}
 */
const labelRoofs = (axes, points, chosen) => {
  const labels = [];
  /** @type {number[]} */
  const taken = [];
  for (const point of points) {
    const { bandwidth, compute } = point;
    const [, y] = placeOn(axes, 1, compute?.rate ?? 1);
    if (!compute || !bandwidth || y < 0 || 10 ** axes.across.high * bandwidth.rate < compute.rate) continue;
    // Above a roof that is at the plot's top edge, its label would be cut off.
    const baseline = y < 20 ? y + 16 : y - 8;
    if (taken.some(other => Math.abs(other - baseline) < 15)) continue;
    taken.push(baseline);
    const words = `${chosen && point !== chosen ? 'other kernels: ' : ''}${roofLabel(compute, 'GFLOP/s')}`;
    labels.push(shape('text', { x: PLOT_WIDTH - 4, y: baseline, 'text-anchor': 'end' }, words));
  }
  const { bandwidth, compute } = points.at(0) ?? {};
  const first = Math.max(10 ** axes.across.low, 10 ** axes.up.low / (bandwidth?.rate ?? 1));
  if (bandwidth && compute && first * bandwidth.rate < compute.rate) {
    const [start, next] = [first, 10 * first].map(x => placeOn(axes, x, x * bandwidth.rate));
    const transform = `translate(${start})rotate(${degreesOf(start, next)})`;
    labels.push(shape('text', { x: 24, y: -10, transform }, roofLabel(bandwidth, 'GB/s')));
  }
  return labels;
};

/** @type {(from: number[], to: number[]) => number} */
const degreesOf = (from, to) => Math.round((180 / Math.PI) * Math.atan2(to[1] - from[1], to[0] - from[0]));

/** @type {(axes: Axes, dot: Dot, classes: string) => SVGElement} */
const drawDot = (axes, { now, before }, classes) => {
  const to = placeOn(axes, now.intensity, now.gflops);
  const from = before && placeOn(axes, before.intensity, before.gflops);
  const tipAt = from ? Math.round(Math.hypot(to[0] - from[0], to[1] - from[1])) - 6 : 0;
  const transform = from ? `translate(${from})rotate(${degreesOf(from, to)})` : '';
  return shape(
    'g',
    { class: classes },
    from && shape('circle', { class: 'old', cx: from[0], cy: from[1], r: 5 }),
    tipAt > 6 && shape('path', { class: 'arrow', d: `M5 0H${tipAt}m-5-4l5 4l-5 4`, transform }),
    shape('circle', { class: 'dot', cx: to[0], cy: to[1], r: 5 }),
  );
};

/**
 * Roofs that are within about 2% of each other count as one.
 * @type {(point: Point) => string}
 */
const roofKey = ({ bandwidth, compute }) =>
  bandwidth && compute ? [bandwidth, compute].map(roof => Math.round(50 * Math.log(roof.rate))).join() : '';

/** @type {(axes: Axes, level: string, dots: Dot[], chosen: Dot | undefined) => SVGElement[]} */
export const drawRoofline = (axes, level, dots, chosen) => {
  const groups = [
    ...groupBy(
      dots.map(dot => dot.now),
      roofKey,
    ),
  ].filter(([key]) => key);
  const common = groups.sort((a, b) => b[1].length - a[1].length).slice(0, COLOURED_ROOFS);
  const colourOf = (/** @type {Point} */ point) => {
    const place = common.findIndex(([key]) => key === roofKey(point));
    return place < 0 ? 'rest' : `c${place}`;
  };
  const roofs = common.map(([, points]) => points[0]);
  const limit = chosen && attainable(chosen.now);
  const isRoofAbove = limit !== undefined && Math.log10(limit) > axes.up.high;
  // With its own roof out of view, the chosen dot would seem to be under another kernel's.
  const drawn = isRoofAbove ? [] : roofs;
  const inside = shape(
    'svg',
    { width: PLOT_WIDTH, height: PLOT_HEIGHT },
    ...drawn.flatMap(point => drawRoof(axes, point, `${colourOf(point)} ${chosen ? 'faint' : ''}`)),
    ...dots
      .filter(dot => dot !== chosen)
      .sort((a, b) => Number(a.isMatch) - Number(b.isMatch) || b.kernel - a.kernel)
      .map(dot => drawDot(axes, dot, `${colourOf(dot.now)} ${dot.isMatch ? '' : 'faint'}`)),
    ...labelRoofs(axes, chosen ? [chosen.now, ...drawn] : drawn, chosen?.now),
  );
  if (chosen) {
    const { now } = chosen;
    const [from, to] = [now.gflops, attainable(now) ?? now.gflops].map(y => placeOn(axes, now.intensity, y));
    inside.append(
      ...drawRoof(axes, now, `${colourOf(now)} chosen`),
      shape('path', { class: 'headroom', d: `M${from}L${to}` }),
      drawDot(axes, chosen, `${colourOf(now)} chosen`),
    );
    if (isRoofAbove) {
      const isOnRight = from[0] > PLOT_WIDTH / 2;
      const x = clamp(from[0] + (isOnRight ? -12 : 12), 4, PLOT_WIDTH - 4);
      const words = `↑ its roof is at ${quantity(limit)} GFLOP/s`;
      inside.append(shape('text', { class: 'title', x, y: 14, 'text-anchor': isOnRight ? 'end' : 'start' }, words));
    }
  }
  return [...drawGrid(axes, level), inside];
};
