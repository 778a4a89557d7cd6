"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const state = { measure: data.measure, order: "own", chosen: null, zoom: [] };
const [MOST_ROWS, DEEPEST, NARROWEST, ROW_HEIGHT] = [200, 60, 0.002, 20];

const grouped = (number) => Math.round(number).toLocaleString("en");
const share = (number) => `${((100 * number) / (data.total[state.measure] || 1)).toFixed(1)}%`;
const hue = (text) => [...text].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 997, 7);
const hasCounts = data.calls.some((call) => call.count > 0);
const callsFrom = data.functions.map(() => []);
const callsTo = data.functions.map(() => []);
for (const call of data.calls) {
  callsFrom[call.caller].push(call);
  callsTo[call.callee].push(call);
}

/** The profile's words only ever become text nodes. */
function element(tag, attributes, ...children) {
  const isDrawing = ["svg", "path", "line", "text", "circle", "title"].includes(tag);
  const made = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name !== "action") made.setAttribute(name, value);
  }
  if (attributes.action) {
    made.setAttribute("tabindex", 0);
    made.onclick = attributes.action;
    made.onkeydown = (event) => event.key === "Enter" && attributes.action();
  }
  made.append(...children);
  return made;
}

function change(changes) {
  Object.assign(state, changes);
  draw();
}

/** A row, shaded as far as its share of the whole. */
function row(amount, cells, attributes = {}) {
  const style = `background: linear-gradient(90deg, var(--heat) ${share(amount)}, transparent 0)`;
  return element("tr", { style, ...attributes }, ...cells.map((cell) => element("td", {}, cell)));
}

function table(headings, rows) {
  const heading = (it) => (typeof it === "string" ? element("th", {}, it) : it);
  return element("table", {}, element("tr", {}, ...headings.map(heading)), ...rows);
}

function ranked(order) {
  const amount = (index) => data.functions[index][order][state.measure];
  const indexes = [...data.functions.keys()].filter((index) => data.functions[index].inclusive[state.measure] > 0);
  return indexes.sort((a, b) => amount(b) - amount(a));
}

function drawFunctions() {
  const wanted = byId("search").value.toLowerCase();
  const matches = (index) => (data.functions[index].name + data.functions[index].label).toLowerCase().includes(wanted);
  const optional = (inclusive, calls) => [...(data.calls.length ? [inclusive] : []), ...(hasCounts ? [calls] : [])];
  const rows = ranked(state.order).filter(matches).slice(0, MOST_ROWS).map((index) => {
    const { own, inclusive, calls, label, name } = data.functions[index];
    const cells = [grouped(own[state.measure]), share(own[state.measure])];
    cells.push(...optional(share(inclusive[state.measure]), grouped(calls)), label);
    const attributes = { title: name, class: index === state.chosen ? "chosen" : "", action: () => change({ chosen: index }) };
    return row(data.functions[index][state.order][state.measure], cells, attributes);
  });
  const sorter = (order) => element("th", { class: order === state.order ? "chosen" : "", action: () => change({ order }) }, order);
  byId("functions").replaceChildren(table([sorter("own"), "", ...optional(sorter("inclusive"), "calls"), "function"], rows));
}

function ownLines() {
  return data.own_lines[state.measure] ?? [];
}

function drawOwnLines() {
  const rows = ownLines().map((it) => {
    const cells = [grouped(it.cost), share(it.cost), `${it.file.split("/").at(-1)}:${it.line}`, it.text?.trim() ?? ""];
    return row(it.cost, cells, { title: it.file, action: () => change({ chosen: it.function }) });
  });
  fill("own-lines", table(["cost", "", "line", ""], rows));
  byId("own-lines").hidden = !rows.length;
}

