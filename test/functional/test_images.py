"""What is in the built enclave images."""

import re
import subprocess

import pytest

# Illegal in an enclave, though simulation would run them (Intel SDM, volume 3, "Illegal Instructions").
ILLEGAL = (
    r"cpuid|rdtscp?|rdpmc|syscall|sysenter|int|getsec|sgdt|sidt|sldt|str|vmcall|vmfunc|in|out|ins[bwl]|outs[bwl]"
)

# The SDK's unwinder runs this only to leave a signal frame, and an enclave's stack has none.
REVIEWED = {"_ULx86_64_sigreturn": {"syscall"}}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def hardware_image(installation):
    image = installation.images / "esp.sgx.signed.so"
    if not image.exists():
        pytest.skip("backend sgx: this build is without the SGX SDK")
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


def test_the_hardware_image_has_no_illegal_instruction_but_the_reviewed(hardware_image):
    assert illegal_instructions(hardware_image).items() <= REVIEWED.items()


def test_that_check_finds_cpuid_in_the_crypto_library_as_shipped(installation):
    library = re.search(r"=> (\S+libIPSec_MB\S+)", output_of("ldd", installation.images / "esp.soft.so"))[1]
    assert any("cpuid" in found for found in illegal_instructions(library).values())


def test_the_hardware_image_has_no_ocall_and_is_not_for_debugging(hardware_image, installation, tmp_path):
    bridge = (installation.prefix / "meson/enclaves/platform/sgx/esp_t.c").read_text()
    assert re.search(r"g_dyn_entry_table = \{\s*0,", bridge)

    sdk = re.search(r"^sdk='(.*)'$", (installation.prefix / "config.sh").read_text(), re.MULTILINE)[1]
    output_of(f"{sdk}/bin/x64/sgx_sign", "dump", "-enclave", hardware_image, "-dumpfile", tmp_path / "dump")
    fields = dict(re.findall(r"enclave_css\.body\.(\S+): (0x\w+)$", (tmp_path / "dump").read_text(), re.MULTILINE))
    debug = 2
    assert (int(fields["attributes.flags"], 16) & debug, int(fields["attribute_mask.flags"], 16) & debug) == (
        0,
        debug,
    )


def test_the_soft_image_exports_the_ecalls_of_the_edl_and_nothing_else(installation, pytestconfig):
    declared = re.findall(r"public \w+ (\w+)\(", (pytestconfig.rootpath / "enclaves/esp/esp.edl").read_text())
    exported = output_of(
        "nm", "--dynamic", "--defined-only", "--format=just-symbols", installation.images / "esp.soft.so"
    )
    assert sorted(exported.split()) == sorted(declared) != []
