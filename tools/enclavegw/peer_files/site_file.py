"""A site file in kernel mode, for a peer that is an enclavegw too."""

from enclavegw.peer_files import common
from enclavegw.peer_files.common import Output, Request
from enclavegw.site import proposals, schema, writing
from enclavegw.site.model import Tunnel
from enclavegw.site.network import Kernel
from enclavegw.site.tunnels import EVERYTHING

Keys = dict[str, object]


def _traffic(request: Request, tunnel: Tunnel, output: Output) -> Keys:
    if any(one.name == tunnel.backup_for for one in request.tunnels):
        return {"backup_for": tunnel.backup_for}
    keys: Keys = {
        key: None if tunnel.any_subnets and subnets == EVERYTHING else [*map(str, subnets)]
        for key, subnets in (("local_subnets", tunnel.remote_subnets), ("remote_subnets", tunnel.local_subnets))
    }
    if tunnel.device:
        keys |= {"device": tunnel.device, "device_address": [*map(str, common.link_addresses(tunnel))] or None}
        output.need(f"routes into {tunnel.device}")
    return keys


def _credentials(request: Request, tunnel: Tunnel, output: Output) -> Keys:
    own, stem = tunnel.credentials, f"{request.stem}-{tunnel.name}"
    keys: Keys = {"local_id": tunnel.remote_id.spelling, "remote_id": tunnel.local_id.spelling}
    for kind, key in (("psk", own.shared_key), ("ppk", own.ppk)):
        if key:
            name = keys[f"{kind}_file"] = f"{stem}.{kind}"
            if request.with_secrets:
                output.key_files[name] = f"0x{key.hex()}\n".encode()
            else:
                output.need(f"the {kind.upper()}, as {name}")
    if own.authorities:
        keys |= {"cert_file": f"{stem}.pem", "key_file": f"{stem}.key"}
        output.need(f"its certificate for {tunnel.remote_id.spelling} as {stem}.pem, and its key as {stem}.key")
    if own.chain:
        keys["ca_file"] = f"{stem}-ca.pem"
        output.need(f"{common.our_authority(tunnel)}, as {stem}-ca.pem")
    return keys | {
        "ppk_id": tunnel.ppk_id and tunnel.ppk_id.spelling,
        "sha1_signatures": tunnel.sha1_signatures or None,
    }


def _negotiated(tunnel: Tunnel) -> Keys:
    """Leaves out what is the default. A proposal's spelling already shows what `pfs` and `post_quantum` did."""
    keys: Keys = {}
    for protocol, chosen in (("ike", tunnel.ike), ("esp", tunnel.esp)):
        if chosen.offers != proposals.parse("default", protocol).offers:
            keys[protocol] = chosen.spelling.split(", ")
    for key in schema.TUNNEL:
        if key.name in ("ike_lifetime", "esp_lifetime"):
            shown = key.show(getattr(tunnel, key.name))
            keys[key.name] = None if f'"{shown}"' == key.default_toml else shown
    return keys


def _table(request: Request, tunnel: Tunnel, output: Output) -> Keys:
    if common.has_own_port(tunnel):
        output.need(f"a NAT rule that forwards UDP port {tunnel.peer_port} to its port {common.NAT_T_PORT}")
    if common.is_protected(tunnel):
        output.need(common.clearing_rules(common.NAT_T_PORT))
    never_udp = tunnel.encap == "never" and isinstance(request.site.network, Kernel)
    return {
        "peer": str(common.single_address(request.site, tunnel) or "any"),
        **_traffic(request, tunnel, output),
        **_credentials(request, tunnel, output),
        **_negotiated(tunnel),
        "encap": False if never_udp else True if tunnel.encap == "always" else None,
        "start": None if common.peer_initiates(tunnel) else "respond",
    }


def write(request: Request) -> Output:
    output = Output()
    tables = {f'tunnel."{tunnel.name}"': _table(request, tunnel, output) for tunnel in request.tunnels}
    header = "For the peer of an enclavegw. Keep it beside the files that it names, and run `enclavegw up` on it."
    output.text = writing.to_text(output.remarks(header), tables)
    return output
