"""The settings in effect, defaults too, with no secret: to show them, and to tell what a new file changes."""

from enclavegw import devices, one_line
from enclavegw.devices import Side
from enclavegw.site import identities
from enclavegw.site.model import Application, Credentials, Host, Site, Tunnel
from enclavegw.tenant.keys import spell

Tables = dict[str, dict[str, str]]


def _table(**settings: object) -> dict[str, str]:
    return {
        key: one_line(", ".join(map(str, value)) if isinstance(value, tuple) else value, 2000)
        for key, value in settings.items()
        if value not in (None, ())
    }


def _side(side: Side) -> dict[str, str]:
    return _table(
        interface=side.interface,
        address=side.address,
        gateway=side.gateway,
        mtu=devices.mtu(side),
        mac=side.mac,
        vlan=side.vlan,
    )


def _seconds(count: float) -> str:
    size, unit = next((one for one in ((3600, "h"), (60, "m")) if count and count % one[0] == 0), (1, "s"))
    return f"{count / size:.10g}{unit}"


def _tunnel(tunnel: Tunnel) -> dict[str, str]:
    own = tunnel.credentials
    subjects = [
        " or ".join(f"'{identities.of_name(one.subject).spelling}'" for one in some)
        for some in (own.chain[:1], own.authorities)
    ]
    return _table(
        peer=tunnel.peer_name if tunnel.peer_error else tunnel.peer or "any",
        backup_for=tunnel.backup_for or None,
        local_subnets=tunnel.local_subnets,
        remote_subnets=tunnel.remote_subnets,
        local_id=tunnel.local_id.spelling,
        remote_id="its address" if tunnel.peer_error and tunnel.id_follows_peer else tunnel.remote_id.spelling,
        local_auth=f"the certificate of {subjects[0]}" if own.chain else "a pre-shared key",
        remote_auth=f"a certificate from {subjects[1]}" if own.authorities else "a pre-shared key",
        ike=tunnel.ike.spelling,
        esp=tunnel.esp.spelling,
        start=tunnel.start,
        action=tunnel.action,
        endpoints=tunnel.endpoints,
        peer_endpoints=tunnel.peer_endpoints,
        chain=tunnel.chain,
        **{
            key: _seconds(getattr(tunnel, key))
            for key in ("ike_lifetime", "esp_lifetime", "liveness", "timeout", "keepalive")
        },
        esp_bytes=tunnel.esp_bytes,
        esp_packets=tunnel.esp_packets,
    )


def _application(one: Application) -> dict[str, str]:
    return _table(
        program=one.programs,
        measurements=tuple(measurement.hex() for measurement in one.measurements),
        subnet=one.subnet,
        reaches=one.reaches,
        tokens="none needed" if one.tokens is None else len(one.tokens),
        admit_anyone=str(one.admit_anyone).lower(),
        lease=_seconds(one.lease),
        chain=one.chain,
        grace=_seconds(one.grace),
        **{key: str(getattr(one, key)).lower() for key in ("integrity_only", "encrypt_rules", "inspect_once")},
    )


def tables_of(plan: Site | Host) -> Tables:
    host = plan.host if isinstance(plan, Site) else plan
    tables = {"outside": _side(host.outside), "inside": _side(host.inside)}
    tables["router"] = _table(
        graph=host.graph or "generated",
        metrics=host.metrics or "off",
        workers=host.workers,
        poll=str(host.poll).lower(),
    )
    if host.provisioning:
        tables["provisioning"] = _table(address=host.provisioning.address, listen=host.provisioning.listen)
    for tenant in host.tenants:
        tables[f"tenant.{tenant.name}"] = _table(
            public_key=spell(tenant.public_key),
            outside_address=tenant.outside.address.ip,
            max_tunnels=tenant.max_tunnels,
            max_functions=tenant.max_functions,
            max_clients=tenant.max_clients,
        ) | {f"inside.{key}": value for key, value in _side(tenant.inside).items()}
    if isinstance(plan, Site):
        if plan.tenant:
            tables["policy"] = _table(version=plan.policy_version or "the time", seal=str(plan.seal).lower())
        tables |= {f"tunnel.{tunnel.name}": _tunnel(tunnel) for tunnel in plan.tunnels}
        for one in plan.endpoints:
            token = "yes" if one.token else "no"
            tables[f"endpoint.{one.name}"] = _table(
                address=one.address, provisioning=one.provisioning.address, token=token, program=one.program or None
            )
        if plan.clients.applications:
            revoked = tuple(one.hex() for one in plan.clients.revoked)
            tables["clients"] = _table(
                admission=plan.clients.admission, gateway=plan.clients.gateway, revoked=revoked
            )
        tables |= {f"application.{one.name}": _application(one) for one in plan.clients.applications}
        for function in (*plan.functions, *plan.client_functions.values()):
            stage = function.stage
            tables[f"function.{stage.name}"] = _table(
                kind=stage.kind, rules=function.rule_count, instances=stage.instances, capacity=stage.capacity
            )
    return tables


def _secrets_of(plan: Site | Host) -> dict[str, object]:
    def comparable(own: Credentials) -> object:
        return own.shared_key, own.chain, own.authorities

    return {
        f"tunnel.{one.name}": comparable(one.credentials)
        for one in (plan.tunnels if isinstance(plan, Site) else ())
    }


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
