// The view: every choice that the reader has made. The URL's fragment stores it, for Back, reload and sharing.
const DEFAULT_VIEW = { threshold: (data.threshold / 100).toFixed(2) };
const RENDER_DELAY_MS = 100;
const viewListeners = [];
let view = readView();
let lastEditedKey = null;
let pendingRender = null;

function readView() {
  const stored = new Map([...Object.entries(DEFAULT_VIEW), ...new URLSearchParams(location.hash.slice(1))]);
  const threshold = Number.parseFloat(stored.get("threshold"));
  return stored.set("threshold", threshold >= 0 && threshold <= 1 ? threshold.toFixed(2) : DEFAULT_VIEW.threshold);
}

const getSetting = (key) => view.get(key) ?? "";
const onViewChange = (listener) => viewListeners.push(listener);
const renderView = () => viewListeners.forEach((listener) => listener());

// Applies `changes`. Consecutive edits of `editedKey`, by typing or dragging, render late and share a history entry.
function updateView(changes, editedKey = null) {
  for (const key of [...view.keys()]) if (key.endsWith("_page")) view.delete(key);
  for (const [key, value] of Object.entries(changes)) view.set(key, String(value));
  clearTimeout(pendingRender);
  if (editedKey) pendingRender = setTimeout(commitView, RENDER_DELAY_MS, editedKey);
  else commitView(null);
}

function commitView(editedKey) {
  const url = new URL(location.href);
  url.hash = new URLSearchParams([...view].filter(([key, value]) => value && value !== DEFAULT_VIEW[key]));
  if (url.hash !== location.hash) {
    history[editedKey && editedKey === lastEditedKey ? "replaceState" : "pushState"](null, "", url);
    lastEditedKey = editedKey;
  }
  renderView();
}

// Scrolls to the element `id`, and gives it the keyboard focus.
function focusElement(id, block = "start") {
  const element = getElement(id);
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block });
}

window.addEventListener("popstate", () => {
  clearTimeout(pendingRender);
  [view, lastEditedKey] = [readView(), null];
  renderView();
});

for (const control of document.querySelectorAll("[data-key]")) {
  const { key } = control.dataset;
  control.addEventListener("input", () => {
    const value = control.type === "range" ? control.valueAsNumber.toFixed(2) : control.value;
    updateView({ [key]: value }, control.matches("select") ? null : key);
  });
  onViewChange(() => {
    if (control.value !== getSetting(key)) control.value = getSetting(key);
  });
}

// The fragment is in use, so links within the page must not replace it.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  event.preventDefault();
  focusElement(link.hash.slice(1));
});
