// Paints a scene as SVG. Styles are attributes, so that a saved image needs no style sheet.
// Zooming enlarges the SVG within a scrolling element. The browser then pans, and a swipe still scrolls the page.
const MAX_ZOOM = 8;
const INK = {
  text: "#1c2430",
  muted: "#5d6773",
  border: "#8792a0",
  fill: "#f4f6f8",
  center: "#ffd666",
  undirected: "#c3cad3",
};
const HALOS = Object.fromEntries(
  ["prior", "curved"].map((name) => [name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim()]),
);
const viewport = getElement("drawing");
let scene = { nodes: [], edges: [] };
let zoom = 1;

const measureFrame = () => ({ width: viewport.offsetWidth, height: viewport.offsetHeight });

function paintEdge({ link, path, tip, angle }) {
  const [color, adjacency] = [data.colors[getSign(link)], links.adjacency?.[link] ?? 1];
  const shape = getLinkShape(link);
  const attributes = {
    class: "edge",
    "data-shape": shape,
    "data-link": link,
    fill: "none",
    stroke: color,
    opacity: 0.3 + 0.7 * adjacency,
  };
  const isOutlined = ["curved", "interaction"].includes(getForm(link));
  const halo = isInPrior(link) ? HALOS.prior : isOutlined ? HALOS.curved : "none";
  const transform = `translate(${tip.x} ${tip.y}) rotate(${(180 * angle) / Math.PI})`;
  const heads = { arrow: { d: "M0,0l-7,3v-6z", fill: color }, bar: { d: "M-1,-4.5v9", "stroke-width": 2.2 } };
  return createSvgElement(
    "g",
    attributes,
    createSvgElement("path", { d: path, stroke: halo, "stroke-width": 6, "pointer-events": "stroke" }),
    createSvgElement("path", {
      d: path,
      "stroke-width": 0.7 + 0.9 * adjacency,
      "stroke-dasharray": shape === "undirected" ? "5 3" : "none",
    }),
    ...(heads[shape] ? [createSvgElement("path", { ...heads[shape], transform })] : []),
  );
}

function paintText(text, y, attributes = {}) {
  return createSvgElement("text", { y, dy: "0.35em", "text-anchor": "middle", fill: INK.text, ...attributes }, text);
}

// A ring that is divided by sign, around the number of targets.
function paintModule({ module, radius, label, suffix, isCenter }) {
  const [cy, size, thickness] = [-LABEL_HEIGHT / 2, module.targets + module.undirected, clamp(radius - 15, 3.5, 9)];
  const parts = [createSvgElement("circle", { cy, r: radius, fill: isCenter ? INK.center : "white" })];
  let start = 0;
  for (const [key, stroke] of [...Object.entries(data.colors), ["undirected", INK.undirected]].filter(
    ([key]) => module[key],
  )) {
    const dashes = { pathLength: size, "stroke-dasharray": `${module[key]} ${size}`, "stroke-dashoffset": -start };
    parts.push(
      createSvgElement("circle", {
        cy,
        r: radius - thickness / 2,
        fill: "none",
        stroke,
        "stroke-width": thickness,
        ...dashes,
      }),
    );
    start += module[key];
  }
  const outline = { stroke: "white", "stroke-width": 4, "paint-order": "stroke", "stroke-linejoin": "round" };
  const name = paintText(label, radius, outline);
  name.append(createSvgElement("tspan", { fill: INK.muted, "font-weight": 400 }, suffix));
  return [...parts, paintText(module.targets, cy, { "font-weight": 400 }), name];
}

function paintNode(node, index) {
  const { variable, label, width, height, x, y } = node;
  const transform = `translate(${x} ${y})`;
  if (variable === undefined) return paintText(label, 0, { transform, fill: INK.muted, "font-weight": 400 });
  const box = {
    x: -width / 2,
    y: -height / 2,
    width,
    height,
    rx: 4,
    fill: node.isCenter ? INK.center : INK.fill,
    stroke: INK.border,
  };
  const dot = [
    createSvgElement("circle", { r: 9, fill: "transparent" }),
    createSvgElement("circle", { r: width / 2, fill: INK.border }),
  ];
  const parts = node.module ? paintModule(node) : label ? [createSvgElement("rect", box), paintText(label, 0)] : dot;
  return createSvgElement("g", { class: "node", "data-index": index, transform }, ...parts);
}

function paintScene() {
  const frame = measureFrame();
  const boxes = scene.isFixed ? scene.nodes : magnifyNodes(scene.nodes, zoom, frame);
  const edges = scene.isFixed ? scene.edges : routeEdges(boxes, scene.edges);
  const size = { width: Math.floor(zoom * frame.width), height: Math.floor(zoom * frame.height) };
  const font = { "font-size": FONT_SIZE, "font-family": FONT_FAMILY, "font-weight": 600 };
  viewport.replaceChildren(
    createSvgElement(
      "svg",
      { ...size, viewBox: `0 0 ${size.width} ${size.height}`, ...font },
      ...edges.map(paintEdge),
      ...boxes.map(paintNode),
    ),
  );
  viewport.classList.toggle("zoomed", zoom > 1);
}

function showScene(newScene) {
  [scene, zoom] = [newScene, 1];
  getElement("zoom-tools").hidden = Boolean(scene.isFixed);
  getElement("detail").textContent = "";
  paintScene();
}

// Keeps the point at (x, y) of the viewport in place.
function zoomBy(factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  if (scene.isFixed) return;
  const ratio = clamp(zoom * factor, 1, MAX_ZOOM) / zoom;
  const [left, top] = [ratio * (viewport.scrollLeft + x) - x, ratio * (viewport.scrollTop + y) - y];
  zoom *= ratio;
  paintScene();
  viewport.scrollTo(left, top);
}

const serializeScene = () => new XMLSerializer().serializeToString(viewport.firstChild);

async function savePng() {
  const image = createElement("img", { src: `data:image/svg+xml,${encodeURIComponent(serializeScene())}` });
  await image.decode();
  const scale = Math.max(3 / zoom, 1);
  const canvas = createElement("canvas", { width: scale * image.width, height: scale * image.height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => downloadFile("network.png", blob, "image/png"));
}

getElement("zoom-in").onclick = () => zoomBy(1.6);
getElement("zoom-out").onclick = () => zoomBy(1 / 1.6);
getElement("fit").onclick = () => zoomBy(0);
getElement("save-png").onclick = savePng;
getElement("save-svg").onclick = () => downloadFile("network.svg", serializeScene(), "image/svg+xml");
