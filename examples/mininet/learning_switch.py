"""A learning switch for os-ken, to try Mininet with: `osken-manager --ofp-listen-host 127.0.0.1 learning_switch.py`."""

from typing import Any

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

IDLE_SECONDS = 60


def to(port: int) -> list[Any]:
    return [parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER)]


def add_flow(switch: Any, match: dict[str, Any], port: int, **settings: int) -> None:
    instructions = [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, to(port))]
    switch.send_msg(parser.OFPFlowMod(switch, match=parser.OFPMatch(**match), instructions=instructions, **settings))


class LearningSwitch(OSKenApp):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.ports: dict[tuple[int, str], int] = {}

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def connected(self, event: Any) -> None:
        add_flow(event.msg.datapath, {}, ofp.OFPP_CONTROLLER, priority=0)

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)
    def packet_in(self, event: Any) -> None:
        switch, in_port, frame = event.msg.datapath, event.msg.match["in_port"], event.msg.data
        receiver, sender = frame[:6].hex(":"), frame[6:12].hex(":")
        self.ports[switch.id, sender] = in_port
        port = self.ports.get((switch.id, receiver), ofp.OFPP_FLOOD)
        if port != ofp.OFPP_FLOOD:
            pair = {"in_port": in_port, "eth_src": sender, "eth_dst": receiver}
            add_flow(switch, pair, port, priority=1, idle_timeout=IDLE_SECONDS)
        switch.send_msg(parser.OFPPacketOut(switch, ofp.OFP_NO_BUFFER, in_port, to(port), frame))
