"""Translates an ipsec.conf of strongSwan or libreswan, with its ipsec.secrets, to swanctl.conf's sections."""

import re
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure, own_addresses, values
from enclavegw.importing import ipsec_syntax, libreswan
from enclavegw.importing.ipsec_syntax import Block
from enclavegw.importing.settings import NO_EQUIVALENT, Options, is_yes, normalised, refuse
from enclavegw.site import peer_names
from enclavegw.swanctl.syntax import Section, Source
from enclavegw.wire import limits

MAX_CONNS = 2 * limits.TUNNELS  # with those that only others inherit from
SIDES = ("left", "right")
DIALECTS = (
    "strongSwan's, where ike= and esp= also allow the default proposals unless they end in `!`",
    "libreswan's, where PFS is required unless pfs=no",
)

# The keys that only change their names.
CONNECTION_KEYS = {
    **{key: key for key in ("aggressive", "mobike", "encap", "fragmentation", "mediation")},
    "ikelifetime": "rekey_time",
    "dpddelay": "dpd_delay",
    "dpdtimeout": "dpd_timeout",
}
CHILD_KEYS = {
    **{key: key for key in ("mark_in", "mark_out", "sha256_96", "inactivity")},
    **dict.fromkeys(("policy-label", "sec-label"), "label"),
    "mark": "mark_out",
    "mark-in": "mark_in",
    "mark-out": "mark_out",
    "sha2-truncbug": "sha256_96",
    "lifetime": "life_time",
    "lifebytes": "life_bytes",
    "lifepackets": "life_packets",
    "dpdaction": "dpd_action",
    "closeaction": "close_action",
    "compress": "ipcomp",
    "installpolicy": "policies",
    "ah": "ah_proposals",
}
END_KEYS = {"cert": "certs", "groups": "groups", "certpolicy": "cert_policy"}

START_ACTIONS = {
    "start": "start",
    "up": "start",
    "route": "trap",
    "ondemand": "trap",
    "add": "none",
    "keep": "none",
}
MODES = {"passthrough": "pass", "reject": "drop"}
METHODS = {
    **dict.fromkeys(("secret", "psk"), "psk"),
    **dict.fromkeys(("rsasig", "rsa", "ecdsasig", "ecdsa", "pubkey"), "pubkey"),
}
SAME_AS_OURS = {
    **dict.fromkeys(("rekey", "nat_traversal", "ike-frag", "ike_frag"), "yes"),
    **dict.fromkeys(("reauth", "leftfirewall", "rightfirewall", "vti-routing", "vti-shared", "ocsp-strict"), "no"),
    **dict.fromkeys(("leftnexthop", "rightnexthop"), "%defaultroute"),
    **dict.fromkeys(("auth", "phase2"), "esp"),
    "uniqueids": "yes",
}
REASONS = {
    **dict.fromkeys(("leftfirewall", "rightfirewall"), "write firewall rules for the TUN device instead"),
    **dict.fromkeys(("rekeymargin", "margintime", "rekeyfuzz"), "an SA is rekeyed in the last tenth of its life"),
    **dict.fromkeys(("leftsourceip", "rightsourceip"), "no address is assigned; the machine's own are used"),
    **dict.fromkeys(("leftallowany", "rightallowany"), "the peer is accepted only at its given address"),
    **dict.fromkeys(("charondebug", "plutodebug", "logfile"), "the gateway logs to its standard error"),
    "rekey": "SAs are always rekeyed",
    "reauth": "the IKE SA is rekeyed instead",
    "uniqueids": "a tunnel has one peer at a time",
    "vti-routing": "add the routes into the device yourself",
}


def recognises(path: Path, text: str) -> bool:
    """A file that only includes others is known by its name."""
    headers = re.search(r"^[^\S\n]*+(conn[ \t]++[^\s{:=][^\n{]*+|config[ \t]++setup[^\n{]*+)$", text, re.MULTILINE)
    return bool(headers) or (path.name == "ipsec.conf" and "{" not in text)


def _list_the_rest(title: str, block: Block, notes: list[str]) -> None:
    for key, source in block.items():
        if normalised(source.value) != SAME_AS_OURS.get(key):
            notes.append(f"{title}, {source.key}: {REASONS.get(key, NO_EQUIVALENT)}")


def _is_name(host: str) -> bool:
    return ":" not in host and not re.fullmatch(r"[\d.]+", host)


