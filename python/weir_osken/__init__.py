"""weir's security actions, alerts and cluster statistics, for os-ken applications on OpenFlow 1.3."""

from weir_osken._events import EventAlert, EventClusters
from weir_osken._records import Alert, Cluster, Level
from weir_osken._requests import request_clusters, security_action, subscribe

__all__ = [
    "Alert",
    "Cluster",
    "EventAlert",
    "EventClusters",
    "Level",
    "request_clusters",
    "security_action",
    "subscribe",
]
