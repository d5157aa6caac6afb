"""What a watch does for one gateway: it gives the policy that was last provisioned to whichever enclave lacks it.

It never delivers files that someone is still editing. It rereads them only when another run has provisioned a
gateway, and accepts them only if they are the files that the other run read."""

import threading
import time
from dataclasses import dataclass
from functools import partial

from enclavegw import Code, Failure, say
from enclavegw.site import peer_names
from enclavegw.site.model import Site
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.history import History
from enclavegw.tenant.policy import Policy
from enclavegw.tenant.provisioner import (
    TAKEOVER_SECONDS,
    Delivery,
    HostReport,
    Provisioner,
    Revision,
    endless_upgrade,
)
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.targets import Target
from enclavegw.tenant.tenant_files import TenantFiles

STATUS_SECONDS = 5.0  # between looks at an enclave's signed status, and at the measurements
OTHER_RUN_SECONDS = 5.0  # for which another run is left to reach the other machines itself


def _identity(site: Site) -> object:
    return site.label, site.gateway_name, tuple(one.address for one in site.host.provisioning_ports)


def _names_further_builds(new: Trust, old: Trust) -> bool:
    """A file that lacks a build may be half written, so only one that has grown counts."""
    before, after = ({(key, one) for key, its in it.measurements.items() for one in its} for it in (old, new))
    return before < after


class ProvisionedFiles:
    """The files as they were last provisioned to any gateway."""

    def __init__(self, files: TenantFiles, sites: list[Site]) -> None:
        self._files, self._lock = files, threading.Lock()
        self.sites = {_identity(one): one for one in sites}
        self._refusals: dict[tuple[object, int], str] = {}  # by gateway and version
        self._superseded: set[tuple[object, int]] = set()  # by a later run, so they stop only their own gateway

    def follow(self, site: Site, history: History) -> None:
        """Raises Failure unless the files are now those of the last provisioning in `site`'s `history`."""
        with self._lock:
            known, run = history.is_from(next(iter(self.sites.values()))), (_identity(site), history.version)
            if known and not self._refusals:
                return
            try:
                self._read(history)
            except Failure as failure:
                if known:
                    return
                if run not in self._superseded:
                    self._refusals[run] = str(failure)
                raise
            self._superseded.update(self._refusals)
            self._refusals.clear()

    def _read(self, history: History) -> None:
        sites = self._files.read(peer_names.SHORT_TIMEOUT)
        if not history.is_from(sites[0]):
            raise Failure(
                f"policy version {history.version} was provisioned from other files than these are now, so a "
                "restart gets neither; run `enclavegw provision` here once they are right"
            )
        self.sites = {_identity(one): one for one in self._files.accept(sites)}

    def check(self) -> None:
        """Raises Failure while any gateway has had later files than `sites`, and those cannot be read."""
        with self._lock:
            for reason in self._refusals.values():
                raise Failure(reason)


@dataclass
class _Machine:
    policy: Policy | None = None  # that this watch has last given it
    unconfirmed: Delivery | None = None
    new_build: Delivery | None = None  # during an upgrade
    next_status: float = 0.0
    failing: bool = False  # in the last check, which was not of an upgrade
    behind: bool = False  # by its enclave's signed status, whatever its host says
    upgrade_deadline: float | None = None  # only a signed status ends it, since the host's role proves nothing

    def note_upgrade(self) -> None:
        self.upgrade_deadline, self.next_status = self.upgrade_deadline or time.monotonic() + TAKEOVER_SECONDS, 0.0