function neighbours(title, calls, side) {
  const shown = calls.filter((call) => call.costs[state.measure] > 0 || call.count > 0);
  const rows = shown.sort((a, b) => b.costs[state.measure] - a.costs[state.measure]).slice(0, MOST_ROWS).map((call) => {
    const cost = call.costs[state.measure];
    const cells = [grouped(cost), share(cost), ...(hasCounts ? [grouped(call.count)] : []), data.functions[call[side]].label];
    return row(cost, cells, { action: () => change({ chosen: call[side] }) });
  });
  const headings = ["inclusive", "", ...(hasCounts ? ["calls"] : []), "function"];
  return rows.length ? [element("h3", {}, title), element("div", { class: "scroll" }, table(headings, rows))] : [];
}

function source([file, own]) {
  const lines = Object.hasOwn(data.sources, file) ? data.sources[file] : {};
  const near = new Set(own.flatMap((line) => [-3, -2, -1, 0, 1, 2, 3].map((distance) => line + distance)));
  const rows = [...near].filter((line) => lines[line]).sort((a, b) => a - b).map((line, index) => {
    const [cost, called] = [0, 1].map((column) => lines[line].costs?.[column][state.measure] ?? 0);
    const cells = [cost ? grouped(cost) : "", called ? grouped(called) : "", `${line}`, lines[line].text ?? ""];
    return row(Math.max(cost, called), cells, { class: index && !near.has(line - 1) ? "gap" : "" });
  });
  const isFound = Object.values(lines).some((line) => line.text !== null);
  const title = element("h3", {}, file, element("small", {}, isFound ? "" : "The file was not found."));
  return rows.length ? [title, element("div", { class: "scroll" }, table(["own", "in calls", "line", ""], rows))] : [];
}

function drawDetail() {
  const chosen = data.functions[state.chosen];
  byId("detail").hidden = !chosen;
  if (!chosen) return;
  const isOwn = (file) => ownLines().some((it) => it.file === file);
  byId("detail").replaceChildren(
    element("h2", {}, chosen.name),
    ...neighbours("Callers", callsTo[state.chosen], "caller"),
    ...neighbours("Callees", callsFrom[state.chosen], "callee"),
    ...Object.entries(chosen.lines).sort((a, b) => isOwn(b[0]) - isOwn(a[0]) || b[1].length - a[1].length).flatMap(source),
  );
}

/** The functions that a path leads on to, each with its amount. Whole stacks give these exactly; calls only by proportion. */
function children(path, amount) {
  const found = new Map();
  const add = (index, value) => value > 0 && found.set(index, (found.get(index) ?? 0) + value);
  if (data.stacks.length) {
    const leadsOn = (stack) => stack.path.length > path.length && path.every((index, depth) => stack.path[depth] === index);
    data.stacks.filter(leadsOn).forEach((stack) => add(stack.path[path.length], stack.values[state.measure]));
  } else if (path.length) {
    const scale = amount / (data.functions[path.at(-1)].inclusive[state.measure] || 1);
    callsFrom[path.at(-1)].filter((call) => !path.includes(call.callee)).forEach((call) => add(call.callee, call.costs[state.measure] * scale));
  } else {
    const called = (index) => callsTo[index].reduce((sum, call) => sum + call.costs[state.measure], 0);
    data.functions.forEach((it, index) => add(index, it.inclusive[state.measure] - called(index)));
  }
  const excess = Math.max(1, [...found.values()].reduce((sum, value) => sum + value, 0) / amount);
  return [...found].map(([index, value]) => [index, value / excess]).sort((a, b) => b[1] - a[1]);
}

