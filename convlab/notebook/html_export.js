// Gives an exported cell its controls, which choose among frames that were computed at export.
function showFrames(section, { controls, frames }) {
  const add = (parent, name, properties) => parent.appendChild(Object.assign(document.createElement(name), properties));
  const [heading, bar, figure, picture] = ["convlab", "convlab controls", "", "convlab"].map((className) => add(section, "div", { className }));
  const chosen = controls.map((control) => control.options.indexOf(control.value));
  const frameAt = (places) => frames[places.reduce((index, place, at) => index * controls[at].options.length + place, 0)];
  const allows = (at, place) => Boolean(frameAt(chosen.with(at, place)));
  const updates = controls.map(({ label, kind, options }, at) => {
    const holder = add(bar, "label", { textContent: label });
    const input = kind === "choice" ? add(holder, "select") : add(holder, "input", { type: kind === "toggle" ? "checkbox" : "range", max: options.length - 1 });
    const reading = kind === "slider" ? add(holder, "b") : {};
    input.ariaLabel = label;
    if (kind === "choice") options.forEach((text, value) => add(input, "option", { text: text || "default", value }));
    input.oninput = () => {
      const wanted = kind === "toggle" ? options.indexOf(`${input.checked}`) : +input.value, step = Math.sign(wanted - chosen[at]);
      // A slider goes on past the values that are impossible, or else stays.
      let place = wanted;
      while (step && options[place] !== undefined && !allows(at, place)) place += step;
      if (options[place] !== undefined) chosen[at] = place;
      show();
    };
    return () => {
      Object.assign(input, { value: chosen[at], checked: options[chosen[at]] === "true" });
      reading.textContent = options[chosen[at]];
      for (const option of input.options ?? []) option.disabled = !allows(at, +option.value);
    };
  });
  const show = () => {
    const frame = JSON.parse(frameAt(chosen));
    for (const update of updates) update();
    mount(heading, frame.heading);
    mount(picture, frame.picture);
    if (frame.figure) Plotly.react(figure, { ...frame.figure, config: { responsive: true, displayModeBar: false } });
  };
  show();
}
