// Draws heatmaps that share a pointer. Where cells are smaller than pixels, each block shows its worst.
function errorColour(value, scale) {
  if (!Number.isFinite(value)) return [204, 0, 160, 1];
  if (!scale.budget) return [...COLOURS.input, value > 0 ? 0.12 + 0.88 * Math.min(value / (scale.top || 1), 1) : 0];
  if (value <= 1) return [...COLOURS.input, value > 0 ? 0.12 + (0.88 * value) / Math.min(scale.top || 1, 1) : 0];
  const far = Math.min(Math.log(value) / Math.log(Math.max(scale.top, 10)), 1);
  return [240 - 35 * far, 170 - 120 * far, 0, 1];
}

scripts.heatmaps = (root, data, send) => {
  const readout = root.querySelector(".readout"), initialText = readout.innerText;
  const maps = [...root.querySelectorAll("canvas")].map((canvas, place) => {
    const map = { ...data.maps[place] };
    map.values = unpack(map.values);
    map.rank = data.maps[map.ranked_by ?? place].values;
    const plot = new CellCanvas(canvas, ...map.shape, map.group === "slices" ? { height: 130, cell: 22 } : { height: 300 });
    const [rows, columns] = map.shape, rank = unpack(map.rank);
    const tall = Math.ceil(2.5 / plot.dy), wide = Math.ceil(2.5 / plot.dx);
    const worstNear = (row, column) => {
      let best = row * tall * columns + column * wide;
      for (let r = row * tall; r < Math.min((row + 1) * tall, rows); r++) {
        for (let c = column * wide; c < Math.min((column + 1) * wide, columns); c++) {
          if (rank[r * columns + c] > rank[best]) best = r * columns + c;
        }
      }
      return best;
    };
    const colour = (value) => (map.scale.signed ? valueColour(value, map.scale.top) : errorColour(value, map.scale));
    plot.paint((row, column) => colour(map.values[worstNear(row, column)]), tall, wide);
    plot.grid(rgba("grey", 0.55), ...(map.tile ?? map.shape));
    const worst = rank.reduce((best, value, at) => (value > rank[best] ? at : best), 0);
    if (rank[worst] > 0 && !map.scale.signed) {
      const pen = plot.pen, radius = Math.min(Math.max(plot.dx, plot.dy, 8) * 0.8, 11);
      Object.assign(pen, { strokeStyle: plot.ink, lineWidth: 1.5 });
      pen.beginPath();
      pen.arc(((worst % columns) + 0.5) * plot.dx, (Math.floor(worst / columns) + 0.5) * plot.dy, radius, 0, 7);
      pen.stroke();
    }
    plot.save();

    const { top, signed, budget } = map.scale, over = budget && top > 1;
    const at = (share) => (signed ? top * (2 * share - 1) : !over ? top * share : share <= 0.5 ? 2 * share : Math.max(top, 10) ** (2 * share - 1));
    const stops = range(41).map((step) => `rgba(${colour(at(step / 40))})`);
    const [ramp, ticks] = [".ramp", ".scale"].map((name) => canvas.parentElement.querySelector(name));
    ramp.style.background = `linear-gradient(90deg, ${stops})`;
    ramp.style.width = ticks.style.width = `${Math.max(plot.width, 130)}px`;
    ticks.replaceChildren(...[0, 0.5, 1].map((share) => Object.assign(document.createElement("span"), { innerText: number(at(share), 2) })));
    return { ...map, plot, under: (row, column) => worstNear(Math.floor(row / tall), Math.floor(column / wide)) };
  });

  for (const map of maps) {
    const columns = map.shape[1];
    const place = (at) => [Math.floor(at / columns) * map.step[0], (at % columns) * map.step[1]];
    const slice = (at) => unravel(place(at)[0] * map.columns + place(at)[1], data.slices).slice(1);
    map.plot.hover((row, column) => {
      const at = map.under(row, column), group = maps.filter((other) => other.group === map.group);
      for (const other of maps) other.plot.restore();
      for (const other of group) other.plot.outline(rgba("lit"), Math.floor(at / columns), at % columns);
      const near = map.step.some((step) => step > 1) ? "near " : "";
      const where = map.group === "slices" ? `slice [${slice(at).join(", ")}] (click to open)` : `${near}[${place(at).join(", ")}]`;
      readout.innerText = `${where}: ${group.map((other) => `${other.name} ${number(other.values[at], other.scale.signed ? 7 : 3)}`).join(" · ")}`;
    });
    map.plot.canvas.addEventListener("pointerleave", () => { readout.innerText = initialText; });
    if (map.group === "slices") map.plot.on("click", (row, column) => send({ slice: slice(map.under(row, column)).join(",") }));
  }
};
