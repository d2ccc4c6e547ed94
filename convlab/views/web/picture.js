// Draws planes of grey values.
scripts.picture = (root, { planes }) => {
  root.querySelectorAll("canvas").forEach((canvas, place) => {
    const { shape, low, high, values } = planes[place];
    const plot = new CellCanvas(canvas, ...shape, { height: 340 });
    plot.paint((row, column) => [...Array(3).fill((255 * (values[row * shape[1] + column] - low)) / (high - low || 1)), 1]);
  });
};
