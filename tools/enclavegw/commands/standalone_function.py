"""The tenant's two ways to reach a standalone function: this host's router, or the port of `rules serve`."""

import argparse
from contextlib import AbstractContextManager, nullcontext

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, values
from enclavegw.commands import options
from enclavegw.control import HandlerError
from enclavegw.provisioning.quoting import Quoter, exchange_quoted, quoter_for
from enclavegw.provisioning.standalone_function import StandaloneFunction
from enclavegw.tenant.channel import Reply
from enclavegw.tenant.keys import raw
from enclavegw.tenant.remote import Remote, logged_in
from enclavegw.wire.channel import CertificateScope, MessageType


def add_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    where = parser.add_mutually_exclusive_group(required=required)
    where.add_argument("--element", metavar="NAME", help="the function, in a router on this machine")
    where.add_argument(
        "--remote", type=options.checked(values.port), metavar="ADDRESS[:PORT]", help="where `rules serve` listens"
    )
    options.add_gateway_location(parser, with_socket=True)


def add_epoch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--epoch",
        type=options.checked(values.whole_number(0, 2**32 - 1)),
        default=0,
        metavar="NUMBER",
        help="of a function that stands alone: each epoch has another secret; default: 0",
    )


def scope_of(arguments: argparse.Namespace) -> CertificateScope:
    return CertificateScope(arguments.epoch, arguments.accept_simulated)


def on_this_host(arguments: argparse.Namespace, tenant: bytes) -> tuple[StandaloneFunction, Quoter | None]:
    gateway_client = options.gateway_client(arguments)
    with gateway_client.router() as router:
        try:
            router.read(f"{arguments.element}.report")
        except HandlerError:
            raise Failure(f"the graph has no network function named {arguments.element}") from None
        backend = router.read(f"{arguments.element}.backend")
    return StandaloneFunction(gateway_client.router, arguments.element, tenant), quoter_for(backend)


class Local:
    def __init__(self, function: StandaloneFunction, quoter: Quoter | None) -> None:
        self._function, self._quoter, self.report = function, quoter, function.report

    def exchange(self, message: bytes) -> Reply:
        quoter = self._quoter if message.startswith(MessageType.HELLO) else None
        return exchange_quoted(self._function.exchange, message, quoter)


def connect(arguments: argparse.Namespace, key: Ed25519PrivateKey) -> AbstractContextManager[Remote | Local]:
    if arguments.element:
        return nullcontext(Local(*on_this_host(arguments, raw(key.public_key()))))
    return logged_in(arguments.remote, "", key)
