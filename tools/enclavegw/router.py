"""The command line and the environment with which a Click router is started, on either driver."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enclavegw.installation import Driver
from enclavegw.processes import Launch
from enclavegw.run_folder import ROUTER_SOCKET


def router_environment(driver: Driver, backend: str | None = None, folder: Path | None = None) -> dict[str, str]:
    variables = {"CLICKPATH": driver.package_folder, "ENCLAVEGW_BACKEND": backend, "RUNTIME_DIRECTORY": folder}
    return os.environ | {name: str(value) for name, value in variables.items() if value}


@dataclass(frozen=True)
class RouterSetup:
    graph_file: str
    graph: str
    options: Sequence[str] = ()  # for the driver, such as DPDK's
    defines: Sequence[str] = ()  # each is NAME=value
    files: Mapping[str, bytes] = field(default_factory=dict)  # that the graph reads
    standby: bool = False
    handover: Sequence[tuple[int, int, str]] = ()  # from the old router: each descriptor, its link and its name
    descriptors: Sequence[int] = ()  # that the graph names

    def launch(self, driver: Driver, environment: Mapping[str, str]) -> Launch:
        """The router accepts hot-swaps, and has its ControlSocket in its folder."""
        command = [str(driver.program), *self.options, "-R", "-u", ROUTER_SOCKET, self.graph_file, *self.defines]
        variables = {
            "ENCLAVEGW_STANDBY": "1" * self.standby,
            "ENCLAVEGW_HANDOVER": "\n".join(" ".join(map(str, one)) for one in self.handover),
        }
        return Launch(
            command,
            {**environment, **{name: value for name, value in variables.items() if value}},
            {**self.files, self.graph_file: self.graph.encode()},
            [*self.descriptors, *(descriptor for one in self.handover for descriptor in one[:2])],
        )
