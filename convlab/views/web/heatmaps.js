// Zooms, pans and reads out heatmap panels. Those of one group move together. It needs no server.
const ZOOM_STEP = 2;
const FEWEST_CELLS = 4;

class HeatmapGroup {
  constructor(root, name, panels) {
    Object.assign(this, { root, panels, shape: panels[0].plane.shape });
    // The zoom outlasts a new measure, slice or theme, for as long as the plane is the same.
    this.key = JSON.stringify([name, panels[0].plane.origin, panels[0].plane.extent]);
    root.zooms ??= {};
    this.view = root.zooms[this.key] ?? { from: [0, 0], size: this.shape };
    this.draw();
  }

  get isZoomed() { return this.view.size.some((size, dim) => size < this.shape[dim]); }

  draw() {
    for (const panel of this.panels) {
      panel.draw(this.view);
      // While there is nothing to pan, a finger scrolls the page.
      panel.canvas.style.touchAction = this.isZoomed ? "none" : "pan-y";
      panel.canvas.dataset.view = [...this.view.from, ...this.view.size].map(Math.round).join(" ");
    }
  }

  show(from, size) {
    size = size.map((cells, dim) => Math.min(Math.max(cells, FEWEST_CELLS), this.shape[dim]));
    from = from.map((at, dim) => Math.max(Math.min(at, this.shape[dim] - size[dim]), 0));
    this.view = this.root.zooms[this.key] = { from, size };
    this.frame ??= requestAnimationFrame(() => { this.frame = null; this.draw(); });
  }

  // Zooms about a place. An axis whose cells are much the larger waits for the other to catch up.
  zoom(factor, place = this.view.from.map((at, dim) => at + this.view.size[dim] / 2)) {
    const { from, size } = this.view, cells = [this.panels[0].tall / size[0], this.panels[0].wide / size[1]];
    const waits = (dim) => factor > 1 && cells[dim] > 2.5 * cells[1 - dim] && size[1 - dim] > FEWEST_CELLS;
    const sizes = size.map((old, dim) => Math.min(Math.max(waits(dim) ? old : old / factor, FEWEST_CELLS), this.shape[dim]));
    this.show(from.map((at, dim) => place[dim] - ((place[dim] - at) * sizes[dim]) / size[dim]), sizes);
  }

  pan(rows, columns) { this.show([this.view.from[0] + rows, this.view.from[1] + columns], this.view.size); }

  press(action) {
    if (action === "reset") this.show([0, 0], this.shape);
    else if (action !== "ring") this.zoom(action === "in" ? ZOOM_STEP : 1 / ZOOM_STEP);
    else {
      const rank = (one) => { const [row, column] = one.cellOf(one.ring); return one.ranks[row * this.shape[1] + column]; };
      const panel = this.panels.filter((one) => one.ring).reduce((worst, one) => (rank(one) > rank(worst) ? one : worst));
      const size = [panel.tall / 28, panel.wide / 56].map((cells, dim) => Math.max(Math.floor(Math.min(cells, this.shape[dim] / 2)), FEWEST_CELLS));
      this.show(panel.cellOf(panel.ring).map((at, dim) => at - Math.floor(size[dim] / 2)), size);
    }
  }

  // Returns each element that the panels have at a cell, with its numbers. The one pointed at comes first.
  reading(pointed, cell) {
    const at = cell[0] * this.shape[1] + cell[1], lines = new Map();
    if (pointed.notes) return pointed.notes[at];
    for (const panel of new Set([pointed, ...this.panels])) {
      const element = panel.index.replace("{}", panel.indexOf(cell).join(", ")).replace("{column}", panel.indexOf(cell).at(-1));
      const isOver = !panel.layer && panel.values[at] < 0;
      const mark = { [ON_TIE]: ", next to a tie", [ON_CLAMP]: ", clamped" }[panel.plane.layers[panel.marks]?.[at]] ?? "";
      lines.set(element, [...(lines.get(element) ?? []), `  ${panel.name}: ${panel.valueText(at, panel.layer ? 7 : 3)}${isOver ? (panel.scale.isWhole ? " (wrong)" : " (over budget)") : ""}${mark}`]);
    }
    return [...lines].flat(2).join("\n");
  }

  read(panel, event) {
    const cell = event && panel.cellAt(event);
    for (const one of this.panels) one.mark(cell);
    showTip(this.root, cell && this.reading(panel, cell), event?.clientX, event?.clientY);
    panel.canvas.style.cursor = cell && panel.click ? "pointer" : "";
    return cell;
  }
}

function listenToPointers(group, panel, send) {
  const { canvas } = panel, pointers = new Map();
  let hasMoved = false, tapped = null;
  const spread = () => { const [a, b] = pointers.values(); return Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY); };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    hasMoved = pointers.size > 1;
  };
  canvas.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return void group.read(panel, event);
    const [down, across] = [last.clientY - event.clientY, last.clientX - event.clientX];
    if (!hasMoved && Math.hypot(down, across) < 5) return;
    const before = pointers.size === 2 && spread();
    pointers.set(event.pointerId, event);
    hasMoved = true;
    group.read(panel, group.isZoomed || before ? null : event);
    if (before) group.zoom(spread() / before, panel.placeOf(event));
    else if (group.isZoomed) group.pan(down / panel.dy, across / panel.dx);
  };
  canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onpointerup = (event) => {
    if (!pointers.delete(event.pointerId) || hasMoved || event.button) return;
    const cell = group.read(panel, event), previous = tapped;
    tapped = `${cell}`;
    // A finger cannot hover, so its first tap reads the cell, and its second opens it.
    if (!cell || !panel.click || (event.pointerType === "touch" && tapped !== previous)) return;
    const target = panel.targets ? panel.targets[cell[0] * group.shape[1] + cell[1]] : panel.indexOf(cell).join(",");
    if (target !== null) send({ [panel.click]: `${target}` });
  };
  canvas.onpointerleave = (event) => event.pointerType === "mouse" && group.read(panel, null);
  canvas.ondblclick = (event) => panel.click || group.zoom(event.shiftKey ? 1 / ZOOM_STEP : ZOOM_STEP, panel.placeOf(event));
  canvas.addEventListener("wheel", (event) => {
    // A plain wheel scrolls the page until the panel has been clicked. A trackpad's pinch sets ctrlKey.
    if (!event.ctrlKey && !(canvas.matches(":focus") && !panel.click)) return;
    event.preventDefault();
    group.read(panel, null);
    group.zoom(2 ** (-Math.max(Math.min(event.deltaY, 60), -60) / 120), panel.placeOf(event));
  }, { passive: false });
  canvas.onkeydown = (event) => {
    const action = { "+": "in", "=": "in", "-": "out", 0: "reset" }[event.key];
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(action || move)) return;
    event.preventDefault();
    if (action) group.press(action);
    else group.pan(...move.map((sign, dim) => (sign * group.view.size[dim]) / 4));
  };
}

scripts.heatmaps = (root, data, send) => {
  const panels = [...root.querySelectorAll("canvas[data-panel]")].map((canvas) => {
    const panel = data.panels[canvas.dataset.panel];
    return new HeatmapCanvas(canvas, panel, data.planes[panel.plane]);
  });
  for (const name of new Set(panels.map((panel) => panel.group))) {
    const group = new HeatmapGroup(root, name, panels.filter((panel) => panel.group === name));
    for (const panel of group.panels) {
      listenToPointers(group, panel, send);
      for (const button of root.querySelectorAll(`button[data-panel="${panel.canvas.dataset.panel}"]`)) button.onclick = () => group.press(button.dataset.zoom);
    }
  }
};
