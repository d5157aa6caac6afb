"""A gateway's status, for people."""

import time
from collections.abc import Callable
from typing import Any

from enclavegw import one_line
from enclavegw.terminal import coloured, duration, size, table

COLOURS = {"up": "green", "connecting": "yellow", "real": "green", "simulated": "yellow"}
TUNNEL_HEADINGS = (
    "TUNNEL",
    "STATE",
    "PEER",
    "SUITE",
    "AGE",
    "REKEY",
    "MTU",
    "IN",
    "OUT",
    "DROPS",
    "ENCLAVE",
    "LAST ERROR",
)


def _coloured_state(word: str) -> str:
    return coloured(word, COLOURS.get(word, "red"))


def _or_dash(value: Any, format_value: Callable[[Any], str] = str) -> str:
    return "-" if value is None else format_value(value)


def title(row: dict[str, Any]) -> str:
    return one_line(f"{row['tenant']}/{row['name']}" if row["tenant"] else row["name"])


def _error(row: dict[str, Any]) -> str:
    if row["last_error"] is None:
        return "-"
    return f"{duration(time.time() - row['last_error_time'])} ago: {one_line(row['last_error'], 1000)}"


def _tunnel(one: dict[str, Any]) -> list[str]:
    return [
        *(
            title(one),
            _coloured_state(one["state"]) + ",standby" * bool(one["standby"] and one["state"] == "up"),
            one["peer"],
            _or_dash(one["esp_suite"]),
        ),
        *(_or_dash(one["age"], duration), _or_dash(one["next_rekey"], duration), _or_dash(one["mtu"])),
        *(size(one["in"]["bytes"]), size(one["out"]["bytes"]), str(one["in"]["drops"] + one["out"]["drops"])),
        *(_coloured_state(one["enclave"]), _error(one)),
    ]


def _manual_sa(sa: dict[str, Any]) -> list[str]:
    return [
        *(f"{sa['element']} {sa['spi']:#x}", sa["direction"], sa["state"], sa["remote"], sa["suite"]),
        *(str(sa["inner_mtu"]), size(sa["bytes"]), str(sa["drops"])),
    ]


def _client(one: dict[str, Any]) -> list[str]:
    version = str(one["version"] or "none") if one["version"] or one["newest_version"] else "-"
    if one["version"] < one["newest_version"]:
        version += (
            " (old" + ("" if one["blocked_in"] is None else f", {duration(one['blocked_in'])} of grace") + ")"
        )
    return [
        *(
            one["id"],
            _coloured_state(one["state"]),
            title(one | {"name": one["application"]}),
            one_line(one["token"]) or "-",
        ),
        *(one["address"], one["peer"], version, duration(one["expires_in"])),
    ]


def to_text(status: dict[str, Any]) -> str:
    endpoints = [
        [title(one), _coloured_state(one["state"]), one["address"], _error(one)] for one in status["endpoints"]
    ]
    functions = [
        [
            one["name"],
            _coloured_state(one["state"]),
            one_line(one["title"] or "-"),
            str(one["version"] or "-"),
            str(one["packets"]),
            _coloured_state(one["enclave"]),
        ]
        for one in status["functions"]
    ]
    drops = [
        [element, ", ".join(f"{reason} {count}" for reason, count in reasons.items())]
        for element, reasons in status["drops"].items()
    ]
    tables = (
        (TUNNEL_HEADINGS, list(map(_tunnel, status["tunnels"]))),
        (("ENDPOINT", "STATE", "ADDRESS", "LAST ERROR"), endpoints),
        (
            ("CLIENT", "STATE", "APPLICATION", "TOKEN", "ADDRESS", "PEER", "VERSION", "LEASE"),
            list(map(_client, status["clients"])),
        ),
        (
            ("MANUAL SA", "WAY", "STATE", "PEER", "SUITE", "MTU", "TRAFFIC", "DROPS"),
            list(map(_manual_sa, status["manual_sas"])),
        ),
        (("FUNCTION", "STATE", "RULES", "VERSION", "PASSED", "ENCLAVE"), functions),
        (("ELEMENT", "DROPPED"), drops),
    )
    notes = [coloured(one_line(problem), "red") for problem in status["problems"]]
    if simulated := sorted({one["backend"] for one in status["enclaves"] if one["enclave"] == "simulated"}):
        notes.append(f"backend {', '.join(simulated)} is simulated: the host can read keys and plaintext")
    parts = [*(table(headings, rows) for headings, rows in tables if rows), "\n".join(notes)]
    return "\n\n".join(filter(None, parts)) or "there are no tunnels"
