// Draws one heatmap panel, for the part of its plane that is in view.
// An error is negative if it is over budget, so its bits rank it, as heatmap_data.py explains.
const NOT_A_NUMBER = [204, 0, 160, 255];
const MOST_ENLARGED = 300;
const ON_TIE = 1, ON_CLAMP = 2, SMALLEST_MARKED_CELL = 5;
const WORD = new Uint32Array(1), WORD_AS_FLOAT = new Float32Array(WORD.buffer), WORD_AS_BYTES = new Uint8ClampedArray(WORD.buffer);

// Returns [r, g, b, alpha] from 0 to 255. Tints are see-through, so that they suit both themes.
function heatColour(value, { within, over, signed }, isValue) {
  const share = (size, [low, high, isLog]) => Math.max(0, Math.min(1, isLog ? Math.log(size / low) / Math.log(high / low) : (size - low) / (high - low || 1)));
  if (Number.isNaN(value) && !isValue) return [0, 0, 0, 0];
  if (!Number.isFinite(value)) return NOT_A_NUMBER;
  const middle = signed && (signed[0] + signed[1]) / 2;
  if (signed) return [...COLOURS[value < middle ? "weight" : "output"], 255 * Math.min(Math.abs(value - middle) / (signed[1] - middle), 1)];
  if (value < 0 && over) { const far = share(-value, over); return [245 - 40 * far, 185 - 135 * far, 40 - 40 * far, 255]; }
  return [...COLOURS.input, value > 0 && within ? 25 + 205 * share(value, within) : 0];
}

// Returns round positions for an axis's ticks, about `gap` apart or more.
function tickPositions(from, to, gap) {
  const power = 10 ** Math.floor(Math.log10(Math.max(gap, 1)));
  const step = [1, 2, 4, 5, 8, 10].map((factor) => factor * power).find((size) => size >= gap);
  return range(Math.floor((to - 1) / step) - Math.ceil(from / step) + 1, Math.ceil(from / step)).map((count) => count * step);
}

class HeatmapCanvas {
  constructor(canvas, panel, plane) {
    Object.assign(this, panel, { canvas, plane, values: plane.layers[panel.layer] });
    this.ranks = new Uint32Array(plane.layers[0].buffer);
    this.ink = getComputedStyle(canvas).color;
    this.font = getComputedStyle(canvas).fontFamily;
    this.ratio = pixelRatio(canvas);
    this.pen = canvas.getContext("2d");
    this.pen.font = `11px ${this.font}`;
    const [rows, columns] = plane.shape, room = canvas.parentElement.clientWidth;
    const labels = this.axes[0][1] ?? [this.tickLabel(0, plane.origin[0] + plane.extent[0] - 1)];
    this.left = Math.min(22 + largest(labels.map((label) => this.pen.measureText(label).width)) + 4, room / 3);
    this.top = 2;
    this.height *= heightShare(canvas);
    canvas.dataset.left = this.left;
    this.wide = Math.floor(Math.min(room - this.left - 2, columns * (this.texts ? 220 : 130)));
    // Cells are square where that fits, but neither flatter than can be seen nor taller than needed.
    const square = (this.wide / plane.extent[1]) * plane.extent[0];
    this.tall = Math.round(this.texts ? this.height : Math.min(this.height, rows * (this.group === "slices" ? 26 : 60), Math.max(square, Math.min(rows * 22, 110))));
    const size = { width: this.left + this.wide + 2, height: this.top + this.tall + 32 };
    for (const side in size) { canvas[side] = Math.ceil(size[side] * this.ratio); canvas.style[side] = `${canvas[side] / this.ratio}px`; }
    this.pen.scale(this.ratio, this.ratio);
    this.table = new Uint32Array(1 << 16);
    this.isInTable = new Uint8Array(1 << 16);
  }

  // Returns the packed colour of a float32's upper 16 bits, which are enough for the eye.
  colourOf(bits) {
    const key = bits >>> 16;
    if (!this.isInTable[key]) {
      WORD[0] = key << 16;
      WORD_AS_BYTES.set(heatColour(WORD_AS_FLOAT[0], this.scale, this.layer > 0));
      this.table[key] = WORD[0];
      this.isInTable[key] = 1;
    }
    return this.table[key];
  }

  x(column) { return this.left + ((column - this.view.from[1]) * this.wide) / this.view.size[1]; }
  y(row) { return this.top + ((row - this.view.from[0]) * this.tall) / this.view.size[0]; }

