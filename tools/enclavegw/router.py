"""A running Click router, on either driver, with its control socket."""

import os

from enclavegw.installation import Driver


def router_environment(driver: Driver, backend: str | None) -> dict[str, str]:
    chosen = {"ENCLAVEGW_BACKEND": backend} if backend else {}
    return {**os.environ, "CLICKPATH": str(driver.package_folder), **chosen}
