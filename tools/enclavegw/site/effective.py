"""The settings in effect, with defaults and without secrets. `check` shows them, and `apply` compares them."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from enclavegw import devices, expiry, one_line
from enclavegw.devices import Side
from enclavegw.site import identities, schema
from enclavegw.site.declaration import Section
from enclavegw.site.model import Host, Site, Tenant, Tunnel
from enclavegw.site.network import Kernel, Network

Tables = dict[str, dict[str, str]]


def _table(section: Section, model: object, /, **instead: object) -> dict[str, str]:
    """Shows each declared key from the model's field of the same name, or else from `instead`. There, a string is
    shown as it is, and a dictionary takes the key's place with entries under other names."""
    shown: dict[str, object] = {}
    for key in section:
        value = instead[key.name] if key.name in instead else getattr(model, key.name, None)
        if isinstance(value, dict):
            shown |= value
        elif value not in (None, (), ""):
            shown[key.name] = value if isinstance(value, str) else key.show(value)
    return {name: one_line(text, 2000) for name, text in shown.items()}


def _side(side: Side) -> dict[str, str]:
    return _table(schema.TENANT_INSIDE, side, mtu=devices.mtu(side))


def _network_tables(network: Network) -> Tables:
    if isinstance(network, Kernel):
        return {"kernel": _table(schema.KERNEL, network, listen=network.listen or "all")}
    public = {"public_address": str(network.public_address)} if network.public_address else {}
    return {"outside": _side(network.outside) | public, "inside": _side(network.inside)}


def _tenant(tenant: Tenant) -> dict[str, str]:
    network, device = tenant.network, None
    if isinstance(network, Kernel):
        given = {
            "interface": network.inside_interface,
            "address": network.inside_address,
            "gateway": network.inside_gateways,
        }
        inside, device = _table(schema.KERNEL_INSIDE, None, **given), network.device
    else:
        inside = _side(network.inside)
    return _table(
        schema.TENANT,
        tenant,
        outside_address=network.listen or "all",
        public_address=network.public_address,
        device=device,
        inside={f"inside.{key}": value for key, value in inside.items()},
    )


def _tunnel(tunnel: Tunnel) -> dict[str, str]:
    own = tunnel.credentials
    subjects = [
        " or ".join(f"'{identities.subject(one).spelling}'" for one in some)
        for some in (own.chain[:1], own.authorities)
    ]
    return _table(
        schema.TUNNEL,
        tunnel,
        peer=tunnel.peer_name if tunnel.peer_error else tunnel.peer or "any",
        remote_id="its address" if tunnel.peer_error and tunnel.id_follows_peer else tunnel.remote_id,
        cert_file={"local_auth": f"the certificate of {subjects[0]}" if own.chain else "a pre-shared key"},
        ca_file={"remote_auth": f"a certificate from {subjects[1]}" if own.authorities else "a pre-shared key"},
        crl_file={"crls": ", ".join(map(str, own.revocation_lists))} if own.revocation_lists else None,
        ike=tunnel.ike.spelling,
        esp=tunnel.esp.spelling,
        encap={"never": "false", "ipv4": "over IPv4", "always": "true"}[tunnel.encap],
    ) | {key: expiry.spell(seconds) for key, seconds in own.expiry.items()}


def _site_tables(site: Site) -> Tables:
    tables = (
        {"policy": _table(schema.POLICY, site, version=site.policy_version or "the time")} if site.tenant else {}
    )
    tables |= {f"tunnel.{tunnel.name}": _tunnel(tunnel) for tunnel in site.tunnels}
    for endpoint in site.endpoints:
        token = {"token": "yes" if endpoint.token else "no"}
        tables[f"endpoint.{endpoint.name}"] = _table(
            schema.ENDPOINT, endpoint, provisioning=endpoint.provisioning.address, token_file=token
        )
    if site.clients.applications:
        tables["clients"] = _table(schema.CLIENTS, site.clients)
    for one in site.clients.applications:
        tokens = {"tokens": "none needed" if one.tokens is None else len(one.tokens)}
        tables[f"application.{one.name}"] = _table(schema.APPLICATION, one, program=one.programs, token_file=tokens)
    for function in (*site.functions, *site.client_functions.values()):
        tables[f"function.{function.stage.name}"] = _table(
            schema.FUNCTION, function.stage, rules=function.rule_count
        )
    return tables


def tables_of(plan: Site | Host) -> Tables:
    host = plan.host if isinstance(plan, Site) else plan
    tables = _network_tables(host.network)
    tables["router"] = _table(schema.ROUTER, host, graph=host.graph or "generated", metrics=host.metrics or "off")
    if host.provisioning:
        addresses, listen = zip(*((one.address, one.listen) for one in host.provisioning_ports), strict=True)
        tables["provisioning"] = _table(schema.PROVISIONING, None, address=addresses, listen=listen)
    if host.standby:
        tables["standby"] = _table(schema.STANDBY, host.standby)
    tables |= {f"tenant.{tenant.name}": _tenant(tenant) for tenant in host.tenants}
    return tables | (_site_tables(plan) if isinstance(plan, Site) else {})


def tables_of_file(plans: Sequence[Site | Host]) -> Tables:
    """Shows the gateways of one file, with each table under the name that it has there."""
    tables: Tables = {}
    for plan in plans:
        label = plan.label if isinstance(plan, Site) else ""
        for name, table in tables_of(plan).items():
            kind = name.partition(".")[0]
            if label and kind in schema.GATEWAY.keys:
                tables[f"gateway.{label}.{name}"] = table
            else:
                tables[name] = {"gateway": label} | table if label and kind in ("tunnel", "endpoint") else table
    return tables


def _secrets_of(plan: Site | Host) -> dict[str, object]:
    comparable = attrgetter("shared_key", "ppk", "chain", "authorities", "revocation_lists")
    tunnels = plan.tunnels if isinstance(plan, Site) else ()
    return {f"tunnel.{one.name}": comparable(one.credentials) for one in tunnels}


def _without_equal_tunnels(old: Site, new: Site) -> tuple[Site, Site]:
    def spelled(one: Tunnel) -> object:
        """Equal identities may be spelled differently."""
        return one, [its.spelling for its in (one.local_id, one.remote_id, one.ppk_id) if its]

    before = {one.name: spelled(one) for one in old.tunnels}
    equal = {one.name for one in new.tunnels if before.get(one.name) == spelled(one)}
    old, new = (replace(it, tunnels=tuple(one for one in it.tunnels if one.name not in equal)) for it in (old, new))
    return old, new


def changes(old: Site | Host, new: Site | Host) -> list[str]:
    if isinstance(old, Site) and isinstance(new, Site):
        old, new = _without_equal_tunnels(old, new)
    before, after = tables_of(old), tables_of(new)
    old_secrets, new_secrets = _secrets_of(old), _secrets_of(new)
    lines = [f"- {name}" for name in before if name not in after]
    for name, table in after.items():
        if name not in before:
            lines.append(f"+ {name}")
            continue
        for key in before[name] | table:
            if (was := before[name].get(key, "none")) != (now := table.get(key, "none")):
                lines.append(f"~ {name}.{key}: {was} -> {now}")
        if old_secrets.get(name) != new_secrets.get(name):
            lines.append(f"~ {name}: other credentials")
    return lines
