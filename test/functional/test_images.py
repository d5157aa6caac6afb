"""What is in the built enclave images."""

import re
import subprocess

import pytest

from enclavegw_lab.cloud import has_programs

# Illegal in an enclave, though simulation would run them (Intel SDM, volume 3, "Illegal Instructions").
ILLEGAL = (
    r"cpuid|rdtscp?|rdpmc|syscall|sysenter|int|getsec|sgdt|sidt|sldt|str|vmcall|vmfunc|in|out|ins[bwl]|outs[bwl]"
)

REVIEWED = {
    # The SDK's unwinder runs this only to leave a signal frame, and an enclave's stack has none.
    "_ULx86_64_sigreturn": {"syscall"},
    # SGX SSL's exception handler stands in for these two instructions.
    "OPENSSL_ia32_cpuid": {"cpuid"},
    **{name: {"rdtsc"} for name in ("OPENSSL_rdtsc", "OPENSSL_instrument_bus", "OPENSSL_instrument_bus2")},
}

# OpenSSL's assembly keeps tables and text among its code, and they disassemble as these.
AS_DATA = {"in", "out", "int", "insb", "insw", "insl", "outsb", "outsw", "outsl"}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def configured(installation, name):
    return re.search(rf"^{name}='(.*)'$", (installation.prefix / "config.sh").read_text(), re.MULTILINE)[1]


@pytest.fixture(scope="module", params=["esp", "ike", "function", "programs/tun", "programs/httpd"])
def enclave(request, installation):
    if request.param == "programs/httpd" and not has_programs(installation):
        pytest.skip("programs: this build is without lwIP")
    return request.param


def interface_of(enclave):
    return "client" if "/" in enclave else enclave


@pytest.fixture(scope="module")
def hardware_image(installation, enclave):
    image = installation.images / f"{enclave}.sgx.signed.so"
    if not image.exists():
        pytest.skip("backend sgx: this build is without the SGX SDK and SGX SSL")
    return image


def illegal_instructions(image):
    """By the function that has them."""
    found, function = {}, None
    listing = output_of("objdump", "--disassemble", "--no-show-raw-insn", "--no-addresses", image)
    for match in re.finditer(rf"^<(.+)>:$|^\t({ILLEGAL})\b", listing, re.MULTILINE):
        if match[1]:
            function = match[1]
        else:
            found.setdefault(function, set()).add(match[2])
    return found


def test_the_hardware_image_has_no_illegal_instruction_but_the_reviewed(hardware_image, installation):
    library = f"{configured(installation, 'ssl')}/lib64/libsgx_tsgxssl_crypto.a"
    openssl = set(output_of("nm", "--defined-only", "--format=just-symbols", library).split())
    for function, found in illegal_instructions(hardware_image).items():
        assert found <= REVIEWED.get(function, AS_DATA if function in openssl else set()), function


def test_that_check_finds_cpuid_in_the_crypto_library_as_shipped(installation):
    library = re.search(r"=> (\S+libIPSec_MB\S+)", output_of("ldd", installation.images / "esp.soft.so"))[1]
    assert any("cpuid" in found for found in illegal_instructions(library).values())


def test_the_hardware_image_has_no_ocall_and_is_not_for_debugging(hardware_image, enclave, installation, tmp_path):
    bridge = (installation.prefix / f"meson/enclaves/platform/sgx/{interface_of(enclave)}_t.c").read_text()
    assert re.search(r"g_dyn_entry_table = \{\s*0,", bridge)

    sdk = configured(installation, "sdk")
    output_of(f"{sdk}/bin/x64/sgx_sign", "dump", "-enclave", hardware_image, "-dumpfile", tmp_path / "dump")
    fields = dict(re.findall(r"enclave_css\.body\.(\S+): (0x\w+)$", (tmp_path / "dump").read_text(), re.MULTILINE))
    debug = 2
    assert (int(fields["attributes.flags"], 16) & debug, int(fields["attribute_mask.flags"], 16) & debug) == (
        0,
        debug,
    )


def test_the_soft_image_exports_the_ecalls_of_the_edl_and_nothing_else(enclave, installation, pytestconfig):
    name = interface_of(enclave)
    [edl] = pytestconfig.rootpath.glob(f"enclaves/*/{name}.edl")
    declared = re.findall(r"public \w+ (\w+)\(", edl.read_text())
    exported = output_of(
        "nm", "--dynamic", "--defined-only", "--format=just-symbols", installation.images / f"{enclave}.soft.so"
    )
    assert sorted(exported.split()) == sorted(declared) != []


def test_the_host_cannot_hide_aes_ni_or_pclmulqdq_from_openssl(installation, pytestconfig, tmp_path):
    """Without them, OpenSSL indexes tables by the key."""
    if reason := installation.why_not("sgx-sim"):
        pytest.skip(f"backend sgx-sim: {reason}")
    sdk, ssl = (configured(installation, name) for name in ("sdk", "ssl"))
    sources = [
        pytestconfig.rootpath / name
        for name in ("test/harness/cpuid_answer.cc", "enclaves/platform/sgx/openssl_hooks.cc")
    ]
    output_of("c++", f"-I{sdk}/include", *sources, f"{ssl}/lib64/libsgx_tsgxssl.a", "-o", tmp_path / "answer")
    aes_ni, pclmulqdq = 1 << 25, 1 << 1
    assert int(output_of(tmp_path / "answer")) & (aes_ni | pclmulqdq) == aes_ni | pclmulqdq