  // Returns the edges of the bins along an axis: one for each cell in view, or else one for each pixel.
  binEdges(dim, pixels) {
    const first = Math.floor(this.view.from[dim]), count = Math.min(Math.ceil(this.view.from[dim] + this.view.size[dim]), this.plane.shape[dim]) - first;
    const bins = Math.min(count, Math.floor(pixels * this.ratio));
    return Int32Array.from(range(bins + 1), (bin) => first + Math.floor((bin * count) / bins));
  }

  // Paints each bin's worst cell. A bin in which only some cells are over budget is paler.
  paintCells() {
    const [rows, columns] = this.edges, { ranks, pen } = this, width = this.plane.shape[1], across = columns.length - 1;
    const image = new ImageData(across, rows.length - 1), pixels = new Uint32Array(image.data.buffer), bits = new Uint32Array(this.values.buffer);
    const failing = [], isError = this.layer === 0;
    for (let i = 0; i < rows.length - 1; i++) for (let j = 0; j < across; j++) {
      let worst = rows[i] * width + columns[j], highest = 0, over = 0;
      for (let row = rows[i]; row < rows[i + 1]; row++) for (let at = row * width + columns[j], end = row * width + columns[j + 1]; at < end; at++) {
        const rank = ranks[at];
        if (rank > highest) { highest = rank; worst = at; }
        over += rank >>> 31;
      }
      pixels[i * across + j] = this.colourOf(bits[worst]);
      if (!isError || !over) continue;
      image.data[4 * (i * across + j) + 3] = 130 + (125 * over) / ((rows[i + 1] - rows[i]) * (columns[j + 1] - columns[j]));
      if (failing.length <= MOST_ENLARGED) failing.push(worst);
    }
    const small = new OffscreenCanvas(image.width, image.height), [left, top] = [this.x(columns[0]), this.y(rows[0])];
    small.getContext("2d").putImageData(image, 0, 0);
    // Cells of one or two pixels would come out unevenly wide.
    pen.imageSmoothingEnabled = Math.max(this.dx, this.dy) * this.ratio < 3;
    pen.drawImage(small, left, top, this.x(columns.at(-1)) - left, this.y(rows.at(-1)) - top);
    // A few bad elements are drawn large enough to be found.
    if (failing.length <= MOST_ENLARGED && Math.min(this.dx, this.dy) < 4) for (const at of failing) {
      const [wide, tall] = [Math.max(this.dx, 4), Math.max(this.dy, 4)];
      pen.fillStyle = `rgb(${heatColour(this.values[at], this.scale).slice(0, 3)})`;
      pen.fillRect(this.x((at % width) + 0.5) - wide / 2, this.y(Math.floor(at / width) + 0.5) - tall / 2, wide, tall);
    }
  }

  // Draws lines between blocks of elements, along each axis on which they are `gap` pixels apart.
  paintGrid(sides, gap, alpha) {
    const { pen, plane } = this;
    pen.beginPath();
    [this.dy, this.dx].forEach((cell, dim) => {
      if ((sides[dim] * cell) / plane.step[dim] < gap) return;
      const [from, to] = [0, -1].map((end) => plane.origin[dim] + this.edges[dim].at(end) * plane.step[dim]);
      for (let at = Math.ceil(from / sides[dim]) * sides[dim]; at < to; at += sides[dim]) {
        const place = (at - plane.origin[dim]) / plane.step[dim];
        if (dim) { pen.moveTo(this.x(place), this.top); pen.lineTo(this.x(place), this.top + this.tall); }
        else { pen.moveTo(this.left, this.y(place)); pen.lineTo(this.left + this.wide, this.y(place)); }
      }
    });
    Object.assign(pen, { strokeStyle: rgba("grey", alpha), lineWidth: 1 });
    pen.stroke();
  }

  paintTexts() {
    const { pen } = this, [rows, columns] = this.edges;
    if (this.dy < 15 || this.dx < (this.texts ? 12 : 46)) return;
    Object.assign(pen, { font: `${this.texts ? 13 : 11}px ${this.font}`, textAlign: "center", textBaseline: "middle" });
    for (const row of rows.slice(0, -1)) for (const column of columns.slice(0, -1)) {
      const at = row * this.plane.shape[1] + column, [r, g, b, alpha] = heatColour(this.values[at], this.scale, this.layer > 0);
      let text = this.texts?.[at] ?? this.valueText(at, 2);
      // Where a cell's text is too long, its mark alone gives the verdict.
      if (pen.measureText(text).width > this.dx - 3) text = this.texts ? text[0] : "";
      pen.fillStyle = alpha < 255 ? this.ink : 0.3 * r + 0.59 * g + 0.11 * b < 112 ? "#fff" : "#10151c";
      pen.fillText(text, this.x(column + 0.5), this.y(row + 0.5) + 1);
    }
  }

