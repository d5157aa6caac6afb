"""The tenant's commands: `keygen`, `measure`, `attest` and `provision`."""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import Future, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure, log, one_line, say, values, warn
from enclavegw.commands import options
from enclavegw.commands.trust_options import add_tenant_options
from enclavegw.commands.verify_quote import quote_rules
from enclavegw.installation import Installation
from enclavegw.preload.manifest import Manifest
from enclavegw.site import applications, endpoints, peer_names
from enclavegw.site.reader import GatewayPart, read_parts
from enclavegw.storing import store
from enclavegw.tenant import channel, exposure, keys, measurement
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.known_enclaves import KnownEnclaves
from enclavegw.tenant.parallel import Outcomes, in_background, on_each
from enclavegw.tenant.quote import fetch_collateral
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.retry import retry_while
from enclavegw.tenant.rollout import provision_all
from enclavegw.tenant.targets import Target
from enclavegw.tenant.tenant_files import TenantFiles
from enclavegw.tenant.watching import Watcher
from enclavegw.terminal import progress

KEYGEN = "Makes a tenant key and prints its public half, for the operator's site file. It never overwrites a file."
MEASURE = """Prints the measurements of a build's enclaves, in the form that --measurements reads. Builds of one
commit with the same compiler and libraries have the same measurements, wherever they are made."""
ATTEST = (
    "Fetches fresh evidence from each gateway and each endpoint of a site file, and checks it. It sends no secret."
)
PROVISION = """Attests each gateway, and gives its enclave the policy and credentials of its tunnels through a
channel that ends inside it. It waits until each of the gateway's enclaves has confirmed the policy. Then it
attests and certifies each endpoint. A new policy ends only the SAs that it disallows."""


def add_provisioning(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    add_tenant_options(parser)


def read_key(arguments: argparse.Namespace) -> Ed25519PrivateKey:
    return keys.read_tenant_key(arguments.key or arguments.site.parent / "tenant.key")


def trust_reader(arguments: argparse.Namespace) -> Callable[[], Trust]:
    rules = quote_rules(arguments)
    return lambda: Trust(measurement.read_measurements(arguments.measurements), rules, arguments.accept_simulated)


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "keygen", keygen, "make a tenant key, or a pre-shared key", KEYGEN)
    parser.add_argument("file", type=Path, help="such as tenant.key")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--psk", action="store_true", help="make a pre-shared key of 256 bits instead")
    kind.add_argument(
        "--show", action="store_true", help="make nothing, and print the public half of this tenant key"
    )

    parser = options.add_command(commands, "measure", measure, "print the measurements of a build", MEASURE)
    parser.add_argument(
        "build",
        type=Path,
        nargs="?",
        help="a checkout that has been built, or an install prefix; default: this one",
    )
    parser.add_argument(
        "--manifest",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="add an unmodified program, by its file from `enclavegw manifest`; repeatable",
    )

    parser = options.add_command(
        commands, "attest", attest, "check the evidence of a gateway and its endpoints", ATTEST
    )
    options.add_site(parser)
    add_tenant_options(parser, key="none, which does unless the file has several tenants")
    options.add_folder(
        parser,
        "--save-quotes",
        "keep each quote there, and any collateral from --pccs, for `enclavegw verify-quote`",
    )

    parser = options.add_command(
        commands, "provision", provision, "attest, and deliver the policy and credentials", PROVISION
    )
    add_provisioning(parser)
    parser.add_argument(
        "--watch",
        dest="long_running",
        action="store_true",
        help="stay, and provision whichever restarts, until Ctrl-C",
    )


def keygen(arguments: argparse.Namespace) -> None:
    if arguments.psk:
        keys.create_shared_key(arguments.file)
        return
    key = (keys.read_tenant_key if arguments.show else keys.create_tenant_key)(arguments.file)
    print(values.spell_public_key(keys.raw(key.public_key())))


def measure(arguments: argparse.Namespace) -> None:
    given = arguments.build
    folders = (
        [given / "lib/enclavegw", given / "build/lib/enclavegw", given] if given else [Installation.find().images]
    )
    found = next(filter(None, map(measurement.measure, folders)), None)
    if found is None:
        raise Failure(f"there are no enclave images in {given or folders[0]}; run make")
    for path in arguments.manifest:
        measurement.add_manifest(found, Manifest.read(path))
    print(measurement.to_text(found), end="")


