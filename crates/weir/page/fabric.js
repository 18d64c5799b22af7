// A controller's page.

import { get } from "./api.js";
import { byId, field, fill, html, marked, printable, quiet, remark, table, toned } from "./dom.js";
import { counted, fileName, moment, scaled, span, words } from "./format.js";
import { showAlerts } from "./lists.js";
import { notice } from "./notices.js";
import { begin, showPanels } from "./rounds.js";
import { condition, showTopology } from "./topology.js";

const [MAX_HOSTS, MAX_NOTICES] = [200, 8];

const filter = field("host-filter");
/** @type {Topology} */
let topology = { links: [], hosts: [] };

/** @param {FabricStatus} status */
function showHeader({ name, file, uptime, generation, switches, links, hosts }) {
  const role = generation === null ? "standby" : `master, generation ${generation}`;
  const connected = `${switches.filter((it) => it.connected).length} of ${switches.length} switches connected`;
  document.title = printable(`${name} · weir`);
  fill("name", name);
  fill("summary", `${fileName(file)} · up ${span(uptime)} · ${role}`);
  fill("extent", connected, generation !== null && `, ${counted(links, "link")}, ${counted(hosts, "host")}`);
}

/** @param {FabricStatus} status */
function showNotices({ generation, master, trouble, reload_error, events_error, switches, refused }) {
  const leader = master ? `The master is ${master}.` : "No master is known.";
  const all = [
    generation === null && notice("accent", "This controller is a standby.", leader),
    trouble && notice("deny", "The store:", trouble),
    reload_error && notice("would_drop", "The last reload is not in force:", reload_error.replace(/\s+/g, " ")),
    events_error && notice("would_drop", "Events are not being written:", events_error),
    ...switches.map((it) => it.trouble && notice("deny", `${it.name}:`, it.trouble)),
    ...switches.flatMap((it) => it.warnings.map((warning) => notice("would_drop", `${it.name}:`, warning))),
    ...refused.map((it) =>
      notice("would_drop", `${it.dpid ?? it.address} was refused:`, it.cause, quiet(` ${moment(it.time)}`)),
    ),
  ].filter(Boolean);
  const more = all.length - MAX_NOTICES;
  const rest = more > 0 && notice("would_drop", `And ${more} more:`, "see ", html("code", {}, "weir status"));
  fill("notices", ...all.slice(0, MAX_NOTICES), rest);
}

/** @param {FabricStatus} status */
function showSwitches({ switches, generation }) {
  const counts = { Flows: "medium number", Hosts: "medium number", "Packet-ins": "medium number" };
  const rows = switches.map((it) => [
    it.name,
    it.kind,
    toned(...condition(it, generation !== null)),
    quiet(it.software),
    ...[it.flows, it.hosts, it.packet_ins].map((count) => scaled(count)),
  ]);
  fill("switches", table({ Switch: "", Kind: "medium", State: "", Software: "", ...counts }, rows));
}

function showHosts() {
  const names = new Set(topology.hosts.map((host) => host.switch.toLowerCase()));
  // A switch's whole name stands for that switch alone.
  /** @param {Located} host @param {string} term */
  const fits = (host, term) =>
    names.has(term)
      ? host.switch.toLowerCase() === term
      : [host.mac, host.switch, host.interface, host.port_name, ...host.addresses].join().toLowerCase().includes(term);
  const hosts = topology.hosts.filter((host) => words(filter.value).every((term) => fits(host, term)));
  /** @param {Located} host */
  const addresses = ({ mac, addresses }) =>
    addresses.flatMap((it) => [
      html("button", { class: "link", type: "button", "data-address": it, "data-key": `${mac} ${it}` }, it),
      " ",
    ]);
  const rows = hosts
    .slice(0, MAX_HOSTS)
    .map((it) => [html("span", {}, ...addresses(it)), it.mac, it.switch, it.interface, it.port_name]);
  const columns = { Addresses: "", MAC: "", Switch: "medium", Interface: "", Port: "medium" };
  const note = hosts.length > MAX_HOSTS && remark(`The first ${MAX_HOSTS} of ${counted(hosts.length, "host")}.`);
  fill("hosts", rows.length ? table(columns, rows) : remark("No hosts."), note);
}

filter.addEventListener("input", showHosts);
byId("topology").addEventListener("choice", (event) => {
  filter.value = /** @type {CustomEvent<string>} */ (event).detail;
  showHosts();
});
// The first address that is chosen is the client, and the second the server.
byId("hosts").addEventListener("click", (event) => {
  const [address, question] = [marked(event, "address")?.dataset.address, field("why-question")];
  if (!address) return;
  const isSecond = words(question.value).length === 1;
  question.value = isSecond ? `${question.value.trim()} ${address}` : address;
  if (isSecond) question.form?.requestSubmit();
});

begin(async (isThorough) => {
  const status = /** @type {FabricStatus} */ (/** @type {unknown} */ (await get("status")));
  showPanels();
  showHeader(status);
  showNotices(status);
  showSwitches(status);
  const hasChanged = status.links !== topology.links.length || status.hosts !== topology.hosts.length;
  if (status.generation === null) topology = { links: [], hosts: [] };
  else if (isThorough || hasChanged) topology = await get("topology");
  showTopology(status, topology.links);
  showHosts();
  if (isThorough) showAlerts(await get("alerts", { limit: "100" }));
});
