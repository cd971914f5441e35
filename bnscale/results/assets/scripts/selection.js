// The links that the view selects. Links are sorted by descending adjacency, so a threshold selects a prefix.
const FILTER_KEYS = ["role", "source", "target", "sign", "prior"];
const NO_FILTERS = Object.fromEntries(FILTER_KEYS.map((key) => [key, ""]));
// Filters on names would hide most edges of a newly chosen variable.
const NO_NAME_FILTERS = { role: "", source: "", target: "" };

const getThresholdCount = () => data.linkCounts[Math.round(100 * getSetting("threshold"))];
const listPrefix = memoize((count) => listIndices(Math.min(count, links.source.length)));
const selectProbableLinks = () => listPrefix(getThresholdCount());
// The chosen variable: null if there is none, and -1 if the name is not a variable.
const getCenter = () => (getSetting("name") ? (indexByName.get(getSetting("name")) ?? -1) : null);
const getOtherEnd = (link, variable) => (links.source[link] === variable ? links.target[link] : links.source[link]);

// Returns what the other end of `link` is to `variable`, or null if `variable` is not one of its ends.
function getRole(link, variable) {
  if (links.source[link] !== variable && links.target[link] !== variable) return null;
  return !links.directed[link] ? "undirected" : links.source[link] === variable ? "target" : "regulator";
}

function groupByRole(selected, variable) {
  const groups = { regulator: [], undirected: [], target: [] };
  for (const link of selected) groups[getRole(link, variable)]?.push(link);
  return groups;
}

// Returns a test of an index in `lowercase` for `text`: a list of names, or of parts of names that are not whole ones.
function compileNameFilter(text, lowercase = lowercaseNames) {
  const query = text.trim().toLowerCase();
  if (!query) return () => true;
  const known = new Set(lowercase);
  const terms = known.has(query) ? [query] : query.split(/[\s,;]+/).filter(Boolean);
  const whole = new Set(terms);
  const partial = terms.filter((term) => !known.has(term));
  const isMatch = lowercase.map((name) => whole.has(name) || partial.some((term) => name.includes(term)));
  return (index) => isMatch[index];
}

const filterLinks = memoize((selected, source, target, sign, prior) => {
  const [isSource, isTarget] = [compileNameFilter(source), compileNameFilter(target)];
  const hasEnds = (first, second) => isSource(first) && isTarget(second);
  return selected.filter(
    (link) =>
      (!sign || getSign(link) === sign) &&
      (!prior || isInPrior(link) === (prior === "known")) &&
      (hasEnds(links.source[link], links.target[link]) ||
        (!links.directed[link] && hasEnds(links.target[link], links.source[link]))),
  );
});

const filterByRole = memoize((selected, center, role) =>
  center === null
    ? selected
    : selected.filter((link) => (role ? getRole(link, center) === role : getRole(link, center))),
);

const selectFilteredLinks = () =>
  filterLinks(selectProbableLinks(), ...["source", "target", "sign", "prior"].map(getSetting));
const selectListedLinks = () => filterByRole(selectFilteredLinks(), getCenter(), getSetting("role"));

// Returns those of `selected` that join the variables within `radius` steps of `center`.
const selectNeighborhood = memoize((selected, center, radius) => {
  let reached = new Set([center]);
  for (let step = 0; step < radius; step++) {
    const incident = selected.filter((link) => reached.has(links.source[link]) || reached.has(links.target[link]));
    reached = new Set([center, ...incident.flatMap((link) => [links.source[link], links.target[link]])]);
  }
  return selected.filter((link) => reached.has(links.source[link]) && reached.has(links.target[link]));
});

// Counts the targets of each variable by sign, and its undirected edges, in `selected`. The largest counts come first.
function countModules(selected) {
  const modules = new Map();
  function getModule(variable) {
    if (!modules.has(variable)) {
      modules.set(variable, { variable, targets: 0, activation: 0, repression: 0, unsigned: 0, undirected: 0 });
    }
    return modules.get(variable);
  }
  for (const link of selected) {
    const module = getModule(links.source[link]);
    if (links.directed[link]) {
      module.targets++;
      module[getSign(link)]++;
    } else {
      module.undirected++;
      getModule(links.target[link]).undirected++;
    }
  }
  const getWeight = (module) => module.targets + module.undirected / 2;
  return [...modules.values()].sort((a, b) => getWeight(b) - getWeight(a) || a.variable - b.variable);
}
