"""Parses a rule's options, except those that payload.py parses."""

import difflib
import hashlib
import re
from collections.abc import Callable, Mapping

from enclavegw import files
from enclavegw.rules import scopes
from enclavegw.rules.snort import buffers, payload
from enclavegw.rules.snort.model import BODIES, NAMES, Language, Options, Rule, UnsupportedError
from enclavegw.rules.snort.payload import comparison, number
from enclavegw.wire import ids as wire
from enclavegw.wire import limits
from enclavegw.wire.ids import (
    Area,
    CheckField,
    FlowBitsVerb,
    IdsRuleSubject,
    TestKind,
    ThresholdKind,
    ThresholdTrack,
    Transform,
)
from enclavegw.wire.rules import ANY_PROTOCOL

CHECKS = {  # the header field that each option tests, and its highest value
    "dsize": (CheckField.PAYLOAD_SIZE, 65535),
    "ttl": (CheckField.HOP_LIMIT, 255),
    "tos": (CheckField.TRAFFIC_CLASS, 255),
    "id": (CheckField.IDENTIFICATION, 65535),
    "ip_proto": (CheckField.PROTOCOL, 255),
    "seq": (CheckField.SEQUENCE, 2**32 - 1),
    "ack": (CheckField.ACKNOWLEDGEMENT, 2**32 - 1),
    "window": (CheckField.WINDOW, 65535),
    "itype": (CheckField.ICMP_TYPE, 255),
    "icode": (CheckField.ICMP_CODE, 255),
    "icmp_id": (CheckField.ICMP_ID, 65535),
    "icmp_seq": (CheckField.ICMP_SEQUENCE, 65535),
}
TCP_FLAGS = {"F": 1, "S": 2, "R": 4, "P": 8, "A": 16, "U": 32, "2": 64, "E": 64, "1": 128, "C": 128, "0": 0}
IGNORED = ("reference", "rem", "target", "prefilter")
THRESHOLDS = {"limit": ThresholdKind.LIMIT, "threshold": ThresholdKind.EACH, "both": ThresholdKind.BOTH}
TRACKS = {
    f"by_{name}": track for name, track in zip(("dst", "src", "both", "rule", "flow"), ThresholdTrack, strict=True)
}
OF_REQUESTS = {Area.METHOD, Area.URI, Area.RAW_URI, Area.CLIENT_BODY, Area.FORM}
OF_RESPONSES = {Area.STATUS_CODE, Area.STATUS_MESSAGE, Area.FILE_DATA}
OTHER_FILES = {"smtp", "imap", "pop3", "ftp", "ftp-data", "netbios-ssn", "smb"}
UNSUPPORTED = {
    "dce_": "DCE/RPC is not decoded",
    "sip_": "SIP is not decoded",
    **dict.fromkeys(("ssl_", "tls.", "tls_", "ja3", "ja4"), "of TLS's handshake, only the server name is decoded"),
    "ber_": "BER is not decoded",
    "asn1": "ASN.1 is not decoded",
    "frag": "fragments are seen only once they are joined",
    "tag": "packets are not logged",
}
CLASSES = {  # Snort's, by priority; the rest have 3
    1: "attempted-user unsuccessful-user successful-user attempted-admin successful-admin shellcode-detect "
    "trojan-activity web-application-attack inappropriate-content policy-violation file-format malware-cnc "
    "client-side-exploit targeted-activity exploit-kit domain-c2 credential-theft command-and-control",
    2: "bad-unknown attempted-recon successful-recon-limited successful-recon-largescale attempted-dos "
    "successful-dos rpc-portmap-decode suspicious-filename-detect suspicious-login system-call-detect "
    "denial-of-service unusual-client-port-connection non-standard-protocol web-application-activity misc-attack "
    "default-login-attempt sdf external-ip-check pup-activity social-engineering coin-mining",
    4: "tcp-connection",
}
PRIORITIES = {name: priority for priority, names in CLASSES.items() for name in names.split()}


