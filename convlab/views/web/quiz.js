// Takes a puzzle's answers, and keeps the score of a seed's puzzles in the browser. A first answer counts.
scripts.quiz = (root, data, send) => {
  scripts.heatmaps(root, data, send);
  const key = `convlab.quiz.${data.seed}`, options = [...root.querySelectorAll(".options button")];
  // A frame in Jupyter or in a slide may be refused storage. The score then lasts as long as the page.
  const stored = (use) => { try { return use(localStorage); } catch { return null; } };
  const read = () => JSON.parse(stored((storage) => storage.getItem(key))) ?? (root.answers ??= {})[key] ?? {};
  const save = (answers) => { (root.answers ??= {})[key] = answers; stored((storage) => storage.setItem(key, JSON.stringify(answers))); show(); };
  const show = () => {
    const answers = read(), tried = answers[data.puzzle]?.tried ?? [], isSolved = tried.includes(data.right), all = Object.values(answers);
    options.forEach((option, place) => {
      option.className = !tried.includes(place) ? "" : place === data.right ? "right" : "missed";
      option.disabled = isSolved || tried.includes(place);
    });
    root.querySelector(".reply").textContent = data.replies[tried.at(-1)] ?? "Which fault is it?";
    root.querySelector(".report").hidden = !isSolved;
    root.querySelector(".score").textContent = `Score: ${all.filter((one) => one.isRight).length} of ${all.length} right at the first try`;
  };
  options.forEach((option, place) => {
    option.onclick = () => {
      const answers = read(), tried = [...(answers[data.puzzle]?.tried ?? []), place];
      save({ ...answers, [data.puzzle]: { tried, isRight: tried[0] === data.right } });
    };
  });
  root.querySelector(".again").onclick = () => save({});
  show();
};
