"""A watch and plain runs that share one provisioning record, with hosts that stall and lie. The hosts are mocks."""

import time
from types import SimpleNamespace

import pytest

from enclavegw import Code, Failure, values
from enclavegw.tenant import keys, measurement, rollout, watched_gateway
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.history import History
from enclavegw.tenant.provisioner import Delivery, HostReport, Provisioner
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.tenant_files import TenantFiles
from enclavegw.tenant.watched_gateway import ProvisionedFiles, WatchedGateway
from harness.fake_enclave import MEASUREMENT

pytestmark = pytest.mark.quick

EAST, WEST_1, WEST_2, VM = "gateway east", "gateway west machine 1", "gateway west machine 2", "endpoint vm1"


class Host:
    """`claimed` is a version that it reports in place of the true one. `meanwhile` runs in the next delivery."""

    def __init__(self, role=HostRole.ACTIVE):
        self.role, self.version, self.files, self.claimed = role, 0, None, None
        self.reachable, self.meanwhile = True, None

    def restart(self):
        self.version, self.files = 0, None

    def report(self):
        if not self.reachable:
            raise Failure("no answer", Code.NO_ANSWER)
        return HostReport(self.role, id(self), self.version if self.claimed is None else self.claimed)

    def deliver(self, revision):
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()
        self.version, self.files = revision.policy.version, revision.site.files_digest
        return Delivery(revision, id(self), "a mock", self.role)

    def status(self):
        claims = SimpleNamespace(enclave=id(self), serial=self.version)
        return SimpleNamespace(claims=claims, gateway=SimpleNamespace(esp_replacements=0), host_role=self.role)


class Tenant:
    """It has the shipped file with two gateways. Its watch moves only by `check`."""

    def __init__(self, folder, example):
        key, self._folder = keys.create_tenant_key(folder.path / "tenant.key"), folder
        self._text = example.replace(f"ed25519:{0:064}", values.spell_public_key(keys.raw(key.public_key())))
        for name in ("head-office.psk", "warehouse.psk", "vm1.token"):
            keys.create_shared_key(folder.path / name)
        trust = Trust({("soft", name): [MEASUREMENT] for name in measurement.ENCLAVES}, None, accept_simulated=True)
        self.files = TenantFiles(folder.file, key, lambda: trust, accept_weak_keys=False)
        self.hosts = {EAST: Host(), WEST_1: Host(HostRole.STANDBY), WEST_2: Host(), VM: Host()}
        self.edit()

    def edit(self, version=0):
        """Replaces a pre-shared key, and returns the files' digest."""
        (self._folder.path / "head-office.psk").unlink()
        keys.create_shared_key(self._folder.path / "head-office.psk")
        self._folder.write("site.toml", self._text + (f"[policy]\nversion = {version}\n" if version else ""))
        return self.files.read()[0].files_digest

    def provision(self):
        rollout.provision_all(self.files, self.files.read())

    def history(self, index):
        return History(self.files.path, self.files.key, self.files.read()[index].gateway_name)

    def watch(self):
        provisioned = ProvisionedFiles(self.files, sites := self.files.read())
        self._watched = [WatchedGateway(self.files, provisioned, site, added=False) for site in sites]
        self.check(EAST, WEST_1, WEST_2, VM)

    def check(self, *names):
        for name in names:
            ((gateway, target),) = [(it, one) for it in self._watched for one in it.targets() if str(one) == name]
            gateway.check(target)


@pytest.fixture
def tenant(folder, pytestconfig, monkeypatch):
    made = Tenant(folder, (pytestconfig.rootpath / "configs/gateways.toml").read_text())

    def deliver(provisioner, target, revision, _settings):
        provisioner._known.remember(target, id(host := made.hosts[str(target)]), 0, host.role)
        return host.deliver(revision)

    monkeypatch.setattr(Provisioner, "_deliver", deliver)
    monkeypatch.setattr(Provisioner, "ask_host", lambda _, target: made.hosts[str(target)].report())
    monkeypatch.setattr(Provisioner, "_status", lambda _, target, _revision: made.hosts[str(target)].status())
    monkeypatch.setattr(
        "enclavegw.tenant.targets.Target.is_taking_over",
        lambda it: made.hosts[str(it)].role == HostRole.TAKING_OVER,
    )
    monkeypatch.setattr("enclavegw.tenant.confirmation.why_unconfirmed", lambda *_: None)
    monkeypatch.setattr("enclavegw.tenant.provisioner.GATEWAY_HEAD_START", 0)
    monkeypatch.setattr(watched_gateway, "OTHER_RUN_SECONDS", 0)
    monkeypatch.setattr(watched_gateway, "STATUS_SECONDS", 0)
    return made


@pytest.mark.parametrize("version", [6, 5, 4])
def test_a_stalled_delivery_does_not_take_the_watch_back_to_withdrawn_files(tenant, version):
    tenant.edit(version=5)
    tenant.watch()
    east = tenant.hosts[EAST]

    def withdraw_the_key():
        tenant.edit(version)
        tenant.provision()
        raise Failure("unfinished", Code.UNFINISHED)

    east.restart()
    east.meanwhile = withdraw_the_key
    with pytest.raises(Failure, match="unfinished"):
        tenant.check(EAST)
    site = tenant.files.read()[0]
    assert tenant.history(0).is_from(site)
    east.restart()
    tenant.check(EAST)
    assert (east.version, east.files) == (version, site.files_digest)