def _is_ours(host: str, options: Options) -> bool:
    if host in (str(options.outside), options.public_address):
        return True
    with suppress(ValueError):
        address = peer_names.address_of(values.host(host))
        return (route := own_addresses.route_to(address)) is not None and route.source == address
    return False


def _local_side(block: Block, options: Options, is_libreswan: bool) -> str | None:
    """Both daemons take the side that has one of the machine's addresses. Returns None if nothing tells."""
    hosts = {side: block.get(side, Source(side, "%any")).value for side in SIDES}
    if options.local_side:
        return options.local_side
    for side in SIDES:
        if hosts[side] == "%defaultroute":
            return side
    for side in sorted(("right", "left"), key=lambda side: _is_name(hosts[side])):  # a name may need no look-up
        identity = block.get(f"{side}id", Source("")).value
        if identity == options.public_address or _is_ours(hosts[side], options):
            return side
    if is_libreswan:
        anywhere = [side for side in SIDES if hosts[side].startswith("%any")]
        return SIDES[anywhere == ["left"]] if anywhere else None
    return "left" if any(host.startswith("%any") for host in hosts.values()) else None


class _Conn:
    """Moves a conn's settings into the sections of a connection. What stays in `rest` is not carried over."""

    def __init__(self, title: str, block: Block, is_libreswan: bool) -> None:
        self.rest, self._is_libreswan = dict(block), is_libreswan
        self.connection, self._child = Section(title=title), Section(title=title)
        self.connection.sections["children"] = Section(sections={"child": self._child})
        self._child.sources["mark_out"] = Source("mark")
        self.advice: list[str] = []

    def _take(self, key: str) -> Source:
        return self.rest.pop(key, Source(key))

    @staticmethod
    def _put(section: Section, key: str, source: Source, value: str | None = None) -> None:
        if value := source.value if value is None else value:
            section.values[key] = value
        if value or key not in section.values:
            section.sources[key] = source

    def _version(self) -> None:
        exchange, ikev2 = self._take("keyexchange"), self._take("ikev2")
        if exchange.value.lower() == "ikev1":
            self._put(self.connection, "version", exchange, "1")
        elif normalised(ikev2.value) in ("no", "never", "permit"):
            self._put(self.connection, "version", ikev2, "1")
        elif self._is_libreswan and not ikev2.value and exchange.value.lower() != "ikev2":
            self.advice.append("it names no IKE version, which is IKEv1 in Openswan; check that the peer has IKEv2")

    def _proposals(self) -> None:
        ike, esp = self._take("ike"), self._take("esp")
        if self._is_libreswan:
            pfs, esn = self._take("pfs"), normalised(self._take("esn").value) if esp.value else ""
            has_pfs = is_yes(pfs.value or "yes")
            ours = (
                ike.value and libreswan.ike(ike.value),
                esp.value and libreswan.esp(esp.value, ike.value, has_pfs, esn),
            )
            self._put(self._child, "pfs", pfs, "yes" if has_pfs and not esp.value else "")
        else:  # without "!", strongSwan adds its defaults
            ours = ike.value and self._with_defaults(ike.value), esp.value and self._with_defaults(esp.value)
        self._put(self.connection, "proposals", ike, ours[0])
        self._put(self._child, "esp_proposals", esp, ours[1])

    @staticmethod
    def _with_defaults(text: str) -> str:
        return text[:-1] if text.endswith("!") else f"{text}, default"

    def _selectors(self, side: str, role: str) -> None:
        subnets, protocol = self._take(f"{side}subnet"), self._take(f"{side}protoport")
        words = subnets.value.strip("{} ").replace(",", " ").split()
        name, _, port = protocol.value.partition("/")
        port = "" if port in ("", "0", "%any") else f"/{port}"
        suffix = "" if name in ("", "0", "%any") and not port else f"[{name}{port}]"
        words = [word + suffix * ("[" not in word) for word in words or ["dynamic"] * bool(suffix)]
        text = ", ".join(words).replace("%dynamic", "dynamic").replace("/%any]", "]")
        self._put(self._child, f"{role}_ts", subnets, text)
        virtual = self.rest.get(f"{side}sourceip")
        if virtual and not self._is_libreswan and (not subnets.value or re.search(r"[%/-]", virtual.value)):
            self._put(self.connection, "vips", virtual)
        for key in ("addresspool", "modecfgclient", "modecfgserver"):
            if normalised((source := self._take(side + key)).value) not in ("", "no"):
                self._put(self.connection, "pools", source)

    def _method(self, source: Source) -> str:
        if not self._is_libreswan and source.key.lower() != "authby":
            return source.value
        words = [word.strip() for word in re.split(r"[|,]", source.value.lower())]
        methods = METHODS | libreswan.METHODS if self._is_libreswan else METHODS
        return "-".join(dict.fromkeys(methods.get(word, word.replace("sha2_", "sha")) for word in words))

    def _identity(self, side: str, host: str, has_certificate: bool) -> tuple[Source, str]:
        """The default is the end's address. For strongSwan, it is the host name if the file has one."""
        source = self._take(f"{side}id")
        if source.value == "%fromcert" or (has_certificate and not source.value):
            return source, ""
        if not source.value:
            return source, "" if host.startswith("%") or (_is_name(host) and self._is_libreswan) else host
        if self._is_libreswan and (key_id := re.fullmatch(r"@\[(.*)\]", source.value)):
            return source, f"keyid:{key_id[1]}"
        if source.value in ("%null", "%none", "%myid"):
            refuse(source, "write the identity that this end has")
        return source, source.value if source.value.startswith("%any") else source.value.removeprefix("%")

    def _authority(self, side: str, end: Section) -> tuple[Source, str]:
        """%same is our own CA. libreswan implies it."""
        source, own = self._take(f"{side}ca"), self._take(f"{SIDES[side == 'left']}ca")
        implied = self._is_libreswan and "certs" in self.connection.sections["local"].values
        name = source.value or ("%same" if implied and "certs" not in end.values else "")
        name = own.value or name if name == "%same" else name
        return source, "" if name == "%any" else name

    def _end(self, side: str, role: str, method: Source, revocation: Source) -> None:
        host, end = self._take(side), Section(title=self.connection.title)
        if host.value in ("%group", "%opportunistic", "%opportunisticgroup"):
            refuse(host, "enclavegw has no opportunistic encryption; give one peer's address")
        address = host.value.removeprefix("%") if "." in host.value else host.value
        self._put(self.connection, f"{role}_addrs", host, "" if address.startswith("%") else address)
        self._put(self.connection, f"{role}_port", self._take(f"{side}ikeport"))
        self._selectors(side, role)
        for key in ("auth2", "xauthclient", "xauthserver"):
            if normalised((source := self._take(side + key)).value) not in ("", "no"):
                refuse(source, "enclavegw has one round of authentication; use only a key or a certificate")
        for key, ours in END_KEYS.items():
            self._put(end, ours, self._take(side + key))
        own_method = self._take(f"{side}auth")
        method = own_method if own_method.value or not method.value else method
        self._put(end, "auth", method, self._method(method))
        signs = end.values.get("auth") != "psk"
        for key in ("rsasigkey", "sigkey", "ecdsakey", "pubkey", "ckaid") if signs else ():
            if (source := self._take(side + key)).value not in ("", "%cert"):
                self._put(end, "pubkeys", source)
        self._put(end, "id", *self._identity(side, address, signs and "certs" in end.values))
        if role == "remote" and signs:
            self._put(end, "ca_id", *self._authority(side, end))
            self._put(end, "revocation", revocation)
        self.connection.sections[role] = end

    def _device(self, side: str) -> None:
        """AWS's script for leftupdown takes the address of the VTI device after -ll."""
        script, interface = self._take(f"{side}updown"), self._take("ipsec-interface")
        self._put(self._child, "updown", script)
        self._put(self._child, "if_id_out", interface, "" if normalised(interface.value) == "no" else None)
        if self._child.values.keys() & {"mark_in", "mark_out"}:
            self._take("vti-interface")
        if address := re.search(r"aws-updown.{0,200}? -ll (\S+)", script.value):
            self._put(self._child, "device_address", script, address[1])
        for key in ("vti", "interface-ip"):
            self._put(self._child, "device_address", self._take(side + key))

    def _ppk(self) -> None:
        ppk, names = self._take("ppk"), self._take("ppk-ids")
        if normalised(ppk.value) not in ("", "no", "never"):
            self._put(self.connection, "ppk_id", names, names.value or "*")
            self._put(self.connection, "ppk_required", ppk, "yes" if ppk.value.lower() == "insist" else "no")

    def translate(self, local: str, revocation: Source) -> None:
        """Raises ValueError for what swanctl.conf's sections cannot say."""
        auto, mode, tries = self._take("auto"), self._take("type"), self._take("keyingtries")
        if auto.value.lower() not in START_ACTIONS:
            refuse(auto, "the daemon does not load it; write auto=add or auto=start to import it")
        self._put(self._child, "start_action", auto, START_ACTIONS[auto.value.lower()])
        self._put(self._child, "mode", mode, MODES.get(mode.value.lower()))
        self._put(self.connection, "keyingtries", tries, "0" if tries.value == "%forever" else None)
        for section, keys in ((self.connection, CONNECTION_KEYS), (self._child, CHILD_KEYS)):
            for key, ours in keys.items():
                if key in self.rest:
                    self._put(section, ours, self._take(key))
        if not self._is_libreswan:
            self.connection.values.setdefault("rekey_time", "3h")
        for key in ("phase2", "auth"):
            if self.rest.get(key, Source(key)).value.lower().startswith("ah"):
                self._put(self._child, "ah_proposals", self._take(key))
        self._version()
        self._proposals()
        self._ppk()
        self._device(local)
        # strongSwan ignores authby if either end has a method of its own.
        own_methods = not self._is_libreswan and self.rest.keys() & {"leftauth", "rightauth"}
        method = self._take("authby")
        method = Source("authby") if own_methods else method
        self._end(local, "local", method, revocation)
        self._end(SIDES[local == "left"], "remote", method, revocation)