def split_options(exact: str) -> Options:
    """A semicolon ends an option, unless it is escaped or in quotes. Only a pattern keeps its bytes."""
    body, options, at = files.as_windows_1252(exact), [], 0
    one = re.compile(r'\s*([\w.-]+)\s*(?::((?>[^;"\\]|\\.|"(?:[^"\\]|\\.)*")*+))?(?:;|$)[\s;]*', re.DOTALL)
    # A pcre's quotes need no escape.
    pcre = re.compile(r'\s*(pcre)\s*:(\s*!?\s*"(?:[^;\\]|\\.)*")\s*(?:;|$)[\s;]*', re.DOTALL)
    while at < len(body.rstrip()):
        match = one.match(body, at) or pcre.match(body, at)
        if match is None:
            raise ValueError(
                f"expected an option and a semicolon, with its quotes closed, at {body[at:].strip()[:30]!r}"
            )
        name, value = match[1].lower(), match[2] or ""
        if name in (*payload.CONTENTS, "pcre") and '"' in value:
            first, last, start = value.index('"'), value.rindex('"'), match.start(2)
            value = value[:first] + exact[start + first : start + last] + value[last:]
        options.append((name, value.strip()))
        at = match.end()
    return options


def _text(value: str) -> str:
    if not (match := re.fullmatch(r'"((?:[^"\\]|\\.)*)"', value, re.DOTALL)):
        raise ValueError("expected text in plain double quotes")
    return re.sub(r"\\(.)", r"\1", match[1])


def _check(rule: Rule, field: CheckField, mask: int, least: int, most: int, negated: bool) -> None:
    rule.checks.append(wire.Check(field, mask, min(least, 2**32 - 1), most, negated))


def _flags(rule: Rule, value: str) -> None:
    match = re.fullmatch(r"([!*+]?)([FSRPAU12EC0]+)([!*+]?)(?:,([FSRPAU12EC]+))?", value.upper().replace(" ", ""))
    if match is None or (match[1] and match[3]):
        raise ValueError("expected flags such as S, SA or A+")
    bits, ignored = (sum({TCP_FLAGS[letter] for letter in letters or ""}) for letters in (match[2], match[4]))
    mode = match[1] or match[3]
    wanted = 0 if mode in ("*", "!") else bits
    _check(rule, CheckField.TCP_FLAGS, bits if mode else 0xFF & ~ignored, wanted, wanted, mode == "*")


def _flow(rule: Rule, value: str) -> None:
    for word in (one.strip().lower() for one in value.split(",")):
        if word in ("to_server", "from_client", "to_client", "from_server"):
            from_server = word in ("to_client", "from_server")
            if rule.from_server not in (None, from_server):
                raise ValueError("expected one direction")
            rule.from_server = from_server
        elif word in ("established", "not_established"):
            rule.established = word == "established"
        elif word in ("no_stream", "only_stream"):
            rule.subject = IdsRuleSubject.PACKETS if word == "no_stream" else IdsRuleSubject.STREAM_ONLY
        elif word in ("no_frag", "only_frag"):
            raise UnsupportedError(UNSUPPORTED["frag"])
        elif word != "stateless":
            raise ValueError(f"unknown argument {word[:20]!r}")


def _flowbits(rule: Rule, value: str) -> None:
    verb, names, *group = [one.strip() for one in f"{value},".split(",")]
    verb, any_of = verb.lower(), "|" in names
    verbs = {
        "set": FlowBitsVerb.SET,
        "unset": FlowBitsVerb.UNSET,
        "toggle": FlowBitsVerb.TOGGLE,
        "isset": FlowBitsVerb.ANY_SET if any_of else FlowBitsVerb.ALL_SET,
        "isnotset": FlowBitsVerb.ANY_CLEAR if any_of else FlowBitsVerb.ALL_CLEAR,
    }
    if verb == "noalert":
        rule.silent = True
    elif verb in ("setx", "reset") or (names in ("any", "all") and any(group)):
        raise UnsupportedError("groups of flowbits are not kept")
    elif verb not in verbs or not re.fullmatch(r"[\w.-]+(\s*&\s*[\w.-]+)*|[\w.-]+(\s*\|\s*[\w.-]+)+", names):
        raise ValueError("expected set, unset, toggle, isset or isnotset and a name; or noalert")
    else:
        bits = (hashlib.sha256(name.strip().encode()).digest()[:8] for name in re.split(r"[&|]", names))
        rule.flow_bits.append(wire.FlowBits(verbs[verb], tuple(map(int.from_bytes, bits))))


