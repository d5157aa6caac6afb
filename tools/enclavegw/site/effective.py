"""The settings in effect, with defaults and without secrets. `check` shows them, and `apply` compares them."""

from operator import attrgetter

from enclavegw import devices, one_line
from enclavegw.devices import Side
from enclavegw.site import identities, schema
from enclavegw.site.declaration import Section
from enclavegw.site.model import Host, Site, Tunnel

Tables = dict[str, dict[str, str]]


def _table(section: Section, model: object, /, **instead: object) -> dict[str, str]:
    """Shows each declared key from the model's field of the same name, or else from `instead`. There, a string is
    shown as it is, and a dictionary takes the key's place with entries under other names."""
    shown: dict[str, object] = {}
    for key in section:
        value = instead.get(key.name, getattr(model, key.name, None))
        if isinstance(value, dict):
            shown |= value
        elif value not in (None, (), ""):
            shown[key.name] = value if isinstance(value, str) else key.show(value)
    return {name: one_line(text, 2000) for name, text in shown.items()}


def _side(side: Side) -> dict[str, str]:
    return _table(schema.TENANT_INSIDE, side, mtu=devices.mtu(side))


def _tunnel(tunnel: Tunnel) -> dict[str, str]:
    own = tunnel.credentials
    subjects = [
        " or ".join(f"'{identities.of_name(one.subject).spelling}'" for one in some)
        for some in (own.chain[:1], own.authorities)
    ]
    return _table(
        schema.TUNNEL,
        tunnel,
        peer=tunnel.peer_name if tunnel.peer_error else tunnel.peer or "any",
        remote_id="its address" if tunnel.peer_error and tunnel.id_follows_peer else tunnel.remote_id,
        cert_file={"local_auth": f"the certificate of {subjects[0]}" if own.chain else "a pre-shared key"},
        ca_file={"remote_auth": f"a certificate from {subjects[1]}" if own.authorities else "a pre-shared key"},
        ike=tunnel.ike.spelling,
        esp=tunnel.esp.spelling,
    )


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
    tables = {"outside": _side(host.outside), "inside": _side(host.inside)}
    tables["router"] = _table(schema.ROUTER, host, graph=host.graph or "generated", metrics=host.metrics or "off")
    if host.provisioning:
        tables["provisioning"] = _table(schema.PROVISIONING, host.provisioning)
    for tenant in host.tenants:
        inside = {f"inside.{key}": value for key, value in _side(tenant.inside).items()}
        tables[f"tenant.{tenant.name}"] = _table(
            schema.TENANT, tenant, outside_address=tenant.outside.address.ip, inside=inside
        )
    return tables | (_site_tables(plan) if isinstance(plan, Site) else {})


def _secrets_of(plan: Site | Host) -> dict[str, object]:
    comparable = attrgetter("shared_key", "chain", "authorities")
    tunnels = plan.tunnels if isinstance(plan, Site) else ()
    return {f"tunnel.{one.name}": comparable(one.credentials) for one in tunnels}


def changes(old: Site | Host, new: Site | Host) -> list[str]:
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