  // Draws a diamond in a corner of each cell that sits on a tie, and a bar in each that is clamped.
  paintMarks() {
    const { pen } = this, [rows, columns] = this.edges, marks = this.plane.layers[this.marks];
    if (Math.min(this.dx, this.dy) < SMALLEST_MARKED_CELL) return;
    const size = Math.min(Math.max(Math.min(this.dx, this.dy) / 6, 2), 5);
    pen.beginPath();
    for (const row of rows.slice(0, -1)) for (const column of columns.slice(0, -1)) {
      const mark = marks[row * this.plane.shape[1] + column], [x, y] = [this.x(column) + size + 1.5, this.y(row) + size + 1.5];
      if (mark === ON_CLAMP) pen.rect(x - size, y - size, 2 * size, size / 2);
      if (mark === ON_TIE) [[0, -1], [1, 0], [0, 1], [-1, 0]].forEach(([right, down], corner) => pen[corner ? "lineTo" : "moveTo"](x + right * size, y + down * size));
    }
    pen.fillStyle = this.ink;
    pen.fill();
  }

  paintOutline() {
    const { pen, outline } = this, [height, width] = this.plane.shape, [rows, columns] = this.edges;
    const inside = (row, column) => row >= 0 && row < height && column >= 0 && column < width && outline[row * width + column] > 0;
    const side = (...ends) => { pen.moveTo(this.x(ends[1]), this.y(ends[0])); pen.lineTo(this.x(ends[3]), this.y(ends[2])); };
    pen.beginPath();
    for (let row = rows[0]; row < rows.at(-1); row++) for (let column = columns[0]; column < columns.at(-1); column++) {
      if (!inside(row, column)) continue;
      if (!inside(row - 1, column)) side(row, column, row, column + 1);
      if (!inside(row + 1, column)) side(row + 1, column, row + 1, column + 1);
      if (!inside(row, column - 1)) side(row, column, row + 1, column);
      if (!inside(row, column + 1)) side(row, column + 1, row + 1, column + 1);
    }
    Object.assign(pen, { strokeStyle: this.ink, lineWidth: Math.max(Math.min(3, this.dx / 3), 0.5), lineCap: "square" });
    pen.stroke();
  }

  tickLabel(dim, at) {
    return this.axes[dim][1]?.[at] ?? (dim === 0 && this.rows_of.length > 1 ? unravel(at, this.rows_of).slice(1).join(", ") : `${at}`);
  }

  paintAxes() {
    const { pen, plane } = this, bottom = this.top + this.tall;
    Object.assign(pen, { font: `11px ${this.font}`, fillStyle: this.ink, globalAlpha: 0.8, textBaseline: "middle" });
    [this.dy, this.dx].forEach((cell, dim) => {
      const [from, to] = [0, -1].map((end) => plane.origin[dim] + Math.min(this.edges[dim].at(end) * plane.step[dim], plane.extent[dim]));
      const labels = this.axes[dim][1] ?? [`${to}`], room = dim ? 12 + largest(labels.map((label) => pen.measureText(label).width)) : 13;
      pen.textAlign = dim ? "center" : "right";
      for (const at of tickPositions(from, to, (Math.max(room, cell < room ? 2 * room : 0) * plane.step[dim]) / cell)) {
        const place = (at - plane.origin[dim] + 0.5) / plane.step[dim], text = this.tickLabel(dim, at), half = pen.measureText(text).width / 2;
        if (dim && this.x(place) >= this.left && this.x(place) + half <= this.left + this.wide + 2) pen.fillText(text, this.x(place), bottom + 9);
        if (!dim && this.y(place) >= this.top && this.y(place) <= bottom) pen.fillText(text, this.left - 4, Math.max(this.y(place), 6), this.left - 18);
      }
    });
    pen.textAlign = "center";
    pen.fillText(this.axes[1][0], this.left + this.wide / 2, bottom + 24);
    pen.save();
    pen.rotate(-Math.PI / 2);
    // A title that is longer than its axis is cut to its first word.
    const title = this.axes[0][0], fitted = pen.measureText(title).width > this.tall + 28 ? title.split(" ")[0] : title;
    pen.fillText(fitted, -Math.max(this.top + this.tall / 2, pen.measureText(fitted).width / 2), 7, this.tall + 32);
    pen.restore();
    Object.assign(pen, { globalAlpha: 1, strokeStyle: rgba("grey", 0.6), lineWidth: 1 });
    pen.strokeRect(this.left, this.top, this.wide, this.tall);
  }

