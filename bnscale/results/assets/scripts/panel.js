// The panel of the chosen variable: its own edges by role, and what else the run knows of it.
const mostActiveGroups = new Map(data.markers?.map(([regulator, ...rest]) => [regulator, rest]));

// The clicked element is usually replaced, so the focus moves to the panel.
function chooseName(name) {
  updateView({ ...NO_NAME_FILTERS, name });
  focusElement(name ? "panel-name" : "network-heading", "nearest");
  getElement("network").scrollIntoView({ block: "start" });
}

function explainAbsence(name) {
  const reason = exclusionReasons.get(name);
  return reason ? `Left out, because it is ${reason}.` : indexByName.has(name) ? "" : data.unknownNameReason;
}

function createRoleItem(role, group) {
  const onclick = () => {
    updateView({ ...NO_FILTERS, role });
    focusElement("edges");
  };
  const signs = ["activation", "repression"].map((sign) => [
    sign,
    group.filter((link) => getSign(link) === sign).length,
  ]);
  const details = signs
    .filter(([, count]) => count)
    .map(([sign, count]) => `${formatInteger(count)} ${data.signLabels[sign]}`);
  if (links.prior_weight && group.length) details.push(`${formatInteger(group.filter(isInPrior).length)} in the prior`);
  const text = formatCount(group.length, ROLE_NOUNS[role]);
  const label = group.length ? createElement("button", { className: "link", onclick }, text) : text;
  return createElement("li", {}, label, " ", createElement("small", {}, details.join(", ")));
}

function createWeakerLinkOffer(center) {
  const link = links.source.findIndex((_, index) => getRole(index, center));
  if (link < 0) return "It has no edge at any threshold.";
  const threshold = (data.linkCounts.findLastIndex((count) => count > link) / 100).toFixed(2);
  const onclick = () => {
    updateView({ threshold });
    focusElement("panel-name", "nearest");
  };
  return createElement("button", { className: "link", onclick }, `Its most probable edge appears at ${threshold}`);
}

function listScreenFacts(name, center) {
  const createOffer = (text, ...filters) =>
    createElement("button", { className: "link", onclick: () => showEffects(...filters) }, text);
  const row = perturbations.name.indexOf(name);
  const causeCount = effects.target.filter((target) => target === center).length;
  return [
    row >= 0 &&
      createOffer(`Perturbing it changes ${formatCount(perturbations.affected_genes[row], "other gene")}`, name, ""),
    row >= 0 &&
      !perturbations.effective[row] &&
      "Its perturbation had no detectable effect, which is no evidence against an edge.",
    causeCount > 0 && createOffer(`It changes under ${formatCount(causeCount, "other perturbation")}`, "", name),
  ];
}

function listFacts(name, center) {
  const [missing, rSquared, activity] = [nodes.missing[center], nodes.r_squared?.[center], mostActiveGroups.get(name)];
  const restriction = data.isScreen
    ? "It was not perturbed, so its targets were not tested."
    : `The settings do not allow it as a ${ROLE_NOUNS.regulator}.`;
  return [
    missing === 1 && "It is not measured, so it can only be a regulator.",
    missing > 0 && missing < 1 && `${Number((100 * missing).toPrecision(2))}% of its values are missing.`,
    nodes.levels[center] > 0 && `It is discrete, with ${formatCount(nodes.levels[center], "level")}.`,
    nodes.log_scale?.[center] && "It is modeled on a log scale.",
    nodes.may_be_parent && !nodes.may_be_parent[center] && restriction,
    rSquared > 0 && `R² given its parents in the best network: ${formatValue("r_squared", rSquared)}.`,
    activity && `Most active in ${activity[0]} (${activity[1]} SD).`,
    ...(perturbations ? listScreenFacts(name, center) : []),
  ];
}

const renderPanel = memoize((name, selected) => {
  getElement("panel").hidden = !name;
  getElement("panel-name").textContent = name;
  const [center, absence, body] = [getCenter(), explainAbsence(name), getElement("panel-body")];
  if (!name || absence) return body.replaceChildren(createElement("p", {}, absence));
  const groups = groupByRole(selected, center);
  const isIsolated = Object.values(groups).every((group) => !group.length);
  const facts = [isIsolated && createWeakerLinkOffer(center), ...listFacts(name, center)].filter(Boolean);
  const curves = [...document.querySelectorAll("#model .curve")].filter(({ dataset }) =>
    [dataset.source, dataset.target].includes(name),
  );
  body.replaceChildren(
    createElement(
      "ul",
      { className: "roles" },
      ...["target", "regulator", "undirected"].map((role) => createRoleItem(role, groups[role])),
    ),
    ...facts.map((fact) => createElement("p", {}, fact)),
    ...curves.map((curve) => curve.cloneNode(true)),
  );
});

getElement("show-all").onclick = () => chooseName("");
document.addEventListener("click", ({ target }) => target.matches(".name") && chooseName(target.textContent));
