// Puts a view on the page, and gives every view its tooltips, buttons and links.
const loadedArrays = new Map();
const MOST_LOADED_ARRAYS = 16;

function loadArray(url) {
  const loading = loadedArrays.get(url) ?? fetch(url).then(async (response) => {
    if (!response.ok) throw new Error(response.statusText);
    return new Float32Array(await response.arrayBuffer());
  });
  loadedArrays.delete(url);
  loadedArrays.set(url, loading);
  loading.catch(() => loadedArrays.delete(url));
  if (loadedArrays.size > MOST_LOADED_ARRAYS) loadedArrays.delete(loadedArrays.keys().next().value);
  return loading;
}

// Replaces each encoded array by its numbers, and returns the loads that must be waited for.
function decodeArrays(holder) {
  return Object.entries(holder).flatMap(([name, value]) => {
    if (typeof value !== "object" || value === null) return [];
    if ("url" in value) return [loadArray(value.url).then((array) => { holder[name] = array; })];
    if (!("base64" in value)) return decodeArrays(value);
    const raw = atob(value.base64), bytes = new Uint8Array(raw.length);
    for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
    holder[name] = new Float32Array(bytes.buffer);
    return [];
  });
}

// Shows text beside a point of the window, or hides the tooltip if there is none.
function showTip(root, text, x, y) {
  const tip = root.querySelector(":scope > .tip") ?? root.appendChild(Object.assign(document.createElement("div"), { className: "tip", role: "tooltip" }));
  tip.hidden = !text;
  tip.textContent = text ?? "";
  if (!text) return;
  const { width, height } = tip.getBoundingClientRect(), gap = 14;
  const zoom = root.currentCSSZoom ?? 1;
  tip.style.left = `${Math.max(Math.min(x + gap, document.documentElement.clientWidth - width - 6), 4) / zoom}px`;
  tip.style.top = `${(y - height - gap > 50 ? y - height - gap : y + gap + 6) / zoom}px`;
}

async function copyText(root, button, text) {
  // The clipboard API is there only on https and localhost.
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else {
    const box = root.appendChild(Object.assign(document.createElement("textarea"), { value: text }));
    box.select();
    document.execCommand("copy");
    box.remove();
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => { button.textContent = button.dataset.label; }, 1500);
}

function handleEvents(root, { send, go }) {
  const explain = ({ target }) => {
    const word = target.closest("[data-tip]"), box = word?.getBoundingClientRect();
    if (word || !target.matches("canvas")) showTip(root, word?.dataset.tip, box?.left, box?.top + 8);
  };
  root.onpointerover = root.onpointerdown = explain;
  for (const word of root.querySelectorAll("[data-tip]")) word.onfocus = explain;
  for (const word of root.querySelectorAll("[data-tip], canvas")) word.onblur = () => showTip(root);
  root.onpointerleave = (event) => event.pointerType === "mouse" && showTip(root);
  root.onclick = (event) => {
    const button = event.target.closest("button"), { copy, download, set, value } = button?.dataset ?? {};
    if (copy) copyText(root, button, copy);
    if (set) send({ [set]: value });
    if (download) {
      const href = URL.createObjectURL(new Blob([button.nextElementSibling.content.textContent], { type: "text/plain" }));
      Object.assign(document.createElement("a"), { href, download }).click();
    }
    const link = event.target.closest("a") ?? (`${getSelection()}` ? null : event.target.closest(".opens")?.querySelector("a"));
    const wantsNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
    if (go && /^\w+\?/.test(link?.getAttribute("href") ?? "") && !wantsNewTab) {
      event.preventDefault();
      go(link.getAttribute("href"));
    }
  };
}

// Draws a view at the largest zoom at which it fits in the rest of the window.
// Before the type becomes too small for a hall, the pictures give up some of their height.
function fillScreen(root, draw) {
  const unit = Math.max(innerHeight / 720, 1);
  for (const [zoom, heights] of [[3, 1], [2.5, 1], [2.1, 1], [1.8, 1], [1.6, 1], [1.6, 0.75], [1.5, 0.55], [1.35, 0.5], [1.2, 0.45], [1 / unit, 0.45]]) {
    root.style.zoom = zoom * unit;
    if (root.clientWidth < 560 && zoom > 1) continue;
    root.style.setProperty("--heights", heights);
    draw();
    const isWhole = [...root.querySelectorAll(".scroll")].every((box) => box.scrollWidth <= box.clientWidth + 1);
    if (isWhole && root.getBoundingClientRect().bottom <= innerHeight - 12) return;
  }
}

// `host` has the page's functions: `send` sets link parameters, and `go` opens a link.
async function mount(root, view, host = {}) {
  const { send = () => {}, go } = host, loads = decodeArrays(view);
  root.latest = view;
  if (loads.length) {
    root.classList.add("loading");
    const failure = await Promise.all(loads).then(() => null, (error) => error);
    if (root.latest !== view) return;
    if (failure) view = { body: "<p>The picture could not be loaded from the server. Reload the page.</p>" };
  }
  root.classList.remove("loading");
  root.unmount?.();
  let stop, width;
  const drawOnce = () => {
    stop?.();
    const scrolled = [...root.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
    root.innerHTML = view.body;
    root.querySelectorAll(".scroll").forEach((box, place) => box.scrollTo(...(scrolled[place] ?? [0, 0])));
    width = root.clientWidth;
    handleEvents(root, { send, go });
    // Outside the app, its links and the buttons that ask the server would lead nowhere.
    for (const link of go ? [] : root.querySelectorAll("a[href]:not([href*='://'], [href^='mailto:'])")) link.replaceWith(...link.childNodes);
    for (const button of go ? [] : root.querySelectorAll("[data-set], .online")) button.remove();
    stop = view.script && width ? scripts[view.script](root, view.data, send, go) : null;
  };
  const draw = view.fills_screen ? () => fillScreen(root, drawOnce) : drawOnce;
  const isPainted = () => view.fills_screen || !width || root.querySelector("canvas, math");
  const watcher = new ResizeObserver(() => Math.abs(root.clientWidth - width) >= 2 && isPainted() && draw());
  // The style sheet gives the text colour a transition, whose end tells of a new theme.
  root.ontransitionend = (event) => event.target === root && event.propertyName === "color" && isPainted() && draw();
  root.style.cssText = "";
  root.classList.toggle("fills", Boolean(view.fills_screen));
  draw();
  watcher.observe(root);
  // The room changes when the controls above have loaded, and when the window does.
  const roomNow = () => innerHeight - root.getBoundingClientRect().top - (document.querySelector("[data-testid=stMain]")?.scrollTop ?? 0);
  let room = roomNow();
  const timer = view.fills_screen && setInterval(() => {
    if (!root.isConnected) clearInterval(timer);
    else if (Math.abs(room - roomNow()) > 4) { room = roomNow(); draw(); }
  }, 150);
  root.unmount = () => { watcher.disconnect(); clearInterval(timer); stop?.(); };
  root.drawn = view;
}
