// Walks the window over real numbers. The outputs come from the reference; the terms are spelled out here.
scripts.walk = (root, data) => {
  const flat = { size: 1, out: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0, first: 0, last: 0, copies: {} };
  const [down, across] = [flat, ...data.axes].slice(-2), transposed = data.kind === "conv_transpose";
  const side = (axis) => {
    const count = transposed ? axis.size : axis.out, size = transposed ? axis.out : axis.size;
    const low = transposed ? 0 : Math.min(0, -axis.before), high = transposed ? size : Math.max(size + Math.max(axis.after, 0), windowOf(axis, count - 1).at(-1) + 1);
    const element = (position) => (transposed || (position >= axis.first && position <= axis.last) ? position : axis.copies[position]);
    // The (position, tap) pairs that meet in one output.
    const pairs = (index) => (transposed
      ? range(size).map((position) => [position, windowOf(axis, position).indexOf(index)]).filter(([, tap]) => tap >= 0)
      : windowOf(axis, index).map((position, tap) => [position, tap]));
    return { count, size, low, high, element, pairs, counted: (position) => position < axis.size + axis.after };
  };
  const [v, h] = [side(down), side(across)], channels = data.x.length;
  const canvases = [...root.querySelectorAll("canvas")], readout = root.querySelector(".readout");
  const wide = channels * (h.high - h.low + (data.weight ? across.kernel : 0)) + h.count * (data.residual ? 2.2 : 1.2);
  const cell = Math.max(data.endings ? 28 : 20, Math.min(36, (root.clientWidth - 22 * canvases.length) / wide));
  const plot = (rows, columns, width = cell) => new CellCanvas(canvases.shift(), rows, columns, { width: Math.min(columns * width, root.clientWidth), height: rows * cell, stretch: true });
  const inputs = data.x.map(() => plot(v.high - v.low, h.high - h.low));
  const weights = (data.weight ?? []).map(() => plot(down.kernel, across.kernel));
  const residuals = (data.residual ?? []).map(() => plot(v.count, h.count));
  const output = plot(v.count, h.count, cell * (data.output.some((y) => Math.abs(y) > 9999) ? 2 : 1.2)), total = v.count * h.count;
  const value = (channel, row, column) => data.x[channel][v.element(row) * h.size + h.element(column)];
  const factor = (x) => (x < 0 ? `(−${-x})` : `${x}`);
  // In a quantized sum, padding holds the zero point.
  const padding = data.endings && (data.weight || (data.kind === "mean" && data.count_pad)) ? data.zero_points.x : "";
  const centred = (x, zero) => (zero ? `(${number(x)} ${zero < 0 ? "+" : "−"} ${Math.abs(zero)})` : factor(x));
  // The lines below the terms vary in length, and the picture must not move under the pointer.
  if (data.endings) readout.style.minHeight = data.weight ? "9em" : "6em";

  let at = 0, reached = total;
  const draw = () => {
    const [rows, columns] = [v.pairs(Math.floor(at / h.count)), h.pairs(at % h.count)];
    for (const one of [...inputs, ...weights, ...residuals, output]) one.pen.clearRect(0, 0, one.width + 1, one.height + 1);
    inputs.forEach((one, channel) => {
      one.fill(one.pattern("padding"), 0, 0, one.rows, one.columns);
      one.pen.clearRect(-h.low * one.dx, -v.low * one.dy, h.size * one.dx, v.size * one.dy);
      one.fill(rgba("input", 0.22), -v.low, -h.low, v.size, h.size);
      one.product(rgba("lit", 0.65), rows.map(([p]) => p - v.low), columns.map(([p]) => p - h.low));
      for (const r of range(one.rows)) for (const c of range(one.columns)) one.label(value(channel, r + v.low, c + h.low) ?? padding, r, c);
    });
    weights.forEach((one, channel) => {
      const used = (pairs, side) => pairs.filter(([position]) => side.element(position) !== undefined).map(([, tap]) => tap);
      one.fill(rgba("weight", 0.22), 0, 0, one.rows, one.columns);
      one.product(rgba("lit", 0.65), used(rows, v), used(columns, h));
      data.weight[channel].forEach((w, tap) => one.label(number(w), Math.floor(tap / one.columns), tap % one.columns));
    });
    for (const one of residuals) data.residual[0].forEach((added, index) => {
      const where = [Math.floor(index / h.count), index % h.count];
      one.fill(index === at ? rgba("lit", 0.65) : rgba("output", 0.12), ...where);
      one.label(number(added), ...where);
    });
    const result = (index) => number(data.output[index] ?? -Infinity, data.endings && 10);
    for (const index of range(Math.max(reached, at + 1))) {
      output.fill(index === at ? rgba("lit", 0.8) : rgba("output", 0.25), Math.floor(index / h.count), index % h.count);
      output.label(result(index), Math.floor(index / h.count), index % h.count);
    }
    for (const one of [...inputs, ...weights, ...residuals, output]) one.grid(rgba("grey", 0.4));

    const terms = range(channels).flatMap((channel) => rows.flatMap(([row, i]) => columns.map(([column, j]) => (
      { x: value(channel, row, column), w: data.weight?.[channel][i * across.kernel + j], counted: v.counted(row) && h.counted(column) }
    ))));
    const real = terms.filter((term) => term.x !== undefined), listed = real.map((term) => term.x);
    if (data.endings) {
      const parts = real.map(({ x, w }) => centred(x, data.zero_points.x) + (data.weight ? `·${centred(w, data.zero_points.weight)}` : ""));
      const sum = data.kind === "max" ? `max(${parts.join(", ")})` : [...parts, ...(data.bias ? [`${factor(data.bias[0][0])} (bias)`] : [])].join(" + ");
      readout.innerText = `Less the zero points: ${sum || 0}${data.endings[at].replaceAll("-", "−")}`;
      return;
    }
    const [term, separator, whole] = data.formula;
    let text = whole.replace("{}", listed.map((x) => term.replace("{}", x)).join(separator));
    if (data.kind === "mean") text = `(${listed.join(" + ") || 0}) / ${Math.max(data.count_pad ? terms.filter((term) => term.counted).length : real.length, 1)}`;
    if (data.weight) {
      const sum = real.map(({ x, w }) => `${x}·${factor(w)}`).join(" + ");
      text = [
        data.scale ? `(${sum || 0}) · ${data.scale[0][0]} (scale)` : sum,
        data.bias && `${factor(data.bias[0][0])} (bias)`,
        data.residual && `${factor(data.residual[0][at])} (residual)`,
      ].filter(Boolean).join(" + ") || "0";
      if (data.activation !== "none") text = `${data.activation}(${text})`;
    }
    const counted = data.kind === "mean" && data.count_pad ? terms.filter((term) => term.counted).length - real.length : 0;
    readout.innerText = `${text} = ${result(at)}${counted ? `\nThe divisor counts ${counted} taps on padding.` : ""}`;
  };
  return stepThrough(root, output, (index, isNext) => {
    at = index;
    if (isNext) reached = at + 1;
    draw();
  });
};

