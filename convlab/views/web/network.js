// Lets a click or the keyboard choose a layer of the strip.
scripts.network = (root, data, send) => {
  for (const column of root.querySelectorAll("[data-layer]")) {
    column.onclick = () => send({ layer: column.dataset.layer });
    column.onkeydown = (event) => {
      if (event.key === "Enter" || event.key === " ") { event.preventDefault(); column.click(); }
      ({ ArrowLeft: column.previousElementSibling, ArrowRight: column.nextElementSibling })[event.key]?.focus();
    };
  }
};
