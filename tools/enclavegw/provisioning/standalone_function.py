"""A function that stands alone in a graph, as its host offers it to a tenant."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from enclavegw import Failure
from enclavegw.control import Control, HandlerError
from enclavegw.tenant.channel import owner_in


class LoneFunction:
    endpoint, token, record = "", b"", ""

    def __init__(self, router: Callable[[], AbstractContextManager[Control]], element: str, tenant: bytes) -> None:
        self._router, self._element, self.tenant = router, element, tenant
        self._turn = threading.Lock()

    def check_hello(self, hello: bytes) -> None:
        if owner_in(hello)[0] != self.tenant:
            raise Failure("the hello is from another tenant")

    def exchange(self, message: bytes, settings: str = "") -> bytes:
        return self._converse("provision", message)

    def report(self, stage: str, question: bytes) -> bytes:
        return self._converse("report", question)

    def down_tunnels(self) -> list[str]:
        return []

    def _converse(self, handler: str, message: bytes) -> bytes:
        with self._turn, self._router() as router:
            try:
                return router.converse(f"{self._element}.{handler}", message)
            except HandlerError as error:
                raise Failure(error.reason, error.code) from None