class WatchedGateway:
    """`added` says that another run has brought the gateway into the file, after the watch began."""

    def __init__(self, files: TenantFiles, provisioned: ProvisionedFiles, site: Site, added: bool) -> None:
        self._files, self._provisioned, self._provisioner = files, provisioned, Provisioner(files, site)
        self._history, self._lock = self._provisioner.history, threading.RLock()
        self._site = site
        self._wanted: Revision | None = None  # for the machines
        self._in_force: Revision | None = None  # for the endpoints
        self._from_other_run = False  # `_wanted` has the version of that run, which has delivered it
        self._known_version = self._history.version  # the last provisioning that it has caught up with
        self._other_files = False  # another run has recorded other files, and it has not caught up with those
        self._own_versions: set[int] = set()
        self._started, self._next_measurements = False, 0.0
        self._leave_until = time.monotonic() + OTHER_RUN_SECONDS if added else 0.0
        self._machines = {one: _Machine() for one in self._provisioner.machines}
        self._endpoints: dict[Target, Policy] = {}

    def targets(self) -> list[Target]:
        return [*self._machines, *(self._provisioner.endpoints(self._in_force) if self._in_force else ())]

    def check(self, target: Target) -> None:
        if target.endpoint:
            self._check_endpoint(target)
            return
        state, host = self._machines[target], None
        try:
            self._read_record()
            host = self._provisioner.ask_host(target)
            if host.role == HostRole.TAKING_OVER:
                state.note_upgrade()
            self._check_machine(target, state, host)
            state.failing = False
        except Failure:
            state.failing = host is None or host.role != HostRole.TAKING_OVER
            raise
        if state.upgrade_deadline and time.monotonic() > state.upgrade_deadline:
            raise endless_upgrade()

    def _read_record(self) -> None:
        with self._lock:
            before = self._history.version
            self._other_files |= self._history.follow_file(self._site)
            self._started |= self._other_files or self._history.version != before
            if self._started:
                self._follow_other_run()

    def _is_caught_up(self) -> bool:
        version = self._history.version
        return not self._other_files and (version == self._known_version or version in self._own_versions)

    def _follow_other_run(self) -> None:
        """A gateway that the other run could not reach gets that run's files too."""
        with self._lock:
            version, reached = self._history.version, not self._is_caught_up()
            if reached:
                self._provisioned.follow(self._site, self._history)
            if (site := self._provisioned.sites.get(_identity(self._site))) is None:
                return  # the gateway has left the file, and its threads are about to end
            changed = site.files_digest != self._site.files_digest
            if changed:
                self._site, self._wanted = site, None
            if reached:
                self._wanted = self._in_force = self._provisioner.sign(self._site, version)
                self._from_other_run = True
            if reached or changed:
                self._leave_until = time.monotonic() + OTHER_RUN_SECONDS
            self._known_version, self._other_files = version, False

    def _look_up_again(self, machine: Target) -> None:
        site = self._site
        moved = peer_names.look_up_again(site, partial(self._provisioner.down_tunnels, machine))
        with self._lock:
            if moved and self._site is site:
                for change in peer_names.changes(site, moved):
                    say(change)
                self._site = moved

    def _revise(self, for_new_enclave: bool) -> Revision:
        """The version rises only if the policy has changed. So a machine that restarts gets the version of its
        pair's other machine, and an old build that stays after an upgrade has the version of the new one."""
        with self._lock:
            wanted, provisioner = self._wanted, self._provisioner
            if wanted and wanted.site is self._site:
                if not for_new_enclave and not self._has_further_builds(wanted):
                    return wanted
                again = provisioner.sign(self._site, wanted.policy.version)
                if again.policy.same_as(wanted.policy):
                    self._wanted = again
                    return again
            self._wanted = provisioner.sign_next(self._site, wanted.policy.version if wanted else 0)
            self._own_versions.add(self._wanted.policy.version)
            self._from_other_run = False
            return self._wanted

    def _has_further_builds(self, wanted: Revision) -> bool:
        if time.monotonic() < self._next_measurements:
            return False
        self._next_measurements = time.monotonic() + STATUS_SECONDS
        return _names_further_builds(self._files.read_trust(), wanted.trust)

    def _lacks(self, state: _Machine, host: HostReport, wanted: Revision) -> bool:
        if state.behind or host.version < wanted.policy.version:
            return True
        if state.unconfirmed and state.unconfirmed.enclave_id != host.enclave_id:
            return True
        given = (
            state.policy and state.policy.version == wanted.policy.version and state.policy.same_as(wanted.policy)
        )
        return not (given or self._from_other_run)

    def _check_machine(self, machine: Target, state: _Machine, host: HostReport) -> None:
        with self._lock:
            if not self._started:  # a provisioning from before this run started is not another run's
                self._known_version, self._started = self._history.version, True
            self._follow_other_run()
        if _identity(self._site) not in self._provisioned.sites:
            return
        self._provisioned.check()
        # A new build may have its policy from another run, whose record counts only after the upgrade.
        if host.version and (host.role == HostRole.TAKING_OVER or time.monotonic() < self._leave_until):
            return
        if state.new_build and host.role != HostRole.TAKING_OVER:
            if state.new_build.enclave_id == host.enclave_id:
                state.policy, state.unconfirmed = state.new_build.revision.policy, state.new_build
            else:
                say(f"{machine}: the new build has not taken over")
            state.new_build, state.next_status = None, 0.0
        if host.version and host.role == HostRole.ACTIVE:
            self._look_up_again(machine)
        wanted, role = self._revise(for_new_enclave=not host.version), host.role
        if state.unconfirmed and state.unconfirmed.revision.policy.version != wanted.policy.version:
            state.unconfirmed = None
        if self._lacks(state, host, wanted):
            delivery = self._deliver(machine, wanted)
            state.behind = False
            if (role := delivery.role) == HostRole.TAKING_OVER:
                say(f"{machine}: the new build has policy version {wanted.policy.version}; waiting for the outcome")
                state.new_build = delivery
                state.note_upgrade()
                return
            state.policy, state.unconfirmed = wanted.policy, delivery
        if role == HostRole.ACTIVE or all(one.failing for one in self._machines.values() if one is not state):
            self._put_in_force(wanted)
        if state.unconfirmed:
            if self._provisioner.confirm(machine, state.unconfirmed):
                state.unconfirmed = state.upgrade_deadline = None
            else:
                state.note_upgrade()
        elif time.monotonic() > state.next_status:
            self._check_status(machine, state, wanted)

    def _check_status(self, machine: Target, state: _Machine, wanted: Revision) -> None:
        status = self._provisioner.look_for_replacements(machine, wanted)
        if status.host_role == HostRole.TAKING_OVER:
            state.note_upgrade()
            return
        if (signed := status.claims.serial) != (version := wanted.policy.version):
            state.behind = signed < version
            raise Failure(
                f"its enclave has signed that it has policy version {signed}, not {version}", Code.NOT_READY
            )
        state.upgrade_deadline, state.next_status = None, time.monotonic() + STATUS_SECONDS

    def _deliver(self, machine: Target, wanted: Revision) -> Delivery:
        try:
            return self._provisioner.provision_machine(machine, wanted)
        except Failure as failure:
            with self._lock:  # the other run may have had other measurements, or other addresses of the peers
                if failure.code == Code.OLD_VERSION and self._from_other_run and self._wanted is wanted:
                    self._wanted = None
                if failure.code == Code.UNFINISHED:
                    self._record(wanted)
            raise

    def _record(self, revision: Revision) -> bool:
        """The host chooses how long a delivery takes, so another run may have replaced the policy meanwhile."""
        with self._lock:
            self._read_record()
            if revision.site.files_digest != self._site.files_digest:
                return False
            if self._provisioner.record(revision, by_watch=True):
                return True
            if revision is self._wanted and revision.policy.version < self._known_version:
                raise Failure(
                    f"version {self._known_version} has been provisioned, and a watch does not go back to version "
                    f"{revision.policy.version}; set a higher version under [policy], and run `enclavegw provision`"
                )
            return False

    def _put_in_force(self, revision: Revision) -> None:
        """Endpoints and clients refuse a lower version from then on, so the active machine must have it."""
        with self._lock:
            due = revision is self._wanted and revision is not self._in_force and self._is_caught_up()
            if due and self._record(revision):
                self._in_force, self._known_version = revision, revision.policy.version

    def _is_replaced(self, revision: Revision) -> bool:
        """It reads the record itself, since a host can hold up the threads of the gateway's machines."""
        with self._lock:
            self._read_record()
            site = self._provisioned.sites.get(_identity(self._site))
            return not site or site.files_digest != revision.site.files_digest or revision is not self._in_force

    def _check_endpoint(self, target: Target) -> None:
        """An endpoint need not be provisioned again for a new version of the same policy."""
        assert self._in_force is not None
        revision, delivered = self._in_force, self._endpoints.get(target)
        outdated = (
            delivered is None
            or not delivered.same_as(revision.policy)
            or not self._provisioner.ask_host(target).version
        )
        if outdated and not self._is_replaced(revision):
            self._provisioned.check()
            self._provisioner.provision_endpoint(target, revision)
            self._endpoints[target] = revision.policy
