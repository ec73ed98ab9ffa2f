// A search box that visits its matches one after another.

import { all, one } from './dom.js';
import { count } from './units.js';

/** @template T */
export class Finder {
  /**
   * @param {Element} figure
   * @param {(lowerCaseText: string) => void} search Has to call `offer`.
   * @param {(match: T) => void} visit
   */
  constructor(figure, search, visit) {
    this.input = one(figure, '.finder input', HTMLInputElement);
    this.output = one(figure, '.finder output', HTMLOutputElement);
    this.steppers = all(figure, '.finder button');
    this.visit = visit;
    /** @type {T[]} */
    this.matches = [];
    /** @type {number | undefined} */
    this.place = undefined;
    this.remark = '';
    // Firefox would bring the text back after a reload, without its matches.
    this.input.value = '';
    this.input.addEventListener('input', () => search(this.text));
    this.input.addEventListener('keydown', event => {
      if (event.key === 'Enter') this.step(event.shiftKey ? -1 : 1);
    });
    for (const stepper of this.steppers) {
      stepper.addEventListener('click', () => this.step(Number(stepper.dataset.step)));
    }
  }

  get text() {
    return this.input.value.trim().toLowerCase();
  }

  /**
   * @param {T[]} matches
   * @param {string} remark What follows their count.
   */
  offer(matches, remark) {
    this.matches = matches;
    this.remark = remark;
    this.place = undefined;
    for (const stepper of this.steppers) stepper.hidden = matches.length === 0;
    const found = matches.length === 1 ? '1 match' : `${count(matches.length)} matches`;
    this.output.value = this.text && `${matches.length ? found : 'Nothing matches'}${remark}`;
  }

  /** @param {number} direction */
  step(direction) {
    const { length } = this.matches;
    if (length === 0) return;
    this.place = ((this.place ?? (direction > 0 ? -1 : 0)) + direction + length) % length;
    this.output.value = `${count(this.place + 1)} of ${count(length)}${this.remark}`;
    this.visit(this.matches[this.place]);
  }
}
