// Sorting and searching tables. In a tree, a row always stays under its parent.

/** @import { Child } from './dom.js' */
import { all, element, one } from './dom.js';
import { count } from './units.js';

/** @typedef {{row: HTMLTableRowElement, children: Branch[], text: string}} Branch */

/** @type {(rows: HTMLTableRowElement[]) => Branch[]} */
const treeOf = rows => {
  /** @type {Branch[][]} */
  const siblingsAt = [[]];
  for (const row of rows) {
    const words = all(row, '.words').map(cell => cell.textContent);
    const text = [...words, ...all(row, '[title]').map(code => code.title)].join(' ').toLowerCase();
    /** @type {Branch} */
    const branch = { row, children: [], text };
    siblingsAt.length = Math.min(Number(row.dataset.depth ?? 0) + 1, siblingsAt.length);
    siblingsAt[siblingsAt.length - 1].push(branch);
    siblingsAt.push(branch.children);
  }
  return siblingsAt[0];
};

/** @type {(heading: HTMLTableCellElement, sign: number) => (a: Branch, b: Branch) => number} */
const byColumn = (heading, sign) => (a, b) => {
  const [left, right] = [a, b].map(branch => branch.row.cells[heading.cellIndex]);
  if (heading.classList.contains('words')) {
    return sign * left.textContent.localeCompare(right.textContent, 'en', { numeric: true });
  }
  // A cell with no figure has no value, which gives NaN, and sorts last.
  const [first, second] = [left, right].map(cell => Number(cell.dataset.value));
  return Number(Number.isNaN(first)) - Number(Number.isNaN(second)) || sign * (first - second);
};

export class Table {
  /** @param {HTMLElement} box */
  constructor(box) {
    this.box = box;
    this.body = one(box, 'tbody', HTMLTableSectionElement);
    this.more = one(box, '.more', HTMLButtonElement);
    this.input = box.querySelector('input');
    this.status = element('output');
    this.roots = treeOf([...this.body.rows]);
    this.limit = Number(box.dataset.first);
    /** @type {(a: Branch, b: Branch) => number} */
    this.compare = () => 0;
    if (this.input) this.input.value = '';
    this.input?.after(this.status);
    this.input?.addEventListener('input', () => this.arrange());
    this.more.addEventListener('click', () => {
      this.showAll();
      this.input?.focus({ preventScroll: true });
    });
    for (const heading of box.querySelectorAll('th')) {
      heading.querySelector('button')?.addEventListener('click', () => this.sortBy(heading));
    }
  }

  showAll() {
    this.limit = Infinity;
    this.arrange();
  }

  /**
   * Largest or A first, then the other way, then as it was.
   * @param {HTMLTableCellElement} heading
   */
  sortBy(heading) {
    const orders = ['descending', 'ascending'];
    if (heading.classList.contains('words')) orders.reverse();
    const order = orders.at(orders.indexOf(heading.getAttribute('aria-sort') ?? '') + 1);
    this.box.querySelector('[aria-sort]')?.removeAttribute('aria-sort');
    if (order) heading.setAttribute('aria-sort', order);
    this.compare = order ? byColumn(heading, order === 'ascending' ? 1 : -1) : () => 0;
    this.arrange();
  }

  /** Puts the rows in order, and hides those that neither match nor lead to a match. */
  arrange() {
    const wanted = this.input?.value.trim().toLowerCase() ?? '';
    /** @type {(branch: Branch) => boolean} */
    const leadsToMatch = branch => branch.text.includes(wanted) || branch.children.some(leadsToMatch);
    let matches = 0;
    /** @type {(branches: Branch[]) => HTMLTableRowElement[]} */
    const list = branches =>
      branches.toSorted(this.compare).flatMap(branch => {
        const isMatch = branch.text.includes(wanted);
        branch.row.hidden = !leadsToMatch(branch) || matches >= this.limit;
        branch.row.classList.toggle('unmatched', !isMatch);
        matches += Number(isMatch);
        return [branch.row, ...list(branch.children)];
      });
    this.body.replaceChildren(...list(this.roots));
    this.more.hidden = matches <= this.limit;
    this.more.textContent = `Show all ${count(matches)}`;
    this.status.textContent = wanted && matches === 0 ? 'Nothing matches' : '';
  }
}

/** @type {(value: number | undefined, show: (value: number) => string) => HTMLElement} */
export const figureCell = (value, show) =>
  value === undefined ? element('td', {}, '-') : element('td', { 'data-value': value }, show(value));

/** @type {(subject: Child[], cells: HTMLElement[]) => HTMLElement} */
export const tableRow = (subject, cells) =>
  element('tr', {}, element('td', { class: 'words subject' }, ...subject), ...cells);

/**
 * A table like those of `table.rs`, which shows its `first` rows until asked for more.
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 * @param {number} first
 */
export function makeTable(headings, rows, first) {
  const cells = headings.map((text, place) =>
    element('th', { scope: 'col', class: place ? '' : 'words' }, element('button', { type: 'button' }, text)),
  );
  const head = element('thead', {}, element('tr', {}, ...cells));
  const table = new Table(
    element(
      'div',
      { class: 'table', 'data-first': first },
      rows.length > 3 && element('input', { type: 'search', placeholder: 'Search', 'aria-label': 'Search this table' }),
      element('div', { class: 'scroll' }, element('table', {}, head, element('tbody', {}, ...rows))),
      element('button', { type: 'button', class: 'more' }),
    ),
  );
  table.arrange();
  return table;
}
