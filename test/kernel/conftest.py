"""These tests need QEMU and minutes, so they run only when named, as by `make interop-kernel`."""

from pathlib import Path

import pytest

from enclavegw_lab.namespaces import Lab
from kernel.guest import Guest


def pytest_ignore_collect(config):
    named = (config.invocation_params.dir / argument.partition("::")[0] for argument in config.args)
    return None if any(path.resolve().is_relative_to(Path(__file__).resolve().parent) for path in named) else True


@pytest.fixture(scope="session")
def guest(installation, tmp_path_factory):
    if not (installation.prefix / "guest/versions").exists():
        pytest.fail("the guest's kernel is not unpacked; run make interop-kernel")
    with Lab() as lab:
        yield Guest(lab, installation, tmp_path_factory.mktemp("guest"))
