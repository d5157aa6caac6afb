"""`provision --watch`: provisioning whichever enclave restarts, with the policy that was last provisioned."""

import threading
import time

from enclavegw import Code, Failure, say
from enclavegw.site import peer_names
from enclavegw.tenant.policy import Policy
from enclavegw.tenant.provisioner import Provisioner
from enclavegw.tenant.targets import Target

POLL_SECONDS, RETRY_SECONDS, STATUS_SECONDS = 1.0, 5.0, 5.0


class Watcher:
    """It never delivers files that someone is still editing. It rereads them only when another run has provisioned
    the gateway, and accepts them only if they are the files that the other run read."""

    def __init__(self, provisioner: Provisioner) -> None:
        self._provisioner = provisioner
        self._delivered: dict[Target, Policy] = {}
        self._known_version = provisioner.history.version  # the last provisioning that it has caught up with
        self._started, self._next_status = False, 0.0

    def run(self) -> None:
        """Runs until it is interrupted."""
        watchers: dict[Target, threading.Thread] = {}
        while True:
            watchers = {target: thread for target, thread in watchers.items() if thread.is_alive()}
            for target in self._targets() - watchers.keys():
                watchers[target] = threading.Thread(target=self._watch, args=(target,), daemon=True)
                watchers[target].start()
            time.sleep(0.05)

    def _targets(self) -> set[Target]:
        return {self._provisioner.gateway(), *self._provisioner.endpoints()}

    def _watch(self, target: Target) -> None:
        last_error = ""
        while target in self._targets():
            pause = POLL_SECONDS
            try:
                self._check_endpoint(target) if target.endpoint else self._check_gateway()
                last_error = ""
            except (Failure, OSError) as failure:
                if last_error != (last_error := str(failure)):
                    say(f"{target}: {failure}; trying on")
                if getattr(failure, "code", None) not in (Code.NO_ANSWER, Code.NOT_READY):
                    pause = RETRY_SECONDS
            time.sleep(pause)

    def _check_gateway(self) -> None:
        provisioner = self._provisioner
        provisioner.history.read()
        self._follow_other_run()
        version = provisioner.version_at(provisioner.gateway())
        if not self._started:  # a provisioning from before this run started is not another run's
            self._known_version, self._started = provisioner.history.version, True
        self._follow_other_run()
        moved = peer_names.look_up_again(provisioner.site, provisioner.down_tunnels) if version else None
        if moved:
            for change in peer_names.changes(provisioner.site, moved):
                say(change)
            provisioner.site = moved
        site, policy = provisioner.in_force or (None, None)
        if policy is None or site is not provisioner.site or version < policy.version:
            try:
                provisioner.provision_gateway()
            finally:
                if provisioner.history.is_from(provisioner.site):
                    self._known_version = provisioner.history.version
        if provisioner.unconfirmed:
            provisioner.confirm()
        elif time.monotonic() > self._next_status:
            self._next_status = time.monotonic() + STATUS_SECONDS
            provisioner.look_for_replacements()

    def _follow_other_run(self) -> None:
        provisioner = self._provisioner
        if (version := provisioner.history.version) == self._known_version:
            return
        site = provisioner.site if provisioner.history.is_from(provisioner.site) else provisioner.read()
        if not provisioner.history.is_from(site):
            raise Failure(
                f"policy version {version} was provisioned from other files than these are now, so a restart "
                "gets neither; run `enclavegw provision` here once they are right"
            )
        provisioner.site, provisioner.unconfirmed = provisioner.accept(site), None
        provisioner.in_force, self._known_version = (site, provisioner.sign(site, version)), version

    def _check_endpoint(self, target: Target) -> None:
        """A restart of the gateway alone gives the same policy a new version, and endpoints need not be provisioned
        again for that."""
        provisioner = self._provisioner
        assert provisioner.in_force is not None
        policy, delivered = provisioner.in_force[1], self._delivered.get(target)
        outdated = delivered is None or not delivered.same_as(policy) or provisioner.version_at(target) == 0
        if outdated and provisioner.history.version == self._known_version:  # or this policy has been replaced
            provisioner.provision_endpoint(target)
            self._delivered[target] = policy
