// Force-directed scenes: every edge, or regulators with their modules. A scene has `nodes`, `edges` and a `note`.
const PIXELS_PER_LINK = 1200;
const PIXELS_PER_MODULE = 7500;
const LABEL_AREA_FRACTION = 0.3;
const MODULE_AREA_FRACTION = 0.58; // denser boxes cannot be separated

// Returns the fraction of `frame` that `box` and its margin cover.
const measureArea = (box, frame) => ((box.width + NODE_GAP) * (box.height + NODE_GAP)) / (frame.width * frame.height);
const getLinkCapacity = (frame) => clamp(Math.round((frame.width * frame.height) / PIXELS_PER_LINK), 150, 500);

// Draws all of `selected`. The nodes with the most edges get labels, and the others are dots.
function layOutNetwork(selected, center, frame, showsIsolated) {
  const required = center !== null ? [center] : showsIsolated ? [...names.keys()] : [];
  const degrees = new Map(required.map((variable) => [variable, 0]));
  for (const link of selected) {
    for (const end of [links.source[link], links.target[link]]) degrees.set(end, (degrees.get(end) ?? 0) + 1);
  }
  const order = [...degrees.keys()].sort(
    (a, b) => (b === center) - (a === center) || degrees.get(b) - degrees.get(a) || a - b,
  );
  const labels = order.map((variable) => fitLabel(names[variable], frame.width / 3));
  const totalArea = labels.reduce((sum, label) => sum + measureArea(label, frame), 0);
  let freeArea = totalArea < 1.7 * LABEL_AREA_FRACTION ? Infinity : LABEL_AREA_FRACTION / 2;
  const boxes = order.map((variable, index) => {
    const isLabeled =
      (freeArea -= measureArea(labels[index], frame)) > 0 && (freeArea === Infinity || degrees.get(variable) > 1);
    return {
      variable,
      isCenter: variable === center,
      ...(isLabeled ? labels[index] : { width: 7, height: 7, hiddenLabel: labels[index] }),
    };
  });
  return {
    ...placeNodes(boxes, selected, frame),
    note: boxes.some((box) => !box.label) ? "Zoom in for more names." : "",
  };
}

// Draws the regulators with the most edges in `selected` as discs, and the most probable edges between them.
function layOutModules(selected, center, frame) {
  const area = frame.width * frame.height;
  const all = countModules(selected);
  const modules = all.filter((module, index) => index < area / PIXELS_PER_MODULE || module.variable === center);
  const getSize = (module) => module.targets + module.undirected;
  // The discs grow with the number of edges, but slowly enough to fit at every threshold.
  const filledFraction = 0.08 + (0.14 * Math.log(selected.length / 150)) / Math.log(links.source.length / 150);
  const scale = Math.sqrt(
    (filledFraction * area) / Math.PI / modules.reduce((sum, module) => sum + getSize(module), 0),
  );
  const candidates = modules.map((module) => {
    const { label } = fitLabel(names[module.variable], 100);
    const suffix = module.undirected ? ` +${module.undirected}` : "";
    const { width } = fitLabel(label + suffix);
    const minRadius = fitLabel(String(module.targets)).width / 2;
    const radius = clamp(scale * Math.sqrt(getSize(module)), Math.max(minRadius, 12), frame.width / 7);
    const size = { radius, labelWidth: width, width: Math.max(width, 2 * radius), height: 2 * radius + LABEL_HEIGHT };
    return { variable: module.variable, isCenter: module.variable === center, module, label, suffix, ...size };
  });
  let freeArea = MODULE_AREA_FRACTION;
  const boxes = candidates.filter((box) => (freeArea -= measureArea(box, frame)) > 0 || box.isCenter);
  const shown = new Set(boxes.map((box) => box.variable));
  const between = selected.filter((link) => shown.has(links.source[link]) && shown.has(links.target[link]));
  const drawn = between.slice(0, Math.ceil(1.25 * boxes.length));
  const total = formatCount(all.length, ROLE_NOUNS.regulator);
  const which = boxes.length < all.length ? `the ${boxes.length} largest of ${total}` : `all ${total}`;
  const lines =
    drawn.length < between.length ? `${drawn.length} of the ${formatInteger(between.length)}` : `the ${between.length}`;
  const note = `Drawn as modules: ${which}, and ${lines} edges between them.`;
  return { ...placeNodes(boxes, drawn, frame), note, hasModules: true };
}

