"""A secret is bytes. No command changes one, whatever the encoding of the file that holds it."""

import pytest

from enclavegw import Failure, rules
from enclavegw.site.reader import read_site
from harness.client_testbed import application, client_tables
from harness.testbed import KEY, connection, site_text, swanctl_text, toml

SECRETS = {
    "latin-1": f"{KEY}\xe4".encode("latin-1"),
    "utf-8": f"{KEY}\xe4".encode(),
    "no-break space": f"\xe4\xa0{KEY}".encode(),
    "no encoding": b"\x81\xe4\xc3\xa4\xff" + KEY.encode() + b"\x85",
}
each_secret = pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)


@each_secret
@pytest.mark.parametrize("form", [b"%s", b'"%s"'], ids=["bare", "quoted"])
def test_import_and_peer_config_keep_a_secrets_bytes(enclavegw, tmp_path, secret, form):
    text = swanctl_text({"connections": connection()}).encode()
    (tmp_path / "conf").write_bytes(b"# Z\xfcrich\n%s\nsecrets { ike { secret = %s\n} }" % (text, form % secret))
    result = enclavegw("import", "conf")
    assert result.returncode == 0, result.stderr
    assert read_site(tmp_path / "site.toml").tunnels[0].credentials.shared_key == secret
    assert f"secret = 0x{secret.hex()}\n" in enclavegw("peer-config").stdout


@each_secret
@pytest.mark.parametrize("form", [b"%s", b'"%s"\r\n', b"\xef\xbb\xbf%s\n"], ids=["bare", "quoted", "bom"])
def test_a_key_file_and_a_token_keep_their_bytes(folder, secret, form):
    folder.write("key", form % secret)
    assert folder.tunnel().credentials.shared_key == secret
    tables = client_tables("ed25519:" + "ab" * 32) | {
        "application.one": application("tun", 1, token_file="key"),
        "endpoint.vm": {"address": "10.1.0.11", "token_file": "key"},
    }
    site = folder.read(toml(tables))
    assert (site.clients.applications[0].tokens, site.endpoints[0].token) == ({"key": secret}, secret)


def test_a_key_that_was_saved_as_utf_16_stands_for_its_utf_8(folder):
    folder.write("key", f"{KEY}\xe4\r\n".encode("utf-16"))
    assert folder.tunnel().credentials.shared_key == SECRETS["utf-8"]


def test_a_snort_pattern_keeps_its_bytes(tmp_path):
    def compiled(content, message):
        rule = b'alert tcp any any -> any any (msg:"%s"; content:"%s"; sid:1;)'
        (tmp_path / "f").write_bytes(rule % (message, content))
        return rules.compile_file(tmp_path / "f")

    assert compiled(b"a\xe4", b"\xe4") == compiled(b"a|e4|", b"\xc3\xa4") != compiled(b"a\xc3\xa4", b"\xe4")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_value_that_is_no_secret_is_the_same_text_in_each_encoding(folder, encoding):
    text = site_text({"t": {"remote_id": "O=Zurich"}}).replace("Zurich", "Zürich")
    assert folder.read(text.encode(encoding)).tunnels[0].remote_id.spelling == "O=Zürich"


def test_a_binary_key_is_not_taken_for_utf_16(folder):
    folder.write("key", b"\x9a\0ABCDEFGHIJKLMNOPQR")
    with pytest.raises(Failure, match="write a binary key as 0x"):
        folder.tunnel()


def test_a_cut_utf_16_file_is_refused(folder):
    with pytest.raises(Failure, match="not text"):
        folder.read(site_text({"t": {}}).encode("utf-16")[:-1])


def test_import_reads_all_but_the_secret_as_windows_1252(enclavegw, tmp_path):
    text = swanctl_text({"connections": connection(remote={"auth": "psk", "id": '"CN=Muller"'})})
    text = (
        text.replace("Muller", "M\xfcller").replace("\n", "\n\xa0")
        + f'secrets {{ ike {{ secret = "{KEY}\xe4" }} }}'
    )
    (tmp_path / "conf").write_bytes(text.encode("cp1252"))
    result = enclavegw("import", "conf")
    assert result.returncode == 0, result.stderr
    [tunnel] = read_site(tmp_path / "site.toml").tunnels
    assert (tunnel.remote_id.spelling, tunnel.credentials.shared_key) == ("CN=M\xfcller", SECRETS["latin-1"])


@pytest.mark.parametrize(
    "text",
    [
        '~alert~tcp any any -> any any (msg:"\xe4";~content:"a",~nocase;~flowbits:set,gr\xfcn; sid:1;)~\n',
        "~allow~tcp port~80  # \xe4\n",
    ],
    ids=["ids", "firewall"],
)
def test_rules_read_the_same_in_windows_1252(tmp_path, text):
    def compiled(encoding):
        (tmp_path / "f").write_bytes(text.replace("~", "\N{NO-BREAK SPACE}").encode(encoding))
        return rules.compile_file(tmp_path / "f")

    assert compiled("cp1252") == compiled("utf-8")


def test_a_byte_that_has_no_letter_is_replaced_in_an_alerts_message(tmp_path):
    (tmp_path / "f").write_bytes(b'alert tcp any any -> any any (msg:"a\x81"; sid:1;)')
    assert rb'"a\ufffd"' in rules.compile_file(tmp_path / "f")[1].body