def _threshold(rule: Rule, value: str, filters: bool = False) -> None:
    given = {name: "".join(rest) for name, *rest in (part.lower().split() or [""] for part in value.split(","))}
    kind = ThresholdKind.DETECTION_FILTER if filters else THRESHOLDS.get(given.pop("type", ""))
    if kind is None or given.keys() != {"track", "count", "seconds"} or given["track"] not in TRACKS:
        raise ValueError(f"expected {'' if filters else 'a type, '}track by_src or by_dst, count and seconds")
    count, seconds = (number(given[name], 1, 2**31) for name in ("count", "seconds"))
    threshold = wire.Threshold(kind, TRACKS[given["track"]], count, seconds)
    rule.thresholds.insert(0 if filters else len(rule.thresholds), threshold)


def _service(rule: Rule, value: str) -> None:
    rule.services |= {name.strip().lower() for name in value.split(",")}
    rule.any_http_port = "http" in rule.services


def _application(rule: Rule, value: str) -> None:
    name = value.removeprefix("!").strip()
    if name not in wire.APPLICATIONS:
        raise UnsupportedError(f"protocol {name[:20]} is not recognised")
    if value.startswith("!"):
        raise UnsupportedError("too few protocols are recognised to say that a flow has another")
    rule.applications.append(wire.APPLICATIONS[name])


def _set(name: str, parse: Callable[[str], object]) -> Callable[[Rule, str], None]:
    return lambda rule, value: setattr(rule, name, parse(value))


READERS: dict[str, Callable[[Rule, str], None]] = {
    "msg": _set("message", _text),
    "sid": _set("sid", lambda value: number(value, 1, 2**32 - 1)),
    "gid": _set("generator", lambda value: number(value, 1, 2**32 - 1)),
    "rev": _set("revision", lambda value: number(value, 0, 2**32 - 1)),
    "priority": _set("priority", lambda value: number(value, 1, 2**31)),
    "classtype": _set("category", str),
    "metadata": lambda rule, value: rule.services.update(re.findall(r"\bservice\s+([\w-]+)", value)),
    "service": _service,
    "flow": _flow,
    "flowbits": _flowbits,
    "flags": _flags,
    "tcp.flags": _flags,
    "noalert": _set("silent", lambda _: True),
    "app-layer-protocol": _application,
    "threshold": _threshold,
    "detection_filter": lambda rule, value: _threshold(rule, value, filters=True),
}
KNOWN = (*READERS, *CHECKS, *IGNORED, *payload.OPTIONS)
NOT_TYPOS = re.compile(  # Snort's and Suricata's own, which look like ours
    r"http_(raw_(body|cookie|request|status|trailer)|trailer|version|param|encode|true_ip|\w+_(test|match)|(num|max)_\w+)"
    r"|file_(type|meta|group)|(vba|js|cip|modbus|dnp3|mms)_\w+|byte_math|flowint|soid|so|ipopts|regex|sameip|session|resp|replace|rpc"
    r"|file(name|ext|size|store)|xbits|hostbits|to_\w+|from_base64|app-layer-event|alert|icmpv6\w+|strip_\w+|urilen\w+|dataset"
)


def _unknown(name: str) -> Exception:
    if reason := next((reason for start, reason in UNSUPPORTED.items() if name.startswith(start)), None):
        return UnsupportedError(reason)
    near = difflib.get_close_matches(name, KNOWN, 1, 0.75)
    if near and not NOT_TYPOS.fullmatch(name) and "." not in name:
        return ValueError(f"unknown option; did you mean {near[0]}?")
    return UnsupportedError(f"option {name[:30]} is not supported")


