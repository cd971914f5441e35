// Hovering, clicking and dragging in the drawing. Only a mouse drags, so touch gestures stay with the browser.
const MIN_DRAG_PIXELS = 4;
let drag = null;

const findNode = (element) => scene.nodes[element.closest(".node")?.dataset.index];

function describeNode({ variable, module }) {
  if (!module) return names[variable];
  return `${names[variable]}: ${formatCount(module.targets, ROLE_NOUNS.target)}, ${formatCount(module.undirected, ROLE_NOUNS.undirected)}`;
}

function highlightElement(element) {
  const [node, link] = [findNode(element), element.closest(".edge")?.dataset.link];
  getElement("detail").textContent = node ? describeNode(node) : link ? describeLink(Number(link)) : "";
  for (const edge of viewport.querySelectorAll(".edge")) {
    edge.classList.toggle("faded", Boolean(node) && !getRole(Number(edge.dataset.link), node.variable));
  }
}

viewport.onpointerover = ({ target }) => highlightElement(target);
viewport.onpointerleave = ({ pointerType }) => pointerType === "mouse" && highlightElement(viewport);
viewport.onpointerdown = (event) => {
  const isDraggable =
    event.pointerType === "mouse" && event.button === 0 && event.target !== viewport && !scene.isFixed;
  drag = isDraggable ? { node: findNode(event.target), x: event.clientX, y: event.clientY, hasMoved: false } : null;
};
viewport.onpointermove = (event) => {
  if (!drag || event.buttons !== 1) return;
  const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
  if (!drag.hasMoved && Math.hypot(dx, dy) < MIN_DRAG_PIXELS) return;
  viewport.setPointerCapture(event.pointerId);
  Object.assign(drag, { x: event.clientX, y: event.clientY, hasMoved: true });
  if (!drag.node) return viewport.scrollBy(-dx, -dy);
  const frame = measureFrame();
  Object.assign(drag.node, {
    x: clamp(drag.node.x + dx / zoom, 0, frame.width),
    y: clamp(drag.node.y + dy / zoom, 0, frame.height),
  });
  paintScene();
};
viewport.onclick = ({ target }) => {
  const node = findNode(target);
  if (node && !drag?.hasMoved) chooseName(names[node.variable]);
};
viewport.addEventListener(
  "wheel",
  (event) => {
    if (!event.ctrlKey || scene.isFixed) return; // a pinch on a trackpad sets ctrlKey too
    event.preventDefault();
    const { left, top } = viewport.getBoundingClientRect();
    zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 100), event.clientX - left, event.clientY - top);
  },
  { passive: false },
);
