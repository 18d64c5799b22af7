"""An os-ken application that sends suspects to a honeypot, and quarantines scanners.

    weir run --port 1=outside --port 2=server --port 3=honeypot --controller tcp:127.0.0.1:6653
    osken-manager --ofp-listen-host 127.0.0.1 examples/honeypot.py

The honeypot has the server's IP and MAC addresses, so a suspect does not see the change.
"""

from typing import Any

import weir_osken
from os_ken.base.app_manager import OSKenApp
from os_ken.controller import handler, ofp_event
from os_ken.ofproto import ether, ofproto_v1_3
from os_ken.ofproto import ofproto_v1_3_parser as parser

OUTSIDE, SERVER, HONEYPOT = 1, 2, 3
# How many ports a host may try within the window before it is a suspect, and before it is a scanner.
SUSPECT_PORTS, SCANNER_PORTS, WINDOW_SECONDS = 10, 50, 60
QUARANTINE_SECONDS = 600

GUARD_TABLE, FORWARDING_TABLE = 0, 1
DEFAULT, INSPECTION, QUARANTINE = 0, 1, 2
SCANNER_COOKIE = 1


def add_flow(datapath: Any, table: int, priority: int, match: Any, *steps: Any, **options: int) -> None:
    datapath.send_msg(
        parser.OFPFlowMod(datapath, table_id=table, priority=priority, match=match, instructions=steps, **options)
    )


def apply(*actions: Any) -> Any:
    return parser.OFPInstructionActions(ofproto_v1_3.OFPIT_APPLY_ACTIONS, actions)


def scan_of(ports: int, redirect: int | None = None) -> Any:
    """Both thresholds have one id, so they share one count for each source."""
    return weir_osken.security_action("sec_vscan", ports=ports, time=WINDOW_SECONDS, by="src", id=1, redirect=redirect)


class Honeypot(OSKenApp):
    OFP_VERSIONS = (ofproto_v1_3.OFP_VERSION,)

    @handler.set_ev_cls(ofp_event.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def connected(self, event: Any) -> None:
        switch, onward = event.msg.datapath, parser.OFPInstructionGotoTable(FORWARDING_TABLE)
        outside, server, honeypot = map(parser.OFPActionOutput, (OUTSIDE, SERVER, HONEYPOT))
        weir_osken.subscribe(switch)
        for eth_type in (ether.ETH_TYPE_IP, ether.ETH_TYPE_IPV6):
            match = parser.OFPMatch(in_port=OUTSIDE, eth_type=eth_type)
            scanners, suspects = scan_of(SCANNER_PORTS), scan_of(SUSPECT_PORTS, redirect=HONEYPOT)
            add_flow(switch, GUARD_TABLE, INSPECTION, match, apply(scanners), onward, cookie=SCANNER_COOKIE)
            add_flow(switch, FORWARDING_TABLE, INSPECTION, match, apply(suspects, server))
        arp = parser.OFPMatch(in_port=OUTSIDE, eth_type=ether.ETH_TYPE_ARP)
        add_flow(switch, GUARD_TABLE, DEFAULT, arp, apply(server, honeypot))
        for port in (SERVER, HONEYPOT):
            add_flow(switch, GUARD_TABLE, DEFAULT, parser.OFPMatch(in_port=port), apply(outside))

    @handler.set_ev_cls(weir_osken.EventAlert)
    def alerted(self, event: weir_osken.EventAlert) -> None:
        switch, alert = event.datapath, event.alert
        if alert.source is None:
            return
        if alert.cookie != SCANNER_COOKIE:
            self.logger.info("%s on port %d goes to the honeypot: %s", alert.source, alert.in_port, alert.signature)
            return
        if alert.source.version == 4:
            match = parser.OFPMatch(in_port=alert.in_port, eth_type=ether.ETH_TYPE_IP, ipv4_src=str(alert.source))
        else:
            match = parser.OFPMatch(in_port=alert.in_port, eth_type=ether.ETH_TYPE_IPV6, ipv6_src=str(alert.source))
        add_flow(switch, GUARD_TABLE, QUARANTINE, match, hard_timeout=QUARANTINE_SECONDS)
        self.logger.info("%s is quarantined after %d ports", alert.source, alert.value)
        weir_osken.request_clusters(switch)

    @handler.set_ev_cls(weir_osken.EventClusters)
    def counted(self, event: weir_osken.EventClusters) -> None:
        levels = {level.address: level.value for cluster in event.clusters for level in cluster.levels}
        for address, ports in levels.items():
            self.logger.info("%s has tried %d ports", address, ports)
