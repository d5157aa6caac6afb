"""A plain `provision`: giving each gateway of a file its policy, once."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

from enclavegw import Code, Failure, say
from enclavegw.site import peer_names
from enclavegw.site.model import Site
from enclavegw.tenant.parallel import Outcomes, in_background, on_each
from enclavegw.tenant.provisioner import TAKEOVER_SECONDS, Delivery, Provisioner, Revision, endless_upgrade
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.retry import retry_while
from enclavegw.tenant.targets import Target
from enclavegw.tenant.tenant_files import TenantFiles

POLL_SECONDS = 0.25


class _Rollout:
    """Gives one version to a gateway's machines, and then to its endpoints. The gateway comes first, since an
    endpoint refuses a gateway whose policy is older than its own."""

    def __init__(self, provisioner: Provisioner, site: Site) -> None:
        self._provisioner, self._site = provisioner, site
        self._lock, self.outcomes = threading.Lock(), Outcomes()
        self.revision: Revision | None = None  # it is signed when the first machine has told of the last version
        self._holders: dict[int, Target] = {}  # the machines that have taken it, by enclave
        self._active_has_it: Future[Any] = Future()

    def run(self) -> None:
        provisioner = self._provisioner
        machines = in_background(on_each, provisioner.machines, lambda it: self._attempt(it, self._settle))
        wait([self._active_has_it, machines], return_when=FIRST_COMPLETED)
        if self._holders:  # the gateway may have dropped the endpoints' certificates
            revision = self._signed()
            on_each(
                provisioner.endpoints(revision),
                lambda one: self._attempt(one, lambda it: provisioner.provision_endpoint(it, revision)),
            )
        machines.result()

    def _attempt(self, target: Target, work: Callable[[Target], None]) -> None:
        """A host's port opens before its enclave has started, and stays open while a lost enclave is rebuilt."""
        self.outcomes.attempt(target, lambda it: retry_while(Code.NOT_READY, it, lambda: work(it)))

    def is_overtaken(self) -> bool:
        self._provisioner.history.read()
        return self.revision is not None and self._provisioner.history.version > self.revision.policy.version

    def is_replaced(self) -> bool:
        """Says whether the last provisioning is a later one from other files, which a watch would deliver."""
        return self.is_overtaken() and not self._provisioner.history.is_from(self._site)

    def fail_if_replaced(self) -> None:
        if self.is_replaced():
            failure = Failure(
                f"another run has provisioned version {self._provisioner.history.version} from other files; "
                "run `enclavegw provision` again if these are the right ones"
            )
            for machine in self._provisioner.machines:
                if machine not in self.outcomes.failed:
                    self.outcomes.fail(machine, failure)

    def _signed(self) -> Revision:
        with self._lock:
            self.revision = self.revision or self._provisioner.sign_next(self._site)
            return self.revision

    def _deliver(self, machine: Target) -> Delivery:
        revision = self._signed()
        try:
            return self._provisioner.provision_machine(machine, revision)
        except Failure as failure:
            if failure.code == Code.UNFINISHED:
                self._provisioner.record(revision)
            raise

    def _note_taken(self, machine: Target, delivery: Delivery, role: HostRole) -> None:
        with self._lock:
            if (first := self._holders.setdefault(delivery.enclave_id, machine)) != machine:
                raise Failure(f"the enclave of {first} answers here too, so the pair's other enclave has no policy")
            self._provisioner.record(delivery.revision)  # at once, so that a watch stops giving out older files
            if role == HostRole.ACTIVE and not self._active_has_it.done():
                self._active_has_it.set_result(None)

    def _settle(self, machine: Target) -> None:
        """During an upgrade, the old build carries the traffic under the old policy, and either build may stay.
        So the policy is in force only when the upgrade has ended, and the build that stays confirms it."""
        provisioner, delivery, deadline = self._provisioner, None, None
        while True:
            try:
                host = provisioner.ask_host(machine)
                if host.role == HostRole.TAKING_OVER and deadline is None:
                    say(f"{machine}: a new build is taking over; waiting for the outcome")
                    deadline = time.monotonic() + TAKEOVER_SECONDS
                role = host.role
                if delivery is None or delivery.enclave_id != host.enclave_id:
                    delivery = self._deliver(machine)
                    role = delivery.role
                if role != HostRole.TAKING_OVER:
                    self._note_taken(machine, delivery, role)
                    if provisioner.confirm(machine, delivery):
                        return
                    deadline = deadline or time.monotonic() + TAKEOVER_SECONDS
            except Failure as failure:  # connections break while the port passes from one build to the other
                passing = deadline and time.monotonic() < deadline
                if not passing or failure.code not in (Code.NO_ANSWER, Code.NOT_READY):
                    raise
            if deadline and time.monotonic() > deadline:
                raise endless_upgrade()
            time.sleep(POLL_SECONDS)


def _is_unedited(files: TenantFiles, site: Site) -> bool:
    with suppress(Failure):
        return files.read(peer_names.SHORT_TIMEOUT)[0].files_digest == site.files_digest
    return False


def _provision_gateway(files: TenantFiles, site: Site) -> _Rollout:
    """It does not repeat files that have been edited since, as that could undo a later run's change."""
    provisioner = Provisioner(files, site)
    (first := _Rollout(provisioner, site)).run()
    due = first.is_overtaken() if first.outcomes.failed else first.is_replaced()
    if not due or site.policy_version or not _is_unedited(files, site):
        return first
    say("an endpoint or a machine has a later version, so the gateway's are all provisioned again above that")
    (second := _Rollout(provisioner, site)).run()
    return second


def provision_all(files: TenantFiles, sites: list[Site]) -> None:
    """Raises Failure unless every machine and every endpoint has confirmed its policy, and none is replaced."""
    outcomes = Outcomes()
    for rollout in on_each(sites, lambda site: _provision_gateway(files, site)):
        rollout.fail_if_replaced()
        outcomes.failed |= rollout.outcomes.failed
    outcomes.check()
