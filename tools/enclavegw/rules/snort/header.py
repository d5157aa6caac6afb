"""A rule's header, and the variables in it."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from enclavegw import values
from enclavegw.rules import scopes
from enclavegw.rules.scopes import ANY_ADDRESS, ANY_PORT, Scope, Spans
from enclavegw.rules.snort.model import Language, Rule, UnsupportedError
from enclavegw.rules.text import suggest
from enclavegw.wire.ids import APPLICATIONS, IdsRuleAction, IdsRuleSubject
from enclavegw.wire.rules import ANY_ICMP, ANY_PROTOCOL

ACTIONS = {
    **dict.fromkeys(("alert", "log"), IdsRuleAction.ALERT),
    "pass": IdsRuleAction.PASS,
    **dict.fromkeys(("drop", "block", "sdrop"), IdsRuleAction.DROP),
}
OTHER_ACTIONS = (
    "reject",
    "reset",
    "react",
    "rewrite",
    "activate",
    "dynamic",
    "file_id",
    "rejectsrc",
    "rejectdst",
    "rejectboth",
)
SUBJECTS = {"tcp-pkt": IdsRuleSubject.PACKETS, "tcp-stream": IdsRuleSubject.STREAM_ONLY}
PROTOCOLS = {
    **dict.fromkeys(("tcp", *SUBJECTS, *APPLICATIONS), scopes.TCP),
    **dict.fromkeys(("ip", "dns"), ANY_PROTOCOL),
    "icmp": ANY_ICMP,
    "udp": scopes.UDP,
}
SYNONYMS = {"http1": "http", "ssl": "tls"}
OTHER_PROTOCOLS = re.compile(
    r"(ip|icmp)v?[46]|http2|ftp-data|sip|imap|tftp|ntp|rdp|rfb|snmp|sctp|dhcp|igmp|dnp3|mdns|nfs|.*:.*"
)
MAX_NESTING = 16

# Snort 3's defaults, and those that only Snort 2 or Suricata has.
DEFAULT_VARIABLES = {
    "HOME_NET": "any",
    "EXTERNAL_NET": "any",
    **{f"{name}_SERVERS": "$HOME_NET" for name in ("DNS", "FTP", "HTTP", "SIP", "SMTP", "SQL", "SSH", "TELNET")},
    **dict.fromkeys(("DC_SERVERS", "SNMP_SERVERS"), "$HOME_NET"),
    **{f"{name}_{end}": "$HOME_NET" for name in ("DNP3", "ENIP", "MODBUS") for end in ("CLIENT", "SERVER")},
    "AIM_SERVERS": "[64.12.24.0/23,64.12.28.0/23,64.12.161.0/24,64.12.163.0/24,64.12.200.0/24,205.188.3.0/24,"
    "205.188.5.0/24,205.188.7.0/24,205.188.9.0/24,205.188.153.0/24,205.188.179.0/24,205.188.248.0/24]",
    "DNP3_PORTS": "20000",
    "GENEVE_PORTS": "6081",
    "GTP_PORTS": "[2123,2152,3386]",
    "MODBUS_PORTS": "502",
    "TEREDO_PORTS": "3544",
    "VXLAN_PORTS": "4789",
    "FTP_PORTS": "[21,2100,3535]",
    "HTTP_PORTS": "[80,81,311,383,591,593,901,1220,1414,1741,1830,2301,2381,2809,3037,3128,3702,4343,4848,5250,"
    "6988,7000,7001,7144,7145,7510,7777,7779,8000,8008,8014,8028,8080,8085,8088,8090,8118,8123,8180,8181,8243,8280,"
    "8300,8800,8888,8899,9000,9060,9080,9090,9091,9443,9999,11371,34443,34444,41080,50002,55555]",
    "MAIL_PORTS": "[110,143]",
    "FILE_DATA_PORTS": "[$HTTP_PORTS,$MAIL_PORTS]",
    "ORACLE_PORTS": "1024:",
    "SHELLCODE_PORTS": "!80",
    "SIP_PORTS": "[5060,5061,5600]",
    "SSH_PORTS": "22",
}


def _split(text: str, separators: str) -> list[str]:
    """Splits at the separators that are outside brackets."""
    items, depth, start = [], 0, 0
    for at, letter in enumerate(text):
        depth += (letter == "[") - (letter == "]")
        if depth == 0 and letter in separators:
            items.append(text[start:at])
            start = at + 1
    if depth:
        raise ValueError("a bracket is not closed")
    return [item for item in (*items, text[start:]) if item]


def _port_range(text: str) -> tuple[int, int]:
    first, colon, last = text.partition(":")
    try:
        ends = list(map(values.whole_number(0, 65535), (first or "0", last or ("65535" if colon else first))))
    except ValueError:
        ends = []
    if not ends or ends[0] > ends[1]:
        raise ValueError(f"expected a port or a range such as 1024:2048, not {text[:30]!r}")
    return ends[0], ends[1]


class Variables:
    """A variable from the site file or the command line overrides the rule file's definition."""

    def __init__(self, fixed: Mapping[str, str]) -> None:
        self._fixed, self._values = fixed, DEFAULT_VARIABLES | dict(fixed)
        self._known: dict[tuple[str, Spans], Spans] = {}
        self.used = set(DEFAULT_VARIABLES)
        self.addresses = partial(self._set, ANY_ADDRESS, scopes.network)
        self.ports = partial(self._set, ANY_PORT, _port_range)

    def define(self, name: str, value: str) -> None:
        """The new value may refer to the variable's earlier value."""
        if name not in self._fixed:
            self._values[name] = re.sub(rf"\${name}\b", lambda it: f"[{self._values.get(name, it[0])}]", value)
            self._known.clear()

    def expand(self, text: str) -> str:
        return re.sub(r"\$(\w+)", lambda it: self._values.get(it[1], it[0]), text)

    def _set(self, whole: Spans, read: Callable[[str], tuple[int, int]], text: str, depth: int = 0) -> Spans:
        if (text, whole) not in self._known:
            if depth > MAX_NESTING:
                raise ValueError("variables or lists are nested too deeply, or one is defined by itself")
            self._known[text, whole] = self._read(whole, read, text, depth + 1)
        if depth == 0 and not self._known[text, whole]:
            raise ValueError(f"{text[:40]} matches nothing; is a variable in it still `any`?")
        return self._known[text, whole]

    def _read(self, whole: Spans, read: Callable[[str], tuple[int, int]], text: str, depth: int) -> Spans:
        inner = partial(self._set, whole, read, depth=depth)
        items = _split(text, ", \t")
        if len(items) != 1 or items[0][0] == "!":
            wanted = [inner(item) for item in items if item[0] != "!"] or [whole if items else ()]
            unwanted = scopes.union(span for item in items if item[0] == "!" for span in inner(item[1:]))
            return scopes.without(scopes.union(span for spans in wanted for span in spans), unwanted)
        if (item := items[0])[0] == "[" and item[-1] == "]":
            return inner(item[1:-1])
        if item[0] != "$":
            return whole if item.lower() == "any" else (read(item),)
        if item[1:] not in self._values:
            raise ValueError(f"{item[:40]} is not defined; `ipvar` or `portvar` defines it")
        self.used.add(item[1:])
        return inner(self._values[item[1:]])


