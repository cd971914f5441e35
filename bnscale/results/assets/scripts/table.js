// A table with sorting, pages, a download and a copy. Only the current page is in the DOM.
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

// `getName` gives the text of a row.
const defineNameColumn = (heading, getName) => ({
  heading,
  className: "text",
  isAscending: true,
  getKey: getName,
  createCell: (row) => createNameButton(getName(row)),
});

// Returns undefined if `table` has no column `name`.
const defineNumberColumn = (table, name, overrides = {}) =>
  table[name] && {
    heading: name,
    getKey: (row) => table[name][row] ?? -Infinity,
    createCell: (row) => formatValue(name, table[name][row]),
    ...overrides,
  };

function selectFields(table, columnNames) {
  return Object.fromEntries(columnNames.filter((name) => table[name]).map((name) => [name, (row) => table[name][row]]));
}

function sortRows(rows, column, isAscending) {
  if (!column) return rows;
  let keys = rows.map(column.getKey);
  if (typeof keys[0] === "string") {
    const ranks = new Map([...new Set(keys)].sort(compareNames).map((key, rank) => [key, rank]));
    keys = keys.map((key) => ranks.get(key));
  }
  const direction = isAscending ? 1 : -1;
  return listIndices(rows.length)
    .sort((a, b) => direction * (keys[a] - keys[b]) || a - b)
    .map((index) => rows[index]);
}

// Fills the element `${id}-table` with the rows of `selectRows()`. `fields` are the columns of its download.
function createTable({ id, rowNoun, columns, fields, selectRows, pageSize = 15 }) {
  const find = (selector) => getElement(`${id}-table`).querySelector(selector);
  const [sortKey, pageKey, sort] = [`${id}_sort`, `${id}_page`, memoize(sortRows)];
  let rows = [];
  let page = 1;
  let pageCount = 1;
  columns = columns.filter(Boolean);

  const headers = columns.map(({ heading, className = "", getKey, isAscending }) => {
    const [preferred, reversed] = isAscending ? [heading, `-${heading}`] : [`-${heading}`, heading];
    const onclick = () => updateView({ [sortKey]: getSetting(sortKey) === preferred ? reversed : preferred });
    const title = getElement(`term-${heading}`)?.querySelector("dd").textContent ?? "";
    return createElement(
      "th",
      { className, scope: "col" },
      getKey ? createElement("button", { onclick, title }, heading) : heading,
    );
  });
  find("thead tr").append(...headers);

  function render() {
    const isAscending = !getSetting(sortKey).startsWith("-");
    const sorted = columns.find(({ heading, getKey }) => getKey && heading === getSetting(sortKey).replace(/^-/, ""));
    rows = sort(selectRows(), sorted, isAscending);
    pageCount = Math.max(Math.ceil(rows.length / pageSize), 1);
    page = Math.min(Math.max(Number.parseInt(getSetting(pageKey)) || 1, 1), pageCount);
    const start = (page - 1) * pageSize;
    const shown = rows.slice(start, start + pageSize);
    const createCell = (row, column) =>
      createElement("td", { className: column.className ?? "" }, column.createCell(row));
    find("tbody").replaceChildren(
      ...shown.map((row) => createElement("tr", {}, ...columns.map((column) => createCell(row, column)))),
    );
    headers.forEach(
      (header, index) =>
        (header.ariaSort = columns[index] !== sorted ? null : isAscending ? "ascending" : "descending"),
    );
    const range = pageCount > 1 ? `${formatInteger(start + 1)}–${formatInteger(start + shown.length)} of ` : "";
    find(".range").textContent = range + formatCount(rows.length, rowNoun);
    find(".message").textContent = "";
    // A disabled button would lose the keyboard focus.
    find(".previous").ariaDisabled = page === 1;
    find(".next").ariaDisabled = page === pageCount;
  }

  find(".previous").onclick = () => page > 1 && updateView({ [pageKey]: page - 1 });
  find(".next").onclick = () => page < pageCount && updateView({ [pageKey]: page + 1 });
  find(".download").onclick = () => downloadCsv(`${id}.csv`, rows, fields);
  find(".copy").onclick = () =>
    copyText(formatDelimited(rows, fields, "\t"), find(".message"), `Copied ${formatCount(rows.length, "row")}.`);
  onViewChange(render);
}
