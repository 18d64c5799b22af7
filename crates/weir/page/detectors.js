// How close each detector is to firing.

import { fill, html, quiet, remark, svg } from "./dom.js";
import { counted, place, scaled, span } from "./format.js";

const MAX_LEVELS = 3;
/** Where the threshold is on a gauge, in percent. */
const MARK = 80;
/** @type {Record<string, string>} */
const UNITS = { mbps: "Mbit/s", pps: "packets/s", delta: "% rise", invalid: "invalid connections" };
/** @type {Record<string, string>} */
const SUBJECTS = { src: " from one source", dst: " to one destination" };

/** @param {Detector["levels"][number]} level @param {number} threshold */
function levelRow({ address, port, value }, threshold) {
  const part = value / (threshold || 1);
  const tone = value > threshold ? "deny" : part >= 0.75 ? "would_drop" : "accent";
  const gauge = svg(
    "svg",
    { class: "gauge", "aria-hidden": "true" },
    svg("rect", { class: "track", y: 3, height: 6, width: "100%" }),
    svg("rect", { class: "value", y: 3, height: 6, width: `${Math.min(100, MARK * part)}%` }),
    svg("rect", { class: "threshold", x: `${MARK}%`, height: 12, width: 1.5 }),
  );
  const subject = `${address ?? "all traffic"}${port === null ? "" : ` on ${port}`}`;
  const figure = html(
    "span",
    { class: value > threshold ? "number toned" : "number" },
    scaled(value),
    quiet(` / ${scaled(threshold)}`),
  );
  return html("div", { class: `level ${tone}` }, html("span", { title: subject }, subject), gauge, figure);
}

/** @param {Detector} it */
function block(it) {
  const name = it.profile ?? (it.cluster === null ? "" : `cluster ${it.cluster}`);
  const limit = `${it.threshold.toLocaleString("en")} ${UNITS[it.parameter] ?? it.parameter}`;
  const terms = `${it.policy} above ${limit}${SUBJECTS[it.by ?? ""] ?? ""} in ${span(it.seconds)}`;
  const idle = [{ address: it.by && "nobody", port: null, value: 0 }];
  return html(
    "div",
    { class: "detector" },
    html("h3", {}, `${name} ${it.detector.replace("sec_", "")} `, quiet(place(it))),
    html("p", { class: "quiet" }, terms, it.is_partial && "; too many addresses to look at all"),
    ...(it.levels.length ? it.levels : idle).slice(0, MAX_LEVELS).map((level) => levelRow(level, it.threshold)),
  );
}

/** @param {Routes["detectors"]} answer */
export function showDetectors({ detectors, more }) {
  // Many rules may test the same threshold on the same cluster.
  const distinct = new Map(
    detectors.map((it, at) => [it.cluster === null ? at : JSON.stringify({ ...it, line: 0 }), it]),
  );
  fill(
    "detectors",
    ...[...distinct.values()].map(block),
    !detectors.length && remark("No rule has a detector that counts."),
    more > 0 && remark(`${counted(more, "more detector")} not shown.`),
  );
}
