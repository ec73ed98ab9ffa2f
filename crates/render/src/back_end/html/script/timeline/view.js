// The time that is in view. A comparison's timelines share one, so they have one scale.

import { recall, remember } from '../storage.js';
import { clamp } from '../units.js';

const NARROWEST_NS = 20;

/** @typedef {{from: number, to: number}} Span */

export class View extends EventTarget {
  /** @param {{start: number, end: number}[]} timelines */
  constructor(timelines) {
    super();
    this.start = Math.min(...timelines.map(timeline => timeline.start));
    this.end = Math.max(...timelines.map(timeline => timeline.end), this.start + NARROWEST_NS);
    this.from = this.start;
    this.to = this.end;
    // Another run's page under the same file name must not get this one's zoom.
    this.key = `view ${location.pathname} ${this.start} ${this.end}`;
    const saved = recall('sessionStorage', this.key);
    if (Array.isArray(saved) && saved.every(Number.isFinite)) this.show(saved[0], saved[1]);
  }

  get length() {
    return this.to - this.from;
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  show(from, to) {
    const length = clamp(to - from, NARROWEST_NS, this.end - this.start);
    this.from = clamp((from + to - length) / 2, this.start, this.end - length);
    this.to = this.from + length;
    remember('sessionStorage', this.key, [this.from, this.to]);
    this.dispatchEvent(new Event('change'));
  }

  /** @param {Span} span */
  fit({ from, to }) {
    this.show(from - (to - from) / 4, to + (to - from) / 4);
  }

  /** @param {number} ns */
  pan(ns) {
    this.show(this.from + ns, this.to + ns);
  }

  /**
   * @param {number} factor
   * @param {number} fixed The time that stays where it is.
   */
  zoom(factor, fixed) {
    const allowed = Math.max(factor, NARROWEST_NS / this.length);
    this.show(fixed - (fixed - this.from) * allowed, fixed + (this.to - fixed) * allowed);
  }

  /** @param {Span} span */
  overlaps({ from, to }) {
    return from <= this.to && to >= this.from;
  }

  /**
   * The middle of the part of `span` that is in view, or of all of it if none is.
   * @param {Span} span
   */
  middleOf(span) {
    if (!this.overlaps(span)) return (span.from + span.to) / 2;
    return (Math.max(span.from, this.from) + Math.min(span.to, this.to)) / 2;
  }

  /**
   * Pans to `span`, unless some of it is in view.
   * @param {Span} span
   */
  bringIn(span) {
    if (!this.overlaps(span))
      this.pan(span.from + Math.min(span.to - span.from, this.length / 2) / 2 - this.middleOf(this));
  }
}
