// Every view's script uses this file. A script is a function of (root, data, send, go) that may return a
// clean-up function. `send` hands new link parameters to the page, and `go` opens a link, if there is a page.
const scripts = {};
const COLOURS = {
  input: [47, 143, 206], weight: [176, 111, 176], output: [0, 158, 115],
  lit: [230, 159, 0], bad: [213, 94, 0], grey: [128, 134, 145],
};
const rgba = (name, alpha = 1) => `rgba(${COLOURS[name]},${alpha})`;
const pixelRatio = (canvas) => (window.devicePixelRatio || 1) * (canvas.currentCSSZoom ?? 1);
// The share of its usual height that a picture may take, which is less on a crowded slide.
const heightShare = (canvas) => +getComputedStyle(canvas).getPropertyValue("--heights") || 1;
const range = (count, start = 0) => Array.from({ length: Math.max(count, 0) }, (_, i) => start + i);
const largest = (values) => values.reduce((a, b) => (b > a ? b : a), 0);
// Splits a flat index into one for each of `sizes`, after the quotient that is left over.
const unravel = (index, sizes) => sizes.reduceRight(([rest, ...found], size) => [Math.floor(rest / size), rest % size, ...found], [index]);
const number = (value, digits = 3) => {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  const text = size && (size < 1e-3 || size >= 1e6) ? value.toExponential(digits - 1) : `${+value.toPrecision(digits)}`;
  return text.replaceAll("-", "−");
};

// A canvas of rows × columns cells, drawn in cell units.
class CellCanvas {
  constructor(canvas, rows, columns, { height = 380, cell = 44, width, stretch } = {}) {
    height *= heightShare(canvas);
    const room = width ?? canvas.parentElement.clientWidth;
    const square = Math.min(room / columns, height / rows, cell);
    // A long thin plane is stretched, so that its short side can still be seen.
    this.dx = square < 12 ? Math.max(square, Math.min(room, 60) / columns) : square;
    this.dy = square < 12 ? Math.max(square, 28 / rows) : square;
    if (stretch) [this.dx, this.dy] = [Math.min(room / columns, cell), Math.min(height / rows, cell)];
    Object.assign(this, { canvas, rows, columns, width: this.dx * columns, height: this.dy * rows });
    const ratio = pixelRatio(canvas);
    canvas.width = Math.ceil(this.width * ratio);
    canvas.height = Math.ceil(this.height * ratio);
    canvas.style.width = `${canvas.width / ratio}px`;
    canvas.style.height = `${canvas.height / ratio}px`;
    this.pen = canvas.getContext("2d");
    this.pen.scale(ratio, ratio);
    this.ink = getComputedStyle(canvas).color;
  }

  fill(style, row, column, rows = 1, columns = 1) {
    if (rows <= 0 || columns <= 0) return;
    this.pen.fillStyle = style;
    this.pen.fillRect(column * this.dx, row * this.dy, Math.max(columns * this.dx, 1.5), Math.max(rows * this.dy, 1.5));
  }

  // Fills the cells of every listed row and column.
  product(style, rows, columns) {
    const runs = (places, step) => [...new Set(places)].sort((a, b) => a - b).reduce((found, place) => {
      const last = found.at(-1);
      if (last && (place - last[0] - last[1]) * step < 1) last[1] = place + 1 - last[0];
      else found.push([place, 1]);
      return found;
    }, []);
    const across = runs(columns, this.dx);
    for (const [row, tall] of runs(rows, this.dy)) for (const [column, wide] of across) this.fill(style, row, column, tall, wide);
  }

  outline(style, row, column, rows = 1, columns = 1, thickness = 2) {
    Object.assign(this.pen, { strokeStyle: style, lineWidth: thickness });
    this.pen.strokeRect(column * this.dx, row * this.dy, columns * this.dx, rows * this.dy);
  }

  // Rings a cell that is too small to be found by its colour.
  locate(row, column) {
    if (Math.min(this.dx, this.dy) >= 5) return;
    Object.assign(this.pen, { strokeStyle: this.ink, lineWidth: 1.5 });
    this.pen.beginPath();
    this.pen.arc((column + 0.5) * this.dx, (row + 0.5) * this.dy, 11, 0, 7);
    this.pen.stroke();
  }

