// Connects the views' scripts to Streamlit, and keeps the browser's address and history.

// Opens a link of the app as one new entry of the history. Streamlit follows it as it follows Back.
function go(href) {
  history.pushState(null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

function writeAddress({ page, query, expected, cookie, destination }) {
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  const sorted = (search) => JSON.stringify([...new URLSearchParams(search)].sort());
  // The user may have gone on to another entry since the server wrote this.
  const isCurrent = location.pathname.endsWith(`/${page}`) && sorted(location.search) === sorted(expected);
  if (query && isCurrent) history.replaceState(history.state, "", `${page}?${query}`);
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
