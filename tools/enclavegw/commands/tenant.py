"""The tenant's commands: `keygen`, `measure`, `attest` and `provision`."""

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, as_failure, log, one_line, say, values, warn
from enclavegw.commands import options
from enclavegw.commands.trust_options import add_tenant_options
from enclavegw.commands.verify_quote import quote_rules
from enclavegw.installation import Installation
from enclavegw.site import applications, endpoints, peer_names
from enclavegw.site.host import read_host, read_root
from enclavegw.site.reader import choose_tenant
from enclavegw.storing import store
from enclavegw.tenant import channel, exposure, keys, measurement
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.known_enclaves import KnownEnclaves
from enclavegw.tenant.provisioner import Provisioner
from enclavegw.tenant.quote import fetch_collateral
from enclavegw.tenant.quote_retry import retry_while_quoting
from enclavegw.tenant.targets import Target, on_each
from enclavegw.tenant.watching import Watcher
from enclavegw.terminal import progress

KEYGEN = "Makes a tenant key and prints its public half, for the operator's site file. It never overwrites a file."
MEASURE = """Prints the measurements of a build's enclaves, in the form that --measurements reads. Builds of one
commit with the same compiler and libraries have the same measurements, wherever they are made."""
ATTEST = (
    "Fetches fresh evidence from the gateway and each endpoint of a site file, and checks it. It sends no secret."
)
PROVISION = """Attests the gateway, and gives its enclave the site file's policy and credentials through a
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
    print(measurement.to_text(found), end="")


def attest(arguments: argparse.Namespace) -> None:
    trust, root = trust_reader(arguments)(), read_root(arguments.site)
    key = keys.read_tenant_key(arguments.key) if arguments.key else None
    host = read_host(root)
    tenant = choose_tenant(root, host, keys.raw(key.public_key()) if key else None)
    assert host.provisioning is not None

    versions, known = dict[str, int](), KnownEnclaves(arguments.site, tenant.gateway_name)

    def fetch(target: Target) -> channel.Attestation:
        with target.connect() as remote:
            if key:
                remote.log_in(key)
            return channel.attest(remote.exchange, target.role)

    def examine(target: Target) -> None:
        statement = retry_while_quoting(lambda: fetch(target))
        if arguments.save_quotes and not statement.evidence.quote:
            say(f"{target}: it gives no quote to save")
        if arguments.save_quotes and (quoted := statement.evidence.quote):
            arguments.save_quotes.mkdir(parents=True, exist_ok=True)
            name = str(target).replace(" ", "-")
            store(arguments.save_quotes / f"{name}.quote", quoted)
            if arguments.pccs:
                store(arguments.save_quotes / f"{name}.collateral.json", fetch_collateral(arguments.pccs, quoted))
        finding = target.trust(trust).verify(statement.evidence)
        ours = tenant.public_key, tenant.gateway_name
        if statement.tenant is not None and (statement.tenant, statement.gateway) != ours:
            raise Failure(
                f"the enclave belongs to {values.spell_public_key(statement.tenant)}, "
                f"for gateway {one_line(statement.gateway)}"
            )
        policy = f"yours, version {statement.version}" if statement.tenant else "none yet"
        if statement.tenant:
            warn(*known.compare(target, statement.enclave_id, 0))
        versions[target.endpoint] = statement.version
        if 0 < statement.version < versions.get("", 0):
            policy += ", older than the gateway's: it is not linked to the gateway, or not in its policy"
        details = f"  measurement: {finding.measurement.hex()}\n  policy:      {policy}\n"
        print(f"{target}: {finding.summary}\n{details}", end="", flush=True)

    others = endpoints.read_endpoints(root, tenant.network, only="").values()
    clients = applications.read_clients(root, tenant.network, tokens=False)
    for line in exposure.describe(exposure.actions_in(root), others, clients.applications):
        say(line)
    with as_failure(Failure, "gateway: "):
        examine(Target(host.provisioning.address, tenant.public_key))
    on_each([Target.of_endpoint(tenant.public_key, one) for one in others], examine)


def provision(arguments: argparse.Namespace) -> None:
    key, read_trust = read_key(arguments), trust_reader(arguments)
    timeout = peer_names.SHORT_TIMEOUT if arguments.long_running else peer_names.LONG_TIMEOUT
    provisioner = Provisioner(arguments.site, key, read_trust, arguments.accept_weak_keys, timeout)
    if not arguments.long_running:
        with progress("provisioning"):
            provisioner.once()
        return
    with suppress(KeyboardInterrupt), log.buffered(sys.stdout.fileno()):
        Watcher(provisioner).run()
