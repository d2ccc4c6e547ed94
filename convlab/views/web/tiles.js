// Draws the result's tiles beside what they read. Each highlight is a product of per-axis sets.
scripts.tiles = (root, data) => {
  const sides = data.axes.map((axis, dim) => {
    const real = (position) => position >= axis.first && position <= axis.last;
    const element = (position) => (real(position) ? position : axis.copies[position]);
    const count = data.scatter ? axis.size : axis.out, sources = data.scatter ? axis.out : axis.size;
    // For each element of the result, the positions that it reads.
    const reads = range(count).map(() => []);
    for (const out of range(axis.out)) for (const position of windowOf(axis, out)) {
      if (!data.scatter) reads[out].push(position);
      else if (element(position) !== undefined) reads[element(position)].push(out);
    }
    const low = data.scatter ? 0 : Math.min(0, -axis.before);
    const high = data.scatter ? sources : Math.max(sources + Math.max(axis.after, 0), reads.at(-1).at(-1) + 1);
    const readers = range(high - low).map(() => []);
    const origin = (position) => (data.scatter ? position : element(position));
    reads.forEach((positions, index) => positions.forEach((position) => {
      readers[position - low].push(index);
      if (origin(position) !== undefined && origin(position) !== position) readers[origin(position) - low].push(index);
    }));
    const terms = reads.map((positions) => positions.filter((position) => origin(position) !== undefined).length);
    return { count, sources, reads, readers, terms, low, high, origin, tile: Math.min(data.tile[dim], 2 ** 30) };
  });
  const depth = sides.length === 3 ? sides[0] : null;
  const flat = { count: 1, sources: 1, reads: [[0]], readers: [[0]], terms: [1], low: 0, high: 1, origin: (p) => p, tile: 1 };
  const [down, across] = [flat, ...sides].slice(-2);
  const [left, right] = root.querySelectorAll("canvas"), readout = root.querySelector(".readout");
  const source = new CellCanvas(left, down.high - down.low, across.high - across.low, { height: data.height });
  const result = new CellCanvas(right, down.count, across.count, { height: data.height, cell: Math.max(source.dx, 14) });

  // Shade by how many terms meet in an element, or how many windows read it.
  const shade = (plot, name, rows, columns) => {
    const tall = Math.ceil(1 / plot.dy), wide = Math.ceil(1 / plot.dx), top = largest(rows) * largest(columns) || 1;
    plot.paint((r, c) => [...COLOURS[name], (0.5 * rows[r * tall] * columns[c * wide]) / top], tall, wide);
  };
  const uses = (side) => side.readers.map((found, at) => (at + side.low >= 0 && at + side.low < side.sources ? found.length : 0));
  shade(source, data.tints[0], uses(down), uses(across));
  shade(result, data.tints[1], down.terms, across.terms);
  const inside = (side) => range(side.sources, -side.low);
  const outside = (side) => range(side.high - side.low).filter((at) => at + side.low < 0 || at + side.low >= side.sources);
  source.product(source.pattern("padding"), outside(down), range(source.columns));
  source.product(source.pattern("padding"), inside(down), outside(across));
  const unread = (side) => inside(side).filter((at) => !side.readers[at].length || side.origin(at + side.low) !== at + side.low);
  source.product(source.pattern("unread"), unread(down), inside(across));
  source.product(source.pattern("unread"), inside(down), unread(across));
  source.grid(rgba("grey", 0.25));
  source.outline(rgba(data.tints[0]), -down.low, -across.low, down.sources, across.sources, 1.5);
  const rest = (side) => range(side.count % side.tile, side.count - (side.count % side.tile));
  result.product(result.pattern("partial"), rest(down), range(across.count));
  result.product(result.pattern("partial"), range(down.count), rest(across));
  result.grid(rgba("grey", 0.25));
  result.grid(result.ink, down.tile, across.tile, 1.2);
  const slices = depth ? depth.terms[data.depth] : 1;
  if (data.scatter && result.dx >= 14) {
    for (const r of range(down.count)) for (const c of range(across.count)) result.label(slices * down.terms[r] * across.terms[c], r, c);
  }
  source.save();
  result.save();

  const shown = (...values) => values.slice(-sides.length).join(", ");
  const sizes = (...values) => values.slice(-sides.length).join("×");
  const list = (places) => (places.length > 5 ? `${places[0]}, ${places[1]} … ${places.at(-1)}` : places.join(", ")) || "none";
  const tileOf = (side, index) => {
    const start = index - (index % side.tile), cells = range(Math.min(side.tile, side.count - start), start);
    const reads = [...new Set(cells.flatMap((cell) => side.reads[cell]))];
    const isExclusive = (position) => side.readers[position - side.low].every((cell) => cell >= start && cell < start + side.tile);
    return { start, cells, reads, exclusive: reads.filter(isExclusive) };
  };
  const highlight = (style, rows, columns) => source.product(style, rows.map((p) => p - down.low), columns.map((p) => p - across.low));

  const showResult = (row, column) => {
    source.restore();
    result.restore();
    const [v, h, d] = [tileOf(down, row), tileOf(across, column), tileOf(depth ?? flat, depth ? data.depth : 0)];
    const halo = (tile) => tile.reads.filter((position) => !tile.exclusive.includes(position));
    highlight(rgba("lit", 0.3), v.exclusive, h.exclusive);
    highlight(rgba("weight", 0.6), halo(v), h.reads);
    highlight(rgba("weight", 0.6), v.exclusive, halo(h));
    const [rows, columns] = [down.reads[row], across.reads[column]];
    highlight(rgba("lit"), rows, columns);
    const copied = (side, positions) => positions.map(side.origin).filter((position) => position !== undefined);
    highlight(rgba("lit", 0.6), copied(down, rows), copied(across, columns));
    source.grid(rgba("grey", 0.3));
    result.product(rgba("lit", 0.3), v.cells, h.cells);
    result.fill(rgba("lit"), row, column);
    result.locate(row, column);
    if (data.scatter && result.dx >= 14) result.label(slices * down.terms[row] * across.terms[column], row, column);
    if (rows.length && columns.length) source.locate(rows[rows.length >> 1] - down.low, columns[columns.length >> 1] - across.low);
    const terms = slices * down.terms[row] * across.terms[column];
    const padding = (depth?.reads[data.depth].length ?? 1) * rows.length * columns.length - terms;
    const where = [depth && `depths ${list(copied(depth, depth.reads[data.depth]))}`, sides.length > 1 && `rows ${list(copied(down, rows))}`, `columns ${list(copied(across, columns))}`];
    const all = d.reads.length * v.reads.length * h.reads.length, exclusive = d.exclusive.length * v.exclusive.length * h.exclusive.length;
    const partial = [[d, depth ?? flat], [v, down], [h, across]].some(([tile, side]) => tile.cells.length < side.tile);
    readout.innerText =
      `${data.element ?? `${data.result}[${shown(data.depth, row, column)}]`} reads ${data.source} at ${where.filter(Boolean).join("; ")}: ` +
      `${terms} tap${terms === 1 ? "" : "s"}${padding ? `, and ${padding} on padding` : ""}.\n`;
    if (data.tile.some((side) => side > 1)) readout.innerText +=
      `Its ${partial ? "partial " : ""}tile of ${sizes(d.cells.length, v.cells.length, h.cells.length)} reads ` +
      `${sizes(d.reads.length, v.reads.length, h.reads.length)}, of which ${all - exclusive} ${all - exclusive === 1 ? "is" : "are"} halo that other tiles read too.`;
  };
  result.hover(showResult);
  source.hover((row, column) => {
    source.restore();
    result.restore();
    const [rows, columns] = [down.readers[row], across.readers[column]];
    source.fill(rgba("lit"), row, column);
    result.product(rgba("lit", 0.85), rows, columns);
    if (rows.length && columns.length) result.locate(rows[0], columns[0]);
    const at = [row + down.low, column + across.low].slice(-sides.length).join(", ");
    readout.innerText = `${data.source}[${depth ? ":, " : ""}${at}] is read ${rows.length * columns.length} times in a plane of ${data.result}.`;
  });
  showResult(Math.min(down.tile, down.count - 1), Math.min(across.tile, across.count - 1));
};