function drawFlames() {
  const boxes = [];
  let rows = 1;
  const grow = (path, amount, left, width) => {
    const it = data.functions[path.at(-1)] ?? { name: "all", label: "all" };
    const colour = `hsl(${10 + (hue(it.name) % 45)} 85% ${68 + (hue(it.name) % 11)}%)`;
    const style = `left: ${100 * left}%; width: ${100 * width}%; top: ${ROW_HEIGHT * path.length}px; background: ${colour}`;
    const action = () => change({ zoom: path, chosen: path.at(-1) ?? state.chosen });
    boxes.push(element("button", { style, action, title: `${it.name}\n${grouped(amount)} (${share(amount)})` }, it.label));
    rows = Math.max(rows, path.length + 1);
    if (path.length > state.zoom.length + DEEPEST) return;
    for (const [index, value] of children(path, amount)) {
      const part = path.length < state.zoom.length ? Number(index === state.zoom[path.length]) : (width * value) / amount;
      if (part >= NARROWEST) grow([...path, index], value, left, part);
      left += part;
    }
  };
  grow([], data.total[state.measure] ?? 0, 0, 1);
  byId("flames").replaceChildren(...boxes);
  byId("flames").style.height = `${ROW_HEIGHT * rows}px`;
}

const bandColour = (index) => (data.bands[index].label === "all other places" ? "#9aa4b2" : `hsl(${(210 + 137 * index) % 360} 60% 62%)`);

/** A site's bytes over time on a scale of its own, so that a small one shows as clearly as a large one. */
function sparkline(bytes, times, colour) {
  const [most, end] = [Math.max(1, ...bytes), times.at(-1) || 1];
  const points = bytes.map((value, at) => `L${(120 * times[at]) / end} ${18 - (17 * value) / most}`).join("");
  const area = element("path", { fill: colour, d: `M${(120 * times[0]) / end} 18${points}V18Z` });
  return element("svg", { viewBox: "0 0 120 18", class: "spark" }, area);
}

