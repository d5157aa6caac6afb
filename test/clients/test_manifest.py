"""`enclavegw manifest`, and the evidence that the preloaded library takes from Gramine's attestation files."""

import hashlib
import os
import shutil
import socket
import struct
import subprocess
import tomllib
from pathlib import Path

import pytest

from enclavegw import Failure
from enclavegw.preload.manifest import Manifest
from enclavegw.preload.writing import Request, has_gramine, template
from enclavegw.processes import stop
from enclavegw.provisioning.quoting import REPORT, TARGET_INFO
from enclavegw.supervisor.preloaded_process import LINK_PORT
from enclavegw.tenant.channel import Reply, attest
from enclavegw.wire.channel import MessageType, Protection, Role
from harness.echo_peer import in_background

pytestmark = pytest.mark.usefixtures("programs")

TENANT = "ed25519:" + "11" * 32


@pytest.fixture
def manifest(enclavegw):
    return lambda *arguments, name="it.manifest": enclavegw(
        "manifest", name, "--tenant", TENANT, "--backend", "soft", *arguments
    )


@pytest.mark.parametrize("options", [["--no-gramine"], []], ids=["no Gramine", "Gramine"])
def test_a_users_text_stays_text(manifest, tmp_path, options):
    if not options and not has_gramine():
        pytest.skip("Gramine is not installed")
    words = ["{{ 7 * 7 }}", "{% raw %}", '"]\nsgx.debug = true', "\\u0041 \x7f é", "--", ""]
    (tmp_path / "a {b} c").write_text("content")
    result = manifest(
        *options, "--read", "a {b} c", "--env", f"WORD={words[0]}", "--env", "TERM", "--", "echo", *words
    )
    assert result.returncode == 0, result.stderr
    read = Manifest.read(tmp_path / "it.manifest")
    assert (read.arguments[1:], read.environment["WORD"], "TERM" in read.passed_through) == (words, words[0], True)
    assert read.hashes[tmp_path / "a {b} c"] == hashlib.sha256(b"content").hexdigest()
    assert read.for_gramine == (not options)


def test_what_cannot_run_inside_the_tunnel_is_refused(manifest, tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n")
    (tmp_path / "folder/cache").mkdir(parents=True)
    (tmp_path / "script").chmod(0o755)
    shutil.copy(shutil.which("true"), tmp_path / "privileged")
    (tmp_path / "privileged").chmod(0o4755)
    for arguments, cause in (
        (["./script"], "is a script"),
        (["ldconfig"], "not linked dynamically"),
        (["./privileged"], "set-user-ID"),
        (["no-such-program"], "is not installed"),
        (["--read", "missing", "true"], "expected a file or a folder"),
        (["--read", "script", "--write", ".", "true"], "would let the host change"),
        (["--read", "folder", "--write", "folder/cache", "true"], "would let the host change"),
        (["--env", "LD_PRELOAD=other.so", "true"], "cannot be given"),
        (["--env", "LD_LIBRARY_PATH", "true"], "without a value"),
        (["--any-arguments", "true", "word"], "not both"),
        (["--backend", "sgx", "--no-gramine", "true"], "needs Gramine"),
    ):
        result = manifest(*arguments)
        assert result.returncode == 1 and cause in result.stderr, arguments
    assert "ends in .manifest" in manifest("true", name="it.toml").stderr
    assert not list(tmp_path.glob("it.*"))


def test_for_hardware_a_second_program_is_refused(installation):
    def write(simulated):
        library, second = installation.images / "preload.sgx.so", Path(shutil.which("cat"))
        return template(Request(["sh"], False, library, simulated, bytes(32), [second], [], {}, []))

    assert "/cat" in write(simulated=True)
    with pytest.raises(Failure, match="a second program"):
        write(simulated=False)


def test_measure_lists_a_manifest_by_its_hash(manifest, enclavegw, tmp_path):
    for name in ("it.manifest", "httpd.manifest"):
        assert manifest("true", name=name).returncode == 0
    listed = tomllib.loads(enclavegw("measure", "--manifest", "it.manifest").stdout)["soft"]["programs"]
    assert listed["it"] == hashlib.sha256((tmp_path / "it.manifest").read_bytes()).hexdigest()
    assert "another program has the name httpd" in enclavegw("measure", "--manifest", "httpd.manifest").stderr
    (tmp_path / "it.manifest").write_text("[loader]\n")
    assert "is not a manifest" in enclavegw("measure", "--manifest", "it.manifest").stderr


@pytest.mark.parametrize(("flags", "protection"), [(5, Protection.HARDWARE), (7, Protection.DEBUG_HARDWARE)])
def test_under_gramine_the_evidence_is_the_report_in_gramines_files(lab, installation, tmp_path, flags, protection):
    """Named pipes stand in for the files, and this test for the router."""
    files, targets, measurement = tmp_path / "dev/attestation", [], bytes(range(32))
    files.mkdir(parents=True)
    (tmp_path / "dev/null").touch()
    for name in ("target_info", "user_report_data", "report"):
        os.mkfifo(files / name)

    def make_reports():
        while len(targets) < 20:
            targets.append((files / "target_info").read_bytes())
            report = bytearray(REPORT.pack(b"", bytes([flags]), measurement, b"", b""))
            report[320:384] = (files / "user_report_data").read_bytes()
            (files / "report").write_bytes(report)

    in_background(make_reports)
    namespace = lab.namespace()
    namespace.run("ip link set lo up")
    listener = namespace.open_socket(kind=socket.SOCK_STREAM)
    listener.bind(("127.0.0.1", LINK_PORT))
    listener.listen()
    script = 'mount --bind "$0" /dev && LD_PRELOAD=$1 exec curl --silent --noproxy "*" 10.3.0.80'
    command = ["unshare", "--mount", "sh", "-c", script, tmp_path / "dev", installation.images / "preload.sgx.so"]
    lab.callback(stop, subprocess.Popen([*namespace.wrapper, *command], text=True))
    link = lab.enter_context(listener.accept()[0])
    link.settimeout(30)

    def call(frame_type, message):
        link.sendall(struct.pack(">BI", frame_type, len(message)) + message)
        reply = link.recv(struct.unpack(">BI", link.recv(5, socket.MSG_WAITALL))[1], socket.MSG_WAITALL)
        assert reply[:4] == bytes(4)
        return reply[4:]

    assert call(16, bytes(13)) == protection.to_bytes(4)
    fields = {"measurement": b"m" * 32, "attributes": b"a" * 16, "svn": b"sv", "misc": b"misc", "id": b"i" * 64}
    quoting_enclave = REPORT.pack(*(fields[one] for one in ("misc", "attributes", "measurement", "id", "svn")))
    evidence = attest(
        lambda message: Reply(call(17, MessageType.WITH_TARGET + quoting_enclave + message)), Role.CLIENT
    ).evidence
    assert (evidence.protection, evidence.report.measurement, evidence.report.data) == (
        protection,
        measurement,
        evidence.data,
    )
    assert TARGET_INFO.pack(*fields.values()) in targets
