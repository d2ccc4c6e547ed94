// Connects the views' scripts to Streamlit, and keeps the browser's address and history.

// Opens a link of the app as a new entry of the history, or in place of this one. Streamlit follows it as it follows Back.
function go(href, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

// On arrival at a page or a notebook, closes the navigation and scrolls to where the user left it, as soon as it is long enough.
function arrive() {
  const main = document.querySelector("[data-testid=stMain]");
  const placeNow = () => location.pathname + (location.search.match(/(lesson|book)=[^&]*/)?.[0] ?? "");
  const key = () => `convlab.scroll.${placeNow()}${placeNow() === location.pathname ? location.search : ""}`;
  const place = placeNow();
  if (window.convlabPlace === place) return;
  window.convlabPlace = place;
  // On a phone the navigation is a drawer, which would stay over the page that was chosen.
  document.querySelector("[data-testid=stSidebar][aria-expanded=true] [data-testid=stSidebarCollapseButton] button")?.click();
  const wanted = +sessionStorage.getItem(key()), deadline = performance.now() + (wanted ? 2500 : 0);
  let isRestoring = true;
  for (const name of ["wheel", "touchmove", "pointerdown", "keydown"]) addEventListener(name, () => { isRestoring = false; }, { once: true, passive: true });
  const restore = () => {
    if (!isRestoring || placeNow() !== place) return;
    main.scrollTop = wanted;
    isRestoring = performance.now() < deadline;
    setTimeout(restore, 60);
  };
  main.onscroll = () => isRestoring || placeNow() !== place || sessionStorage.setItem(key(), main.scrollTop);
  restore();
}

function writeAddress({ page, query, expected, cookie, destination }) {
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  const sorted = (search) => JSON.stringify([...new URLSearchParams(search)].sort());
  // The user may have gone on to another entry since the server wrote this.
  const isCurrent = location.pathname.endsWith(`/${page}`) && sorted(location.search) === sorted(expected);
  if (query && isCurrent) history.replaceState(history.state, "", `${page}?${query}`);
  if (page !== "view") arrive();
  if (destination && destination.id !== window.convlabDestination) {
    window.convlabDestination = destination.id;
    go(destination.href);
  }
}

// A case is one line, which wraps, so Enter applies it.
window.convlabKeys ??= document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || !event.target.matches?.(".st-key-case textarea")) return;
  event.preventDefault();
  event.target.blur();
}, true) ?? true;

export default ({ parentElement, data, setTriggerValue }) => {
  const root = parentElement.querySelector(".convlab");
  // An earlier call can finish loading after a later one.
  const [stamp, text] = [+data.slice(0, data.indexOf(" ")), data.slice(data.indexOf(" "))];
  if (stamp <= root.stamp) return;
  const view = JSON.parse(text);
  if (view.script === "address") writeAddress(view.data);
  else if (root.shown !== text) mount(root, view, { send: (params) => root.trigger("params", params), go });
  Object.assign(root, { stamp, shown: text, trigger: setTriggerValue });
};
