"""`client`, on a client's machine; and `admit`, `publish` and `sets`, on the tenant's."""

import argparse
import signal
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from enclavegw import Failure, as_failure, one_line, say, values, warn
from enclavegw.admission.admitter import Admitter
from enclavegw.admission.service import AdmissionService
from enclavegw.client.running import RunningClient
from enclavegw.commands import options
from enclavegw.commands.tenant import add_provisioning, read_key, trust_reader
from enclavegw.commands.trust_options import add_tenant_options
from enclavegw.graphs.client import TUN
from enclavegw.guard.record import client_folder
from enclavegw.preload.manifest import SUFFIX, Manifest
from enclavegw.site import credentials
from enclavegw.site.applications import read_clients, set_name
from enclavegw.site.reader import read_clients_part
from enclavegw.site.value_types import ADMISSION_PORT
from enclavegw.storing import store
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.loop import Supervisor
from enclavegw.tenant.keys import raw
from enclavegw.tenant.provisioner import Provisioner
from enclavegw.tenant.publishing import ConfigurationDraft
from enclavegw.tenant.rollout import provision_all
from enclavegw.tenant.tenant_files import TenantFiles
from enclavegw.terminal import duration, progress

CLIENT = """Runs an attested client, in the foreground: it is admitted, leases an address, and keeps its
configuration up to date. With no program, unmodified ones reach the network through a TUN device, which needs
root; what is attested is then the client's enclave, and not those programs. Otherwise it ends with its program,
and with that one's status. With a file from `enclavegw manifest`, an unmodified program is itself the enclave."""
ADMIT = """Runs the admission service, in the foreground. It checks each client's evidence, certifies those of the
site file's applications, and hands out what has been published. It prints their functions' alerts, as lines of
JSON."""
PUBLISH = """Signs a new configuration for each application whose chain, rules or programs have changed, and then
provisions the gateway, which announces it."""
SETS = "Prints an nftables set for each application's addresses, and one for all, to include in a table."


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "client", client, "run an attested client", CLIENT, long_running=True)
    parser.add_argument(
        "program", nargs="?", default=TUN, help="a program's name, the path of its image, or NAME.manifest"
    )
    parser.add_argument("arguments", nargs="*", help="the program's")
    parser.add_argument(
        "--admission",
        required=True,
        type=options.checked(partial(values.port, default=ADMISSION_PORT)),
        metavar="HOST[:PORT]",
        help=f"the admission service; its port is {ADMISSION_PORT} by default",
    )
    parser.add_argument(
        "--tenant", required=True, type=options.checked(values.public_key), metavar="KEY", help="its public key"
    )
    options.add_file(parser, "--token", "if the application has a token_file")
    options.add_file(
        parser, "--key-log", "where tun makes the named pipe for SSLKEYLOGFILE; default: a temporary folder"
    )
    options.add_tun(parser)
    options.add_driver_and_backend(parser)
    options.add_folder(parser, "--run-dir", "for its graph and socket; default: a temporary one")
    options.add_folder(
        parser,
        "--state-dir",
        "for the record of its guard; default: enclavegw in $XDG_STATE_HOME or ~/.local/state",
    )

    parser = options.add_command(
        commands, "admit", admit, "run the admission service for clients", ADMIT, long_running=True
    )
    add_provisioning(parser)

    parser = options.add_command(commands, "publish", publish, "publish the clients' configurations", PUBLISH)
    add_provisioning(parser)
    parser.add_argument(
        "--grace",
        type=options.checked(partial(values.seconds, least=0)),
        metavar="DURATION",
        help="how long clients may stay on an older one, in place of the site file's grace",
    )
    options.add_flag(parser, "--force", "also those that have not changed, as to cut a grace short")

    parser = options.add_command(commands, "sets", sets, "print the applications' addresses for nftables", SETS)
    options.add_site(parser)
    add_tenant_options(parser, key="none, which does unless the file has several tenants")
    parser.add_argument(
        "--table",
        type=options.checked(
            values.matching(r"((ip|inet|bridge|netdev) +)?[a-zA-Z]\w*", "one such as 'inet filter'")
        ),
        help="print a script for `nft -f` instead, which makes or renews the sets in this table",
    )


