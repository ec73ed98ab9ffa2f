// The theme, tabs, and what the two canvases share.
const root = document.documentElement;
const repainters = [];

function setTheme(isDark) {
  root.dataset.theme = isDark ? 'dark' : 'light';
  document.getElementById('theme').textContent = isDark ? 'Light' : 'Dark';
  repainters.forEach(repaint => repaint());
}
const prefersDark = matchMedia('(prefers-color-scheme: dark)');
setTheme(prefersDark.matches);
prefersDark.addEventListener('change', () => setTheme(prefersDark.matches));
document.getElementById('theme').addEventListener('click', () => setTheme(root.dataset.theme !== 'dark'));

for (const tabs of document.querySelectorAll('.tabs')) {
  const buttons = [...tabs.querySelectorAll('button')];
  for (const chosen of buttons) {
    chosen.addEventListener('click', () => tabs.querySelectorAll('.tab').forEach((tab, place) => {
      tab.hidden = buttons[place] !== chosen;
      buttons[place].setAttribute('aria-pressed', !tab.hidden);
    }));
  }
}

// With enough digits to tell apart times that are `step` apart.
function duration(ns, step) {
  const [unit, size] = [['s', 1e9], ['ms', 1e6], ['us', 1e3]].find(([, size]) => Math.abs(ns) >= size) ?? ['ns', 1];
  const digits = step ? Math.ceil(Math.log10(size / step) - 1e-9) : 2 - Math.floor(Math.log10(Math.abs(ns) / size));
  return `${(ns / size).toFixed(size === 1 ? 0 : Math.min(9, Math.max(0, digits)))} ${unit}`;
}

// A name has the same hue everywhere.
function hueOf(name) {
  const HUES = [217, 32, 168, 262, 350, 88, 195, 48, 310, 140, 12, 238];
  let hash = 0;
  for (const letter of name) hash = (Math.imul(hash, 31) + letter.codePointAt(0)) >>> 0;
  return HUES[hash % HUES.length];
}

// A figure's data, and its canvas with a tooltip and a caption.
class Surface {
  constructor(figure) {
    this.data = JSON.parse(figure.querySelector('script').textContent);
    this.canvas = figure.querySelector('canvas');
    this.caption = figure.querySelector('figcaption');
    this.pen = this.canvas.getContext('2d');
    this.canvas.addEventListener('pointerleave', () => this.tip());
  }

  start() {
    repainters.push(() => this.paint());
    new ResizeObserver(() => this.canvas.clientWidth !== this.width && this.paint()).observe(this.canvas);
    this.canvas.addEventListener('keydown', event => {
      if (!event.ctrlKey && !event.metaKey && !event.altKey && this.press(event.key)) event.preventDefault();
    });
    this.paint();
  }

  clear(height) {
    const style = getComputedStyle(root);
    this.colour = name => style.getPropertyValue(`--${name}`);
    const tone = `${this.colour('saturation')} ${this.colour('shade')}`;
    this.fills = this.data.names.map(name => `hsl(${hueOf(name)} ${tone})`);
    this.ink = this.colour('ink');
    this.canvas.style.height = `${height}px`;
    this.width = this.canvas.clientWidth;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = '11px ui-monospace, Menlo, Consolas, monospace';
    this.pen.textBaseline = 'middle';
    this.letterWidth = this.pen.measureText('m').width;
  }

  // As much of `text` as fits.
  write(text, x, y, width, colour = this.ink) {
    const room = Math.floor((width - 6) / this.letterWidth);
    if (room < 3) return;
    this.pen.fillStyle = colour;
    this.pen.fillText(text.length > room ? `${text.slice(0, room - 1)}…` : text, x + 3, y);
  }

  outline(x, y, width, height) {
    this.pen.strokeStyle = this.ink;
    this.pen.lineWidth = 1.5;
    this.pen.strokeRect(x, y, width, height);
  }

  // Scrolls the frame to a row.
  reveal(y) {
    const frame = this.canvas.parentElement;
    frame.scrollTop = Math.min(Math.max(frame.scrollTop, y + 48 - frame.clientHeight), y - 24);
  }

  tip(event, text) {
    const tip = document.getElementById('tip');
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, root.clientWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 8)}px`;
  }
}
