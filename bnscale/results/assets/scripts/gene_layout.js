// The scene of one variable's own edges: its regulators on the left, and its targets on the right.
const ROW_HEIGHT = 21;

// Returns the rows to draw: a heading for each role, its most probable links, and the count of those without room.
function listRoleRows(groups, capacity) {
  const roles = Object.keys(groups).filter((role) => groups[role].length);
  const limits = {};
  let freeCount = capacity - roles.length - 1; // the headings, one of which may be repeated
  [...roles]
    .sort((a, b) => groups[a].length - groups[b].length)
    .forEach((role, index) => {
      limits[role] = Math.min(groups[role].length, Math.floor(freeCount / (roles.length - index)));
      freeCount -= limits[role];
    });
  return roles.flatMap((role) => {
    const count = groups[role].length;
    const shownCount = limits[role] < count ? limits[role] - 1 : count;
    const shown = sortRows(groups[role].slice(0, shownCount), { getKey: (link) => links.sign[link] }, true);
    const remainder = shownCount < count ? [{ role, text: `+ ${formatInteger(count - shownCount)} more` }] : [];
    const heading = role === "undirected" ? `${formatInteger(count)} undirected` : formatCount(count, ROLE_NOUNS[role]);
    return [{ role, text: heading }, ...shown.map((link) => ({ role, link })), ...remainder];
  });
}

function splitRows(rows, rowCount) {
  const index = clamp(rows.filter((row) => row.role !== "target").length, rows.length - rowCount + 1, rowCount);
  const isWithinRole = index > 0 && rows[index]?.role === rows[index - 1].role;
  return [
    rows.slice(0, index),
    [
      ...(isWithinRole
        ? [
            {
              text: `more ${rows[index].role === "undirected" ? "undirected" : pluralize(ROLE_NOUNS[rows[index].role])}`,
            },
          ]
        : []),
      ...rows.slice(index),
    ],
  ];
}

function layOutOwnLinks(selected, center, frame) {
  const rowCount = Math.floor((frame.height - 8) / ROW_HEIGHT);
  const columns = splitRows(listRoleRows(groupByRole(selected, center), 2 * rowCount), rowCount);
  const longestCount = Math.max(...columns.map((rows) => rows.length));
  const hub = {
    variable: center,
    isCenter: true,
    ...fitLabel(names[center], frame.width / 4),
    x: frame.width / 2,
    y: frame.height / 2,
  };
  hub.height = Math.max(11 * longestCount, 30);
  const gap = clamp(frame.width / 2 - hub.width / 2 - 150, 34, 170);
  const maxLabelWidth = frame.width / 2 - hub.width / 2 - gap - 4;
  const rowHeight = Math.min((frame.height - 8) / longestCount, 32);
  const scene = { nodes: [hub], edges: [], isFixed: true };

  columns.forEach((rows, index) =>
    rows.forEach(({ role, link, text }, position) => {
      const side = index ? 1 : -1;
      const offset = position - (rows.length - 1) / 2;
      const inner = { x: hub.x + side * (hub.width / 2 + 2), y: hub.y + 11 * offset };
      const outer = { x: hub.x + side * (hub.width / 2 + gap), y: hub.y + rowHeight * offset };
      const variable = text ? undefined : getOtherEnd(link, center);
      const lag = links.lag?.[link] ? `, lag ${links.lag[link]}` : "";
      const label = fitLabel(text ?? names[variable] + lag, maxLabelWidth);
      scene.nodes.push({ variable, ...label, x: outer.x + side * (label.width / 2 + 2), y: outer.y });
      if (text) return;
      const [from, tip] = role === "regulator" ? [outer, inner] : [inner, outer];
      const [direction, middle] = [Math.sign(tip.x - from.x), (from.x + tip.x) / 2];
      const path = `M${from.x},${from.y}C${middle},${from.y} ${middle - 8 * direction},${tip.y} ${tip.x - 8 * direction},${tip.y}H${tip.x}`;
      scene.edges.push({ link, path, tip, angle: direction > 0 ? 0 : Math.PI });
    }),
  );
  const note =
    scene.edges.length < selected.length ? `The ${scene.edges.length} most probable are named; the table has all.` : "";
  return { ...scene, note };
}
