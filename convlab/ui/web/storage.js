// Keeps notebooks in the browser's storage, which all tabs share.
// A notebook is { version, name, revision, cells }, and a cell is { id, view, source }.
// Every change reads the stored notebook afresh and touches one cell, so that two tabs lose nothing.
const STORAGE_VERSION = 1;
const NOTEBOOK = "convlab.notebook.", STEPS = "convlab.steps.", LAST_USED = "convlab.last-notebook";
const MOST_CELLS = 200, MOST_STEPS = 50;
const newId = () => [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const readStored = (key) => JSON.parse(localStorage.getItem(key));
const readNotebook = (id) => readStored(NOTEBOOK + id);
const readSteps = (id) => readStored(STEPS + id) ?? { undo: [], redo: [] };

function storedNotebooks() {
  const ids = Object.keys(localStorage).filter((key) => key.startsWith(NOTEBOOK)).map((key) => key.slice(NOTEBOOK.length));
  return ids.map((id) => ({ ...readNotebook(id), id })).sort((a, b) => a.name.localeCompare(b.name));
}

function lastUsedNotebook() {
  const id = localStorage.getItem(LAST_USED);
  return id && readNotebook(id) ? id : storedNotebooks()[0]?.id;
}

// Returns whether the notebook was saved. If storage is full, the steps to undo go first.
function writeNotebook(id, notebook, steps) {
  const write = () => localStorage.setItem(NOTEBOOK + id, JSON.stringify({ ...notebook, version: STORAGE_VERSION, revision: newId() }));
  const succeeds = (action) => { try { action(); return true; } catch { return false; } };
  const dropSteps = () => Object.keys(localStorage).filter((key) => key.startsWith(STEPS)).forEach((key) => localStorage.removeItem(key));
  if (!succeeds(write) && !succeeds(() => { dropSteps(); write(); })) {
    alert("The browser's storage is full or switched off, so this change is not saved. Save a notebook as a file, and delete it here.");
    return false;
  }
  // Where the steps do not fit, the oldest half go.
  while (steps && !succeeds(() => localStorage.setItem(STEPS + id, JSON.stringify(steps))) && steps.undo.length) steps.undo.splice(0, Math.ceil(steps.undo.length / 2));
  dispatchEvent(new Event("storage"));
  return true;
}

function createNotebook(name, cells, id = newId()) {
  const names = storedNotebooks().map((notebook) => notebook.name);
  const free = [name, ...range(names.length, 2).map((count) => `${name} ${count}`)].find((one) => !names.includes(one));
  return writeNotebook(id, { name: free, cells: cells.map((cell) => ({ ...cell, id: newId() })) }) ? id : null;
}

// Applies `edit` to the list of cells as one step to undo. Typing in one cell joins the step before it.
function editCells(id, edit, typedIn) {
  const notebook = readNotebook(id), steps = readSteps(id);
  if (notebook?.version !== STORAGE_VERSION) return false;
  const cells = edit(notebook.cells);
  if (cells.length > Math.max(MOST_CELLS, notebook.cells.length)) return void alert(`A notebook is limited to ${MOST_CELLS} cells.`);
  const continues = typedIn && steps.typedIn === typedIn && Date.now() - steps.time < 3000;
  const undo = continues ? steps.undo : [...steps.undo, notebook.cells].slice(-MOST_STEPS);
  return writeNotebook(id, { ...notebook, cells }, { undo, redo: [], typedIn, time: Date.now() });
}

// A cell that another tab has removed comes back, so that what is typed into it is not lost.
function rewriteCell(id, cell) {
  const rewritten = (cells) => (cells.some((one) => one.id === cell.id) ? cells.map((one) => (one.id === cell.id ? cell : one)) : [...cells, cell]);
  return editCells(id, rewritten, cell.id);
}

// `from` is "undo" or "redo".
function takeStep(id, from) {
  const notebook = readNotebook(id), { undo, redo } = readSteps(id), steps = { undo, redo }, cells = steps[from].pop();
  if (!cells) return;
  steps[from === "undo" ? "redo" : "undo"].push(notebook.cells);
  writeNotebook(id, { ...notebook, cells }, steps);
}

function deleteNotebook(id) {
  for (const prefix of [NOTEBOOK, STEPS]) localStorage.removeItem(prefix + id);
  dispatchEvent(new Event("storage"));
}

// Calls `listener` now, and after each change in this or another tab, while `root` is on the page.
function watchStorage(root, listener) {
  const stop = () => removeEventListener("storage", call), call = () => (root.isConnected ? listener() : stop());
  addEventListener("storage", call);
  listener();
  return stop;
}
