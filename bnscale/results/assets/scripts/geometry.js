// Shapes and curves, in CSS pixels. A node is a box of `width` by `height` around (x, y).
const FONT_SIZE = 12;
const FONT_FAMILY = "system-ui, sans-serif";
const LABEL_HEIGHT = 18;
const NODE_GAP = 13; // more than an arrowhead's length, so that no label covers one
const MAX_ROUTED_NODES = 60;
const textContext = Object.assign(createElement("canvas").getContext("2d"), {
  font: `600 ${FONT_SIZE}px ${FONT_FAMILY}`,
});

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Returns `text`, shortened if necessary, with the size of its box, which is at most `maxWidth` wide.
function fitLabel(text, maxWidth = 170) {
  const measureWidth = (label) => textContext.measureText(label).width + 10;
  const characters = [...text].slice(0, 60);
  let label = characters.join("");
  while (characters.length > 1 && measureWidth(label) > maxWidth) {
    characters.pop();
    label = `${characters.join("")}…`;
  }
  return { label, width: measureWidth(label), height: LABEL_HEIGHT };
}

// A module is a disc of `radius` at the top of its box, with its label below.
function containsPoint(node, { x, y }, margin) {
  const [dx, dy] = [x - node.x, y - node.y];
  const isInBox = (width, height, offset) =>
    2 * Math.abs(dx) < width + 2 * margin && 2 * Math.abs(dy - offset) < height + 2 * margin;
  if (!node.module) return isInBox(node.width, node.height, 0);
  return (
    Math.hypot(dx, dy + LABEL_HEIGHT / 2) < node.radius + margin || isInBox(node.labelWidth, LABEL_HEIGHT, node.radius)
  );
}

// Returns how far the boxes `a` and `b` must move apart along each axis. They overlap if both values are positive.
const measureOverlap = (a, b, gap) => ({
  x: (a.width + b.width) / 2 + gap - Math.abs(a.x - b.x),
  y: (a.height + b.height) / 2 + gap - Math.abs(a.y - b.y),
});

// Returns the function of a fraction that gives the points of a parabola from `from` to `to`.
function createArc(from, to, bend) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const length = Math.hypot(dx, dy) || 1;
  return (fraction) => {
    const offset = (4 * fraction * (1 - fraction) * bend) / length;
    return { x: from.x + fraction * dx - offset * dy, y: from.y + fraction * dy + offset * dx };
  };
}

// An edge that passes behind a third node looks like two edges, so find the smallest bend that avoids `others`.
function findBend(from, to, others) {
  const isClear = (bend) => {
    const points = listIndices(30).map((step) => createArc(from, to, bend)(step / 30));
    return others.every(
      (node) => node === from || node === to || !points.some((point) => containsPoint(node, point, 4)),
    );
  };
  return [0, 15, -15, 30, -30, 45, -45, 65, -65].find(isClear) ?? 0;
}

// Returns the path from the border of `source` to that of `target`, with the position and the angle of its end.
function traceEdge(source, target, bend) {
  const getCenterPoint = (node) => ({ x: node.x, y: node.y - (node.module ? LABEL_HEIGHT / 2 : 0) });
  const arc = createArc(getCenterPoint(source), getCenterPoint(target), bend);
  const step = 1 / Math.max(Math.hypot(target.x - source.x, target.y - source.y), 2);
  let [start, end] = [0, 1];
  while (end > step && containsPoint(target, arc(end), 2)) end -= step;
  while (start < end - step && containsPoint(source, arc(start), 0)) start += step;
  const [first, middle, tip] = [start, (start + end) / 2, end].map(arc);
  const control = { x: 2 * middle.x - (first.x + tip.x) / 2, y: 2 * middle.y - (first.y + tip.y) / 2 };
  const path = `M${first.x},${first.y}Q${control.x},${control.y} ${tip.x},${tip.y}`;
  return { path, tip, angle: Math.atan2(tip.y - control.y, tip.x - control.x) };
}

function traceLoop(node, size) {
  const y = node.y - node.height / 2 - 1;
  const path = `M${node.x - 6},${y}c-8,${-size} 20,${-size} 12,0`;
  return { path, tip: { x: node.x + 6, y }, angle: Math.atan2(size, -8) };
}

// Adds a curve to each of `edges`, whose ends are indices in `boxes`. Edges between the same nodes bend apart.
function routeEdges(boxes, edges) {
  const getPair = ({ source, target }) => Math.min(source, target) * boxes.length + Math.max(source, target);
  const parallels = new Map(edges.map((edge) => [getPair(edge), []]));
  for (const edge of edges) parallels.get(getPair(edge)).push(edge);
  const avoidsNodes = boxes.length <= MAX_ROUTED_NODES && edges.length <= 2 * MAX_ROUTED_NODES;
  return edges.map((edge) => {
    const [source, target, group] = [boxes[edge.source], boxes[edge.target], parallels.get(getPair(edge))];
    if (source === target) return { ...edge, ...traceLoop(source, 28 + 12 * group.indexOf(edge)) };
    const spread = 18 * (group.indexOf(edge) - (group.length - 1) / 2) * Math.sign(edge.target - edge.source);
    const bend = group.length === 1 && avoidsNodes ? findBend(source, target, boxes) : spread;
    return { ...edge, ...traceEdge(source, target, bend) };
  });
}
