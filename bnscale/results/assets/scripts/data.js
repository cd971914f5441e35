// The embedded run, and helpers for text. Tables are stored by column; a link or a variable is a row index.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("page-data").textContent);
const { names, nodes, links, noun } = data;
const indexByName = new Map(names.map((name, index) => [name, index]));
const lowercaseNames = names.map((name) => name.toLowerCase());
const exclusionReasons = new Map(data.excluded.flatMap(([reason, group]) => group.map((name) => [name, reason])));
const ROLE_NOUNS =
  noun === "gene"
    ? { regulator: "regulator", target: "target", undirected: "undirected edge" }
    : { regulator: "parent", target: "child", undirected: "undirected edge" };

const listIndices = (count) => Array.from({ length: count }, (_, index) => index);
const getSign = (link) => data.signs[links.sign[link]];
const getLinkShape = (link) =>
  !links.directed[link] ? "undirected" : getSign(link) === "repression" ? "bar" : "arrow";
const getForm = (link) => data.forms[links.form?.[link] ?? 0];
const isInPrior = (link) => (links.prior_weight?.[link] ?? null) !== null;
const pluralize = (word) => (word === "child" ? "children" : `${word}s`);
const formatInteger = (count) => count.toLocaleString("en");
const formatCount = (count, word) => `${formatInteger(count)} ${count === 1 ? word : pluralize(word)}`;

// Formats `value` of the column `name` as the command does.
function formatValue(name, value) {
  const [digitCount, isSignificant] = data.digits[name] ?? data.digits.default;
  if (value === null) return "";
  if (!isSignificant) return value.toFixed(digitCount);
  const rounded = Number(value.toPrecision(digitCount));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 10 ** digitCount);
  return isPlain ? String(rounded) : rounded.toExponential().replace(/e([+-])(\d)$/, "e$10$2");
}

// Strings among `children` become text nodes, so a name is never parsed as markup.
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createNameButton = (name) => createElement("button", { className: "name" }, name);

function describeLinkType(link) {
  const sign = getSign(link) !== "unsigned" && data.signLabels[getSign(link)];
  const parts = [!links.directed[link] && "undirected", sign, getForm(link)];
  return parts.filter(Boolean).join(", ") || "directed";
}

function describeLink(link) {
  const ends = [names[links.source[link]], links.directed[link] ? "→" : "and", names[links.target[link]]];
  const parts = [`${ends.join(" ")}: ${describeLinkType(link)}`];
  if (links.lag) parts.push(`lag ${links.lag[link]}`);
  for (const name of ["adjacency", "effect"]) {
    if ((links[name]?.[link] ?? null) !== null) parts.push(`${name} ${formatValue(name, links[name][link])}`);
  }
  if (isInPrior(link)) parts.push("in the prior");
  return parts.join(" · ");
}

// Returns a function that calls `compute` again only if one of its arguments has changed.
function memoize(compute) {
  let lastArguments, result;
  return (...values) => {
    if (!lastArguments || values.some((value, index) => value !== lastArguments[index])) result = compute(...values);
    lastArguments = values;
    return result;
  };
}