def _attest_gateway(
    arguments: argparse.Namespace,
    key: Ed25519PrivateKey | None,
    trust: Trust,
    outcomes: Outcomes,
    part: GatewayPart,
) -> None:
    tenant, versions = part.tenant, [0]  # of the gateway's machines
    known = KnownEnclaves(arguments.site, tenant.gateway_name)

    def fetch(target: Target) -> tuple[channel.Attestation, HostRole]:
        with target.connect() as remote:
            if key:
                remote.log_in(key)
            return channel.attest(remote.exchange, target.role), remote.role

    def examine(target: Target) -> None:
        statement, role = retry_while(
            Code.NOT_READY, target, lambda: retry_while(Code.QUOTING, target, lambda: fetch(target))
        )
        if arguments.save_quotes:
            _save_quote(arguments, target, statement.evidence.quote)
        finding = target.trust(trust).verify(statement.evidence)
        ours = tenant.public_key, tenant.gateway_name
        if statement.tenant is not None and (statement.tenant, statement.gateway) != ours:
            raise Failure(
                f"the enclave belongs to {values.spell_public_key(statement.tenant)}, "
                f"for gateway {one_line(statement.gateway)}"
            )
        policy = f"yours, version {statement.version}" if statement.tenant else "none yet"
        if statement.tenant:
            warn(*known.compare(target, statement.enclave_id, 0, role))
        if not target.endpoint:
            versions.append(statement.version)
        elif 0 < statement.version < max(versions):
            policy += ", older than the gateway's: it is not linked to the gateway, or not in its policy"
        details = f"  measurement: {finding.measurement.hex()}\n  policy:      {policy}\n"
        if role != HostRole.ACTIVE:
            details += f"  role:        {role}, by its host's word\n"
        print(f"{target}: {finding.summary}\n{details}", end="", flush=True)

    attempts = [
        in_background(outcomes.attempt, one, examine)
        for one in Target.machines_of(tenant.public_key, tenant.gateway_name, part.host, part.label)
    ]
    if any(one.result() for one in as_completed(attempts)):
        others = endpoints.read_endpoints(part.root, tenant.network, only="").values()
        on_each(
            [Target.of_endpoint(tenant.public_key, tenant.gateway_name, one) for one in others],
            lambda it: outcomes.attempt(it, examine),
        )
    on_each(attempts, Future.result)


def _save_quote(arguments: argparse.Namespace, target: Target, quote: bytes | None) -> None:
    if not quote:
        say(f"{target}: it gives no quote to save")
        return
    arguments.save_quotes.mkdir(parents=True, exist_ok=True)
    name = str(target).replace(" ", "-")
    store(arguments.save_quotes / f"{name}.quote", quote)
    if arguments.pccs:
        store(arguments.save_quotes / f"{name}.collateral.json", fetch_collateral(arguments.pccs, quote))


def attest(arguments: argparse.Namespace) -> None:
    trust, key = trust_reader(arguments)(), keys.read_tenant_key(arguments.key) if arguments.key else None
    parts, outcomes = read_parts(arguments.site, keys.raw(key.public_key()) if key else None), Outcomes()
    for _, root, _, tenant in parts:
        others = endpoints.read_endpoints(root, tenant.network, only="").values()
        clients = applications.read_clients(root, tenant.network, tokens=False)
        for line in exposure.describe(exposure.actions_in(root), others, clients.applications):
            say(line)
    on_each(parts, partial(_attest_gateway, arguments, key, trust, outcomes))
    outcomes.check()


def provision(arguments: argparse.Namespace) -> None:
    files = TenantFiles(arguments.site, read_key(arguments), trust_reader(arguments), arguments.accept_weak_keys)
    sites = files.accept(
        files.read(peer_names.SHORT_TIMEOUT if arguments.long_running else peer_names.LONG_TIMEOUT)
    )
    if not arguments.long_running:
        with progress("provisioning"):
            provision_all(files, sites)
        return
    with suppress(KeyboardInterrupt), log.buffered(sys.stdout.fileno()):
        Watcher(files, sites).run()
