// The tooltip that all drawings share, and the browser's own for text that is cut off.

import { one } from './dom.js';
import { clamp } from './units.js';

const tip = one(document, '#tip', HTMLElement);

export function hideTip() {
  tip.hidden = true;
}

/** @type {(pointer: MouseEvent, text: string | undefined) => void} */
export const showTip = (pointer, text) => {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = '0';
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const below = pointer.clientY + 18;
  const top = below + tip.offsetHeight < innerHeight ? below : pointer.clientY - tip.offsetHeight - 10;
  tip.style.left = `${clamp(pointer.clientX + 14, 0, Math.max(room, 0))}px`;
  tip.style.top = `${top}px`;
};

export function setUpTooltips() {
  document.addEventListener('scroll', hideTip, true);
  document.addEventListener('pointerover', ({ target }) => {
    const box = target instanceof Element && target.closest('.shares li > *, .bars li > *');
    if (box instanceof HTMLElement && box.scrollWidth > box.clientWidth) box.title = box.textContent;
  });
}
