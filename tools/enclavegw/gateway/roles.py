"""Tells a router and its agent what they may do, where another gateway may have the same addresses."""

import json
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Any

from enclavegw.agent import AgentControl
from enclavegw.control import RouterControl
from enclavegw.run_folder import AGENT_SOCKET, ROUTER_SOCKET

ANSWER_SECONDS = 10

Peers = dict[str, dict[str, Any]]  # by tenant and tunnel, as the agent's command `peers` gives them


class Role(StrEnum):
    """docs/agent.md describes them."""

    ACTIVE = "active"
    STANDBY = "standby"
    TAKING_OVER = "taking_over"
    HANDING_OVER = "handing_over"


def peers_in(listing: dict[str, Any]) -> Peers:
    return {tenant: its["tunnels"] for tenant, its in listing.items()}


class RoleControl:
    """Its methods raise OSError while the router or the agent is not there."""

    def __init__(self, folder: Path, in_port_mode: bool) -> None:
        self.agent = AgentControl(folder / AGENT_SOCKET, ANSWER_SECONDS)
        self._router_socket, self._in_port_mode = folder / ROUTER_SOCKET, in_port_mode

    def router(self) -> closing[RouterControl]:
        return closing(RouterControl(self._router_socket, ANSWER_SECONDS))

    def set(self, role: Role, peers: Peers | None = None) -> None:
        """To repeat a role only announces the ports' addresses again."""
        if self._in_port_mode:
            self._set_ports(role == Role.STANDBY)
        self.agent.request("role", role=role, peers=json.dumps(peers or {}))

    def _set_ports(self, standby: bool) -> None:
        with self.router() as router:
            classes = router.classes()
            for port in [name for name, its in classes.items() if its == "ToDPDKPort"][:1]:
                router.write(f"{port}.standby", str(standby).lower())
            for resolver in (name for name, its in classes.items() if its == "ARPResolver" and not standby):
                router.write(f"{resolver}.announce")
