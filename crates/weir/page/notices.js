// The switch's name, and what needs a person's attention.

import { fill, html, printable, quiet } from "./dom.js";
import { counted, fileName, place, span } from "./format.js";

const MAX_QUARANTINED = 5;

/** @param {Status} status */
export function showHeader({ name, flows, uptime, workers }) {
  const load = Math.round(100 * Math.max(0, ...workers.map((worker) => worker.util_plus)));
  document.title = printable(`${name} · weir`);
  fill("name", name);
  fill("summary", `${fileName(flows)} · up ${span(uptime)} · ${counted(workers.length, "worker")}, load ${load}%`);
}

/** @param {string} tone @param {string} lead @param {import("./dom.js").Child[]} rest */
export const notice = (tone, lead, ...rest) =>
  html("p", { class: `notice ${tone}` }, html("strong", {}, lead), " ", ...rest);

/** @param {Quarantined} host */
const quarantine = (host) =>
  notice(
    "deny",
    `${host.address} is in quarantine`,
    `for another ${span(host.expires)}: ${host.signature} `,
    quiet(place(host)),
  );

/** @param {NonNullable<Status["unconfirmed"]>} pending */
const trial = ({ seconds, otherwise }) =>
  notice(
    "would_drop",
    `The switch ${otherwise === "stop" ? "stops" : "goes back to its earlier rules"} in ${span(seconds)}`,
    "unless you run ",
    html("code", {}, "weir confirm"),
  );

/** @param {Status} status @param {Quarantined[]} hosts */
export function showNotices({ unconfirmed, reload_error, events_error }, hosts) {
  const more = hosts.length - MAX_QUARANTINED;
  fill(
    "notices",
    unconfirmed && trial(unconfirmed),
    reload_error && notice("would_drop", "The last reload is not in force:", reload_error.replace(/\s+/g, " ")),
    events_error && notice("would_drop", "Events are not being written:", events_error),
    ...hosts.slice(0, MAX_QUARANTINED).map(quarantine),
    more > 0 && notice("deny", `And ${counted(more, "more host")}:`, "see ", html("code", {}, "weir quarantine")),
  );
}