function drawTimeline() {
  const [width, height, left, bottom] = [1200, 280, 100, 24];
  const total = (point) => point.heap + point.extra + point.stacks;
  const most = data.timeline.reduce((most, point) => Math.max(most, total(point)), 1);
  const end = data.timeline.at(-1).time || 1;
  const x = (time) => left + ((width - left - 10) * time) / end;
  const y = (bytes) => height - bottom - ((height - bottom - 24) * bytes) / most;
  const parts = [0, 0.5, 1].flatMap((part) => [
    element("line", { x1: left, x2: width, y1: y(most * part), y2: y(most * part) }),
    element("text", { x: left - 6, y: y(most * part) + 4, "text-anchor": "end" }, `${grouped(most * part)} B`),
    element("text", { x: x(end * part), y: height - 6, "text-anchor": part ? "end" : "start" }, `${grouped(end * part)} ${data.unit}`),
  ]);
  const area = (points, bytes, fill, name) => {
    const outline = points.map((point, at) => `L${x(point.time)} ${y(bytes(point, at))}`).join("");
    return element("path", { fill, d: `M${x(points[0].time)} ${y(0)}${outline}V${y(0)}Z` }, element("title", {}, name));
  };
  const layers = [["stacks", "#7fbf7f88", total], ["overhead", "#b8c0cc66", (point) => point.heap + point.extra], ["heap", "#b8c0cc", (point) => point.heap]];
  layers.filter(([name]) => name !== "stacks" || data.timeline.some((point) => point.stacks)).forEach(([name, fill, bytes], index) => {
    parts.push(area(data.timeline, bytes, fill, name));
    parts.push(element("text", { x: left + 90 * index, y: 12, style: `fill: ${fill}` }, "■"), element("text", { x: left + 90 * index + 14, y: 12 }, name));
  });

  // Only some snapshots say who holds the heap. Between them, each site keeps a share that changes evenly.
  const detailed = data.timeline.filter((point) => point.detailed);
  const shareUpTo = (band, at) => data.bands.slice(0, band + 1).reduce((sum, it) => sum + it.bytes[at], 0) / (detailed[at].heap || 1);
  const stackedUpTo = (band) => (point) => {
    const later = point.detailed ? detailed.indexOf(point) : detailed.findIndex((it) => it.time >= point.time);
    let [before, after] = later < 0 ? [detailed.length - 1, detailed.length - 1] : [point.detailed ? later : Math.max(later - 1, 0), later];
    if (!detailed[before].heap) before = after;
    if (!detailed[after].heap) after = before;
    const along = Math.min(1, Math.max(0, (point.time - detailed[before].time) / (detailed[after].time - detailed[before].time || 1)));
    return point.heap * (shareUpTo(band, before) * (1 - along) + shareUpTo(band, after) * along);
  };
  parts.push(...data.bands.map((band, index) => area(data.timeline, stackedUpTo(index), bandColour(index), band.label)).reverse());
  for (const point of data.timeline.filter((point) => point.measure !== null)) {
    const place = { cx: x(point.time), cy: y(total(point)), r: 4, class: point.measure === state.measure ? "chosen" : "" };
    const title = element("title", {}, `${data.measures[point.measure]}: ${grouped(point.heap)} bytes`);
    parts.push(element("circle", { ...place, action: () => change({ measure: point.measure, zoom: [] }) }, title));
  }

  const [times, chosen] = [detailed.map((point) => point.time), detailed.findIndex((point) => point.measure === state.measure)];
  const rows = data.bands.map(({ label, bytes, grows }, index) => {
    const name = element("span", {}, label, ...(grows ? [element("strong", {}, "grows steadily")] : []));
    const cells = [sparkline(bytes, times, bandColour(index)), grouped(bytes[chosen] ?? 0), grouped(Math.max(...bytes)), name];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
  const legend = rows.length ? [element("div", { class: "scroll" }, table(["on its own scale", "at the dot", "at most", "allocated by"], rows))] : [];
  fill("timeline", element("svg", { viewBox: `0 0 ${width} ${height}` }, ...parts), ...legend);
}

function drawPhases() {
  const colour = (phase) => `hsl(${(210 + 137 * phase) % 360} 65% 72%)`;
  const runs = [];
  data.intervals.forEach((phase, index) => (runs.at(-1)?.phase === phase ? runs.at(-1).length++ : runs.push({ phase, index, length: 1 })));
  const strip = element("div", { id: "strip" });
  for (const { phase, index, length } of runs) {
    const style = `left: ${(100 * index) / data.intervals.length}%; width: ${(100 * length) / data.intervals.length}%; background: ${colour(phase)}`;
    const title = `${data.measures[phase]}: intervals ${index} to ${index + length - 1}`;
    strip.append(element("button", { style, title, action: () => change({ measure: phase, zoom: [] }) }, data.measures[phase].at(-1)));
  }
  const rows = data.phases.map(({ weight, representative }, phase) => {
    const attributes = { class: phase === state.measure ? "chosen" : "", action: () => change({ measure: phase, zoom: [] }) };
    return row(0, [weight.toFixed(4), `${representative}`, data.measures[phase]], attributes);
  });
  fill("phases", strip, table(["weight", "representative interval", ""], rows));
}

function fill(id, ...parts) {
  byId(id).hidden = false;
  byId(id).replaceChildren(byId(id).firstChild, ...parts);
}

function draw() {
  state.chosen ??= ownLines()[0]?.function ?? ranked("own")[0] ?? null;
  byId("measure").value = state.measure;
  byId("total").textContent = `${grouped(data.total[state.measure] ?? 0)} in all`;
  if (data.timeline) drawTimeline();
  if (data.phases) drawPhases();
  drawOwnLines();
  drawFlames();
  drawFunctions();
  drawDetail();
}

document.title = `Vakt: ${data.command || "profile"}`;
byId("command").textContent = data.command;
byId("facts").textContent = data.facts.join("\n");
byId("flame-note").textContent = `Callers are above. Choose a box to zoom in.${hasCounts ? " A function's callees are shared among its callers by proportion." : ""}`;
byId("measure").append(...data.measures.map((name, value) => element("option", { value }, name)));
byId("measure").onchange = (event) => change({ measure: Number(event.target.value), zoom: [] });
byId("search").oninput = drawFunctions;
draw();
