// Where the map puts things: clients in one column and servers in the other, by port and then by address.
//
// That order does not depend on the traffic, so the picture holds still. A column with too many hosts keeps those with
// drops and those with the most peers, and folds the others into a row for each port.

import { words } from "./format.js";

const MAX_ROWS = 26;
const MAX_FOLDS = 6;
/** Later ones are drawn on top. */
const TONES = ["allow", "would_drop", "deny"];

/** @typedef {{key: string, port: string, hosts: Host[], isFolded: boolean}} Row */
/** @typedef {{key: string, from: Row, to: Row, tone: string, conversations: Conversation[]}} Edge */

/** @param {Host} host */
const portOf = (host) => host.port_name ?? (host.switch_port === null ? "unknown" : `port ${host.switch_port}`);
const { compare } = new Intl.Collator("en", { numeric: true });

/** @template T @param {T[]} items @param {(item: T) => string} keyOf */
function grouped(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

/** @param {Conversation[]} conversations @param {"client" | "server"} end @param {(address: string) => Host} hostAt */
function column(conversations, end, hostAt) {
  const ranked = [...grouped(conversations, (it) => it[end])]
    .map(([address, own]) => ({ address, drops: Number(own.some((it) => it.verdict !== "allow")), peers: own.length }))
    .sort((one, other) => other.drops - one.drops || other.peers - one.peers || compare(one.address, other.address))
    .map(({ address }) => hostAt(address));
  const others = ranked.length > MAX_ROWS ? ranked.splice(MAX_ROWS - MAX_FOLDS) : [];
  const folds = [...grouped(others, portOf)].sort((one, other) => other[1].length - one[1].length);
  if (folds.length > MAX_FOLDS) folds.push(["", folds.splice(MAX_FOLDS - 1).flatMap(([, hosts]) => hosts)]);
  /** @type {Row[]} */
  const rows = [
    ...ranked.map((host) => ({ key: `${end} ${host.address}`, port: portOf(host), hosts: [host], isFolded: false })),
    ...folds.map(([port, hosts]) => ({ key: `${end} others ${port}`, port, hosts, isFolded: true })),
  ];
  return rows.sort(
    (one, other) =>
      Number(!one.port) - Number(!other.port) ||
      compare(one.port, other.port) ||
      Number(one.isFolded) - Number(other.isFolded) ||
      compare(one.key, other.key),
  );
}

/**
 * A whole address stands for itself alone.
 * @param {Host} host @param {string} term
 */
function fits(host, term) {
  if (/^\d+(\.\d+){3}$/.test(term)) return host.address === term;
  return [host.address, host.name, portOf(host)].some((text) => text?.toLowerCase().includes(term));
}

/**
 * Each word of the filter must fit one end.
 * @param {Conversations} all @param {string} filter @param {boolean} onlyDrops
 */
export function layOut({ hosts, conversations }, filter, onlyDrops) {
  const byAddress = new Map(hosts.map((host) => [host.address, host]));
  const hostAt = (/** @type {string} */ address) => /** @type {Host} */ (byAddress.get(address));
  const terms = words(filter);
  const shown = conversations
    .filter((it) => !onlyDrops || it.verdict !== "allow")
    .filter((it) => terms.every((term) => fits(hostAt(it.client), term) || fits(hostAt(it.server), term)));
  const [clients, servers] = [column(shown, "client", hostAt), column(shown, "server", hostAt)];
  const [clientRows, serverRows] = [clients, servers].map(
    (rows) => new Map(rows.flatMap((row) => row.hosts.map((host) => [host.address, row]))),
  );
  /** @param {Conversation} it */
  const course = (it) => {
    const [from, to] = /** @type {Row[]} */ ([clientRows.get(it.client), serverRows.get(it.server)]);
    const tone = it.verdict === "reject" ? "deny" : it.verdict;
    return { key: `${from.key} ${to.key} ${tone}`, from, to, tone };
  };
  /** @type {Edge[]} */
  const edges = [...grouped(shown, (it) => course(it).key).values()].map((own) => ({
    ...course(own[0]),
    conversations: own,
  }));
  edges.sort((one, other) => TONES.indexOf(one.tone) - TONES.indexOf(other.tone) || compare(one.key, other.key));
  return { clients, servers, edges };
}
