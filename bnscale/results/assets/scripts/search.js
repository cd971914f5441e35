// The search box: a combobox over the variables and the names that were left out.
const MAX_SUGGESTIONS = 10;
const searchBox = getElement("search");
const searchableNames = [...new Set([...names, ...exclusionReasons.keys()])];
let suggestions = [];
let activeIndex = 0;

// Ranks the exact name first, then prefixes, then other parts. Variables precede names that were left out.
function findMatches(text) {
  const query = text.trim().toLowerCase();
  const getRank = (name) =>
    name === text
      ? 0
      : name.toLowerCase() === query
        ? 1
        : 2 + !name.toLowerCase().startsWith(query) + 2 * exclusionReasons.has(name);
  const matches = searchableNames
    .filter((name) => query && name.toLowerCase().includes(query))
    .map((name) => [getRank(name), name]);
  return matches
    .sort(([rankA, a], [rankB, b]) => rankA - rankB || a.length - b.length || (a < b ? -1 : 1))
    .map(([, name]) => name);
}

function showSuggestions(matches, note = "") {
  suggestions = matches.slice(0, MAX_SUGGESTIONS);
  const options = suggestions.map((name, index) => {
    const remark = exclusionReasons.has(name) ? [createElement("small", {}, " left out")] : [];
    return createElement(
      "li",
      { id: `suggestion-${index}`, role: "option", onclick: () => acceptSuggestion(name) },
      name,
      ...remark,
    );
  });
  getElement("suggestions").replaceChildren(...options);
  getElement("search-note").textContent = note;
  getElement("search-popup").hidden = !options.length && !note;
  searchBox.ariaExpanded = options.length > 0;
  activateSuggestion(0);
}

function activateSuggestion(index) {
  activeIndex = (index + suggestions.length) % (suggestions.length || 1);
  [...getElement("suggestions").children].forEach(
    (option, position) => (option.ariaSelected = position === activeIndex),
  );
  searchBox.setAttribute("aria-activedescendant", suggestions.length ? `suggestion-${activeIndex}` : "");
}

function acceptSuggestion(name) {
  showSuggestions([]);
  searchBox.value = name;
  updateView({ ...NO_NAME_FILTERS, name });
  getElement("network").scrollIntoView({ block: "start" });
}

function suggestNames() {
  const [text, matches] = [searchBox.value.trim(), findMatches(searchBox.value)];
  const isExact = matches[0]?.toLowerCase() === text.toLowerCase();
  if (isExact || !text) updateView({ ...NO_NAME_FILTERS, name: matches[0] ?? "" }, "name");
  const remainder =
    matches.length > MAX_SUGGESTIONS ? `${formatInteger(matches.length - MAX_SUGGESTIONS)} more; keep typing.` : "";
  const note = text && !matches.length ? `No name contains “${text}”. ${data.unknownNameReason}` : remainder;
  showSuggestions(isExact && matches.length === 1 ? [] : matches, note);
}

searchBox.oninput = suggestNames;
searchBox.onblur = () => showSuggestions([]);
searchBox.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && !suggestions.length) suggestNames();
  else if (step) activateSuggestion(activeIndex + step);
  else if (event.key === "Enter" && searchBox.value.trim())
    acceptSuggestion(suggestions[activeIndex] ?? findMatches(searchBox.value)[0] ?? searchBox.value.trim());
  else if (event.key === "Escape" && !getElement("search-popup").hidden) showSuggestions([]);
  else return;
  event.preventDefault();
};
getElement("search-popup").onmousedown = (event) => event.preventDefault(); // keeps the focus in the box

// Text that is still being typed is not replaced.
const showChosenName = memoize((name) => {
  if (lastEditedKey !== "name" || document.activeElement !== searchBox) searchBox.value = name;
});
onViewChange(() => showChosenName(getSetting("name")));
