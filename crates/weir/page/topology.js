// Draws the switches and their links, in rows by their distance from the hosts. Engines stand below their switches.
//
// The places depend only on the links and the policy's order, so the picture holds still.

import { byId, fill, marked, svg } from "./dom.js";
import { counted } from "./format.js";

const [WIDTH, HEIGHT, GAP, ROW, MARGIN, NAME_LENGTH] = [112, 40, 24, 110, 30, 14];

const picture = byId("topology");
/**
 * The switches on the path that "why" has last shown.
 * @type {string[]}
 */
let path = [];
let draw = () => {};

/**
 * A tone, and words.
 * @param {Member} member @param {boolean} isMaster @returns {[string, string]}
 */
export function condition({ connected, in_step, trouble }, isMaster) {
  if (!connected) return ["deny", "not connected"];
  if (!isMaster) return ["allow", "connected"];
  return in_step ? ["allow", "in step"] : trouble ? ["deny", "out of step"] : ["would_drop", "updating"];
}

/**
 * From the top.
 * @param {Member[]} switches @param {Topology["links"]} links
 */
function rowsOf(switches, links) {
  /** @type {Map<string, string[]>} */
  const neighbours = new Map(switches.map((it) => [it.name, []]));
  for (const [one, other] of links) {
    neighbours.get(one.switch)?.push(other.switch);
    neighbours.get(other.switch)?.push(one.switch);
  }
  let left = switches.filter((it) => it.kind !== "engine");
  const rows = [switches.filter((it) => it.kind === "engine")];
  for (let row = left.filter((it) => it.hosts > 0); left.length; ) {
    // What no host is linked to begins anew, from its first switch.
    if (!row.length) row = links.length ? left.slice(0, 1) : left;
    const names = new Set(row.map((it) => it.name));
    rows.unshift(row);
    left = left.filter((it) => !names.has(it.name));
    row = left.filter((it) => neighbours.get(it.name)?.some((name) => names.has(name)));
    if (!row.length && left.every((it) => !neighbours.get(it.name)?.length)) row = left;
  }
  return rows.filter((row) => row.length);
}

/** @param {Member} it @param {number[]} place @param {boolean} isMaster */
function drawSwitch(it, [x, y], isMaster) {
  const [tone, state] = condition(it, isMaster);
  const classes = ["switch", tone, it.kind, !it.connected && "absent", path.includes(it.name) && "taken"];
  const name = it.name.length > NAME_LENGTH ? `${it.name.slice(0, NAME_LENGTH - 1)}…` : it.name;
  const detail = [it.kind, it.hosts && counted(it.hosts, "host")].filter(Boolean).join(" · ");
  const box = { x: x - WIDTH / 2, y: y - HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: it.kind === "engine" ? 20 : 5 };
  return svg(
    "g",
    { class: classes.filter(Boolean).join(" "), role: "button", tabindex: 0, "data-key": it.name },
    svg("title", {}, `${it.name}: ${state}`),
    svg("rect", box),
    svg("text", { x, y: y - 7 }, name),
    svg("text", { x, y: y + 9, class: "quiet" }, tone === "allow" ? detail : state),
  );
}

/** @param {Topology["links"]} links @param {Map<string, number[]>} places */
function drawLinks(links, places) {
  // Links between the same two are drawn apart.
  /** @type {Map<string, number>} */
  const counts = new Map();
  return links.map(([one, other]) => {
    const [[x1, y1], [x2, y2]] = [one, other].map((end) => places.get(end.switch) ?? [0, 0]);
    const [pair, [here, there]] = [`${x1} ${y1} ${x2} ${y2}`, [one, other].map((end) => path.indexOf(end.switch))];
    const nth = counts.get(pair) ?? 0;
    counts.set(pair, nth + 1);
    // One within a row arches over the switches between its ends.
    const arch = y1 === y2 && Math.abs(x2 - x1) > WIDTH + GAP ? Math.min(ROW, HEIGHT + Math.abs(x2 - x1) / 10) : 0;
    const bend = [(x1 + x2) / 2 + (y1 === y2 ? 0 : 14 * nth), (y1 + y2) / 2 - arch - (y1 === y2 ? 14 * nth : 0)];
    const isTaken = here >= 0 && there >= 0 && Math.abs(here - there) === 1;
    const title = svg("title", {}, [one, other].map((end) => `${end.switch} ${end.interface}`).join(" – "));
    return svg("path", { class: isTaken ? "link taken" : "link", d: `M${x1} ${y1}Q${bend} ${x2} ${y2}` }, title);
  });
}

/** @param {FabricStatus} status @param {Topology["links"]} links */
export function showTopology({ switches, generation }, links) {
  draw = () => {
    const rows = rowsOf(switches, links);
    const width = Math.max(picture.clientWidth, ...rows.map((row) => row.length * (WIDTH + GAP)));
    /** @type {Map<string, number[]>} */
    const places = new Map();
    rows.forEach((row, level) =>
      row.forEach((it, at) => places.set(it.name, [((at + 0.5) * width) / row.length, MARGIN + HEIGHT + level * ROW])),
    );
    const height = 2 * (MARGIN + HEIGHT) + (rows.length - 1) * ROW;
    const drawn = switches.map((it) => drawSwitch(it, places.get(it.name) ?? [0, 0], generation !== null));
    fill("topology", svg("svg", { width, height }, ...drawLinks(links, places), ...drawn));
  };
  draw();
}

/** @param {Event} event */
function choose(event) {
  const detail = marked(event, "key")?.dataset.key;
  if (detail) picture.dispatchEvent(new CustomEvent("choice", { detail }));
}

picture.addEventListener("click", choose);
picture.addEventListener("keydown", (event) => event.key === "Enter" && choose(event));
document.addEventListener("path", (event) => {
  path = /** @type {CustomEvent<string[]>} */ (event).detail;
  draw();
});
addEventListener("resize", () => draw());
