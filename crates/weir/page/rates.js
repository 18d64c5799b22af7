// Rates of tiers and ports. The switch has only counters, so the charts begin when the page is opened.

import { fill, html, quiet, remark, svg, table, toned } from "./dom.js";
import { counted, scaled, sum } from "./format.js";

/** In seconds: how far a chart goes back, and the longest time between two samples that it joins. */
const [SHOWN, LONGEST_STEP] = [120, 20];

/** @typedef {{from: number, to: number, value: number}} Step */
/** @typedef {{time: number, count: number, steps: Step[]}} Series */

/**
 * What the last round has seen, and what this one has.
 * @type {Map<string, Series>[]}
 */
let [earlier, current] = [new Map(), new Map()];
let [now, pid] = [0, 0];

/** @param {string} key @param {number} count @param {"counter" | "level"} kind */
export function track(key, count, kind = "counter") {
  const last = earlier.get(key);
  const steps = last?.steps.filter((step) => step.from >= now - SHOWN) ?? [];
  if (last && now - last.time <= LONGEST_STEP) {
    const value = kind === "level" ? count : Math.max(0, count - last.count) / (now - last.time);
    steps.push({ from: last.time, to: now, value });
  }
  current.set(key, { time: now, count, steps });
  return steps;
}

/** @param {Step[]} steps */
export function latest(steps, unit = "") {
  const step = steps.at(-1);
  return step?.to === now ? scaled(step.value, unit) : "–";
}

/**
 * From zero to its own peak, with gaps where the page did not ask.
 * @param {Step[]} steps @param {string} tone
 */
export function chart(steps, tone, unit = "") {
  const peak = Math.max(0, ...steps.map((step) => step.value));
  let [trace, area] = ["", ""];
  steps.forEach(({ from, to, value }, at) => {
    const [left, right, y] = [from - now, to - now, -value / (peak || 1)].map((it) => it.toFixed(2));
    const [begins, ends] = [steps[at - 1]?.to !== from, steps[at + 1]?.from !== to];
    trace += `${begins ? `M${left} ${y}` : ""}L${right} ${y}`;
    area += `${begins ? `M${left} 0V${y}` : ""}L${right} ${y}${ends ? "V0Z" : ""}`;
  });
  return svg(
    "svg",
    { class: `chart ${tone}`, viewBox: `${-SHOWN} -1 ${SHOWN} 1`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, `Peak in ${SHOWN} s: ${scaled(peak, unit)}`),
    svg("path", { class: "area", d: area }),
    svg("path", { class: "trace", d: trace }),
  );
}

/** @param {string} name @param {Step[]} steps @param {string} unit @param {string} tone @param {string} detail */
const tile = (name, steps, unit, tone, detail) =>
  html(
    "div",
    {},
    html("h2", {}, name),
    html("p", {}, html("strong", {}, latest(steps)), " ", quiet(unit)),
    chart(steps, tone, unit && ` ${unit}`),
    html("p", { class: "quiet", title: detail }, detail),
  );

/**
 * The most frequent first.
 * @param {Counts} counts
 */
const reasons = (counts) =>
  Object.entries(counts)
    .sort((one, other) => other[1] - one[1])
    .map(([reason, count]) => `${reason} ${scaled(count)}`)
    .join(", ");

/** @param {Status} status */
function showTiers({ forwarded, dropped, drops, would_drop, kernel, connections }) {
  const [inEngine, audited] = [forwarded - kernel.forwarded, sum(would_drop.map((it) => it.packets))];
  /** @param {number} part */
  const share = (part) => `${Math.round((100 * part) / (forwarded || 1))}% of all forwarded`;
  const room = `${scaled(kernel.connections)} in the kernel, limit ${scaled(connections.limit)}`;
  /** @param {string} name @param {number} count @param {string} tone @param {string} detail */
  const packets = (name, count, tone, detail) => tile(name, track(name, count), "packets/s", tone, detail);
  fill(
    "tiers",
    packets("Engine", inEngine, "accent", share(inEngine)),
    packets("Kernel", kernel.forwarded, "accent", kernel.active ? share(kernel.forwarded) : `off: ${kernel.reason}`),
    packets("Dropped", dropped, "deny", reasons(drops) || "none so far"),
    packets("Would drop", audited, "would_drop", `${counted(audited, "packet")} passed under audit`),
    tile("Connections", track("open", connections.open, "level"), "open", "accent", room),
  );
}

/** @param {Port} port */
function portRow(port) {
  /** @param {"rx" | "tx"} way */
  const load = (way) => {
    const bits = track(`${port.port} ${way} bits`, 8 * port[`${way}_bytes`]);
    const packets = track(`${port.port} ${way} packets`, port[`${way}_packets`]);
    const figures = html("div", {}, latest(bits, "b/s"), quiet(" · ", latest(packets, "pps")));
    return html("div", {}, figures, chart(bits, "accent", "b/s"));
  };
  const lost = sum(Object.values(port.drops));
  const name = html("div", {}, html("strong", {}, port.name ?? `port ${port.port}`));
  const state =
    port.link === "up" ? lost > 0 && toned("would_drop", ` ${scaled(lost)} lost`) : toned("deny", ` ${port.link}`);
  const link = html("div", { title: port.error ?? reasons(port.drops) }, quiet(port.interface), state);
  return [html("div", {}, name, " ", link), load("rx"), load("tx")];
}

/** @param {Status} status */
export function showRates(status) {
  // Another process counts from zero.
  [earlier, current] = [status.pid === pid ? current : new Map(), new Map()];
  [now, pid] = [performance.now() / 1000, status.pid];
  showTiers(status);
  const rows = status.ports.map(portRow);
  fill(
    "ports",
    rows.length ? table({ Port: "medium", Received: "", Sent: "" }, rows) : remark("The switch has no ports."),
  );
}
