"""Translates what AWS hands out for a Site-to-Site VPN connection to swanctl.conf's sections: the API's XML, alone
or in the JSON of `describe-vpn-connections`, and the Generic, strongSwan and Openswan downloads."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from enclavegw import Failure, as_failure, values
from enclavegw.importing.secrets import literal
from enclavegw.importing.settings import Options
from enclavegw.swanctl.syntax import Section, Source

MAX_SIZE = 1 << 20  # characters
TUNNELS = 2

# All that both AWS and the gateway have. AWS chooses the lowest, so group 14 comes first.
GROUPS = "modp2048-ecp256-ecp384-ecp521-modp3072-modp4096"
CBC = f"aes256-aes128-sha256-sha384-sha512-{GROUPS}"
IKE = f"aes256gcm16-aes128gcm16-prfsha256-prfsha384-prfsha512-{GROUPS}, {CBC}"
ESP = f"aes256gcm16-aes128gcm16-{GROUPS}, {CBC}"
EVERYTHING = "0.0.0.0/0, ::/0"

HEADING = re.compile(r"^[^\w\n]*+IPSec Tunnel #\d[^\w\n]*+$", re.IGNORECASE | re.MULTILINE)
# For each field, its line in the Generic file and in the strongSwan file. White space is one space by then.
OUTSIDE = r"Outside IP Addresses:?\n- Customer Gateway ?: ?"
TEXT_FIELDS = {
    "own": (rf"^{OUTSIDE}(\S+)", r"^leftid ?= ?(\S+)"),
    "peer": (rf"^{OUTSIDE}\S*+\n- [A-Za-z ]{{1,40}}: ?(\S+)", r"^right ?= ?(\S+)"),
    "inside": (
        r"^Inside IP Addresses:?\n- Customer Gateway ?: ?(\S+)",
        r"^(?:sudo )?ip addr add (\S+)",
        r" -ll (\S+)",
    ),
    "key": (r"^- Pre-Shared Key ?: ?(\S+)", r': ?PSK "([^"\n]++)"'),
    "ike_lifetime": (r"^- Lifetime ?: ?(\d+)", r"^ikelifetime ?= ?(\S+)"),
    "esp_lifetime": (r"^- Lifetime ?: ?(\d++) seconds\n- Mode", r"^(?:lifetime|keylife) ?= ?(\S+)"),
    "liveness": (r"^- DPD Interval ?: ?(\d+)", r"^dpddelay ?= ?(\S+)"),
    "own_asn": (r"^- Customer Gateway ASN ?: ?(\d+)", r"^router bgp (\d+)"),
    "peer_asn": (r"^- (?:Virtual Private|Transit) Gateway ASN ?: ?(\d+)", r" remote-as (\d+)"),
    "neighbour": (r"^- Neighbor IP Address ?: ?(\S+)", r"^neighbor (\S++) remote-as"),
}
XML_FIELDS = {
    "own": "customer_gateway/tunnel_outside_address/ip_address",
    "peer": "vpn_gateway/tunnel_outside_address/ip_address",
    "inside": "customer_gateway/tunnel_inside_address/ip_address",
    "length": "customer_gateway/tunnel_inside_address/network_cidr",
    "key": "ike/pre_shared_key",
    "ike_lifetime": "ike/lifetime",
    "esp_lifetime": "ipsec/lifetime",
    "liveness": "ipsec/dead_peer_detection/interval",
    "own_asn": "customer_gateway/bgp/asn",
    "peer_asn": "vpn_gateway/bgp/asn",
    "neighbour": "vpn_gateway/tunnel_inside_address/ip_address",
}
REQUIRED = {
    "own": "the customer gateway's outside address",
    "peer": "AWS's outside address",
    "key": "a pre-shared key",
}


@dataclass
class _Tunnel:
    place: str
    fields: dict[str, str]


def recognises(text: str) -> bool:
    if text.lstrip().startswith(("<", "{", '"<')):
        return "<vpn_connection" in text
    return bool(HEADING.search(text)) and "Your VPN Connection ID" in " ".join(text[:MAX_SIZE].split())


def _from_text(path: Path, text: str) -> list[_Tunnel]:
    headings, found = list(HEADING.finditer(text))[: TUNNELS + 1], []
    for heading, end in zip(headings, [*(one.start() for one in headings[1:]), len(text)], strict=True):
        part = "\n".join(" ".join(line.split()) for line in text[heading.end() : end].split("\n") if line.strip())
        fields = {
            name: match[1]
            for name, patterns in TEXT_FIELDS.items()
            for pattern in reversed(patterns)
            if (match := re.search(pattern, part, re.MULTILINE))
        }
        line = text.count("\n", 0, heading.start()) + 1
        found.append(_Tunnel(f"{path}:{line}", fields))
    return found


def _xml_in_json(path: Path, text: str) -> str:
    found: list[object] = []
    try:
        whole = json.loads(text, object_hook=lambda one: found.append(one.get("CustomerGatewayConfiguration")))
    except json.JSONDecodeError as error:
        raise Failure(f"{path}:{error.lineno}: expected JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise Failure(f"{path}: expected the JSON that `aws ec2 describe-vpn-connections` prints") from None
    documents = [one for one in (whole, *found) if isinstance(one, str)]
    if len(documents) != 1:
        raise Failure(
            f"{path}: expected one VPN connection, not {len(documents)}; choose it by --vpn-connection-ids"
        )
    return documents[0]


def _from_xml(path: Path, text: str) -> list[_Tunnel]:
    if "<!DOCTYPE" in text:
        raise Failure(f"{path}: expected XML as AWS writes it, with no DOCTYPE")
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        cause = str(error).partition(":")[0]
        raise Failure(f"{path}:{error.position[0] + blank_lines}: expected XML: {cause}") from None
    except ValueError:
        raise Failure(f"{path}: expected XML as AWS writes it") from None
    found, at = [], 0
    for element in root.findall("ipsec_tunnel")[: TUNNELS + 1]:
        fields = {name: value for name, tag in XML_FIELDS.items() if (value := element.findtext(tag, "").strip())}
        if "inside" in fields:
            fields["inside"] += f"/{fields.get('length', 30)}"
        at = text.find("<ipsec_tunnel", at) + 1
        line = text.count("\n", 0, at) + 1
        found.append(_Tunnel(f"{path}:{line}", fields))
    return found


def _tunnels(path: Path, text: str) -> list[_Tunnel]:
    if len(text) > MAX_SIZE:
        raise Failure(f"{path}: expected at most {MAX_SIZE >> 20} MB in a file from AWS")
    text = _xml_in_json(path, text) if text.lstrip()[0] in '{"' else text
    found = _from_xml(path, text) if text.lstrip().startswith("<") else _from_text(path, text)
    if not 0 < len(found) <= TUNNELS:
        raise Failure(f"{path}: expected the {TUNNELS} tunnels of one VPN connection")
    for tunnel in found:
        for name, what in REQUIRED.items():
            if name not in tunnel.fields:
                advice = "download the file for the vendor Generic; a connection with certificates is not imported"
                raise Failure(f"{tunnel.place}: this tunnel lacks {what}; {advice}")
        for name in ("own", "peer"):
            with as_failure(ValueError, f"{tunnel.place}: {REQUIRED[name]}: "):
                values.any_address(tunnel.fields[name][:100])
    return found


def _subnets(path: Path, options: Options, has_bgp: bool) -> tuple[str, str] | None:
    """Returns the subnets of a policy-based tunnel, or None for a route-based one."""
    local, remote = options.local_subnets, options.remote_subnets
    if has_bgp and (local or remote or options.ports):
        raise Failure(f"{path}: BGP chooses this connection's routes, so it needs kernel mode and takes no subnets")
    if not (local or remote or options.ports):
        return None
    if not (local and remote):
        raise Failure(f"{path} names no subnets; give both --local-subnets and --remote-subnets")
    for option, given in (("--local-subnets", local), ("--remote-subnets", remote)):
        with as_failure(ValueError, f"{option}: "):
            if len(values.subnets(given)) > 1:
                raise ValueError("AWS allows one pair of SAs; give one subnet, or none for a route-based tunnel")
    return local, remote


def _connection(title: str, tunnel: _Tunnel, subnets: tuple[str, str] | None, device: int) -> Section:
    def section(settings: dict[str, str | None], **parts: Section) -> Section:
        return Section({key: value for key, value in settings.items() if value}, parts, title=title)

    fields = tunnel.fields
    local, remote = subnets or (EVERYTHING, EVERYTHING)
    child = section(
        {
            "local_ts": local,
            "remote_ts": remote,
            "esp_proposals": ESP,
            "start_action": "start",
            "life_time": fields.get("esp_lifetime"),
            **({} if subnets else {"if_id_out": str(device), "device_address": fields.get("inside")}),
        }
    )
    child.sources["if_id_out"] = Source("", f"tunnel interface {device}")
    return section(
        {
            "remote_addrs": fields["peer"],
            "proposals": IKE,
            "rekey_time": fields.get("ike_lifetime"),
            "dpd_delay": fields.get("liveness"),
        },
        local=section({"auth": "psk", "id": fields["own"]}),
        remote=section({"auth": "psk", "id": fields["peer"]}),
        children=Section(sections={"child": child}),
    )


def _routing_advice(tunnels: list[_Tunnel], has_bgp: bool) -> list[str]:
    if not has_bgp:
        return ["route the VPC's addresses into the device, as in `ip route add 172.31.0.0/16 dev vpn0`"]
    sessions = [
        f"run BGP on vpn{number} as AS {one.fields.get('own_asn', '?')}, with the neighbour "
        f"{one.fields.get('neighbour', '?')} in AS {one.fields.get('peer_asn', '?')}"
        for number, one in enumerate(tunnels)
    ]
    return [
        *sessions,
        "add an `unreachable` route for the VPC, or its traffic leaves in the clear while BGP is down",
    ]


def read(path: Path, text: str, options: Options, advice: list[str]) -> Section:
    tunnels = _tunnels(path, text)
    has_bgp = any("own_asn" in one.fields for one in tunnels)
    subnets = _subnets(path, options, has_bgp)
    connections, secrets = Section(), Section()
    for number, tunnel in enumerate(tunnels, 1):
        title = f"tunnel {number}"
        connections.sections[f"aws-{number}"] = _connection(title, tunnel, subnets, number if has_bgp else 1)
        secret = {"id": tunnel.fields["peer"], "secret": literal(tunnel.fields["key"])}
        secrets.sections[f"ike{number}"] = Section(secret, title=f"the key of {title}")
    advice.append(
        "the file's IKE version and algorithms are only AWS's minimum, and are not used. The tunnels offer IKEv2 "
        "with AES, SHA-2 and groups 14 to 16 and 19 to 21, which AWS accepts unless its tunnel options forbid them"
    )
    advice.append("the file's MTU and TCP MSS are not used; the gateway works out its own")
    advice += [f"the file has only one of the connection's {TUNNELS} tunnels"] if len(tunnels) < TUNNELS else []
    if not subnets and not all("inside" in one.fields for one in tunnels):
        advice.append("a tunnel's inside address was not found; add it as device_address")
    if not subnets and re.search(r"inside[_ ]ipv6", text, re.IGNORECASE):
        advice.append("add the inside IPv6 addresses to device_address")
    advice += [] if subnets else _routing_advice(tunnels, has_bgp)
    return Section(sections={"connections": connections, "secrets": secrets})
