"""Rule files as people write them, and the site file's chains."""

import os
import re
from pathlib import Path

import pytest

from enclavegw import Failure, rules
from enclavegw.cli import make_parser
from enclavegw.site.reader import read_site
from enclavegw.tenant import keys

pytestmark = pytest.mark.quick

GOOD = 'alert tcp any any -> any 80 (content:"a"; sid:1;)'


@pytest.fixture
def compiled(tmp_path):
    def compile_text(text, kind=None):
        (tmp_path / "f").write_bytes(text if isinstance(text, bytes) else text.encode())
        return rules.compile_file(tmp_path / "f", kind)

    return compile_text


def samples(root):
    """The manual's, by the heading above each, and those in configs/."""
    found = re.findall(
        r"^## (\w+)\n\n```\n(.*?)```", (root / "docs/rules.md").read_text(), re.DOTALL | re.MULTILINE
    )
    return found + [
        (path.stem.removeprefix("client-").replace("client", "firewall"), path.read_text())
        for path in sorted((root / "configs").glob("*.rules"))
    ]


def test_each_sample_tells_its_kind_and_reads_the_same_however_it_was_saved(compiled, pytestconfig):
    for kind, text in samples(pytestconfig.rootpath):
        clean = compiled(text)
        assert clean[0] == kind and clean[1].count > 1 and not clean[1].skipped
        for other in (
            text.replace("\n", " \r\n").encode("utf-8-sig"),
            text.replace("\n", "\r").encode("utf-16"),
            text.rstrip() if kind == "ids" else text.upper().replace(" ", " \t").replace(",", ", "),
        ):
            assert compiled(other) == clean
    assert {kind for kind, _ in samples(pytestconfig.rootpath)} == rules.KINDS.keys()


def test_snorts_ways_to_lay_a_rule_out(compiled):
    clean = compiled('alert tcp any any -> any [80,81] (msg:"a # /* b"; content:"a"; sid:1;)')
    for text in (
        'alert\ntcp any any -> any [80, 81]\n(\n  msg:"a # /* b";  # why\n'
        '  /* and\nhow */ content: "a";\n  sid:1\n)\n',
        'portvar P 80:81\nalert tcp any any->any $P (msg:"a # /* b"; \\\n content:"|61|"; sid:1;) # the end',
        f"#BEGIN\n{GOOD}\n#END\n#Beginning\n#{GOOD}\n"
        'alert\ttcp any any -> any 80:81 (msg:"a # /* b";content:"a";sid:1;)',
    ):
        assert compiled(text) == clean


@pytest.mark.parametrize(
    ("kind", "line", "cause"),
    [
        ("firewall", "alow tcp", "did you mean allow"),
        ("firewall", "allow port 80", "expected tcp, udp or sctp"),
        ("firewall", "allow tcp from 10.0.0.256", "from: expected an IPv4 or IPv6"),
        ("firewall", "allow from 10.0.0.1 to ::1", "an IP version that both"),
        ("ratelimit", "total 5", "a rate such as"),
        ("ratelimit", "source 1 Mbit/s burst 5 packets", "a number of bytes"),
        ("lookup", "10.0.0.0/33 1", "prefix length of 0 to 32"),
        ("lookup", "::/0 via 10.0.0.1", "only an output"),
        ("switch", "static 02:00 port 1", "an Ethernet address"),
        ("macsec", f"port 0 transmit sci {1:016} key {'ab' * 15}", "key: expected 32 or 64 hex digits$"),
        ("balancer", "backend 10.0.0.1", "a service before"),
        ("analyzer", "dns block", "expected off or alert or drop"),
        ("ids", 'alert tcp any any -> any any (content:"a; sid:2;)', "its quotes closed"),
        ("ids", 'alert tcp any any -> any any (content:"|6|"; sid:2;)', "pairs of hex digits"),
        ("ids", 'alert tcp any any -> any any (pcre:"/(/"; sid:2;)', "missing closing parenthesis"),
        ("ids", 'alert tcp any any -> any any (content:"abc"; depth:2; sid:2;)', "from 3 to"),
        ("ids", 'drop tcp any any -> any 80800 (content:"a"; classtype:x; sid:1000001; rev:1;)', "80800"),
        ("ids", 'alert tcp any any -> any any (classtype:x content:"a"; sid:2;)', "a semicolon before"),
        ("ids", 'alert tcp any any -> any any (http_url; content:"a"; sid:2;)', "did you mean http_uri"),
        ("ids", "alert tcp $NOWHERE any -> any any (sid:2;)", "not defined"),
        ("ids", "alert tcp !$HOME_NET any -> any any (sid:2;)", "matches nothing"),
        ("ids", 'alert tcp any any -> any any (content:"a";)', "sid: it is missing"),
        ("ids", "alert tcp any any -> any any (sid:2;", "in parentheses"),
        ("ids", "include f", "has not been read"),
        ("ids", "/* to the end", "never closed"),
    ],
)
def test_a_broken_rule_gets_its_line(compiled, kind, line, cause):
    with pytest.raises(Failure, match=rf"(?m)^\S+/f:3: .*{cause}"):
        compiled(f"# a comment\n\n{line}\n" + GOOD * (kind == "ids"), kind)