  // Draws lines between blocks of cells. Close lines are drawn faintly, so that they hide nothing.
  grid(style, tall = 1, wide = 1, thickness = 1) {
    const pen = this.pen, gap = Math.min(tall < this.rows ? tall * this.dy : Infinity, wide < this.columns ? wide * this.dx : Infinity);
    const strength = style === this.ink ? Math.min(gap / 32, 1) : 1;
    Object.assign(pen, { strokeStyle: style, lineWidth: strength < 0.5 ? 0.7 : thickness, globalAlpha: strength });
    pen.beginPath();
    if (tall * this.dy >= 5) for (let row = tall; row < this.rows; row += tall) { pen.moveTo(0, row * this.dy); pen.lineTo(this.width, row * this.dy); }
    if (wide * this.dx >= 5) for (let column = wide; column < this.columns; column += wide) { pen.moveTo(column * this.dx, 0); pen.lineTo(column * this.dx, this.height); }
    pen.stroke();
    pen.globalAlpha = 1;
    this.outline(style, 0, 0, this.rows, this.columns, 1);
  }

  // Paints `colour(row, column)`, an [r, g, b, alpha], for blocks of tall × wide cells.
  paint(colour, tall = 1, wide = 1) {
    const rows = Math.ceil(this.rows / tall), columns = Math.ceil(this.columns / wide);
    const image = new ImageData(columns, rows);
    for (let row = 0; row < rows; row++) for (let column = 0; column < columns; column++) {
      const [r, g, b, alpha] = colour(row, column), at = 4 * (row * columns + column);
      image.data[at] = r; image.data[at + 1] = g; image.data[at + 2] = b; image.data[at + 3] = 255 * alpha;
    }
    const small = new OffscreenCanvas(columns, rows);
    small.getContext("2d").putImageData(image, 0, 0);
    this.pen.imageSmoothingEnabled = false;
    this.pen.drawImage(small, 0, 0, columns * wide * this.dx, rows * tall * this.dy);
  }

  label(text, row, column) {
    const size = Math.min(14, this.dy * 0.5, (this.dx * 1.5) / Math.max(`${text}`.length, 2));
    if (size < 7) return;
    Object.assign(this.pen, { fillStyle: this.ink, font: `${size}px system-ui`, textAlign: "center", textBaseline: "middle" });
    this.pen.fillText(text, (column + 0.5) * this.dx, (row + 0.5) * this.dy + 1);
  }

  pattern(kind) {
    const tile = new OffscreenCanvas(6, 6), pen = tile.getContext("2d");
    pen.strokeStyle = pen.fillStyle = kind === "padding" ? rgba("grey", 0.7) : rgba("bad", 0.9);
    if (kind === "unread") pen.fillRect(2, 2, 2, 2);
    else { pen.moveTo(0, kind === "padding" ? 6 : 0); pen.lineTo(6, kind === "padding" ? 0 : 6); pen.stroke(); }
    return this.pen.createPattern(tile, "repeat");
  }

  // Remembers what is drawn, for `restore` to go back to.
  save() {
    this.saved = new OffscreenCanvas(this.canvas.width, this.canvas.height);
    this.saved.getContext("2d").drawImage(this.canvas, 0, 0);
  }

  restore() {
    this.pen.save();
    this.pen.resetTransform();
    this.pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    this.pen.drawImage(this.saved, 0, 0);
    this.pen.restore();
  }

  on(events, handler) {
    for (const name of events.split(" ")) this.canvas.addEventListener(name, (event) => {
      const cell = (offset, step, count) => Math.max(0, Math.min(count - 1, Math.floor(offset / step)));
      const { top, left } = this.canvas.getBoundingClientRect(), zoom = this.canvas.currentCSSZoom ?? 1;
      handler(cell((event.clientY - top) / zoom, this.dy, this.rows), cell((event.clientX - left) / zoom, this.dx, this.columns));
    });
  }

  hover(handler) { this.on("pointermove pointerdown", handler); }
}

// Returns the positions of a window's taps, as geometry.Axis gives them.
function windowOf(axis, index) {
  // Each run of `repeat` outputs shares one window, as the outputs of a Winograd tile do.
  if (!axis.adaptive) return range(axis.kernel).map((tap) => Math.floor(index / (axis.repeat ?? 1)) * axis.stride - axis.before + tap * axis.dilation);
  const start = Math.floor((index * axis.size) / axis.out);
  return range(Math.ceil(((index + 1) * axis.size) / axis.out) - start, start);
}

