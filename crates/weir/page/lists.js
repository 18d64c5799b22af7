// Rule hits and alerts.

import { get } from "./api.js";
import { fill, html, quiet, remark, table, toned } from "./dom.js";
import { VERDICTS, counted, moment, place, scaled, service, sum } from "./format.js";
import { whyLink } from "./why.js";

const MAX_RULES = 200;
/** A listing of flows is long, so it is asked for at this many flows a second. */
const FLOWS_A_SECOND = 500;

let nextListing = 0;

/**
 * In the file's order, or the busiest first if there are too many.
 * @template {Place & {packets: number, bytes: number}} Rule
 * @param {Rule[]} rules @param {Record<string, string>} columns @param {(rule: Rule) => import("./dom.js").Child[]} cells
 */
function showRules(rules, columns, cells) {
  const isCut = rules.length > MAX_RULES;
  const shown = [...rules].sort((one, other) => (isCut ? other.packets - one.packets : one.line - other.line));
  /** @param {Rule} rule */
  const row = (rule) => [
    html("span", { class: "quiet", title: place(rule) }, String(rule.line)),
    ...cells(rule),
    rule.packets ? scaled(rule.packets) : quiet("0"),
    quiet(scaled(rule.bytes, "B")),
  ];
  const all = { Line: "tiny", ...columns, Packets: "narrow number", Bytes: "narrow number" };
  const note = isCut && remark(`The busiest ${MAX_RULES} of ${counted(rules.length, "rule")}.`);
  fill("rules", table(all, shown.slice(0, MAX_RULES).map(row)), note);
}

/**
 * Named rules if there are any, and else flows.
 * @param {Status} status
 */
export async function refreshRules({ hits, tables }) {
  if (hits.length) {
    showRules(hits, { Rule: "", Verdict: "medium" }, (hit) => [hit.rule, toned(hit.verdict, VERDICTS[hit.verdict])]);
  } else if (performance.now() >= nextListing) {
    const rules = (await get("status", { rules: "true" })).rules ?? [];
    nextListing = performance.now() + (1000 * sum(tables.map((it) => it.rules))) / FLOWS_A_SECOND;
    showRules(rules, { Flow: "" }, (flow) => [html("code", {}, flow.text)]);
  }
}

/** @param {Alert} event */
function alertRow(event) {
  const { timestamp, alert, weir, src_ip, dest_ip } = event;
  const remarks = [weir.count > 1 && quiet(` ×${scaled(weir.count)}`), weir.switch && quiet(` at ${weir.switch}`)];
  const what = html("div", {}, html("strong", {}, alert.signature), ...remarks);
  const who =
    src_ip && html("div", {}, whyLink(event, timestamp, `${src_ip} → ${dest_ip}`), " ", quiet(service(event)));
  const action = toned(alert.action === "blocked" ? "deny" : "would_drop", alert.action);
  return [html("span", { title: timestamp }, moment(timestamp)), html("div", {}, what, " ", who), action];
}

/** @param {Routes["alerts"]} answer */
export function showAlerts({ alerts }) {
  const rows = alerts.map(alertRow).reverse();
  fill(
    "alerts",
    rows.length ? table({ Time: "narrow", Alert: "", Packet: "narrow" }, rows) : remark("No alerts so far."),
  );
}
