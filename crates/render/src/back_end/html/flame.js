// The flame graph. A node is its depth, its name and each side's time, and comes before its callees.
class FlameGraph extends Surface {
  static ROW = 19;

  constructor(figure) {
    super(figure);
    const path = [];
    this.nodes = this.data.nodes.map(([depth, name, ...times]) => {
      const parent = path[depth - 1];
      const last = parent?.children.at(-1);
      const weight = times.reduce((sum, ns) => sum + ns);
      path[depth] = { depth, name, times, weight, parent, children: [], start: last ? last.start + last.weight : parent?.start ?? 0 };
      parent?.children.push(path[depth]);
      return path[depth];
    });
    this.zoomed = this.nodes[0];
    this.wanted = '';
    figure.querySelector('input').addEventListener('input', event => this.search(event.target.value));
    this.canvas.addEventListener('pointermove', event => {
      const node = this.under(event);
      this.tip(event, node && this.describe(node));
    });
    this.canvas.addEventListener('click', event => {
      const node = this.under(event);
      if (node) this.choose(this.zoomed = node);
    });
    this.start();
  }

  matches(node) { return this.data.names[node.name].toLowerCase().includes(this.wanted); }

  search(text) {
    this.wanted = text.trim().toLowerCase();
    let [sum, reached] = [0, 0];
    for (const node of this.nodes) {
      if (node.depth > 0 && node.start >= reached && this.matches(node)) {
        [sum, reached] = [sum + node.weight, node.start + node.weight];
      }
    }
    this.caption.textContent = this.wanted && `${(100 * sum / this.nodes[0].weight).toFixed(1)}% of the time is in what matches`;
    this.paint();
  }

  fill(node) {
    if (node.times.length === 1) return this.fills[node.name];
    const growth = (node.times[1] - node.times[0]) / node.weight;
    return `color-mix(in srgb, ${this.tints[+(growth > 0)]} ${Math.round(Math.min(62, 130 * Math.abs(growth)))}%, ${this.plain})`;
  }

  paint() {
    const scale = this.canvas.clientWidth / this.zoomed.weight;
    this.boxes = this.nodes.map(node => {
      const [start, end] = [node.start, node.start + node.weight].map(at => (at - this.zoomed.start) * scale);
      return { node, x: Math.max(start, 0), width: Math.min(end, this.canvas.clientWidth) - Math.max(start, 0) };
    }).filter(box => box.width >= 0.75 && box.node.depth < 1000);
    this.clear((this.boxes.reduce((deepest, box) => Math.max(deepest, box.node.depth), 0) + 1) * FlameGraph.ROW);
    [this.tints, this.plain] = [[this.colour('good'), this.colour('bad')], this.colour('line')];
    for (const { node, x, width } of this.boxes) {
      const y = node.depth * FlameGraph.ROW;
      this.pen.globalAlpha = !this.matches(node) ? 0.25 : node.depth < this.zoomed.depth ? 0.55 : 1;
      this.pen.fillStyle = this.fill(node);
      this.pen.fillRect(x, y, width - (width > 3 ? 1 : 0), FlameGraph.ROW - 1);
      this.write(this.data.names[node.name], x, y + 9.5, width);
      if (node === this.chosen) this.outline(x + 1, y + 1, width - 3, FlameGraph.ROW - 3);
    }
  }

  describe({ name, times, weight }) {
    const [before, after] = times;
    const change = before ? `${after >= before ? '+' : ''}${(100 * (after / before - 1)).toFixed(1)}%` : 'new';
    const remark = times.length > 1 ? change : `${(100 * weight / this.nodes[0].weight).toFixed(1)}% of all`;
    return `${this.data.names[name]}\n${times.map(ns => duration(ns)).join(' → ')}, ${remark}`;
  }

  under({ offsetX, offsetY }) {
    const depth = Math.floor(offsetY / FlameGraph.ROW);
    return this.boxes.find(({ node, x, width }) => node.depth === depth && offsetX >= x && offsetX < x + width)?.node;
  }

  choose(node) {
    this.chosen = node;
    if (node.depth <= this.zoomed.depth && node !== this.zoomed) this.zoomed = node;
    this.caption.textContent = this.describe(node).replace('\n', ': ');
    this.paint();
    this.reveal(node.depth * FlameGraph.ROW);
  }

  press(key) {
    const node = this.chosen ?? this.zoomed;
    const sibling = step => node.parent?.children[node.parent.children.indexOf(node) + step];
    const move = {
      ArrowUp: () => node.parent,
      ArrowDown: () => node.children[0],
      ArrowLeft: () => sibling(-1),
      ArrowRight: () => sibling(1),
      Enter: () => this.zoomed = node,
      Escape: () => this.nodes[0],
    }[key];
    if (move) this.choose(move() ?? node);
    return Boolean(move);
  }
}
document.querySelectorAll('.flame').forEach(figure => new FlameGraph(figure));
