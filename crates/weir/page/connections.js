// The open connections. The switch filters by address, port and protocol, and the page by any other word.

import { Refusal, explain, get } from "./api.js";
import { field, fill, html, quiet, remark, table, toned } from "./dom.js";
import { counted, nameOf, scaled, service, span, words } from "./format.js";
import { whyLink } from "./why.js";

const [MAX_ROWS, MAX_PAGES, TYPING] = [100, 4, 250];
const COLUMNS = {
  Client: "",
  Server: "",
  Service: "narrow",
  Rule: "medium",
  State: "medium",
  Tier: "tiny",
  Bytes: "narrow number",
  Age: "tiny number",
};

const filter = field("connection-filter");
let timer = 0;

/** @param {string} text */
function parse(text) {
  /** @type {Record<string, string | undefined>} */
  const parameters = {};
  const others = words(text).filter((word) => {
    const [, proto, port] = /^(tcp|udp|sctp|icmp)?(?:(?:^|\/)(\d+))?$/.exec(word) ?? [];
    if (proto) parameters.proto = proto;
    if (port) parameters.port = port;
    const isHost = !parameters.host && /^(\d+(\.\d+){3}|[\da-f]*:[\da-f]*:[\da-f:]*)(\/\d+)?$/.test(word);
    if (isHost) parameters.host = word;
    return !(proto || port || isHost);
  });
  return { parameters, others };
}

/** @param {Connection} it */
const serverName = (it) => (it.app_proto !== "dns" && it.host) || nameOf(it, "server");
/** @param {Connection} it */
const tier = (it) => (it.offloaded ? "kernel" : "engine");
/** @param {Connection} it */
const bytes = (it) => it.bytes_toserver + it.bytes_toclient;

/** @param {Connection} it @param {string[]} terms */
function matches(it, terms) {
  const all = [it.src_ip, it.dest_ip, nameOf(it, "client"), serverName(it), it.app_proto, it.rule, it.state, tier(it)];
  return terms.every((term) => all.some((text) => text?.toLowerCase().includes(term)));
}

/** @param {Connection} it */
const row = (it) => [
  html("span", {}, it.src_ip, " ", quiet(nameOf(it, "client"))),
  html("span", {}, it.dest_ip, " ", quiet(serverName(it))),
  whyLink(it, String(it.flow_id), service(it)),
  it.verdict === "would_drop" ? toned(it.verdict, it.rule ?? "would drop") : it.rule,
  it.state,
  it.offloaded ? tier(it) : quiet(tier(it)),
  scaled(bytes(it), "B"),
  quiet(span(it.age)),
];

/** @param {string} text */
async function search(text) {
  const { parameters, others } = parse(text);
  const found = [];
  let cursor = "";
  for (let pages = 0; pages === 0 || (cursor && pages < MAX_PAGES && found.length < MAX_ROWS); pages++) {
    const page = await get("connections", { ...parameters, cursor });
    found.push(...page.connections.filter((it) => matches(it, others)));
    cursor = page.next ?? "";
  }
  const rows = found.sort((one, other) => bytes(other) - bytes(one)).slice(0, MAX_ROWS);
  return [
    rows.length ? table(COLUMNS, rows.map(row)) : remark(text ? "None matches." : "None is open."),
    found.length > MAX_ROWS && remark(`The largest ${MAX_ROWS} of ${counted(found.length, "connection")}.`),
    cursor && remark("Only a part of the table was read. Filter by address or port to look further."),
  ];
}

export async function refreshConnections() {
  const text = filter.value;
  const shown = await search(text).catch((error) => {
    if (error instanceof Refusal && error.status === 400) return [remark(explain(error))];
    throw error;
  });
  if (text === filter.value) fill("connections", ...shown);
}

filter.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(() => refreshConnections().catch((error) => fill("connections", remark(explain(error)))), TYPING);
});
