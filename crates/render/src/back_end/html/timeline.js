// The timeline. canvases.rs says how its numbers are laid out.
class Timeline extends Surface {
  static AXIS = 22;
  static ROW = 20;
  static DEEPEST = 8;

  constructor(figure) {
    super(figure);
    this.end = Math.max(this.data.duration, 1);
    [this.from, this.to] = [0, this.end];
    this.layOut();
    for (const button of figure.querySelectorAll('button')) {
      button.addEventListener('click', () => this.press(button.dataset.key));
    }
    this.listen();
    this.start();
  }

  // Each row's stretches are in order. What is nested, or overlaps, goes on a lower row.
  static rowsOf({ numbers, sampled }) {
    const [rows, slices] = [[], []];
    for (let at = 0, start = 0; at < numbers.length;) {
      start += numbers[at++];
      const own = { start, end: start + numbers[at++], name: numbers[at++], count: numbers[at++] };
      const last = rows[0]?.at(-1);
      if (own.count) {
        slices.push({ ...own, busy: numbers[at++] });
      } else if (sampled && last?.name === own.name && own.start - last.end < (own.end - own.start) / 2) {
        last.end = own.end;
      } else {
        const free = sampled ? 0 : rows.findIndex(row => row.at(-1).end <= own.start);
        (rows[free < 0 ? Math.min(rows.length, Timeline.DEEPEST) : free] ??= []).push(own);
      }
    }
    return slices.length ? [...rows, slices] : rows;
  }

  layOut() {
    const { tracks, processes } = this.data;
    const hasSeveral = tracks.some(track => track.process !== tracks[0].process);
    [this.rows, this.headings, this.height] = [[], [], Timeline.AXIS];
    tracks.forEach((track, place) => {
      const isNewProcess = tracks[place - 1]?.process !== track.process;
      if (hasSeveral && isNewProcess) {
        this.headings.push([processes[track.process], this.height]);
        this.height += Timeline.ROW;
      }
      const isNewOwner = isNewProcess || tracks[place - 1].label[0] !== track.label[0];
      this.height += isNewOwner ? 6 : 2;
      Timeline.rowsOf(track).forEach((stretches, depth) => {
        this.rows.push({ track, stretches, y: this.height, isFirst: depth === 0, isNewOwner });
        this.height += Timeline.ROW;
      });
    });
  }

  get left() { return Math.min(220, this.width / 3); }
  x(ns) { return this.left + (ns - this.from) / (this.to - this.from) * (this.width - this.left); }
  time(x) { return this.from + (x - this.left) / (this.width - this.left) * (this.to - this.from); }

  // The place of the last stretch that starts by `ns`, or 0.
  static find(stretches, ns) {
    let [low, high] = [0, stretches.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (stretches[middle].start <= ns) low = middle; else high = middle;
    }
    return low;
  }

  paint() {
    this.clear(this.height + 4);
    const { pen } = this;
    const [soft, track] = [this.colour('soft'), this.colour('track')];
    for (const [text, y] of this.headings) this.write(text, 0, y + 14, this.width);
    for (const row of this.rows) {
      pen.fillStyle = track;
      pen.fillRect(this.left, row.y, this.width, Timeline.ROW - 1);
      if (row.isFirst && row.isNewOwner) this.write(row.track.label[0], 0, row.y + 10, this.left - 72);
      if (row.isFirst) this.write(row.track.label[1], this.left - 74, row.y + 10, 74, soft);
      this.paintRow(row);
    }
    this.paintAxis(soft);
    if (this.chosen) {
      const { row, place } = this.chosen;
      const [start, end] = [row.stretches[place].start, row.stretches[place].end].map(ns => Math.max(this.x(ns), this.left - 2));
      if (end >= this.left) this.outline(start, row.y, Math.max(Math.min(end, this.width + 2) - start, 2), Timeline.ROW - 1);
    }
    this.canvas.dataset.view = `${Math.round(this.from)} ${Math.round(this.to)}`;
  }

  // Whatever is narrower than a pixel shares that pixel, which is as high as they fill it.
  paintRow({ stretches, y }) {
    const { pen } = this;
    const full = Timeline.ROW - 1;
    const pixelNs = (this.to - this.from) / (this.width - this.left);
    const fill = (name, x, width, share) => {
      const height = Math.max(3, full * Math.min(1, share));
      pen.fillStyle = this.fills[name];
      pen.fillRect(x, y + full - height, width, height);
    };
    let pixel;
    const flush = () => pixel && fill(pixel.name, pixel.x, 1, pixel.busy / pixelNs);
    for (let at = Timeline.find(stretches, this.from); at < stretches.length && stretches[at].start <= this.to; at++) {
      const own = stretches[at];
      if (own.end < this.from) continue;
      const [start, end] = [Math.max(this.x(own.start), this.left), Math.min(this.x(own.end), this.width)];
      const busy = own.busy ?? own.end - own.start;
      if (own.end - own.start >= pixelNs) {
        fill(own.name, start, end - start - (end - start > 4 && !own.count ? 0.5 : 0), busy / (own.end - own.start));
        if (!own.count) this.write(this.data.names[own.name], start, y + 10, end - start);
        continue;
      }
      if (pixel?.x !== Math.floor(start)) {
        flush();
        pixel = { x: Math.floor(start), busy: 0, longest: -1 };
      }
      pixel.busy += busy;
      if (busy > pixel.longest) Object.assign(pixel, { longest: busy, name: own.name });
    }
    flush();
  }

