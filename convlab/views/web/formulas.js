// Stretches the brackets of formulas. A browser does so itself only if it has a font for mathematics.
const SQUARE_BRACKETS = { "[": "left top bottom", "]": "right top bottom", "⌊": "left bottom", "⌋": "right bottom", "⌈": "left top", "⌉": "right top", "|": "left" };

scripts.formulas = (root) => {
  const isBracket = (one) => one.matches("mo:not([stretchy=false])") && /^[()[\]{}⌊⌋⌈⌉|‖⟨⟩]$/.test(one.textContent);
  for (const bracket of [...root.querySelectorAll("mo")].filter(isBracket)) {
    const table = [bracket.nextElementSibling, bracket.previousElementSibling].find((one) => one?.matches("mtable"));
    const inside = table ? [table] : [...bracket.parentElement.children].filter((one) => !isBracket(one));
    const boxes = inside.map((one) => one.getBoundingClientRect()), own = bracket.getBoundingClientRect();
    const top = Math.min(...boxes.map((box) => box.top)), bottom = Math.max(...boxes.map((box) => box.bottom));
    if (!(bottom - top > 1.3 * own.height) || !own.height) continue;
    const factor = (bottom - top) / own.height, shift = ((top + bottom) / 2 - (own.top + own.bottom) / 2) / (root.currentCSSZoom ?? 1);
    bracket.style.transform = `translateY(${shift}px) scaleY(${factor})`;
    // A stretched glyph's horizontal strokes would thicken, so a square bracket is drawn with lines.
    const sides = SQUARE_BRACKETS[bracket.textContent]?.split(" ");
    if (!sides) continue;
    const ink = getComputedStyle(root).color;
    const line = (side) => `linear-gradient(${ink}, ${ink}) ${side} / ${/left|right/.test(side) ? "1.2px 100%" : `100% ${1.2 / factor}px`} no-repeat`;
    Object.assign(bracket.style, { background: sides.map(line).join(), color: "transparent", margin: "0 .1em" });
  }
};
