// Users' names: a short form to show, and the whole to search and to copy.

/** @import { NameData } from './data.js' */
import { all, button, element } from './dom.js';

/** @typedef {{short: string, whole: string}} Name */

/** @type {(names: NameData[]) => Name[]} */
export const readNames = names => names.map(([short, whole]) => ({ short, whole: whole ?? short }));

/** @type {(name: Name, lowerCaseText: string) => boolean} */
export const nameHas = (name, lowerCaseText) => `${name.whole}\n${name.short}`.toLowerCase().includes(lowerCaseText);

/** @type {(code: HTMLElement) => string} */
export const wholeNameIn = code => code.title || code.textContent;

/** @type {(name: Name) => HTMLElement} */
export const nameElement = ({ short, whole }) => element('code', whole === short ? {} : { title: whole }, short);

/**
 * Puts a button that copies the whole name after each shortened one.
 * @param {ParentNode} parent
 */
export function addCopyButtons(parent) {
  for (const code of all(parent, 'code[title]')) {
    const copy = async () => {
      try {
        await navigator.clipboard.writeText(code.title);
        copier.classList.add('done');
        setTimeout(() => copier.classList.remove('done'), 1500);
      } catch {
        // Without leave to use the clipboard, the name is left selected for the user to copy.
        code.textContent = code.title;
        getSelection()?.selectAllChildren(code);
      }
    };
    const copier = button('', copy, { class: 'copy', 'aria-label': 'Copy the whole name' });
    code.after(copier);
  }
}