def test_check_lists_what_is_left_out_and_sign_overwrites_only_a_rule_set(tmp_path, monkeypatch, capsys):
    def run(*words):
        arguments = make_parser().parse_args(["rules", *words])
        arguments.run(arguments)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    lacking = [
        "dce_iface:x; flowbits:set,a;",
        "flowbits:isset,a;",
        "vba_data;",
        'content:"a",offset 9000;',
        "file_data; service:smtp; bufferlen:1;",
    ]
    Path("f").write_text(
        "\n".join(
            [GOOD, *(f"alert tcp any any -> any any ({one} sid:{sid};)" for sid, one in enumerate(lacking, 2))]
        )
    )
    said = run("check", "f")
    assert "1 of 6 ids rules load (16.6%)" in said
    for sid, reason in enumerate(
        ("DCE/RPC", "a flowbit that no loaded rule sets", "vba_data", "4,096 bytes", "only from HTTP"), 2
    ):
        assert re.search(rf"(?m)^f:{sid}: sid {sid} is left out: .*{reason}", said)
    keys.create_tenant_key(Path("tenant.key"))
    for words, cause in ((["--strict"], "5 rules are left out"), (["--out", "tenant.key"], "not overwritten")):
        with pytest.raises(Failure, match=cause):
            run("sign", "f", *words)
    assert not Path("f.signed").exists() and run("sign", "f") and "version 9," in run("sign", "f", "--version", "9")


def test_a_publishers_odd_rule_loads_or_is_listed_and_never_fails_its_file(compiled):
    loading = ['tcp any any -> $AIM_SERVERS any (content:"k|3 a20|v";', 'tcp-pkt any any -> any any (pcre:"/k/";']
    loading += ['http any any -> any any (pcre:"/k/V";', "tcp any any -> any $MODBUS_PORTS ("] * 3
    listed = {
        'tcp any any -> $NOWHERE any (content:"a";': "not defined",
        'tcp any any -> any any (content:"abc"; depth:2;': "from 3 to",
        'tcp any any -> any any (content:"a;': "quotes closed",
        'tcp any any -> any any (pcre:"/k/J";': "unknown flag",
        'tcp any any -> any any (file.data; strip_whitespace; content:!"a";': "whole of a transformed body",
        'tls any any -> any any (tls.cert_subject; content:"a";': "only the server name",
    }
    lines = [
        f"alert {one} classtype:unknown; rev:1; sid:{sid};)\n" for sid, one in enumerate([*listed, *loading], 1)
    ]
    result = compiled("".join(lines), "ids")[1]
    assert result.count == len(loading)
    for one, reason in zip(sorted(result.skipped, key=lambda one: one.sid), listed.values(), strict=True):
        assert reason in one.reason
    with pytest.raises(Failure, match="not defined"):  # most of the file fails
        compiled(lines[0], "ids")


def test_a_file_says_or_shows_that_it_is_suricatas(compiled):
    rule = 'alert tcp any any -> any any (content:"a"; isdataat:!%d,relative; sid:1;)\n'
    snorts = compiled(rule % 0)[1].body
    assert compiled("config language: Suricata\n" + rule % 1)[1].body == snorts != compiled(rule % 1)[1].body
    shown = "alert smb any any -> any any (sid:2;)\n"
    assert compiled(rule % 1 + shown) == compiled("config language: suricata\n" + rule % 1 + shown)


def test_nine_in_ten_of_the_community_rules_load():
    if not (path := os.environ.get("ENCLAVEGW_COMMUNITY_RULES")):
        pytest.skip("ENCLAVEGW_COMMUNITY_RULES does not name a file of Snort's community rules")
    _, community = rules.compile_file(Path(path))
    assert community.count >= 9 * len(community.skipped)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('action = "relay"', 'action = "forward"', r'chain: .*needs action = "relay"'),
        ('"snort"]', '"snort", "edge"]', "chain: it has edge twice"),
        ('"snort"]', '"zeek"]', r"chain: there is no \[function.zeek\]"),
        ('kind = "firewall"', 'kind = "switch"', "kind: switch stands only alone"),
        ('kind = "ids"', 'kind = "balancer"', "instances: expected 1"),
        ('"firewall.rules"', '"absent.rules"', "rules: cannot read"),
        ('"ids.rules"', '"client-ids.rules"', "rules: .*is for a client's chain"),
        (
            '"firewall"\nrules = "firewall.rules"',
            '"balancer"\nrules = "outputs"',
            r"rules: \n\S+outputs:2: output: expected 0",
        ),
    ],
)
def test_a_mistake_in_a_chain_gets_its_line_and_key(tmp_path, pytestconfig, old, new, cause):
    configs = pytestconfig.rootpath / "configs"
    for name in ("firewall.rules", "ids.rules", "client-ids.rules"):
        (tmp_path / name).symlink_to(configs / name)
    for name in ("head-office.psk", "vm1.token"):
        keys.create_shared_key(tmp_path / name)
    (tmp_path / "outputs").write_text("service any\nbackend output 1")
    site = (configs / "chain.toml").read_text().replace("0" * 64, "1" * 64)
    (tmp_path / "site.toml").write_text(site)
    assert read_site(tmp_path / "site.toml").tunnels[0].chain == ("edge", "snort")
    (tmp_path / "site.toml").write_text(site.replace(old, new))
    with pytest.raises(Failure, match=rf"site.toml:\d+: \S+\.{cause}"):
        read_site(tmp_path / "site.toml")


def test_an_empty_file_does_not_pass_for_a_wish_to_have_no_rules(compiled):
    with pytest.raises(Failure, match="is empty"):
        compiled(" \n", "ids")
    assert compiled("# none for now\n", "ids")[1].count == 0