def client(arguments: argparse.Namespace) -> None:
    installation, driver, backend = options.driver_and_backend(arguments)
    manifest = Manifest.read(Path(arguments.program)) if arguments.program.endswith(SUFFIX) else None
    if manifest:
        manifest.check(backend, arguments.tenant, arguments.arguments)
    program = manifest.name if manifest else enclave_program.find(installation, backend, arguments.program)
    with as_failure(ValueError, "--token: "):
        token = credentials.read_shared_key(arguments.token) if arguments.token else b""
    if program == TUN and arguments.arguments:
        raise Failure(f"unrecognized arguments, of which tun takes none: {one_line(' '.join(arguments.arguments))}")
    if program != TUN and arguments.key_log:
        raise Failure("--key-log is only for tun; a program in an enclave keeps its TLS secrets from the host")
    with Supervisor("client", driver, backend, arguments.run_dir) as supervisor:
        running = RunningClient(
            supervisor, arguments.admission, arguments.tenant, token, program, arguments.arguments, arguments.tun
        )
        options.warn_of_simulation(backend)
        running.start(arguments.state_dir or client_folder(), arguments.key_log, manifest)
        running.run()
    if program != TUN:  # a signal has cut the program short
        raise SystemExit(128 + signal.SIGINT)


def admit(arguments: argparse.Namespace) -> None:
    admitter = Admitter(arguments.site, read_key(arguments), trust_reader(arguments))
    clients = admitter.policy().clients
    if not (arguments.accept_simulated or arguments.collateral or arguments.pccs):
        warn("with none of --collateral, --pccs and --accept-simulated, it can admit nobody")
    if clients.admission is None:
        raise Failure(f'{arguments.site}: expected where to listen, as admission = "192.0.2.10" under [clients]')
    with closing(AdmissionService(clients.admission, admitter)) as service, suppress(KeyboardInterrupt):
        say(f"admitting {', '.join(one.name for one in clients.applications)} at {clients.admission}")
        service.serve_forever()


def publish(arguments: argparse.Namespace) -> None:
    key, read_trust = read_key(arguments), trust_reader(arguments)
    files = TenantFiles(arguments.site, key, read_trust, arguments.accept_weak_keys)
    sites, trust = files.accept(files.read()), read_trust()
    site = next((one for one in sites if one.clients.applications), sites[0])
    drafts = {one.name: ConfigurationDraft(site, one, key, trust) for one in site.clients.applications}
    if not any(draft.changed or draft.published for draft in drafts.values()):
        raise Failure(f"no application of {arguments.site} has a chain, so there is nothing to publish")
    signed = {
        name: draft.sign(arguments.grace)
        for name, draft in drafts.items()
        if draft.changed or (arguments.force and draft.published)
    }
    Provisioner(files, site).check_gateway()
    site.clients.folder.mkdir(exist_ok=True)
    for name, draft in drafts.items():
        if name in signed:
            content, version, grace = signed[name]
            store(draft.path, content)
            print(
                f"{name}: published version {version}, with {duration(grace) if grace else 'no'} grace", flush=True
            )
        elif draft.published:
            hint = "" if arguments.grace is None else "; --grace applies to it only with --force"
            print(f"{name}: unchanged, at version {draft.published.version}{hint}", flush=True)
    try:
        with progress("provisioning"):
            provision_all(files, sites)
    except Failure as failure:
        raise Failure(f"{failure}\nthe gateway announces them only once it has been provisioned") from None


def sets(arguments: argparse.Namespace) -> None:
    _, root, _, tenant = read_clients_part(
        arguments.site, raw(read_key(arguments).public_key()) if arguments.key else None
    )
    applications = read_clients(root, tenant.network, tokens=False).applications
    subnets = {set_name(one.name): [one.subnet] for one in applications}
    for name, its in (subnets | {"attested_clients": [one.subnet for one in applications]}).items():
        kind, elements = "type ipv4_addr; flags interval;", f"{{ {', '.join(map(str, its))} }}"
        if table := arguments.table:
            print(f"add table {table}\nadd set {table} {name} {{ {kind} }}")
            print(f"flush set {table} {name}\nadd element {table} {name} {elements}")
        else:
            print(f"set {name} {{ {kind} elements = {elements}; }}")
