"""Runs the C++ tests, which are built with AddressSanitizer and UBSan."""

import os
import re
import subprocess

import pytest

# LeakSanitizer would otherwise follow what it takes for the thread-local storage of an unloaded library.
SANITIZER = {"ASAN_OPTIONS": "intercept_tls_get_addr=0"}

pytestmark = pytest.mark.quick

ON_EACH_BACKEND = [
    "HostileSender",
    "HostileChecks",
    "HostileMemory",
    "HostileBuffers",
    "HostileClient",
    "HostileFunction",
    "HostileRing",
    "Exitless",
    "Threads",
    "Batches",
    "HostileSimulation",
    "Scale",
    "HostileChain",
    "HostileChannel",
    "HostileKeys",
    "*HostilePath*",
    "HostilePolicy",
    "HostileWithdrawal",
    "HostileOverlap",
    "HostileRouteBased",
    "ChainMachine",
    "PostQuantum",
]
AGENT_MACHINES = ["Collision", "Lifecycle", "Negotiation", "Failover", "*Endpoints", "*Backups*", "ManyTenants"]


def run_unit_tests(installation, pattern, backend="soft", soft_images="."):
    folder = installation.prefix / "meson/test/unit"
    images = folder / soft_images if backend == "soft" else installation.images
    result = subprocess.run(
        [folder / "unit-tests", f"--gtest_filter={pattern}"],
        env=os.environ | {"ENCLAVEGW_BACKEND": backend, "ENCLAVEGW_IMAGES": str(images)} | SANITIZER,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"PASSED +\] [1-9]", result.stdout), result.stdout


@pytest.mark.parametrize("suite", ON_EACH_BACKEND)
def test_ecalls(installation, backend, suite):
    run_unit_tests(installation, f"{suite}.*", backend)


@pytest.mark.same_on_each_backend
@pytest.mark.parametrize("suite", AGENT_MACHINES)
def test_machines(installation, backend, suite):
    run_unit_tests(installation, f"{suite}.*", backend)


def test_the_cores_run_without_the_features(installation):
    run_unit_tests(installation, "CoresAlone.*", soft_images="cores")


def test_all_the_rest(installation):
    run_unit_tests(
        installation, "-" + ":".join(f"{suite}.*" for suite in [*ON_EACH_BACKEND, *AGENT_MACHINES, "CoresAlone"])
    )