def read_options(rule: Rule, options: Options, language: Language | None, priorities: Mapping[str, int]) -> None:
    """A rule that is both broken and unsupported counts as whichever shows first."""
    if language is None and any(name in buffers.MODIFIERS for name, _ in options):
        raise UnsupportedError(
            "nothing tells whether it is for Snort 2 or 3, which read its HTTP buffers differently"
        )
    data = payload.Payload(language)
    for name, value in options:
        try:
            unquoted = name in ("reference", "target", "classtype", "metadata", "service")
            if unquoted and re.search(rf"\s({'|'.join(KNOWN)})\s*:", value):
                raise ValueError("expected a semicolon before the next option")
            if name in READERS:
                READERS[name](rule, value)
            elif name in CHECKS:
                if name == "ip_proto":
                    value = re.sub(r"[a-z]\w+", lambda it: str(scopes.PROTOCOLS.get(it[0], it[0])), value)
                of, most = CHECKS[name]
                _check(
                    rule, of, 2**32 - 1, *comparison(value, most, name == "dsize" and language == Language.SNORT_2)
                )
            elif name in payload.OPTIONS:
                data.read(name, value)
            elif name not in IGNORED:
                raise _unknown(name)
        except ValueError as error:
            raise ValueError(f"{name[:30]}: {error}") from None
    if not rule.sid:
        raise ValueError("sid: it is missing")
    rule.priority = rule.priority or priorities.get(rule.category)
    rule.tests = data.finish()
    for from_server in data.directions:
        if rule.from_server not in (None, from_server):
            raise UnsupportedError("it has a buffer of the other direction")
        rule.from_server = from_server
    of_one_packet = rule.checks or rule.subject == IdsRuleSubject.PACKETS
    if language == Language.SURICATA and rule.action == wire.IdsRuleAction.PASS and not of_one_packet:
        rule.action = wire.IdsRuleAction.PASS_FLOW
    _check_reach(rule)
    _choose_subject(rule)


def _check_reach(rule: Rule) -> None:
    """Only so much of a stream or a body is kept."""
    in_stream = rule.scope.protocol == scopes.TCP and not rule.checks and rule.subject != IdsRuleSubject.PACKETS
    for test in rule.tests:
        in_body = test.source in BODIES
        if not in_body and not (in_stream and test.area == Area.RAW):
            continue
        kept, what = (limits.BODY_WINDOW, "a body") if in_body else (limits.STREAM_WINDOW, "a stream")
        ahead = abs(test.offset.value)
        if test.kind == TestKind.LENGTH:
            ahead = 0 if in_body and not test.relative else max(ahead, test.extent.value % 2**31)
        elif in_body and test.kind == TestKind.CONTENT and test.relative:
            ahead = max(ahead, test.offset.value + test.extent.value)
        if ahead > kept:
            raise UnsupportedError(f"it looks over {kept:,} bytes ahead, which is more of {what} than is kept")
        searches = test.kind in (TestKind.CONTENT, TestKind.PCRE)
        needs_all = test.kind == TestKind.LENGTH or (searches and test.negated)
        if (
            needs_all
            and test.area == Area.TRANSFORMED
            and not any(
                one.options == Transform.BASE64_DECODE and one.kind == TestKind.TRANSFORM for one in rule.tests
            )
        ):
            raise UnsupportedError("it needs the whole of a transformed body, and only part of a body is kept")


def _choose_subject(rule: Rule) -> None:
    areas = {test.source for test in rule.tests}
    if Area.FILE_DATA in areas and rule.services & OTHER_FILES:
        raise UnsupportedError("file_data is decoded only from HTTP, not from mail, FTP or SMB")
    if names := areas & {*NAMES}:
        if areas - {Area.RAW, names.pop()}:
            raise UnsupportedError("it has the buffers of two protocols")
        rule.subject = IdsRuleSubject.NAME
    elif areas - {Area.RAW}:
        if rule.scope.protocol not in (scopes.TCP, ANY_PROTOCOL):
            raise UnsupportedError("HTTP is found only in TCP")
        if rule.checks or rule.subject == IdsRuleSubject.PACKETS:
            raise UnsupportedError("it tests both one packet and an HTTP message")
        rule.subject = IdsRuleSubject.HTTP
        if rule.from_server is None and areas & OF_REQUESTS and not areas & OF_RESPONSES:
            rule.from_server = False  # or its response, which has its URI too, would match again
    elif (
        rule.checks or not rule.tests or all(test.negated and test.kind == TestKind.DATA_AT for test in rule.tests)
    ):
        rule.subject = IdsRuleSubject.PACKETS
