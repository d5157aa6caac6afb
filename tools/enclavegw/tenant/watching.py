"""`provision --watch`: a thread for each machine and each endpoint, which checks it once a second."""

import threading
import time

from enclavegw import Code, Failure, say
from enclavegw.site.model import Site
from enclavegw.tenant.targets import Target
from enclavegw.tenant.tenant_files import TenantFiles
from enclavegw.tenant.watched_gateway import ProvisionedFiles, WatchedGateway

POLL_SECONDS, POLLS_AFTER_REFUSAL = 1.0, 5


class Watcher:
    def __init__(self, files: TenantFiles, sites: list[Site]) -> None:
        self._files, self._provisioned = files, ProvisionedFiles(files, sites)
        self._gateways: dict[object, WatchedGateway] = {}
        self._targets: set[tuple[WatchedGateway, Target]] = set()

    def run(self) -> None:
        """Runs until it is interrupted."""
        threads: dict[tuple[WatchedGateway, Target], threading.Thread] = {}
        while True:
            self._update_targets()
            threads = {watched: thread for watched, thread in threads.items() if thread.is_alive()}
            for watched in self._targets - threads.keys():
                threads[watched] = threading.Thread(target=self._watch, args=watched, daemon=True)
                threads[watched].start()
            time.sleep(0.05)

    def _update_targets(self) -> None:
        """Another run may have added a gateway, removed one, or given one other machines."""
        before, later = self._gateways, bool(self._gateways)
        self._gateways = {
            identity: before.get(identity) or WatchedGateway(self._files, self._provisioned, site, later)
            for identity, site in self._provisioned.sites.items()
        }
        self._targets = {(gateway, target) for gateway in self._gateways.values() for target in gateway.targets()}

    def _watch(self, gateway: WatchedGateway, target: Target) -> None:
        last_error = ""
        while (gateway, target) in self._targets:
            polls = 1
            try:
                gateway.check(target)
                last_error = ""
            except (Failure, OSError) as failure:
                if last_error != (last_error := str(failure)):
                    say(f"{target}: {failure}; trying on")
                if getattr(failure, "code", None) not in (Code.NO_ANSWER, Code.NOT_READY):
                    polls = POLLS_AFTER_REFUSAL
            time.sleep(POLL_SECONDS)
            while (polls := polls - 1) and not target.is_taking_over():  # a new build waits only so long
                time.sleep(POLL_SECONDS)
