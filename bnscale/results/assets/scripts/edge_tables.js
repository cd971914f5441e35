// The tables of edges and of regulators.
const getSourceName = (link) => names[links.source[link]];
const getTargetName = (link) => names[links.target[link]];
const sortByImportance = memoize((selected) => [...selected].sort((a, b) => links.rank[a] - links.rank[b]));

function createLinkIcon(link) {
  const use = createSvgElement("use", { href: `#icon-${getLinkShape(link)}` });
  return createSvgElement("svg", { class: `icon ${getSign(link)}`, "aria-hidden": true }, use);
}

function describePriorSupport(link) {
  if (!isInPrior(link)) return "new";
  const agreement = Math.sign(links.prior_weight[link]) * (links.effect?.[link] ?? 0);
  return agreement < -2 / Math.sqrt(data.rowCount) ? "known, opposite sign" : "known"; // by about two standard errors
}

createTable({
  id: "edges",
  rowNoun: "edge",
  selectRows: () => sortByImportance(selectListedLinks()),
  columns: [
    defineNameColumn("source", getSourceName),
    {
      heading: "type",
      className: "text",
      isAscending: true,
      getKey: describeLinkType,
      createCell: (link) =>
        createElement(
          "span",
          { className: "link-type" },
          createLinkIcon(link),
          createElement("span", {}, describeLinkType(link)),
        ),
    },
    defineNameColumn("target", getTargetName),
    defineNumberColumn(links, "lag", { isAscending: true, createCell: (link) => links.lag[link] }),
    ...["adjacency", "importance", "effect", "probability"].map((name) => defineNumberColumn(links, name)),
    !data.isScreen && defineNumberColumn(links, "compelled"),
    defineNumberColumn(links, "mcse", { heading: "error" }),
    links.prior_weight && {
      heading: "prior",
      className: "text",
      isAscending: true,
      getKey: describePriorSupport,
      createCell: describePriorSupport,
    },
  ],
  fields: {
    source: getSourceName,
    target: getTargetName,
    ...selectFields(links, ["lag"]),
    type: (link) => (links.directed[link] ? "Directed" : "Undirected"),
    interaction: getSign,
    ...selectFields(links, ["probability", "adjacency", "compelled", "mcse", "effect", "importance", "prior_weight"]),
    ...(links.form && { form: getForm }),
  },
});

const countProbableModules = memoize(countModules);
const defineCountColumn = (heading, key) => ({
  heading,
  getKey: (module) => module[key],
  createCell: (module) => formatInteger(module[key]),
});

function createSignBar(module) {
  const [largest] = countProbableModules(selectProbableLinks());
  const scale = 100 / (largest.targets + largest.undirected);
  const segments = data.signs.map((sign) =>
    createElement("i", { className: sign, style: `width: ${scale * module[sign]}%` }),
  );
  return createElement("span", { className: "bar" }, ...segments);
}

createTable({
  id: "regulators",
  rowNoun: noun,
  pageSize: 10,
  selectRows: () => countProbableModules(selectProbableLinks()),
  columns: [
    defineNameColumn(noun, (module) => names[module.variable]),
    defineCountColumn(pluralize(ROLE_NOUNS.target), "targets"),
    { heading: "", className: "bars", createCell: createSignBar },
    ...(links.effect ? ["activation", "repression"] : []).map((sign) => defineCountColumn(data.signLabels[sign], sign)),
    !data.isScreen && defineCountColumn("undirected", "undirected"),
    nodes.expected_children && {
      heading: "expected",
      getKey: (module) => nodes.expected_children[module.variable],
      createCell: (module) => formatValue("expected_children", nodes.expected_children[module.variable]),
    },
  ],
  fields: {
    name: (module) => names[module.variable],
    ...Object.fromEntries(["targets", ...data.signs, "undirected"].map((key) => [key, (module) => module[key]])),
  },
});