// Drives a walk by its buttons and by the pointer. `show` gets an element, and whether a step led to it.
function stepThrough(root, result, show) {
  const [play, step] = root.querySelectorAll("button");
  let at = 0, timer = null;
  const stop = () => { clearInterval(timer); timer = null; play.textContent = "Play"; };
  const advance = () => show((at = (at + 1) % (result.rows * result.columns)), true);
  play.onclick = () => { if (timer) return stop(); timer = setInterval(advance, 700); play.textContent = "Pause"; advance(); };
  step.onclick = () => { stop(); advance(); };
  result.hover((row, column) => timer || show((at = row * result.columns + column), false));
  show(at, false);
  return stop;
}

// Walks through a gradient. Each of its elements comes with its terms, and with the cells that they read.
scripts.walkBackward = (root, { planes, steps }) => {
  const canvases = [...root.querySelectorAll("canvas")], readout = root.querySelector(".readout");
  const columns = planes.reduce((sum, plane) => sum + plane.shape[1], 0);
  const cell = Math.max(26, Math.min(42, (root.clientWidth - 22 * planes.length) / columns));
  const plots = planes.map(({ shape }, place) => new CellCanvas(canvases[place], ...shape, { width: Math.min(shape[1] * cell, root.clientWidth), height: shape[0] * cell, stretch: true }));
  return stepThrough(root, plots.at(-1), (at) => {
    plots.forEach((plot, place) => {
      const { name, tint, values } = planes[place], lit = steps[at].lit[name] ?? [];
      plot.pen.clearRect(0, 0, plot.width + 1, plot.height + 1);
      values.forEach((value, index) => {
        const where = [Math.floor(index / plot.columns), index % plot.columns];
        plot.fill(lit.includes(index) ? rgba("lit", 0.7) : rgba(tint, 0.22), ...where);
        plot.label(number(value), ...where);
      });
      plot.grid(rgba("grey", 0.4));
    });
    readout.innerText = steps[at].text;
  });
};
