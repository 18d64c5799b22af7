// A gateway's links and its proxy. Other switches do not have this panel.

import { byId, fill, html, quiet, table, toned } from "./dom.js";
import { counted, scaled, span } from "./format.js";
import { chart, latest, track } from "./rates.js";

/** @type {Record<Uplink["state"], string>} */
const TONES = { starting: "accent", up: "allow", damped: "would_drop", down: "deny" };
/** @type {Record<string, string>} */
const CAUSES = {
  no_carrier: "no carrier",
  no_lease: "no lease",
  no_next_hop: "no next hop",
  silent: "no answer",
  peer_down: "the peer says so",
};
const COLUMNS = { Link: "", State: "", Delay: "", Jitter: "narrow number", Loss: "narrow number", Received: "", Sent: "" };

/** @param {number | null} seconds */
const milliseconds = (seconds) => (seconds === null ? "–" : `${Number((1000 * seconds).toPrecision(3))} ms`);

/** @param {import("./dom.js").Child} first @param {import("./dom.js").Child} second */
const lines = (first, second) => html("div", {}, html("div", {}, first), " ", html("div", {}, second));

/** @param {Uplink} link */
function state({ state, cause, wait, age, failures }) {
  const why = cause ? `: ${CAUSES[cause] ?? cause}` : wait === null ? "" : ` for another ${span(Math.ceil(wait))}`;
  const past = `for ${span(Math.floor(age))} · ${counted(failures, "failure")}`;
  return lines(toned(TONES[state], state + why), quiet(past));
}

/** @param {Uplink} link */
function linkRow(link) {
  const { name, kind, check, delay, jitter, loss } = link;
  /** @param {"rx" | "tx"} way */
  const load = (way) => {
    const bits = track(`link ${name} ${way}`, 8 * link[`${way}_bytes`]);
    return lines(latest(bits, "b/s"), chart(bits, "accent", "b/s"));
  };
  const delays = delay === null ? [] : track(`link ${name} delay`, 1000 * delay, "level");
  const lost = loss === null ? "–" : `${Number((100 * loss).toFixed(1))}%`;
  const refused = link.refused_bfd + link.refused_dhcp + link.forged;
  const title = html("span", {}, html("strong", {}, name), refused > 0 && toned("would_drop", ` ${scaled(refused)} refused`));
  return [
    lines(title, quiet(`${kind} · ${link.interface} · ${check}`)),
    state(link),
    lines(milliseconds(delay), chart(delays, "accent", " ms")),
    milliseconds(jitter),
    loss ? toned("would_drop", lost) : lost,
    load("rx"),
    load("tx"),
  ];
}

/** @param {WanProxy} proxy */
function proxyLine({ open, called, answered, refused, failed, fallen_back, rx_bytes, tx_bytes }) {
  const counts = Object.entries({ open, called, answered, refused, failed, "fallen back": fallen_back });
  const [received, sent] = [track("proxy rx", 8 * rx_bytes), track("proxy tx", 8 * tx_bytes)];
  return [
    html("strong", {}, "Proxy "),
    counts.map(([what, count]) => `${scaled(count)} ${what}`).join(" · "),
    quiet(` · received ${latest(received, "b/s")} · sent ${latest(sent, "b/s")}`),
  ];
}

/**
 * After `showRates`, which begins the round of the charts.
 * @param {Status} status
 */
export function showWan({ wan }) {
  byId("wan").hidden = !wan;
  if (!wan) return;
  const [up, all] = [wan.links.filter((link) => link.state === "up").length, wan.links.length];
  fill("wan-summary", toned(up === all ? "allow" : up > 0 ? "would_drop" : "deny", `${up} of ${all} up`));
  fill("wan-links", table(COLUMNS, wan.links.map(linkRow)));
  fill("wan-proxy", ...(wan.proxy ? proxyLine(wan.proxy) : []));
}
