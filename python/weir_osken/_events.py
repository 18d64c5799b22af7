"""The events, and the application that makes them. os-ken starts it when another handles one of them."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import event, handler, ofp_event
from os_ken.ofproto import ofproto_v1_3

from weir_osken._records import Alert, Cluster, read_alert, read_clusters
from weir_osken._requests import CLUSTERS, WEIR

_ALERT = 2
_DETAIL = 3
_CONNECTED = [handler.CONFIG_DISPATCHER, handler.MAIN_DISPATCHER]


@dataclass(frozen=True)
class EventAlert(event.EventBase):
    """Follows `subscribe`."""

    datapath: Any
    alert: Alert


@dataclass(frozen=True)
class EventClusters(event.EventBase):
    """Answers `request_clusters`."""

    datapath: Any
    clusters: tuple[Cluster, ...]


class WeirEvents(OSKenApp):
    _EVENTS = (EventAlert, EventClusters)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The parts of each connection's reply so far. A switch finishes one reply before it begins the next.
        self._parts: WeakKeyDictionary[Any, list[Cluster]] = WeakKeyDictionary()

    @handler.set_ev_cls(ofp_event.EventOFPExperimenter, _CONNECTED)
    def _message(self, received: Any) -> None:
        message = received.msg
        kind, data = (message.experimenter, message.exp_type), bytes(message.data or b"")
        if kind == (WEIR, _ALERT):
            self.send_event_to_observers(EventAlert(message.datapath, read_alert(data)))
        elif kind == (WEIR, _DETAIL):
            why = data.decode(errors="replace")
            self.logger.error("switch %s refuses request %#x: %r", message.datapath.id, message.xid, why)

    @handler.set_ev_cls(ofp_event.EventOFPExperimenterStatsReply, _CONNECTED)
    def _statistics(self, received: Any) -> None:
        reply = received.msg
        if (reply.body.experimenter, reply.body.exp_type) != (WEIR, CLUSTERS):
            return
        clusters = self._parts.pop(reply.datapath, []) + read_clusters(bytes(reply.body.data))
        if reply.flags & ofproto_v1_3.OFPMPF_REPLY_MORE:
            self._parts[reply.datapath] = clusters
        else:
            self.send_event_to_observers(EventClusters(reply.datapath, tuple(clusters)))


handler.register_service(__name__)
