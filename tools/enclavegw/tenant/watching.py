"""`provision --watch`: provisioning whichever enclave restarts, with the policy that was last provisioned."""

import threading
import time

from enclavegw import Code, Failure, say
from enclavegw.site import peer_names
from enclavegw.tenant.policy import Policy
from enclavegw.tenant.provisioner import Provisioner
from enclavegw.tenant.targets import Target

BETWEEN_LOOKS, AFTER_REFUSAL = 1.0, 5.0  # seconds


class Watcher:
    """It never delivers files that someone is still editing. It reads them again only when another run has
    provisioned the gateway, and takes them only if they are what that run read."""

    def __init__(self, provisioner: Provisioner) -> None:
        self._provisioner = provisioner
        self._given: dict[Target, Policy] = {}
        self._known = provisioner.history.version  # the last provisioning that it has caught up with
        self._started = False

    def run(self) -> None:
        """Until it is interrupted."""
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
        trouble = ""
        while target in self._targets():
            pause = BETWEEN_LOOKS
            try:
                self._tend_endpoint(target) if target.endpoint else self._tend_gateway()
                trouble = ""
            except (Failure, OSError) as failure:
                if trouble != (trouble := str(failure)):
                    say(f"{target}: {failure}; trying on")
                if getattr(failure, "code", None) not in (Code.NO_ANSWER, Code.NOT_READY):
                    pause = AFTER_REFUSAL
            time.sleep(pause)

    def _tend_gateway(self) -> None:
        provisioner = self._provisioner
        provisioner.history.read()
        self._follow_other_run()
        version = provisioner.version_at(provisioner.gateway())
        if not self._started:  # what the host had before is no news
            self._known, self._started = provisioner.history.version, True
        self._follow_other_run()
        moved = peer_names.look_up_again(provisioner.site, provisioner.down_tunnels) if version else None
        if moved:
            for news in peer_names.changes(provisioner.site, moved):
                say(news)
            provisioner.site = moved
        site, policy = provisioner.in_force or (None, None)
        if policy is None or site is not provisioner.site or version < policy.version:
            try:
                provisioner.provision_gateway()
            finally:
                if provisioner.history.is_from(provisioner.site):
                    self._known = provisioner.history.version

    def _follow_other_run(self) -> None:
        provisioner = self._provisioner
        if (version := provisioner.history.version) == self._known:
            return
        site = provisioner.site if provisioner.history.is_from(provisioner.site) else provisioner.read()
        if not provisioner.history.is_from(site):
            raise Failure(
                f"policy version {version} was provisioned from other files than these are now, so a restart "
                "gets neither; run `enclavegw provision` here once they are right"
            )
        provisioner.site = provisioner.accept(site)
        provisioner.in_force, self._known = (site, provisioner.sign(site, version)), version

    def _tend_endpoint(self, target: Target) -> None:
        """A restart of the gateway alone, which gives the same policy a new version, is no news to an endpoint."""
        provisioner = self._provisioner
        assert provisioner.in_force is not None
        policy, given = provisioner.in_force[1], self._given.get(target)
        lacking = given is None or not given.same_as(policy) or provisioner.version_at(target) == 0
        if lacking and provisioner.history.version == self._known:  # or this policy has been replaced
            provisioner.provision_endpoint(target)
            self._given[target] = policy
