"""An endpoint's enclave, and the routes that its policy asks for."""

import json
import threading
from collections.abc import Callable
from contextlib import closing
from ipaddress import IPv4Network

from enclavegw import Code, Failure
from enclavegw.control import HandlerError, RouterControl
from enclavegw.guard import EndpointGuard
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.provisioning.target import NotStarted, ProvisioningTarget
from enclavegw.site.model import Endpoint, Tenant
from enclavegw.tenant.channel import Reply, attest
from enclavegw.transaction import Transaction
from enclavegw.wire.channel import Role


class EndpointTarget(ProvisioningTarget[list[IPv4Network]]):
    def __init__(
        self,
        endpoint: Endpoint,
        tenant: Tenant,
        guard: EndpointGuard,
        connect: Callable[[], RouterControl],
        file: SealedFile,
    ) -> None:
        super().__init__(f"endpoint {endpoint.name}", tenant, file, endpoint.name, endpoint.token)
        self._guard, self._connect = guard, connect
        self._exchange_lock = threading.Lock()

    def has_policy(self) -> bool:
        return attest(lambda message: Reply(self._to_enclave(message)), Role.ENDPOINT).version != 0

    def _to_enclave(self, message: bytes, settings: str | None = None) -> bytes:
        with self._exchange_lock, closing(self._connect()) as router:
            try:
                return router.exchange("endpoint.provision", message)
            except HandlerError as error:
                if error.code == Code.NOT_READY:
                    raise NotStarted(error.reason) from None
                raise Failure(error.reason, error.code) from None

    def _parse_settings(self, settings: str) -> list[IPv4Network]:
        try:
            return [IPv4Network(str(route)) for route in json.loads(settings)["routes"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Failure("settings: expected routes, each an IPv4 subnet") from None

    def _begin_change(self, parsed: list[IPv4Network]) -> Transaction:
        return Transaction()

    def _prepare(self, change: Transaction, parsed: list[IPv4Network]) -> None:
        change.on_refusal(self._guard.cover(parsed))
