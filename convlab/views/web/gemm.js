// Draws a convolution as C = A · B. Each cell of A is a (pixel, channel, tap), and copies one element.
scripts.gemm = (root, data) => {
  const { axes, batch, m, n, k, tile, direction } = data;
  const backward = direction === "backward_data", weights = direction === "backward_weight";
  const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
  const join = (first, places, sizes) => places.reduce((index, place, dim) => index * sizes[dim] + place, first);
  const [ins, outs, kernel] = ["size", "out", "kernel"].map((name) => axes.map((axis) => axis[name]));
  const [pixels, sources] = backward ? [ins, outs] : [outs, ins], taps = product(kernel);

  // Returns the source pixel that a pixel reads at a tap, or -1 for a zero.
  const sourceOf = (pixel, tap) => {
    const [image, ...at] = unravel(pixel, pixels), [, ...offsets] = unravel(tap, kernel);
    const found = axes.map((axis, dim) => {
      const shift = offsets[dim] * axis.dilation - axis.before;
      if (backward) {
        const out = (at[dim] - shift) / axis.stride;
        return Number.isInteger(out) && out >= 0 && out < axis.out ? out : -1;
      }
      const position = at[dim] * axis.stride + shift;
      return position >= axis.first && position <= axis.last ? position : (axis.copies[position] ?? -1);
    });
    return found.includes(-1) ? -1 : join(image, found, sources);
  };
  const cellOf = (row, column) => {
    const [pixel, rest] = weights ? [column, row] : [row, column];
    return { pixel, channel: Math.floor(rest / taps), tap: rest % taps };
  };

  const canvases = [...root.querySelectorAll("canvas")], readout = root.querySelector(".readout");
  const matrix = (place, rows, columns, name) => {
    const plot = new CellCanvas(canvases[place], rows, columns, { height: 200, cell: 14, stretch: true });
    plot.fill(rgba(name, place === 0 && data.implicit ? 0.08 : 0.3), 0, 0, rows, columns);
    return plot;
  };
  const [A, B, C] = [matrix(0, data.shown[0], k, "input"), matrix(1, k, data.shown[1], "weight"), matrix(2, ...data.shown, "output")];
  if (data.shows_zeros) for (const row of range(A.rows)) for (const column of range(k)) {
    const { pixel, tap } = cellOf(row, column);
    if (sourceOf(pixel, tap) < 0) A.fill(rgba("grey", 0.55), row, column);
  }
  for (const plot of [A, B, C]) plot.grid(rgba("grey", 0.25));
  C.grid(C.ink, ...tile, 1.2);

  // Draws planes side by side, with depth stacked down each, and a strip for the channels.
  const tensor = (place, count, sizes, channels, name) => {
    const width = sizes.at(-1), rows = product(sizes) / width;
    const planes = new CellCanvas(canvases[place], rows, count * width, { height: 100, cell: 22 });
    const strip = new CellCanvas(canvases[place + 1], 1, channels, { height: 14, cell: 22, stretch: true });
    for (const plot of [planes, strip]) { plot.fill(rgba(name, 0.3), 0, 0, plot.rows, plot.columns); plot.grid(rgba("grey", 0.3)); }
    planes.grid(planes.ink, rows, width, 1.5);
    const highlight = (style, index) => index >= 0 && planes.fill(style, Math.floor(index / width) % rows, Math.floor(index / width / rows) * width + (index % width));
    return { planes, strip, highlight, index: (row, column) => (Math.floor(column / width) * rows + row) * width + (column % width) };
  };
  const source = tensor(3, batch, sources, (weights ? m : k) / taps, "input");
  const result = tensor(5, weights ? m / taps : batch, weights ? kernel : pixels, n, "output");
  const plots = [A, B, C, source.planes, source.strip, result.planes, result.strip];
  plots.forEach((plot) => plot.save());
  const clear = () => plots.forEach((plot) => plot.restore());
  const [soft, hard] = [rgba("lit", 0.55), rgba("lit")];
  const span = (index, side, size) => range(Math.min(side, size - index + (index % side)), index - (index % side));
  const run = (places) => (places.length > 1 ? `${places[0]} to ${places.at(-1)}` : `${places[0]}`);

  const showTiles = (rows, columns, title) => {
    clear();
    C.fill(hard, rows[0], columns[0], rows.length, columns.length);
    A.fill(soft, rows[0], 0, rows.length, k);
    B.fill(soft, 0, columns[0], k, columns.length);
    result.strip.fill(hard, 0, columns[0], 1, columns.length);
    rows.forEach((row) => result.highlight(hard, row));
    const read = new Set(), channels = weights ? [...new Set(rows.map((row) => Math.floor(row / taps)))] : range(k / taps);
    const [somePixels, someTaps] = weights ? [range(k), [...new Set(rows.map((row) => row % taps))]] : [rows, range(taps)];
    if (somePixels.length * someTaps.length > 200000) source.planes.fill(soft, 0, 0, source.planes.rows, source.planes.columns);
    else for (const pixel of somePixels) for (const tap of someTaps) read.add(sourceOf(pixel, tap));
    read.forEach((index) => source.highlight(soft, index));
    source.strip.fill(soft, 0, channels[0], 1, channels.length);
    const unit = weights ? "taps" : "pixels";
    readout.innerText = `${title} ${unit} ${run(rows)} and channels ${run(columns)} of ${data.result}, from channels ${run(channels)} of the ${data.source}.`;
  };
  const showTile = (row, column) => showTiles(span(row, tile[0], m), span(column, tile[1], n), `Tile [${Math.floor(row / tile[0])}, ${Math.floor(column / tile[1])}] gives`);
  // Highlights every cell of A that copies a source pixel, in one channel or in all.
  const showCopies = (index, channel) => {
    let count = 0;
    if ((weights ? k : m) * taps > 400000) return "many";
    for (const pixel of range(weights ? k : m)) for (const tap of range(taps)) {
      if (sourceOf(pixel, tap) !== index) continue;
      count++;
      for (const one of channel === undefined ? range(source.strip.columns) : [channel]) {
        A.fill(hard, ...(weights ? [one * taps + tap, pixel] : [pixel, one * taps + tap]));
      }
      if (!weights && channel === undefined) C.outline(hard, pixel - (pixel % tile[0]), 0, span(pixel, tile[0], m).length, n);
    }
    return count;
  };
  const place = (index) => `[${unravel(index, sources).join(", ")}]`;

  C.hover(showTile);
  result.planes.hover((row, column) => showTiles(span(result.index(row, column), tile[0], m), range(n), "The row of tiles that holds it gives"));
  result.strip.hover((_, column) => showTiles(range(m), span(column, tile[1], n), "The column of tiles that holds it gives"));
  B.hover((_, column) => showTile(0, column));
  A.hover((row, column) => {
    clear();
    const { pixel, channel, tap } = cellOf(row, column), index = sourceOf(pixel, tap);
    A.fill(hard, row, column);
    source.highlight(hard, index);
    source.strip.fill(hard, 0, channel);
    readout.innerText = `A[${row}, ${column}] is ` + (index < 0 ? "a zero: its tap meets no element." : `channel ${channel} of pixel ${place(index)}, which A holds ${showCopies(index, channel)} times.`);
  });
  source.planes.hover((row, column) => {
    clear();
    const index = source.index(row, column);
    source.highlight(hard, index);
    readout.innerText = `A holds each channel of pixel ${place(index)} ${showCopies(index)} times.`;
  });
  showTile(Math.min(tile[0], m - 1), Math.min(tile[1], n - 1));
};
