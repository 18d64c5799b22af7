// Draws who talks to whom. The map is one stop for the Tab key, and arrow keys move within it.

import { explain, get } from "./api.js";
import { byId, field, fill, marked, remark, svg } from "./dom.js";
import { VERDICTS, counted, sum } from "./format.js";
import { layOut } from "./layout.js";

/** @typedef {import("./layout.js").Row} Row */
/** @typedef {import("./layout.js").Edge} Edge */

const [TOP, ROW, LEAST_HEIGHT, LEAST_WIDTH] = [24, 20, 380, 820];
/** The width of a column, and the characters that fit a port's name and a host's label in it. */
const [COLUMN, PORT_LENGTH, LABEL_LENGTH] = [290, 9, 30];
/**
 * Lines between the same two rows are bent apart.
 * @type {Record<string, number>}
 */
const BEND = { allow: 0, would_drop: 7, deny: -7 };
/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };

const [map, filter, verdicts, timeSpan] = [byId("map"), field("map-filter"), field("map-verdicts"), field("map-span")];
/** @type {Conversations} */
let all = { hosts: [], conversations: [], more: 0 };
let [summary, pointedAt] = ["", ""];

/** @param {string} text @param {number} length */
const cut = (text, length) => (text.length > length ? `${text.slice(0, Math.max(0, length - 1))}…` : text);

/** @param {Row} row */
const titleOf = ({ hosts, isFolded }) =>
  isFolded ? counted(hosts.length, "other host") : (hosts[0].name ?? hosts[0].address);

/** @param {Row} row @param {number} x @param {number} y @param {number} outward -1 on the left, and 1 on the right. */
function drawRow(row, x, y, outward) {
  const [{ address, name, name_source }] = row.hosts;
  const isNamed = !row.isFolded && name !== null;
  const detail = isNamed && address.length < 16 && svg("tspan", { class: "quiet" }, ` ${address} `);
  const title = cut(titleOf(row), LABEL_LENGTH - (detail ? address.length : 0));
  return svg(
    "g",
    {
      class: row.isFolded ? "host folded" : "host",
      role: "button",
      tabindex: -1,
      "data-key": row.key,
      "data-filter": row.isFolded ? row.port : address,
      "aria-label": isNamed ? `${address} is ${name} by ${name_source}` : titleOf(row),
    },
    svg("circle", { cx: x, cy: y, r: 3.5 }),
    svg(
      "text",
      { x: x + 10 * outward, y, "text-anchor": outward < 0 ? "end" : "start" },
      ...(outward < 0 ? [title, detail] : [detail, title]),
    ),
  );
}

/** @param {Row[]} rows @param {Map<Row, number>} heights @param {number} x @param {number} outward */
function drawColumn(rows, heights, x, outward) {
  const [rim, anchor] = [x + outward * COLUMN, outward < 0 ? "start" : "end"];
  const heading = { class: "quiet", x: x + 10 * outward, y: 10, "text-anchor": outward < 0 ? "end" : "start" };
  const drawn = rows.flatMap((row, at) => {
    const y = heights.get(row) ?? 0;
    const top = at > 0 ? Math.round((y + (heights.get(rows[at - 1]) ?? 0)) / 2) + 0.5 : TOP - 0.5;
    const band = [
      svg("line", { class: "band", x1: rim, x2: x + 10 * outward, y1: top, y2: top }),
      svg("text", { class: "quiet", x: rim, y, "text-anchor": anchor }, cut(row.port || "others", PORT_LENGTH)),
    ];
    return [...(rows[at - 1]?.port === row.port ? [] : band), drawRow(row, x, y, outward)];
  });
  return [svg("text", heading, outward < 0 ? "Clients" : "Servers"), ...drawn];
}

