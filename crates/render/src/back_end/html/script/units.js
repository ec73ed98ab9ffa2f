// Quantities in words. They round as those of `units.rs` do, so that all the page's figures look alike.

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @type {(number: number) => string} */
export const count = number => number.toLocaleString('en');

const TIME_UNITS = ['ns', 'us', 'ms', 's'];

/** @type {(ns: number) => string} */
export const duration = ns => {
  let value = ns;
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit + 1 < TIME_UNITS.length; unit++) value /= 1000;
  const size = Math.abs(value);
  const decimals = unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${TIME_UNITS[unit]}`;
};

/**
 * A time, with enough digits to tell it from one that is `step` away.
 * @type {(ns: number, step: number) => string}
 */
export const moment = (ns, step) => {
  const unit = clamp(Math.floor(Math.log10(Math.abs(ns)) / 3), 0, TIME_UNITS.length - 1);
  const decimals = clamp(Math.ceil(3 * unit - Math.log10(step) - 1e-9), 0, 3 * unit);
  return `${(ns / 1000 ** unit).toFixed(decimals)} ${TIME_UNITS[unit]}`;
};

/**
 * Something is never shown as nothing, nor nearly all as all.
 * @type {(part: number, whole: number) => string}
 */
export const percent = (part, whole) => {
  const share = (100 * part) / whole;
  if (share < 0.05 && part > 0) return '<0.1%';
  return share >= 99.95 && part < whole ? '>99.9%' : `${share.toFixed(1)}%`;
};

/** @type {(value: number) => string} */
export const quantity = value =>
  value.toLocaleString('en', value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });

/**
 * The least of 1, 2 and 5 times a power of ten that is not below `rough`.
 * @type {(rough: number) => number}
 */
export const roundStep = rough => {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find(factor => factor * power >= rough) ?? 10);
};