// Positions `boxes` within `frame`. d3-force is deterministic, so a URL always gives the same drawing.
function placeNodes(boxes, selected, frame) {
  const indices = new Map(boxes.map((box, index) => [box.variable, index]));
  const edges = selected.map((link) => ({
    link,
    source: indices.get(links.source[link]),
    target: indices.get(links.target[link]),
  }));
  const springs = edges.filter((edge) => edge.source !== edge.target).map((edge) => ({ ...edge }));
  const spacing = Math.min(Math.sqrt((frame.width * frame.height) / boxes.length), 130);
  const hasDots = boxes.some((box) => !box.label);
  const aspectRatio = frame.width / frame.height;
  d3.forceSimulation(boxes)
    .force(
      "springs",
      d3.forceLink(springs).distance(({ source, target }) => 0.5 * spacing + (source.width + target.width) / 3),
    )
    .force("repulsion", d3.forceManyBody().strength(-0.035 * spacing ** 2 * Math.max(springs.length / boxes.length, 1)))
    .force(
      "collision",
      d3.forceCollide((box) => (box.width + box.height) / 4 + (hasDots ? 3 : 0.22 * spacing)),
    )
    .force("x", d3.forceX().strength(0.12 / aspectRatio ** 0.75))
    .force("y", d3.forceY().strength(0.12 * aspectRatio ** 0.75))
    .alphaDecay(0.04)
    .stop()
    .tick(120);
  stretchToFrame(boxes, frame);
  separateBoxes(boxes, frame);
  if (hasDots) {
    d3.forceSimulation(boxes.filter((box) => !box.label))
      .force("collision", d3.forceCollide(5))
      .stop()
      .tick(12);
    separateBoxes(boxes, frame);
  }
  return { nodes: boxes, edges };
}

function stretchToFrame(boxes, frame) {
  for (const [axis, length] of [
    ["x", frame.width],
    ["y", frame.height],
  ]) {
    const [low, high] = [Math.min(...boxes.map((box) => box[axis])), Math.max(...boxes.map((box) => box[axis]))];
    const scale = Math.min((length - 70) / (high - low), boxes.length < 8 ? 1.5 : 2.2);
    for (const box of boxes) box[axis] = length / 2 + scale * (box[axis] - (low + high) / 2);
  }
}

// Moves overlapping boxes apart, along the axis that needs the shorter move. Dots have little mass, and may be close.
function separateBoxes(boxes, frame) {
  const labeledCount = boxes.filter((box) => box.label).length; // these come first
  for (let round = 0, hasOverlap = true; round < 30_000 / boxes.length && hasOverlap; round++) {
    hasOverlap = false;
    for (const [index, a] of boxes.slice(0, labeledCount).entries()) {
      for (const b of boxes.slice(index + 1)) {
        const overlap = measureOverlap(a, b, NODE_GAP);
        if (overlap.x <= 0 || overlap.y <= 0) continue;
        const axis = overlap.x < overlap.y ? "x" : "y";
        const [shift, share] = [(overlap[axis] + 2) * (a[axis] < b[axis] ? 1 : -1), b.label ? 0.5 : 0.1];
        a[axis] -= share * shift;
        b[axis] += (1 - share) * shift;
        hasOverlap = true;
      }
    }
    for (const box of boxes) {
      box.x = clamp(box.x, box.width / 2 + 4, frame.width - box.width / 2 - 4);
      box.y = clamp(box.y, box.height / 2 + 4, frame.height - box.height / 2 - 4);
    }
  }
}

// Returns the `boxes` at their positions under `zoom`. A dot gets its label as soon as there is room for it.
function magnifyNodes(boxes, zoom, frame) {
  const magnified = boxes.map((box) => ({ ...box, x: zoom * box.x, y: zoom * box.y }));
  for (const box of magnified.filter((box) => box.hiddenLabel)) {
    const labeled = { ...box, ...box.hiddenLabel };
    const isClear = (other) =>
      other === box || Object.values(measureOverlap(labeled, other, NODE_GAP)).some((length) => length <= 0);
    const isInside = Math.min(box.x, zoom * frame.width - box.x) > labeled.width / 2;
    if (isInside && magnified.every(isClear)) Object.assign(box, labeled);
  }
  return magnified;
}
