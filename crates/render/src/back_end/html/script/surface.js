// A canvas that is only as high as the window allows, in a frame that scrolls through its content.

import { readPalette } from './colours.js';
import { one } from './dom.js';
import { hideTip } from './tooltip.js';
import { clamp } from './units.js';

/** The height of the navigation, and of a figure's tools and caption. */
const ROOM_AROUND = 300;
const LEAST_HEIGHT = 160;

export class Surface {
  /**
   * @param {Element} figure
   * @param {() => void} paint
   */
  constructor(figure, paint) {
    this.stage = one(figure, '.stage', HTMLElement);
    this.frame = one(figure, '.frame', HTMLElement);
    this.spacer = one(figure, '.spacer', HTMLElement);
    this.canvas = one(figure, 'canvas', HTMLCanvasElement);
    this.caption = one(figure, 'figcaption', HTMLElement);
    const pen = this.canvas.getContext('2d');
    if (!pen) throw new Error('The browser cannot draw');
    this.pen = pen;
    this.palette = readPalette();
    this.width = 0;
    this.height = 0;
    this.letterWidth = 0;
    this.canvas.addEventListener('pointerleave', hideTip);
    this.frame.addEventListener('scroll', paint);
    addEventListener('resize', paint);
    new ResizeObserver(() => this.canvas.clientWidth !== this.width && paint()).observe(this.frame);
    document.addEventListener('themechange', () => {
      this.palette = readPalette();
      paint();
    });
  }

  /** How much of the content is scrolled out at the top. */
  get top() {
    return Math.round(this.frame.scrollTop);
  }

  /**
   * Begins a new drawing. What a tooltip was about may move, so that goes.
   * @param {number} contentHeight
   * @param {number} [share] The part of the window that the figure may take.
   */
  clear(contentHeight, share = 1) {
    hideTip();
    this.height = Math.min(contentHeight, Math.max(LEAST_HEIGHT, Math.floor(share * (innerHeight - ROOM_AROUND))));
    this.frame.style.height = `${this.height}px`;
    this.canvas.style.height = `${this.height}px`;
    this.spacer.style.height = `${contentHeight - this.height}px`;
    this.width = this.canvas.clientWidth;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = '11px ui-monospace, Menlo, Consolas, monospace';
    this.pen.textBaseline = 'middle';
    this.letterWidth = this.pen.measureText('m').width;
  }

  /** @type {(colour: string, x: number, y: number, width: number, height: number) => void} */
  box = (colour, x, y, width, height) => {
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
  };

  /** @type {(colour: string, x: number, y: number, width: number, height: number) => void} */
  outline = (colour, x, y, width, height) => {
    this.pen.strokeStyle = colour;
    this.pen.lineWidth = 2;
    this.pen.strokeRect(x, y, width, height);
  };

  /**
   * How many letters `write` fits into `width`.
   * @param {number} width
   */
  roomIn(width) {
    return Math.floor((width - 6) / this.letterWidth);
  }

  /**
   * Writes as much of `text` as fits. Names of one family differ at their ends, so the middle goes.
   * @type {(text: string, x: number, y: number, width: number, colour?: string) => void}
   */
  write = (text, x, y, width, colour = this.palette.ink) => {
    const room = this.roomIn(width);
    if (room < Math.min(4, text.length)) return;
    const tail = room < 12 ? 0 : Math.floor(room / 3);
    const fitted = text.length > room ? `${text.slice(0, room - tail - 1)}…${text.slice(text.length - tail)}` : text;
    this.pen.fillStyle = colour;
    this.pen.fillText(fitted, x + 3, y);
  };

  /**
   * Scrolls as little as is needed to show the row at `y` of the content, with the caption.
   * @param {number} [y]
   */
  reveal(y) {
    if (y !== undefined) this.frame.scrollTop = clamp(this.top, y + 44 - this.height, y - 46);
    this.stage.scrollIntoView({ block: 'nearest' });
  }
}
