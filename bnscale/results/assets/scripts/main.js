// Selects the scene for the view, describes it, and starts the page.
const drawLinks = memoize((selected, center, isOwnOnly, showsIsolated, width) => {
  const frame = { ...measureFrame(), width };
  if (center === -1 || (center === null && !selected.length && !showsIsolated))
    return showScene({ nodes: [], edges: [], note: "", isFixed: true });
  if (isOwnOnly) return showScene(layOutOwnLinks(selected, center, frame));
  if (selected.length > getLinkCapacity(frame)) return showScene(layOutModules(selected, center, frame));
  return showScene(layOutNetwork(selected, center, frame, showsIsolated));
});

function describeSelection(listed, drawn, center, isFiltered) {
  const subject = `${formatCount(listed.length, "edge")}${center === null ? "" : ` of ${getSetting("name")}`}`;
  const parts = [`${subject}${isFiltered ? " after the filters" : ""}.`];
  if (drawn !== listed) parts.push(`Its neighborhood has ${formatCount(drawn.length, "edge")}.`);
  if (listed.length && !data.linkCounts[50]) parts.push("All are improbable: none has an adjacency of 0.5.");
  if (!listed.length && center === null && getThresholdCount() < data.linkCounts[0])
    parts.push("Lower the threshold to see weaker ones.");
  const omittedCount = getThresholdCount() - links.source.length;
  if (omittedCount > 0)
    parts.push(`The run has ${formatInteger(omittedCount)} weaker ones that are only in edges.parquet.`);
  return [...parts, scene.note].join(" ").trim();
}

function renderNetwork() {
  const [center, listed, radius] = [getCenter(), selectListedLinks(), clamp(Number(getSetting("radius")) || 0, 0, 2)];
  const isFiltered = FILTER_KEYS.some(getSetting);
  renderPanel(getSetting("name"), selectProbableLinks());
  for (const element of document.querySelectorAll(".needs-name")) element.hidden = center === null;
  getElement("threshold-value").textContent = getSetting("threshold");
  getElement("clear-filters").ariaDisabled = !isFiltered;

  const drawn = center !== null && radius ? selectNeighborhood(selectFilteredLinks(), center, radius) : listed;
  const showsIsolated = names.length <= data.maxSmallGraphNodes && !isFiltered;
  drawLinks(drawn, center, center !== null && !radius, showsIsolated, viewport.offsetWidth);
  getElement("module-legend").hidden = !scene.hasModules;
  getElement("status").textContent = describeSelection(listed, drawn, center, isFiltered);
  getElement("edges-scope").textContent = [
    center !== null && `of ${getSetting("name")}`,
    links.adjacency && `with adjacency ≥ ${getSetting("threshold")}`,
  ]
    .filter(Boolean)
    .join(", ");
}

getElement("threshold").addEventListener(
  "input",
  () => (getElement("threshold-value").textContent = getSetting("threshold")),
);
getElement("clear-filters").onclick = () => updateView(NO_FILTERS);
getElement("download-config").onclick = () =>
  downloadFile("config.yaml", getElement("config-text").textContent, "text/yaml");
getElement("copy-config").onclick = () =>
  copyText(getElement("config-text").textContent, getElement("config-message"), "Copied.");
let pendingResize = null;
window.addEventListener("resize", () => {
  clearTimeout(pendingResize);
  pendingResize = setTimeout(renderNetwork, RENDER_DELAY_MS);
});
onViewChange(renderNetwork);
renderView();
// A shared URL opens at its view. After a reload, the browser restores the scroll position itself.
if (location.hash && performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  (getElement(location.hash.slice(1)) ?? getElement("network")).scrollIntoView();
}