  paintAxis(soft) {
    const rough = (this.to - this.from) * Math.min(130, this.width / 6) / (this.width - this.left);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max(1, power * [1, 2, 5, 10].find(factor => factor * power >= rough));
    for (let tick = Math.ceil(this.from / step); tick * step <= this.to; tick++) {
      const x = Math.round(this.x(tick * step));
      this.pen.fillStyle = soft;
      this.pen.fillRect(x, 4, 1, Timeline.AXIS);
      const label = tick ? duration(tick * step, step) : '0';
      if (x + 4 + label.length * this.letterWidth < this.width) this.write(label, x + 1, 11, Infinity, soft);
    }
  }

  show(from, to) {
    const width = Math.min(Math.max(to - from, 20), this.end);
    this.from = Math.min(Math.max(from, 0), this.end - width);
    this.to = this.from + width;
    this.paint();
  }

  zoom(factor, ns = (this.from + this.to) / 2) {
    this.show(ns - (ns - this.from) * factor, ns + (this.to - ns) * factor);
  }

  describe({ row, place }) {
    const { start, end, name, count, busy } = row.stretches[place];
    const where = `at ${duration(start, (this.to - this.from) / 1e3)} on ${row.track.label.join(' ')}`;
    return count
      ? `${count.toLocaleString('en')} merged, of which the longest is ${this.data.names[name]}\n${duration(busy)} in ${duration(end - start)} ${where}`
      : `${this.data.names[name]}\n${row.track.sampled ? 'about ' : ''}${duration(end - start)} ${where}`;
  }

  under({ offsetX, offsetY }) {
    const row = this.rows.find(own => offsetY >= own.y && offsetY < own.y + Timeline.ROW);
    if (!row || offsetX < this.left) return null;
    const place = Timeline.find(row.stretches, this.time(offsetX + 1));
    const { start, end } = row.stretches[place];
    return start <= this.time(offsetX + 1) && end >= this.time(offsetX - 2) ? { row, place } : null;
  }

  choose(chosen) {
    this.chosen = chosen;
    this.caption.textContent = chosen ? this.describe(chosen).replace('\n', ': ') : '';
    const own = chosen?.row.stretches[chosen.place];
    const half = (this.to - this.from) / 2;
    if (own && (own.end < this.from || own.start > this.to)) this.show(own.start - half, own.start + half);
    else this.paint();
  }

  press(key) {
    const step = (this.to - this.from) / 8;
    const own = this.chosen?.row.stretches[this.chosen.place];
    const moveTo = (rows, places) => {
      const row = this.rows[this.chosen ? this.rows.indexOf(this.chosen.row) + rows : 0] ?? this.chosen.row;
      const place = own && !rows ? this.chosen.place + places : Timeline.find(row.stretches, own?.start ?? this.from);
      this.choose({ row, place: Math.min(Math.max(place, 0), row.stretches.length - 1) });
      this.reveal(row.y);
    };
    const action = {
      '+': () => this.zoom(0.5),
      '=': () => this.zoom(0.5),
      '-': () => this.zoom(2),
      0: () => this.show(0, this.end),
      ArrowLeft: () => this.show(this.from - step, this.to - step),
      ArrowRight: () => this.show(this.from + step, this.to + step),
      ArrowUp: () => moveTo(-1, 0),
      ArrowDown: () => moveTo(1, 0),
      '[': () => moveTo(0, -1),
      ']': () => moveTo(0, 1),
      Enter: () => own && this.show(own.start - (own.end - own.start) / 4, own.end + (own.end - own.start) / 4),
      Escape: () => this.choose(null),
    }[key];
    action?.();
    return Boolean(action);
  }

  listen() {
    const on = (name, handler) => this.canvas.addEventListener(name, handler, { passive: false });
    let drag;
    on('pointerdown', event => {
      drag = { x: event.offsetX, from: this.from, to: this.to };
      this.canvas.setPointerCapture(event.pointerId);
    });
    on('pointermove', event => {
      const found = !drag?.hasMoved && this.under(event);
      this.tip(event, found && this.describe(found));
      if (drag && (drag.hasMoved ||= Math.abs(event.offsetX - drag.x) > 3)) {
        const shift = this.time(drag.x) - this.time(event.offsetX);
        this.show(drag.from + shift, drag.to + shift);
      }
    });
    on('pointerup', event => {
      if (!drag?.hasMoved) this.choose(this.under(event));
      drag = null;
    });
    on('pointercancel', () => { drag = null; });
    on('dblclick', event => this.chosen ? this.press('Enter') : this.zoom(0.25, this.time(event.offsetX)));
    on('wheel', event => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 100))), this.time(Math.max(event.offsetX, this.left)));
    });
  }
}
document.querySelectorAll('.timeline').forEach(figure => new Timeline(figure));