  clipped(margin, paint) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(this.left - margin, this.top - margin, this.wide + 2 * margin, this.tall + 2 * margin);
    this.pen.clip();
    paint();
    this.pen.restore();
  }

  // Returns the cell that holds an element.
  cellOf(element) { return element.map((at, dim) => Math.floor((at - this.plane.origin[dim]) / this.plane.step[dim])); }

  draw(view) {
    const { pen } = this;
    Object.assign(this, { view, dy: this.tall / view.size[0], dx: this.wide / view.size[1] });
    this.edges = [this.binEdges(0, this.tall), this.binEdges(1, this.wide)];
    pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    this.clipped(0, () => {
      this.paintCells();
      this.paintGrid(this.plane.step, 9, this.texts ? 0.5 : 0.18);
      if (this.tile) this.paintGrid(this.tile, 18, 0.7);
      this.paintTexts();
      if (this.marks) this.paintMarks();
    });
    this.paintAxes();
    this.clipped(2, () => {
      if (this.outline) this.paintOutline();
      if (!this.ring) return;
      const [row, column] = this.cellOf(this.ring);
      Object.assign(pen, { strokeStyle: this.ink, lineWidth: 2 });
      pen.beginPath();
      pen.ellipse(this.x(column + 0.5), this.y(row + 0.5), Math.max(this.dx * 0.6, 8), Math.max(this.dy * 0.6, 8), 0, 0, 7);
      pen.stroke();
    });
    this.cursor?.remove();
  }

  // Marks the cell under the pointer with an element of its own, so that nothing is painted again.
  mark(cell) {
    this.cursor?.remove();
    if (!cell) return;
    const [wide, tall] = [Math.max(this.dx, 6), Math.max(this.dy, 6)];
    this.cursor = this.canvas.parentElement.appendChild(Object.assign(document.createElement("div"), { className: "cursor" }));
    const [left, top] = [this.canvas.offsetLeft + this.x(cell[1] + 0.5) - wide / 2, this.canvas.offsetTop + this.y(cell[0] + 0.5) - tall / 2];
    this.cursor.style.cssText = `left:${left}px;top:${top}px;width:${wide}px;height:${tall}px`;
  }

  // Returns where a pointer is among the cells, in fractions of a cell.
  placeOf({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect(), zoom = this.canvas.currentCSSZoom ?? 1;
    return [this.view.from[0] + ((clientY - box.top) / zoom - this.top) / this.dy, this.view.from[1] + ((clientX - box.left) / zoom - this.left) / this.dx];
  }

  // Returns the worst cell within a pixel or two of a pointer, or null if that is off the cells.
  cellAt(event) {
    const place = this.placeOf(event), width = this.plane.shape[1];
    if (place.some((at, dim) => at < this.view.from[dim] || at >= this.view.from[dim] + this.view.size[dim])) return null;
    const [rows, columns] = [this.dy, this.dx].map((cell, dim) => {
      const reach = cell < 3 ? 2 / cell : 0, first = Math.max(Math.floor(place[dim] - reach), 0);
      return range(Math.min(Math.floor(place[dim] + reach) + 1, this.plane.shape[dim]) - first, first);
    });
    let best = place.map(Math.floor);
    for (const row of rows) for (const column of columns) if (this.ranks[row * width + column] > this.ranks[best[0] * width + best[1]]) best = [row, column];
    return best;
  }

  // Returns the index of the element that a cell holds, on every axis that the panel spans.
  indexOf(cell) {
    const { origin, step, layers, shape } = this.plane, offset = step[0] * step[1] > 1 ? layers.at(-1)[cell[0] * shape[1] + cell[1]] : 0;
    const [row, column] = [Math.floor(offset / step[1]), offset % step[1]].map((more, dim) => origin[dim] + cell[dim] * step[dim] + more);
    return [...(this.group === "slices" ? unravel(row, this.rows_of).slice(1) : [row]), column];
  }

  valueText(at, digits) { return number(this.layer ? this.values[at] : Math.abs(this.values[at]), this.scale.isWhole ? 10 : digits); }
}
