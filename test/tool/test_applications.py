"""Applications in a site file, and the commands that need no gateway."""

import pytest

from enclavegw import Failure, values
from enclavegw.tenant import keys
from harness.client_testbed import application, client_tables
from harness.saving import SAVED
from harness.testbed import TUNNEL, toml

TENANT = "ed25519:" + "ab" * 32


@pytest.fixture
def site(folder):
    for name in "ab":
        keys.create_shared_key(folder.path / f"{name}.token")
    folder.write("weak.token", "password1")
    folder.write("same.token", (folder.path / "a.token").read_bytes())
    return lambda **tables: toml(client_tables(TENANT) | {"application.one": application("tun", 1)} | tables)


@pytest.mark.parametrize(
    ("keys_given", "cause"),
    [
        ({"program": None}, "expected a program"),
        ({"program": "../x"}, "program"),
        ({"measurements": "abcd"}, "measurements"),
        ({"subnet": None}, "subnet"),
        ({"subnet": "10.8.2.0/31"}, "from /8 to /30"),
        ({"subnet": "127.1.0.0/24"}, "hosts can have"),
        ({"subnet": "10.8.0.0/16"}, "overlaps that of application one"),
        ({"subnet": "10.1.0.0/25"}, "overlaps the inside's"),
        ({"subnet": "198.51.100.0/24"}, "outside address"),
        ({"token_file": None}, "each needs a token_file"),
        ({"token_file": "a.token"}, "one of these tokens"),
        ({"token_file": "weak.token"}, "could be guessed"),
        ({"token_file": ["a.token", "same.token"]}, "same token"),
        ({"token_file": "absent"}, "absent"),
        ({"lease": "1s"}, "lease"),
        ({"chain": "absent"}, "absent"),
        ({"subnets": "10.8.2.0/24"}, "subnet"),
    ],
)
def test_a_mistake_is_named_with_its_place(folder, site, keys_given, cause):
    with pytest.raises(Failure, match=cause) as failure:
        folder.read(site(**{"application.two": application("tun", 2, token_file="b.token") | keys_given}))
    assert "site.toml" in str(failure.value) and "two" in str(failure.value)


@pytest.mark.parametrize(
    "programs",
    [{"program": "httpd"}, {"program": ["tun", "fetch"]}, {"program": None, "measurements": "ab" * 32}],
)
def test_tls_inspection_is_refused_for_a_program_whose_host_cannot_see_its_traffic(folder, site, programs):
    def text(keys_given):
        two = application("tun", 2, token_file="b.token", chain="snort") | keys_given
        return site(**{"application.two": two, "function.snort": {"kind": "ids", "rules": "ids.rules"}})

    rule = "alert tcp any any -> any any (sid:1;)\n"
    folder.write("ids.rules", rule)
    assert folder.read(text(programs)).clients.applications[1].chain == ("snort",)
    folder.write("ids.rules", f"config unreadable_tls: pass\n{rule}")
    assert folder.read(text({})).clients.applications[1].chain == ("snort",)
    with pytest.raises(Failure, match=r"only for tun; .* application two"):
        folder.read(text(programs))


def test_no_peer_may_send_from_an_applications_addresses(folder, site):
    with pytest.raises(Failure, match="pose as a client"):
        folder.read(site(**{"tunnel.t": TUNNEL | {"remote_subnets": "10.8.0.0/16"}}))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_the_file_and_its_tokens_read_the_same_however_they_were_saved(folder, site, save):
    text = site(clients={"admission": "192.0.2.10", "revoked": ["00112233AABBCCDD"]})
    clean = folder.read(text).clients
    folder.write("a.token", save((folder.path / "a.token").read_text()))
    assert folder.read(save(text)).clients == clean


def test_nftables_takes_the_sets_and_their_renewal(folder, site, enclavegw, lab):
    machine = lab.namespace()
    for number in (2, 3):
        folder.write("site.toml", site(**{"application.b-2": application("httpd", number, token_file="absent")}))
        folder.write("sets.nft", enclavegw("sets", "site.toml", "--table", "inet office").stdout)
        machine.run(f"nft --file {folder.path}/sets.nft")
    listed = machine.run("nft list set inet office app_b_2")
    assert "10.8.3.0/24" in listed and "10.8.2" not in listed
    assert enclavegw("sets", "site.toml", "--table", "x; flush ruleset").returncode == 2


def test_the_commands_say_what_they_lack(folder, site, enclavegw):
    public = values.spell_public_key(keys.raw(keys.create_tenant_key(folder.path / "tenant.key").public_key()))
    folder.write("site.toml", site(clients={}).replace(TENANT, public))
    client = ("client", "--admission", "127.0.0.1:1", "--tenant", public)
    for arguments, cause in (
        (("admit", "site.toml", "--accept-simulated"), "expected where to listen"),
        (("publish", "site.toml", "--accept-simulated"), "nothing to publish"),
        ((*client, "absent"), "this build has"),
        ((*client, "./absent"), "there is no image"),
        ((*client, "--token", "absent"), "--token"),
        ((*client, "--key-log", "keys", "fetch"), "only for tun"),
    ):
        result = enclavegw(*arguments)
        assert result.returncode == 1 and cause in result.stderr, result.stderr
