// The Notebook page's bar, its editors and its slides, and the buttons that share or pin a view.
const notebookLink = (id, more = "") => `notebook?v=1&book=${id}${more}`;
const NEW_TEXT = { view: null, source: "Your text, with $x^2$." };

scripts.share = (root, { base, pinned }, send, go) => {
  for (const button of root.querySelectorAll("[data-link]")) button.dataset.copy = new URL(button.dataset.link, base ? `${base}/` : location.href).href;
  const [pin, result] = [".pin", ".pinned"].map((name) => root.querySelector(name));
  if (pin) pin.onclick = (event) => {
    if (event.detail > 1) return;
    const last = lastUsedNotebook(), id = last && readNotebook(last).version === STORAGE_VERSION ? last : createNotebook("My notebook", []);
    if (!id || !editCells(id, (cells) => [...cells, { ...pinned, id: newId() }])) return;
    localStorage.setItem(LAST_USED, id);
    const { name, cells } = readNotebook(id);
    result.replaceChildren("Pinned to ", Object.assign(document.createElement("a"), { href: notebookLink(id), textContent: name }), `, as cell ${cells.length}.`);
  };
};

// Applies the server's changes to storage, and reports the open notebook whenever the server's copy is old.
scripts.notebookSync = (root, { book, revision, changes }, send, go) => {
  const applied = (window.convlabApplied ??= new Set());
  for (const change of changes.filter(({ id }) => !applied.has(id))) {
    // The server made its change from an old copy. It makes it again after the report below.
    if (change.cell && readNotebook(change.book)?.cells.find(({ id }) => id === change.cell.id)?.source !== change.before) continue;
    applied.add(change.id);
    if (change.cell) rewriteCell(change.book, change.cell);
    else if (createNotebook(change.name, change.cells, change.id)) go(notebookLink(change.id));
  }
  const report = () => {
    const notebook = book && readNotebook(book), isOld = book && (notebook?.revision ?? "") !== revision;
    if (root.isConnected && (isOld || changes.length)) send({ report: JSON.stringify({ book, notebook, applied: changes.map(({ id }) => id).filter((id) => applied.has(id)) }) });
  };
  let timer;
  const stop = watchStorage(root, () => { clearTimeout(timer); timer = setTimeout(report, window.convlabIsTyping ? 350 : 0); });
  // A report is lost if the page is drawn anew at that moment.
  const again = setInterval(() => (root.isConnected ? report() : clearInterval(again)), 2000);
  return () => { stop(); clearTimeout(timer); clearInterval(again); };
};

scripts.notebookBar = (root, { lessons, lesson, book, title, cells, place }, send, go) => {
  const part = (name) => root.querySelector(`[name=${name}]`) ?? {}, chooser = part("notebook");
  const lessonLink = (name) => `notebook?v=1&lesson=${name}${localStorage.getItem(`convlab.place.${name}`) ?? ""}`;
  const openLastUsed = (replace) => go(lastUsedNotebook() ? notebookLink(lastUsedNotebook()) : lessonLink(Object.keys(lessons)[0]), replace);
  if (!lesson && !book && !cells) return openLastUsed(true);
  if (lesson) localStorage.setItem(`convlab.place.${lesson}`, place);
  if (book && readNotebook(book)) localStorage.setItem(LAST_USED, book);

  const edit = (id) => id && go(notebookLink(id, "&mode=edit"));
  chooser.onchange = () => go(chooser.value);
  part("new").onclick = (event) => event.detail > 1 || edit(createNotebook("My notebook", [{ view: null, source: "# My notebook\n\nPress **Pin** under any view, and it appears here." }]));
  part("copy").onclick = (event) => event.detail > 1 || edit(createNotebook(title, cells));
  part("add").onclick = () => editCells(book, (old) => [NEW_TEXT].map((cell) => ({ ...cell, id: newId() })).concat(old));
  part("title").oninput = ({ target }) => writeNotebook(book, { ...readNotebook(book), name: target.value.trim() || "Untitled" });
  for (const step of ["undo", "redo"]) part(step).onclick = () => takeStep(book, step);
  part("delete").onclick = () => {
    if (!confirm(`Delete "${readNotebook(book).name}" from this browser? This cannot be undone.`)) return;
    deleteNotebook(book);
    openLastUsed(true);
  };
  part("present").onclick = () => document.documentElement.requestFullscreen?.().catch(() => {});
  return watchStorage(root, () => {
    const group = (label, options) => { const holder = Object.assign(document.createElement("optgroup"), { label }); holder.append(...options); return options.length ? [holder] : []; };
    const own = storedNotebooks(), open = own.find(({ id }) => id === book);
    chooser.replaceChildren(
      ...(lesson in lessons || open ? [] : [new Option(title, "", true, true)]),
      ...group("Lessons", Object.entries(lessons).map(([name, text]) => new Option(text, lessonLink(name), false, name === lesson))),
      ...group("In this browser", own.map(({ id, name }) => new Option(name, notebookLink(id), false, id === book))),
    );
    for (const step of ["undo", "redo"]) part(step).disabled = !open || !readSteps(book)[step].length;
    if (open && !part("title").matches?.(":focus")) part("title").value = open.name;
  });
};

