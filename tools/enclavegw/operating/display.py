"""A gateway's status, for people."""

import time
from collections.abc import Callable
from itertools import starmap
from typing import Any

from enclavegw import expiry, one_line
from enclavegw.site.proposals import key_exchanges_in
from enclavegw.terminal import coloured, duration, size, table

COLOURS = {"up": "green", "connecting": "yellow", "real": "green", "simulated": "yellow"}


def coloured_state(word: str) -> str:
    return coloured(word, COLOURS.get(word, "red"))


def _or_dash(value: Any, format_value: Callable[[Any], str] = str) -> str:
    return "-" if value is None else format_value(value)


def title(row: dict[str, Any]) -> str:
    return one_line(f"{row['tenant']}/{row['name']}" if row.get("tenant") else row["name"])


def _error(row: dict[str, Any]) -> str:
    if row["last_error"] is None:
        return "-"
    return f"{duration(time.time() - row['last_error_time'])} ago: {one_line(row['last_error'], 1000)}"


def _tunnel(one: dict[str, Any]) -> dict[str, str]:
    return {
        "TUNNEL": title(one),
        "STATE": coloured_state(one["state"]) + ",standby" * bool(one["standby"] and one["state"] == "up"),
        "PEER": one["peer"],
        "SUITE": _or_dash(one["esp_suite"]),
        "KEY EXCHANGE": _or_dash(one["ike_suite"], lambda suite: key_exchanges_in(suite) + "+ppk" * one["ppk"]),
        "AGE": _or_dash(one["age"], duration),
        "REKEY": _or_dash(one["next_rekey"], duration),
        "MTU": _or_dash(one["mtu"]),
        "IN": size(one["in"]["bytes"]),
        "OUT": size(one["out"]["bytes"]),
        "DROPS": str(one["in"]["drops"] + one["out"]["drops"]),
        "ENCLAVE": coloured_state(one["enclave"]),
        "LAST ERROR": _error(one),
    }


def _certificates(one: dict[str, Any]) -> dict[str, str]:
    headings = "OUR CERTIFICATE ENDS", "CA ENDS", "PEER'S CERTIFICATE ENDS", "CRL IS DUE"
    ends = (_or_dash(one[key], expiry.spell) for key in expiry.KEYS)
    return {"TUNNEL": title(one), **dict(zip(headings, ends, strict=True))}


def _endpoint(one: dict[str, Any]) -> dict[str, str]:
    state = coloured_state(one["state"])
    return {"ENDPOINT": title(one), "STATE": state, "ADDRESS": one["address"], "LAST ERROR": _error(one)}


def _client(one: dict[str, Any]) -> dict[str, str]:
    version = str(one["version"] or "none") if one["version"] or one["newest_version"] else "-"
    if one["version"] < one["newest_version"]:
        version += " (old)" if one["blocked_in"] is None else f" (old, {duration(one['blocked_in'])} of grace)"
    return {
        "CLIENT": one["id"],
        "STATE": coloured_state(one["state"]),
        "APPLICATION": title(one | {"name": one["application"]}),
        "TOKEN": one_line(one["token"]) or "-",
        "ADDRESS": one["address"],
        "PEER": one["peer"],
        "VERSION": version,
        "LEASE": duration(one["expires_in"]),
    }


def _manual_sa(sa: dict[str, Any]) -> dict[str, str]:
    return {
        "MANUAL SA": f"{sa['element']} {sa['spi']:#x}",
        "WAY": sa["direction"],
        "STATE": sa["state"],
        "PEER": sa["remote"],
        "SUITE": sa["suite"],
        "MTU": str(sa["inner_mtu"]),
        "TRAFFIC": size(sa["bytes"]),
        "DROPS": str(sa["drops"]),
    }


def _function(one: dict[str, Any]) -> dict[str, str]:
    return {
        "FUNCTION": one["name"],
        "STATE": coloured_state(one["state"]),
        "RULES": one_line(one["title"] or "-"),
        "VERSION": str(one["version"] or "-"),
        "PASSED": str(one["packets"]),
        "ENCLAVE": coloured_state(one["enclave"]),
    }


def _drops(element: str, reasons: dict[str, int]) -> dict[str, str]:
    return {"ELEMENT": element, "DROPPED": ", ".join(f"{reason} {count}" for reason, count in reasons.items())}


def to_text(status: dict[str, Any]) -> str:
    tables = (
        map(_tunnel, status["tunnels"]),
        (_certificates(one) for one in status["tunnels"] if any(one[key] for key in expiry.KEYS)),
        map(_endpoint, status["endpoints"]),
        map(_client, status["clients"]),
        map(_manual_sa, status["manual_sas"]),
        map(_function, status["functions"]),
        starmap(_drops, status["drops"].items()),
    )
    notes = [coloured(one_line(problem), "red") for problem in status["problems"]]
    notes += [coloured(f"warning: {text}", "yellow") for text in status["warnings"]]
    if status["role"] == "standby":
        notes.append(
            "this machine is the standby, so its tunnels stay down until keepalived makes it the active one"
        )
    if simulated := sorted({one["backend"] for one in status["enclaves"] if one["enclave"] == "simulated"}):
        notes.append(f"backend {', '.join(simulated)} is simulated: the host can read keys and plaintext")
    parts = [*(table("keys", rows) for rows in map(list, tables) if rows), "\n".join(notes)]
    return "\n\n".join(filter(None, parts)) or "there are no tunnels"