def test_only_a_plain_run_lowers_the_record(tenant):
    tenant.edit(version=6)
    tenant.provision()
    tenant.edit(version=5)
    with pytest.raises(Failure, match="does not go back to version 5"):
        tenant.watch()
    assert tenant.history(0).version == 6
    tenant.provision()
    assert tenant.history(0).version == 5


def test_the_watch_reports_an_upgrade_that_does_not_end(tenant, monkeypatch):
    tenant.watch()
    tenant.hosts[EAST].role = HostRole.TAKING_OVER
    tenant.check(EAST)
    tenant.hosts[EAST].role = HostRole.ACTIVE
    tenant.check(EAST)
    monkeypatch.setattr(watched_gateway, "TAKEOVER_SECONDS", -1)
    tenant.hosts[EAST].role = HostRole.TAKING_OVER
    with pytest.raises(Failure, match="the upgrade has not ended"):
        tenant.check(EAST)
    tenant.hosts[EAST].role = HostRole.ACTIVE
    tenant.check(EAST)


def test_the_watch_reports_a_host_that_claims_an_upgrade_only_when_it_should_confirm(tenant, monkeypatch):
    tenant.watch()
    monkeypatch.setattr(watched_gateway, "TAKEOVER_SECONDS", -1)
    monkeypatch.setattr(Provisioner, "confirm", lambda *_: False)
    tenant.hosts[EAST].restart()
    with pytest.raises(Failure, match="the upgrade has not ended"):
        tenant.check(EAST)


def test_a_machine_that_only_claims_a_version_is_reported_and_gets_it(tenant):
    tenant.edit(version=1)
    tenant.watch()
    files, liar = tenant.edit(version=2), tenant.hosts[WEST_1]
    liar.reachable = False
    with pytest.raises(Failure, match="not done"):
        tenant.provision()
    liar.reachable, liar.claimed = True, 2
    with pytest.raises(Failure, match="has policy version 1, not 2"):
        tenant.check(WEST_1)
    tenant.check(WEST_1)
    assert (liar.version, liar.files) == (2, files)


def test_a_run_is_recorded_as_soon_as_a_standby_has_taken_it(tenant):
    def stall():
        deadline = time.monotonic() + 5
        while not tenant.history(1).version:
            assert time.monotonic() < deadline, "the run waits for the active machine"
            time.sleep(0.01)

    tenant.hosts[WEST_2].meanwhile = stall
    tenant.provision()


@pytest.mark.parametrize("version", [0, 2])
def test_a_run_that_older_files_overtake_repeats_or_fails(tenant, version):
    old = tenant.files.read()[0]
    tenant.edit(version)

    def overtake():
        history = tenant.history(0)
        history.keep(history.sign(tenant.hosts[EAST].version + 1, old))

    tenant.hosts[VM].meanwhile = overtake
    if version:
        with pytest.raises(Failure, match="not done: gateway east"):
            tenant.provision()
    else:
        tenant.provision()
        assert tenant.history(0).is_from(tenant.files.read()[0])


def test_a_run_that_newer_files_overtake_fails_and_leaves_them(tenant):
    tenant.hosts[VM].meanwhile = lambda: (tenant.edit(), tenant.provision())
    with pytest.raises(Failure, match="not done: gateway east"):
        tenant.provision()
    assert tenant.hosts[EAST].files == tenant.files.read()[0].files_digest


def provision_without(tenant, *names):
    for name in names:
        tenant.hosts[name].reachable = False
    with pytest.raises(Failure, match="not done"):
        tenant.provision()
    for name in names:
        tenant.hosts[name].reachable = True


def test_files_that_are_refused_for_one_gateway_stop_every_gateway_until_the_next_run(tenant):
    tenant.watch()
    tenant.edit()
    provision_without(tenant, EAST)
    files = tenant.edit()
    tenant.hosts[EAST].restart()
    tenant.hosts[VM].restart()
    for name in (WEST_1, EAST, VM):
        with pytest.raises(Failure, match="from other files"):
            tenant.check(name)
    assert tenant.hosts[EAST].files is tenant.hosts[VM].files is None

    provision_without(tenant, WEST_1, WEST_2)
    tenant.check(EAST)
    with pytest.raises(Failure, match="from other files"):
        tenant.check(WEST_1)
    tenant.hosts[EAST].restart()
    tenant.check(EAST)
    assert tenant.hosts[EAST].files == files


def test_the_endpoint_of_a_gateway_that_has_missed_a_run_waits_for_the_new_files(tenant):
    tenant.watch()
    files = tenant.edit()
    provision_without(tenant, EAST)
    tenant.hosts[VM].restart()
    tenant.check(WEST_1, VM)
    assert tenant.hosts[VM].files is None
    tenant.check(EAST, VM)
    assert tenant.hosts[VM].files == files
