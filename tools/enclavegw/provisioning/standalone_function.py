"""A network function outside any chain, as its host offers it to a tenant for provisioning."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from enclavegw import Failure
from enclavegw.control import HandlerError, RouterControl
from enclavegw.tenant.channel import owner_in


class StandaloneFunction:
    gateway, endpoint, token, record = "", "", b"", ""

    def __init__(
        self, router: Callable[[], AbstractContextManager[RouterControl]], element: str, tenant: bytes
    ) -> None:
        self._router, self._element, self.tenant = router, element, tenant
        self._lock = threading.Lock()

    def check_hello(self, hello: bytes) -> None:
        if owner_in(hello)[0] != self.tenant:
            raise Failure("the hello is from another tenant")

    def exchange(self, message: bytes, settings: str = "") -> bytes:
        return self._exchange("provision", message)

    def report(self, stage: str, query: bytes) -> bytes:
        return self._exchange("report", query)

    def signed_status(self, nonce: bytes, with_tunnels: bool) -> bytes:
        raise Failure("this is a function that stands alone, and no gateway")

    def down_tunnels(self) -> list[str]:
        return []

    def _exchange(self, handler: str, message: bytes) -> bytes:
        with self._lock, self._router() as router:
            try:
                return router.exchange(f"{self._element}.{handler}", message)
            except HandlerError as error:
                raise Failure(error.reason, error.code) from None
