// The "why" search. A click on anything with `data-why` asks it too.

import { explain, get } from "./api.js";
import { byId, field, fill, html, marked, quiet, remark, toned } from "./dom.js";
import { VERDICTS, counted, moment, nameOf, place, service, words } from "./format.js";

/** @typedef {[string, ...import("./dom.js").Child[]]} Line */

const question = field("why-question");
let asked = 0;

/** @param {Ends} ends @param {string} key @param {string} text */
export function whyLink(ends, key, text) {
  const about = `${ends.src_ip} ${ends.dest_ip} ${ends.dest_port ? service(ends) : ""}`.trim();
  return html("button", { class: "link", type: "button", "data-why": about, "data-key": key }, text);
}

/** @param {Ruling} ruling */
function ground({ rule, reason }) {
  if (reason === "no_rule") return ": no rule matches";
  if (reason && reason !== "rule") return ` for ${reason}${rule ? `, under the rule ${rule}` : ""}`;
  return rule ? ` by the rule ${rule}` : " by a flow";
}

/** @param {Ruling} ruling */
const sentence = (ruling) => html("span", {}, toned(ruling.verdict, VERDICTS[ruling.verdict]), ground(ruling));

/** @param {Verdict} verdict @param {Edit[]} edits @returns {Line[]} */
const advice = (verdict, edits = []) =>
  edits.map(({ summary, line, yaml }, at) => [
    at > 0 ? "or" : verdict === "allow" ? "to deny" : "to allow",
    html("span", {}, ...summary.split("`").map((part, nth) => (nth % 2 ? html("code", {}, part) : part))),
    line !== null && quiet(` (line ${line})`),
    html("pre", {}, yaml),
  ]);

/**
 * Lines without content are left out.
 * @param {string} title @param {Ruling | null} ruling @param {Line[]} lines
 */
function card(title, ruling, lines) {
  const pairs = lines
    .filter(([, first]) => first)
    .flatMap(([label, ...rest]) => [html("dt", {}, label), html("dd", {}, ...rest)]);
  const heading = [html("h3", {}, title), ruling && sentence(ruling)];
  return html("article", { class: ruling?.verdict ?? "accent" }, ...heading, html("dl", {}, ...pairs));
}

/** @param {(string | number | false | null | undefined)[]} parts */
const listed = (...parts) => parts.filter(Boolean).join(", ");

/** @param {Answer} it */
function answerCard(it) {
  /** @param {"client" | "server"} end @returns {Line} */
  const peer = (end) => {
    const port = it[end].port_name ?? it[end].switch_port;
    return [end, listed(nameOf(it, end), port !== null && `port ${port}`, it[end].mac)];
  };
  const passed = (it.verdict === "allow" || it.verdict === "would_drop") && it.connections;
  const counts = listed(passed && counted(passed, "connection"), it.packets && counted(it.packets, "packet"));
  return card(`${it.client.ip} → ${it.server.ip} ${it.service}`, it, [
    ["rule", place(it), it.file_changed && quiet(" as it was then"), it.text && html("pre", {}, it.text)],
    ["reason", it.reason !== "rule" && it.reason !== "no_rule" && it.meaning],
    ["expired", listed(...it.expired.map((answer) => answer.name))],
    ["switch", it.switch],
    ["seen", listed(counts, `last at ${moment(it.last)}`)],
    peer("client"),
    peer("server"),
    ["known", listed(it.app_proto !== "undecided" && it.app_proto, it.host)],
    ["tier", listed(it.tier, it.open && `${it.open} open`)],
    ["now", it.now && sentence(it.now), " ", it.now && quiet(place(it.now))],
    ...advice(it.verdict, it.edits),
  ]);
}

/** @param {Forecast} it */
const forecastCard = (it) =>
  card("If it were tried now", it, [
    ["rule", place(it)],
    ["if", listed(...it.assumes)],
    ...advice(it.verdict, it.edits),
  ]);

/** @param {Course} course */
function courseCard({ client, server, path, edges, unheard }) {
  /** @param {Located | null} host */
  const where = (host) => (host ? `${host.mac} at ${host.switch}, ${host.interface}` : "not located");
  /** @param {Course["edges"][0]} it @returns {Line} */
  const judged = (it) => [
    "judged",
    `at ${it.switch} by the ${it.judged_by} ${it.engines.join(" or ")}`.trim(),
    it.inspects && quiet(", which also inspects"),
  ];
  return card("In the fabric", null, [
    ["client", where(client)],
    ["server", where(server)],
    ["path", client && server && (path?.join(" → ") ?? "no links join their switches")],
    ...edges.map(judged),
    ["missing", unheard.length > 0 && `the history of ${unheard.join(", ")}`],
  ]);
}

/** @param {Why} why */
function silence({ history, floods, forecast }) {
  const isIncomplete = history.is_crowded || history.lost > 0 || floods.length > 0;
  return [
    remark(`Nothing was seen since ${moment(history.since)}.`),
    isIncomplete && remark("It may have been lost in a flood, or have made room in a full history."),
    forecast
      ? forecastCard(forecast)
      : remark("Under a policy, name a service, such as tcp/443, to hear what it would do."),
  ];
}

/** @param {string} text */
async function answer(text) {
  const [client, server, service, ...rest] = words(text.replace(/->|→/g, " "));
  if (!server || rest.length) return [remark("Give two addresses, and perhaps a service such as tcp/445.")];
  const why = await get("why", { client, server, service });
  document.dispatchEvent(new CustomEvent("path", { detail: why.fabric?.path ?? [] }));
  return [
    why.fabric && courseCard(why.fabric),
    ...(why.answers.length ? why.answers.map(answerCard) : silence(why)),
    why.more > 0 && remark(`${why.more} more, and older: name a service to see those.`),
    why.is_reload_pending &&
      remark("The file has been edited and not reloaded. Lines are those of the rules in force."),
  ];
}

async function ask() {
  const turn = ++asked;
  fill("why", remark("Asking…"));
  const shown = await answer(question.value).catch((error) => [remark(explain(error))]);
  if (turn === asked) fill("why", ...shown);
}

byId("why-form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
document.addEventListener("click", (event) => {
  const about = marked(event, "why")?.dataset.why;
  if (!about) return;
  question.value = about;
  question.scrollIntoView({ block: "nearest" });
  ask();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  question.focus();
  question.select();
});
