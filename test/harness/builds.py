"""Further builds, for upgrades."""

import shutil
import subprocess

from enclavegw.tenant import measurement


def another_build(installation, folder):
    """Returns the prefix of a copy of the build, whose enclaves for `soft` have other measurements."""
    for name in ("bin", "lib/enclavegw/python"):
        shutil.copytree(installation.prefix / name, folder / name)
    for name in ("venv", "share"):
        (folder / name).symlink_to(installation.prefix / name)
    for path in [*installation.images.iterdir(), *installation.prefix.glob("lib/enclavegw.?o")]:
        copy = folder / path.relative_to(installation.prefix)
        if path.name.endswith(".soft.so"):
            before, note, after = path.read_bytes().partition(measurement.BUILD_ID_NOTE)
            copy.write_bytes(before + note + after[:20][::-1] + after[20:])
        elif path.suffix in (".uo", ".mo"):
            shutil.copy(path, copy)
        elif not copy.exists():
            copy.symlink_to(path)
    old, new = (measurement.measure(one / "lib/enclavegw") for one in (installation.prefix, folder))
    assert all(old["soft", name] != new["soft", name] for name in ("ike", "esp"))
    return folder


def start_upgrade(gateway, prefix, *options):
    command = [*gateway.namespace.wrapper, prefix / "bin/enclavegw", "upgrade", "--run-dir", gateway.run_folder]
    return subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def upgrade(gateway, prefix, *options, status=0):
    """Returns what the command prints."""
    with start_upgrade(gateway, prefix, *options) as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == status, output + gateway.log[-4000:]
    return output
