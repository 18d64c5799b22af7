"""What a controller sends."""

import struct
from collections.abc import Sequence
from typing import Any, Literal

from os_ken.ofproto import ofproto_v1_3_parser as parser

WEIR = 0x00766569
CLUSTERS = 1
_TEXT_ACTION = 1
_SUBSCRIBE = 1
_ALERTS_AND_DETAILS = 1 | 2


def security_action(
    name: str,
    /,
    *,
    policy: Literal["alert", "discard", "quarantine"] | None = None,
    redirect: int | None = None,
    for_: float | None = None,
    id: int | Sequence[int] | None = None,
    by: Literal["src", "dst"] | None = None,
    **parameters: float | str,
) -> Any:
    """Return an action for an `OFPIT_APPLY_ACTIONS` instruction, such as `sec_vscan` with `ports=100, time=5`.

    `redirect=PORT` stands for `policy=redirect:PORT`, and several ids for `id=N+M`. The switch judges the values.
    """
    if policy is not None and redirect is not None:
        raise ValueError("`redirect` is a policy, and an action has only one")
    common: dict[str, float | str | None] = {
        "policy": policy if redirect is None else f"redirect:{redirect}",
        "for": for_,
        "id": "+".join(map(str, id)) if isinstance(id, Sequence) else id,
        "by": by,
    }
    given = {**parameters, **{key: value for key, value in common.items() if value is not None}}
    arguments = ",".join(f"{_word(key)}={_word(value)}" for key, value in given.items())
    text = f"{_word(name)}({arguments})"
    return parser.OFPActionExperimenterUnknown(WEIR, _padded(struct.pack("!H", _TEXT_ACTION) + text.encode()))


def subscribe(datapath: Any, *, max_len: int = 128) -> None:
    """Ask for an `EventAlert` for each alert on this connection, with up to `max_len` bytes of its packet."""
    body = struct.pack("!IH2x", _ALERTS_AND_DETAILS, max_len)
    datapath.send_msg(parser.OFPExperimenter(datapath, WEIR, _SUBSCRIBE, body))


def request_clusters(datapath: Any) -> None:
    """Ask for one `EventClusters`."""
    datapath.send_msg(parser.OFPExperimenterStatsRequest(datapath, 0, WEIR, CLUSTERS, b""))


def _word(value: float | str) -> str:
    """Spell a value so that it cannot be read as more than one."""
    text = str(int(value) if isinstance(value, bool) else value)
    if not text or not text.isprintable() or any(character in text for character in " ,()=#"):
        raise ValueError(f"{text!r} is empty, or has a blank or one of , ( ) = #")
    return text


def _padded(data: bytes) -> bytes:
    # os-ken counts the padding, but does not write it.
    return data + bytes(-len(data) % 8)