def _secrets(path: Path, options: Options, notes: list[str]) -> tuple[Section, Path]:
    beside = [path.with_suffix(".secrets"), path.with_name("ipsec.secrets")]
    beside += [path.absolute().parent.with_name("ipsec.secrets")] if _is_fragment(path) else []
    found = Path(options.secrets) if options.secrets else next((one for one in beside if one.exists()), None)
    return (ipsec_syntax.read_secrets(found, notes), found) if found else (Section(), beside[1])


def _is_fragment(path: Path) -> bool:
    return path.absolute().parent.name == "ipsec.d"


def _authorities(conf: ipsec_syntax.Conf) -> Section:
    found = Section()
    for name, block in conf.sections("ca").items():
        if block.pop("auto", Source("auto", "ignore")).value != "ignore":
            found.sections[name] = Section({key: one.value for key, one in block.items()}, title=f"ca {name}")
    return found


def _revocation(setup: Block) -> Source:
    """Returns the setting that asks for every certificate's status, if there is one."""
    found = [setup.pop(key) for key in ("strictcrlpolicy", "crl-strict", "ocsp-strict") if key in setup]
    return next((one for one in found if normalised(one.value) != "no"), Source("strictcrlpolicy"))


def read(path: Path, options: Options, notes: list[str], advice: list[str]) -> Section:
    conf = ipsec_syntax.Conf(path, notes)
    conns, setup = conf.sections("conn"), conf.sections("config").get("setup", {})
    if len(conns) > MAX_CONNS:
        raise Failure(f"{path}: expected at most {MAX_CONNS} conns")
    is_libreswan = libreswan.has_written([setup, *conns.values()], conf.has_version)
    advice.append(f"{path} is read as {DIALECTS[is_libreswan]}")
    if _is_fragment(path):
        advice.append(
            "what ipsec.conf has in conn %default and config setup is missing; import ipsec.conf for that"
        )
    secrets, secrets_path = _secrets(path, options, notes)
    revocation, connections = _revocation(setup), Section()
    _list_the_rest("config setup", setup, notes)
    for name, block in conns.items():
        conn = _Conn(title := f"conn {name}", block, is_libreswan)
        if name in conf.templates and block.get("auto", Source("auto", "ignore")).value == "ignore":
            continue
        side = _local_side(block, options, is_libreswan)
        try:
            conn.translate(side or "left", revocation)
        except ValueError as error:
            notes.append(f"{title} is left out: {error}")
            continue
        if side is None:
            conn.advice.append("neither end is this machine, so left is taken as ours; if not, give --local right")
        elif side == "right" and not options.local_side:
            conn.advice.append("right is taken as this gateway's end; if not, give --local left")
        conn.connection.sources["secrets"] = Source(f"{secrets_path}, or give --secrets")
        connections.sections[name] = conn.connection
        conn.connection.notes += [f"{title}: {one}" for one in conn.advice]
        _list_the_rest(title, conn.rest, conn.connection.notes)
    return Section(sections={"connections": connections, "secrets": secrets, "authorities": _authorities(conf)})