def read_header(text: str, place: str, variables: Variables, language: Language | None) -> Rule:
    verb, *words = _split(re.sub(r"(->|<>)", r" \1 ", text), " \t") or [""]
    verb, protocol = verb.lower(), words[0].lower() if words else ""
    protocol = SYNONYMS.get(protocol, protocol)
    if verb in OTHER_ACTIONS:
        raise UnsupportedError(f"action {verb}: it sends and rewrites no packet; `drop` blocks")
    if verb not in ACTIONS:
        raise ValueError(f"unknown action {verb[:20]!r}; {suggest(verb, ACTIONS)}")
    if len(words) not in (0, 1, 6) or (len(words) == 6 and words[3] not in ("->", "<>")):
        raise ValueError("expected a header such as: alert tcp $EXTERNAL_NET any -> $HOME_NET 80")
    if not protocol:
        raise UnsupportedError("it is for one of Snort's inspectors")
    if protocol not in PROTOCOLS:
        advice = suggest(protocol, PROTOCOLS)
        if advice.startswith("did") and not OTHER_PROTOCOLS.fullmatch(protocol):
            raise ValueError(f"unknown protocol {protocol[:20]!r}; {advice}")
        raise UnsupportedError(f"protocol {protocol[:20]} is not recognised")

    scope = Scope(PROTOCOLS[protocol])
    if len(words) == 6:
        ports = variables.ports(words[2]), variables.ports(words[5])
        if protocol in ("ip", "icmp") and ports != (ANY_PORT, ANY_PORT):
            raise UnsupportedError(f"{protocol} has no ports")
        scope = Scope(scope.protocol, variables.addresses(words[1]), variables.addresses(words[4]), *ports)
    rule = Rule(place, ACTIONS[verb], scope, both_ways="<>" in words, silent=verb == "sdrop")
    rule.subject = SUBJECTS.get(protocol, rule.subject)
    if protocol in APPLICATIONS:
        rule.services, rule.applications = {protocol}, [APPLICATIONS[protocol]]
    if protocol == "http" and language != Language.SURICATA:  # for Snort, the service overrides the ports
        rule.any_http_port = True
        rule.scope = Scope(scope.protocol, scope.sources, scope.destinations, (), ())
    return rule
