// The tables of a perturbation screen: its perturbations, its guides and its significant effects.
const { perturbations, guides, effects } = data;

const defineBooleanColumn = (table, name) =>
  defineNumberColumn(table, name, { createCell: (row) => (table[name][row] ? "yes" : "no") });

// Returns the columns that perturbations and guides share.
const defineEfficiencyColumns = (table) => [
  defineBooleanColumn(table, "effective"),
  defineNumberColumn(table, "on_target_log2_fold_change", { heading: "own log2 change", isAscending: true }),
  defineNumberColumn(table, "rows", { createCell: (row) => formatInteger(table.rows[row]) }),
];

function showEffects(perturbation, affected) {
  updateView({ perturbation, affected });
  focusElement("effects");
}

function createPerturbationTable() {
  const rows = listIndices(perturbations.name.length);
  rows.sort((a, b) => perturbations.affected_genes[b] - perturbations.affected_genes[a]);
  const getName = (row) => perturbations.name[row];
  function createEffectButton(row) {
    const onclick = () => showEffects(getName(row), "");
    return createElement(
      "button",
      { className: "link", onclick },
      formatCount(perturbations.affected_genes[row], "gene"),
    );
  }
  createTable({
    id: "perturbations",
    rowNoun: "perturbation",
    pageSize: 10,
    selectRows: () => rows,
    columns: [
      defineNameColumn("perturbation", getName),
      defineNumberColumn(perturbations, "affected_genes", { heading: "changes", createCell: createEffectButton }),
      ...defineEfficiencyColumns(perturbations),
    ],
    fields: {
      perturbation: getName,
      ...selectFields(perturbations, ["rows", "on_target_log2_fold_change", "efficiency", "affected_genes"]),
      effective: (row) => Boolean(perturbations.effective[row]),
    },
  });
}

function createGuideTable() {
  const rows = listIndices(guides.guide.length).sort((a, b) => guides.pooled[a] - guides.pooled[b]);
  const getGuide = (row) => guides.guide[row];
  createTable({
    id: "guides",
    rowNoun: "guide",
    pageSize: 10,
    selectRows: () => rows,
    columns: [
      { ...defineNameColumn("guide", getGuide), createCell: getGuide },
      defineNameColumn("gene", (row) => guides.perturbation[row]),
      defineBooleanColumn(guides, "pooled"),
      defineNumberColumn(guides, "relative_response", { heading: "response" }),
      ...defineEfficiencyColumns(guides),
    ],
    fields: {
      ...selectFields(guides, ["guide", "perturbation", "rows", "on_target_log2_fold_change", "relative_response"]),
      effective: (row) => Boolean(guides.effective[row]),
      pooled: (row) => Boolean(guides.pooled[row]),
    },
  });
}

function createEffectTable() {
  const getPerturbation = (row) => perturbations.name[effects.perturbation[row]];
  const getTarget = (row) => names[effects.target[row]];
  const lowercasePerturbations = perturbations.name.map((name) => name.toLowerCase());
  const filterEffects = memoize((perturbation, affected) => {
    const [isSource, isTarget] = [compileNameFilter(perturbation, lowercasePerturbations), compileNameFilter(affected)];
    return listIndices(effects.target.length).filter(
      (row) => isSource(effects.perturbation[row]) && isTarget(effects.target[row]),
    );
  });
  const selectRows = () => filterEffects(getSetting("perturbation"), getSetting("affected"));
  const findLimit = memoize((rows) =>
    rows.reduce((limit, row) => Math.max(limit, -effects.low[row], effects.high[row]), 0),
  );

  function createInterval(row) {
    const scale = (value) => `${50 + (48 * value) / findLimit(selectRows())}%`;
    const change = effects.log2_fold_change[row];
    return createSvgElement(
      "svg",
      { class: `interval ${change > 0 ? "up" : "down"}`, "aria-hidden": true },
      createSvgElement("line", { class: "grid", x1: "50%", x2: "50%", y2: "100%" }),
      createSvgElement("line", { x1: scale(effects.low[row]), x2: scale(effects.high[row]), y1: "50%", y2: "50%" }),
      createSvgElement("circle", { cx: scale(change), cy: "50%", r: 3 }),
    );
  }

  createTable({
    id: "effects",
    rowNoun: "effect",
    selectRows,
    columns: [
      defineNameColumn("perturbation", getPerturbation),
      defineNameColumn("gene", getTarget),
      defineNumberColumn(effects, "log2_fold_change", { heading: "log2 change" }),
      { heading: "", className: "bars", createCell: createInterval },
      {
        heading: "95% interval",
        createCell: (row) => `${formatValue("low", effects.low[row])} to ${formatValue("high", effects.high[row])}`,
      },
      defineNumberColumn(effects, "qvalue", { heading: "q", isAscending: true }),
      defineNumberColumn(effects, "edge_probability", { heading: "direct" }),
    ],
    fields: {
      perturbation: getPerturbation,
      target: getTarget,
      ...selectFields(effects, ["log2_fold_change", "low", "high", "qvalue", "edge_probability"]),
    },
  });
}

if (perturbations) {
  createPerturbationTable();
  if (guides) createGuideTable();
  createEffectTable();
  const omitted = `${formatInteger(data.omittedEffectCount)} smaller effects are only in perturbation_effects.parquet.`;
  getElement("omitted-effects").textContent = data.omittedEffectCount ? omitted : "";
}
