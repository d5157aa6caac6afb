"""A swanctl.conf."""

import re

from enclavegw.peer_files import common
from enclavegw.peer_files.common import Offer, Output, Request
from enclavegw.site import distinguished_names, proposals
from enclavegw.site.identities import Identity
from enclavegw.site.model import Site, Tunnel, interface_id
from enclavegw.swanctl.syntax import quoted, to_text
from enclavegw.wire.policy import IdentityType

PLAIN_ATTRIBUTE = r"(C|ST|L|O|OU|CN|DC|UID|E|serialNumber|unstructuredName)=[\w .@-]+"
PREFIXES = {
    IdentityType.FQDN: "fqdn",
    IdentityType.EMAIL: "email",
    IdentityType.DISTINGUISHED_NAME: "asn1dn",
    IdentityType.KEY_ID: "keyid",
}


def _is_plain_name(identity: Identity) -> bool:
    """strongSwan compares the bytes of a name's values, so a BMPString is not equal to its text."""
    return re.fullmatch(
        f"{PLAIN_ATTRIBUTE}(, {PLAIN_ATTRIBUTE})*", identity.spelling, re.ASCII
    ) is not None and all(
        0 not in one.content for rdn in distinguished_names.from_der(identity.data) for one in rdn
    )


def _identity(identity: Identity) -> str:
    """Spells an identity with its type, wherever strongSwan could guess another type."""
    if identity.kind not in PREFIXES:
        return identity.canonical
    if identity.kind == IdentityType.DISTINGUISHED_NAME and _is_plain_name(identity):
        return quoted(identity.spelling)
    readable = identity.kind != IdentityType.DISTINGUISHED_NAME and re.fullmatch(rb"[\w.@-]+", identity.data)
    return quoted(f"{PREFIXES[identity.kind]}:{identity.data.decode() if readable else '#' + identity.data.hex()}")


def _proposal(offer: Offer) -> str:
    """Leaves out ESN where it is optional, since strongSwan would choose it even if its ESP lacks it."""
    return proposals.spell(offer).replace("-esn-noesn", "").replace("-noesn-esn", "")


def _remote_addresses(site: Site, tunnel: Tunnel) -> str:
    if given := common.given_address(site, tunnel):
        return str(given)
    present = common.present_address(site, tunnel)
    return f"{present}, %any" if present else "%any"


def _connection(site: Site, tunnel: Tunnel, name: str, version6: bool) -> dict[str, object]:
    own, initiates = tunnel.credentials, common.peer_initiates(tunnel)
    ike, esp = (one.offers if version6 else common.classical(one.offers) for one in (tunnel.ike, tunnel.esp))
    child = {
        "local_ts": ", ".join(map(str, tunnel.remote_subnets)),
        "remote_ts": ", ".join(map(str, tunnel.local_subnets)),
        "esp_proposals": ", ".join(map(_proposal, esp)),
        "rekey_time": f"{tunnel.esp_lifetime:.0f}s",
        "start_action": "start" if initiates else "none",
        "close_action": "start" if initiates else "none",
        "dpd_action": "restart" if initiates else "clear",
        **dict.fromkeys(
            ("if_id_in", "if_id_out"), interface_id(tunnel.device) if common.needs_device(tunnel) else None
        ),
        **dict.fromkeys(("copy_df", "copy_ecn", "copy_dscp"), "no" if common.is_protected(tunnel) else None),
    }
    # With no id, strongSwan sends its certificate's subject, whose order and string types remote_id may not have.
    is_subject = own.authorities and tunnel.remote_id.kind == IdentityType.DISTINGUISHED_NAME
    return {
        "version": 2,
        "remote_addrs": _remote_addresses(site, tunnel),
        "proposals": ", ".join(map(_proposal, ike)),
        "rekey_time": f"{tunnel.ike_lifetime:.0f}s",
        "dpd_delay": f"{common.DPD_SECONDS}s",
        "keyingtries": 0,
        "mobike": "no" if tunnel.peer else "yes",
        "ppk_id": tunnel.ppk_id and quoted(common.ppk_name(tunnel, tunnel.ppk_id)),
        "ppk_required": tunnel.ppk_id and "yes",
        "local": {
            "auth": "pubkey" if own.authorities else "psk",
            "id": None if is_subject else _identity(tunnel.remote_id),
            "certs": f"{name}.pem" if own.authorities else None,
        },
        "remote": {"auth": "pubkey" if own.chain else "psk", "id": _identity(tunnel.local_id)},
        "children": {name: child},
    }


def _secrets(tunnel: Tunnel, name: str, with_secrets: bool, output: Output) -> dict[str, object]:
    sections: dict[str, object] = {}

    def add(section: str, what: str, key: bytes, owners: dict[str, str]) -> None:
        sections[section] = owners | {"secret": f"0x{key.hex()}" if with_secrets else None}
        if not with_secrets:
            output.need(f"the {what}, as `secret` in {section}")

    if key := tunnel.credentials.shared_key:
        owners = {"id-local": _identity(tunnel.remote_id), "id-remote": _identity(tunnel.local_id)}
        add(f"ike-{name}", "pre-shared key", key, owners)
    if tunnel.ppk_id:
        add(f"ppk-{name}", "PPK", tunnel.credentials.ppk, {"id": quoted(common.ppk_name(tunnel, tunnel.ppk_id))})
    return sections


def _list_needs(tunnel: Tunnel, name: str, output: Output) -> None:
    if common.needs_device(tunnel):
        link = f"ip link add {tunnel.device} type xfrm if_id {interface_id(tunnel.device)}"
        output.need(f"a device for this route-based tunnel, with its address and routes: {link}")
    if tunnel.credentials.authorities:
        output.need(f"its certificate for {tunnel.remote_id.spelling} as x509/{name}.pem, and its key in private/")
    if tunnel.credentials.chain:
        output.need(f"{common.our_authority(tunnel)}, in x509ca/")
    if common.has_own_port(tunnel):
        output.need(
            f"charon.port_nat_t = {tunnel.peer_port} in strongswan.conf, "
            f"unless a NAT forwards that UDP port to its port {common.NAT_T_PORT}"
        )


def write(request: Request, version6: bool = False) -> Output:
    """strongSwan 5 refuses a connection that names ML-KEM, and the `default` of strongSwan 6.1 does not have it.
    So no one file can load on the first and use ML-KEM on the second."""
    output = Output()
    connections: dict[str, object] = {}
    secrets: dict[str, object] = {}
    for tunnel in request.tunnels:
        name = tunnel.name.replace(".", "_")
        while name in connections:
            name += "_"
        exact = version6 or common.needs_new_exchanges(tunnel)
        if any(common.classical(one.offers) != [*one.offers] for one in (tunnel.ike, tunnel.esp)):
            if exact:
                output.need("strongSwan 6.0 or later, built with ML-KEM")
            else:
                output.hint = "this file has no ML-KEM, which strongSwan 5 refuses; --for strongswan6 includes it"
        connections[name] = _connection(request.site, tunnel, name, exact)
        secrets |= _secrets(tunnel, name, request.with_secrets, output)
        _list_needs(tunnel, name, output)
    header = "For the peer of an enclavegw. Save it in /etc/swanctl/conf.d/, and run `swanctl --load-all`."
    output.text = output.comments(header) + to_text({"connections": connections, "secrets": secrets or None})
    return output