scripts.cellEditor = (root, { book, id, view }) => {
  const box = root.querySelector("textarea"), button = (name) => root.querySelector(`[name=${name}]`);
  const placeIn = (cells) => cells.findIndex((cell) => cell.id === id);
  const moved = (by) => (cells) => cells.toSpliced(placeIn(cells), 1).toSpliced(placeIn(cells) + by, 0, cells[placeIn(cells)]);
  const edits = {
    up: moved(-1),
    down: moved(1),
    add: (cells) => cells.toSpliced(placeIn(cells) + 1, 0, { ...NEW_TEXT, id: newId() }),
    remove: (cells) => cells.filter((cell) => cell.id !== id),
  };
  // The second click of a double click would land on the cell that has taken this one's place.
  for (const name in edits) button(name).onclick = (event) => event.detail > 1 || editCells(book, edits[name]);
  box.oninput = () => {
    window.convlabIsTyping = true;
    rewriteCell(book, { id, view, source: box.value });
    window.convlabIsTyping = false;
  };
  return watchStorage(root, () => {
    const cells = readNotebook(book)?.cells ?? [], place = placeIn(cells);
    if (place >= 0 && box.value !== cells[place].source) box.value = cells[place].source;
    for (const name in edits) button(name).disabled = place < 0 || (name === "up" && !place) || (name === "down" && place === cells.length - 1);
  });
};

scripts.slides = (root, { slide, count }, send) => {
  // Keys can come faster than the server answers, so the slide that was asked for is counted on from.
  const show = (wanted) => {
    root.asked = { slide: Math.min(Math.max(wanted, 1), count), time: performance.now() };
    send({ cell: `${root.asked.slide}` });
  };
  const current = () => (performance.now() - root.asked?.time < 1500 ? root.asked.slide : slide);
  const leave = () => { if (document.fullscreenElement) document.exitFullscreen(); send({ mode: "" }); };
  const moves = { ArrowRight: 1, ArrowDown: 1, PageDown: 1, " ": 1, ArrowLeft: -1, ArrowUp: -1, PageUp: -1, Home: -count, End: count };
  const onKey = (event) => {
    if (!root.isConnected) return stop();
    const target = event.composedPath()[0], isTyping = target.matches?.("textarea, input[type=text]:not([role=combobox]), [aria-expanded=true]");
    if ((isTyping && !event.key.startsWith("Page")) || event.ctrlKey || event.altKey || event.metaKey) return;
    if (event.key === "Escape") return leave();
    if (!moves[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    show(current() + moves[event.key]);
  };
  const onFullscreen = () => root.isConnected && !document.fullscreenElement && leave();
  const stop = () => { removeEventListener("keydown", onKey, true); document.removeEventListener("fullscreenchange", onFullscreen); };
  addEventListener("keydown", onKey, true);
  document.addEventListener("fullscreenchange", onFullscreen);
  const [back, next, close] = root.querySelectorAll("button");
  [back.onclick, next.onclick, close.onclick] = [() => show(current() - 1), () => show(current() + 1), leave];
  return stop;
};