/** @param {Edge} edge @param {Map<Row, number>} heights @param {number} left @param {number} right */
function drawEdge({ key, from, to, tone, conversations }, heights, left, right) {
  const [start, end, middle] = [heights.get(from) ?? 0, heights.get(to) ?? 0, (left + right) / 2];
  const d = `M${left} ${start}C${middle} ${start + BEND[tone]} ${middle} ${end + BEND[tone]} ${right} ${end}`;
  const [latest] = conversations;
  const services = [...new Set(conversations.flatMap((it) => it.services))];
  const hasMore = services.length > 4 || conversations.some((it) => it.has_more_services);
  const [connections, packets] = [
    sum(conversations.map((it) => it.connections)),
    sum(conversations.map((it) => it.packets)),
  ];
  const counts = [connections && counted(connections, "connection"), packets && counted(packets, "packet")].filter(
    Boolean,
  );
  const what = `${VERDICTS[latest.verdict]} ${services.slice(0, 4).join(", ")}${hasMore ? " and more" : ""}`;
  const width = Math.min(3, (tone === "allow" ? 1 : 1.5) + Math.floor(Math.log10(1 + connections + packets)) / 2);
  return svg(
    "g",
    {
      class: `edge ${tone}`,
      role: "button",
      tabindex: -1,
      "data-key": key,
      "data-from": from.key,
      "data-to": to.key,
      "data-why": `${latest.client} ${latest.server}`,
      "aria-label": [`${titleOf(from)} → ${titleOf(to)}: ${what}`, ...counts].join(" · "),
    },
    svg("path", { class: "reach", d }),
    svg("path", { class: "wire", d, "stroke-width": width }),
  );
}

function draw() {
  const { clients, servers, edges } = layOut(all, filter.value, verdicts.value === "drops");
  const [width, height] = [
    Math.max(LEAST_WIDTH, map.clientWidth),
    Math.max(LEAST_HEIGHT, ROW * clients.length, ROW * servers.length),
  ];
  const spread = (/** @type {Row[]} */ rows) =>
    rows.map((row, at) => /** @type {const} */ ([row, Math.round(TOP + ((at + 0.5) * height) / rows.length)]));
  const heights = new Map([...spread(clients), ...spread(servers)]);
  const picture = svg(
    "svg",
    {
      width,
      height: TOP + height,
      tabindex: 0,
      role: "group",
      "data-key": "map",
      "aria-label": "The map. Use the arrow keys.",
    },
    ...edges.map((edge) => drawEdge(edge, heights, COLUMN, width - COLUMN)),
    ...drawColumn(clients, heights, COLUMN, -1),
    ...drawColumn(servers, heights, width - COLUMN, 1),
  );
  summary = `${counted(all.hosts.length, "host")}, ${counted(all.conversations.length, "conversation")}`;
  if (all.more) summary += `; ${all.more.toLocaleString("en")} older ones are left out`;
  fill(
    "map",
    edges.length ? picture : remark(all.conversations.length ? "Nothing matches." : "No conversations in this time."),
  );
  point(pointedAt);
}

/**
 * Dims the lines that have nothing to do with a host or a line, and describes it.
 * @param {string} key
 */
function point(key) {
  const target = map.querySelector(`g[data-key="${CSS.escape(key)}"]`);
  pointedAt = key;
  for (const edge of map.querySelectorAll(".edge")) {
    const isMeant = ["key", "from", "to"].some((name) => edge.getAttribute(`data-${name}`) === key);
    edge.classList.toggle("dim", target !== null && !isMeant);
  }
  fill("map-caption", target?.getAttribute("aria-label") ?? summary);
}

export async function refreshMap() {
  const seconds = timeSpan.value;
  const answer = await get("conversations", { seconds });
  if (seconds !== timeSpan.value) return;
  all = answer;
  draw();
}

for (const type of ["pointerover", "focusin"])
  map.addEventListener(type, (event) => point(marked(event, "key")?.dataset.key ?? ""));
for (const type of ["pointerleave", "focusout"]) map.addEventListener(type, () => point(""));
map.addEventListener("click", (event) => {
  const term = marked(event, "filter")?.dataset.filter;
  if (term === undefined) return;
  filter.value = filter.value === term ? "" : term;
  draw();
});
map.addEventListener("keydown", (event) => {
  const stops = /** @type {SVGElement[]} */ ([...map.querySelectorAll(".host"), ...map.querySelectorAll(".edge")]);
  const at = stops.findIndex((stop) => stop === event.target);
  if (event.key in STEPS)
    stops.at((at < 0 ? Math.min(0, STEPS[event.key]) : at + STEPS[event.key]) % stops.length)?.focus();
  else if (event.key === "Enter" || event.key === " ")
    stops[at]?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  else return;
  event.preventDefault();
});
for (const control of [filter, verdicts]) control.addEventListener("input", draw);
timeSpan.addEventListener("input", () => refreshMap().catch((error) => fill("map", remark(explain(error)))));
addEventListener("resize", draw);
