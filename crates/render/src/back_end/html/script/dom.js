// Finding and making elements. Text only ever goes into the page as text.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function one(parent, selector, type) {
  const found = parent.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`The page has no ${selector}`);
}

/** @type {(parent: ParentNode, selector: string) => HTMLElement[]} */
export const all = (parent, selector) =>
  [...parent.querySelectorAll(selector)].filter(found => found instanceof HTMLElement);

/** @type {(parent: Element, children: Child[]) => void} */
export const fill = (parent, children) => parent.replaceChildren(...children.flatMap(child => (child ? [child] : [])));

/** @type {<T extends Element>(made: T, attributes: Record<string, string | number>, children: Child[]) => T} */
const furnish = (made, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  fill(made, children);
  return made;
};

/** @type {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => HTMLElement} */
export const element = (tag, attributes = {}, ...children) =>
  furnish(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export const shape = (tag, attributes, ...children) =>
  furnish(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/** @type {(label: string, action: () => void, attributes?: Record<string, string>) => HTMLElement} */
export const button = (label, action, attributes = {}) => {
  const made = element('button', { type: 'button', ...attributes }, label);
  made.addEventListener('click', action);
  return made;
};

/** @type {(text: string) => HTMLElement} */
export const note = text => element('p', { class: 'note' }, text);

/** @type {(figure: Element) => unknown} */
export const dataOf = figure => JSON.parse(one(figure, ':scope > script', HTMLScriptElement).text);

/**
 * Gives `press` the keys that are typed on `target`, and those for which the figure's buttons stand.
 * @param {Element} figure
 * @param {HTMLElement | SVGElement} target
 * @param {(key: string) => boolean} press Returns whether the key meant anything.
 */
export function listenForKeys(figure, target, press) {
  target.addEventListener('keydown', event => {
    if (!(event instanceof KeyboardEvent) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (press(event.key.length === 1 ? event.key.toLowerCase() : event.key)) event.preventDefault();
  });
  for (const stand of all(figure, '[data-key]')) {
    stand.addEventListener('click', () => press(stand.dataset.key ?? ''));
  }
}
