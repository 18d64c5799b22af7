"""What a switch reports, and how it is read. docs/experimenter.md has the layouts."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A security action has fired."""

    dpid: int
    time: float
    in_port: int
    cookie: int
    detector: str
    cluster: int | None
    value: float
    count: int
    blocked: bool
    gid: int
    signature_id: int
    signature: str
    category: str
    severity: int
    source: IPv4Address | IPv6Address | None
    destination: IPv4Address | IPv6Address | None
    protocol: int | None
    source_port: int | None
    destination_port: int | None
    flow_id: int | None
    packet: bytes
    packet_len: int | None


@dataclass(frozen=True, kw_only=True)
class Level:
    """What an action measures now: for one address and port, or for all."""

    value: float
    address: IPv4Address | IPv6Address | None
    port: int | None


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """One security action that counts, and the highest levels in its cluster."""

    table: int
    priority: int
    cookie: int
    detector: str
    id: int | None
    by: str | None
    policy: str
    redirect: int | None
    parameter: str
    threshold: float
    window: float
    levels: tuple[Level, ...]
    partial: bool


class _Kind(IntEnum):
    DETECTOR = 1
    CLUSTER = 2
    SIGNATURE = 3
    CATEGORY = 4
    SOURCE = 5
    DESTINATION = 6
    PROTOCOL = 7
    SOURCE_PORT = 8
    DESTINATION_PORT = 9
    FLOW_ID = 10
    PACKET_LEN = 11
    PACKET = 12
    PARAMETER = 13
    REDIRECT = 14
    LEVELS = 15


_ALERT = struct.Struct("!QQQdQIIIBB2x")
_CLUSTER = struct.Struct("!HHBBBBQdQ")
_LEVEL = struct.Struct("!d16sHB5x")
_PROPERTY = struct.Struct("!HH")
_BY = {0: None, 1: "src", 2: "dst"}
_POLICIES = {0: "alert", 1: "discard", 2: "redirect", 3: "quarantine"}


class _Properties(dict[int, bytes]):
    def __init__(self, data: bytes) -> None:
        while data:
            kind, length = _PROPERTY.unpack_from(data)
            if not _PROPERTY.size <= length <= len(data):
                raise ValueError(f"a property has the length {length}")
            self[kind] = data[_PROPERTY.size : length]
            data = data[length + -length % 8 :]

    def text(self, kind: _Kind) -> str:
        return self.get(kind, b"").decode(errors="replace")

    def number(self, kind: _Kind) -> int | None:
        return int.from_bytes(self[kind], "big") if kind in self else None

    def address(self, kind: _Kind) -> IPv4Address | IPv6Address | None:
        return ip_address(self[kind]) if kind in self else None


def read_alert(data: bytes) -> Alert:
    dpid, time, cookie, value, count, in_port, gid, signature_id, severity, flags = _ALERT.unpack_from(data)
    about = _Properties(data[_ALERT.size :])
    return Alert(
        dpid=dpid,
        time=time / 1e9,
        in_port=in_port,
        cookie=cookie,
        detector=about.text(_Kind.DETECTOR),
        cluster=about.number(_Kind.CLUSTER),
        value=value,
        count=count,
        blocked=bool(flags & 1),
        gid=gid,
        signature_id=signature_id,
        signature=about.text(_Kind.SIGNATURE),
        category=about.text(_Kind.CATEGORY),
        severity=severity,
        source=about.address(_Kind.SOURCE),
        destination=about.address(_Kind.DESTINATION),
        protocol=about.number(_Kind.PROTOCOL),
        source_port=about.number(_Kind.SOURCE_PORT),
        destination_port=about.number(_Kind.DESTINATION_PORT),
        flow_id=about.number(_Kind.FLOW_ID),
        packet=about.get(_Kind.PACKET, b""),
        packet_len=about.number(_Kind.PACKET_LEN),
    )


def read_clusters(data: bytes) -> list[Cluster]:
    clusters = []
    while data:
        length, priority, table, by, policy, flags, cookie, threshold, window = _CLUSTER.unpack_from(data)
        if not _CLUSTER.size <= length <= len(data):
            raise ValueError(f"a record has the length {length}")
        about, data = _Properties(data[_CLUSTER.size : length]), data[length:]
        cluster = Cluster(
            table=table,
            priority=priority,
            cookie=cookie,
            detector=about.text(_Kind.DETECTOR),
            id=about.number(_Kind.CLUSTER),
            by=_BY.get(by, str(by)),
            policy=_POLICIES.get(policy, str(policy)),
            redirect=about.number(_Kind.REDIRECT),
            parameter=about.text(_Kind.PARAMETER),
            threshold=threshold,
            window=window / 1e9,
            levels=tuple(_level(*fields) for fields in _LEVEL.iter_unpack(about.get(_Kind.LEVELS, b""))),
            partial=bool(flags & 1),
        )
        clusters.append(cluster)
    return clusters


def _level(value: float, packed: bytes, port: int, flags: int) -> Level:
    address = IPv6Address(packed)
    return Level(
        value=value, address=(address.ipv4_mapped or address) if flags & 1 else None, port=port if flags & 2 else None
    )
