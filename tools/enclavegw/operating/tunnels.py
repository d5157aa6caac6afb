"""Connecting, disconnecting and rekeying a tunnel, and waiting to see how that ends."""

import difflib
import time
from collections.abc import Callable, Collection
from typing import Any

from enclavegw import Failure, one_line
from enclavegw.agent import AgentControl, AgentError, tenants_in

POLL_INTERVAL, DELETE_SECONDS = 0.02, 3.0  # seconds


def name_in(title: str) -> str:
    return title.rpartition("/")[2]


def matching(wanted: str, titles: Collection[str]) -> list[str]:
    """A title is NAME or TENANT/NAME. Case is ignored unless there is an exact match."""
    for normalise in (str, str.lower):
        found = [one for one in titles if normalise(wanted) in (normalise(one), normalise(one.partition("/")[2]))]
        if found:
            break
    return found


def choose(wanted: str, titles: list[str]) -> str:
    """Returns the title that the user means."""
    if len(found := matching(wanted, titles)) == 1:
        return found[0]
    if found:
        raise Failure(f"expected one of {one_line(', '.join(found))}")
    near = difflib.get_close_matches(wanted, titles, 1)
    advice = f"did you mean {near[0]}?" if near else f"there are {', '.join(titles) or 'none'}"
    raise Failure(one_line(f"there is no tunnel {wanted}; {advice}"))


def _places(agent: AgentControl, only: str | None) -> dict[str, tuple[str, str]]:
    """Returns each tunnel's tenant and name, by its title."""
    return {
        f"{tenant}/{name}".removeprefix("/"): (tenant, name)
        for tenant, its in tenants_in(agent.status(only)).items()
        for name in its["tunnels"]
    }


class Tunnel:
    def __init__(self, agent: AgentControl, wanted: str, timeout: float) -> None:
        places = _places(agent, name_in(wanted))
        if not matching(wanted, places):
            places = _places(agent, None)  # for the advice
        self.title = choose(wanted, list(places))
        self._agent, (self._tenant, self._name), self._timeout = agent, places[self.title], timeout

    def _status(self) -> Any:
        status = self._agent.request("status", tenant=self._tenant, tunnel=self._name)
        if self._name not in status["tunnels"] or not status["attached"]:
            cause = "it has been removed" if status["attached"] else "the agent has lost the router"
            raise Failure(f"{self.title}: {cause}")
        return status["tunnels"][self._name]

    def _request(self, command: str, **more: str) -> Any:
        """Sends a command to the agent, and returns the tunnel's status from before it."""
        before = self._status()
        try:
            self._agent.request(command, tenant=self._tenant, tunnel=self._name, **more)
        except AgentError as error:
            raise Failure(f"{self.title}: {error.reason}") from None
        return before

    def trace(self, first: int) -> tuple[list[tuple[float, str]], int]:
        """Returns the trace's lines from that number on, each with its time, and the number of the next line."""
        try:
            reply = self._agent.request("trace", tenant=self._tenant, tunnel=self._name, **{"from": str(first)})
        except AgentError as error:
            raise Failure(f"{self.title}: {error.reason}") from None
        return [(time.time() - line["age"], line["text"]) for line in reply["lines"]], reply["next"]

    def _wait_for(self, before: Any, done: Callable[[Any], bool], otherwise: str) -> Any:
        deadline = time.monotonic() + self._timeout
        while not done(now := self._status()):
            if now["errors"] > before["errors"]:
                raise Failure(f"{self.title}: {otherwise}: {one_line(now['last_error'], 1000)}")
            if time.monotonic() > deadline:
                raise Failure(f"{self.title}: {otherwise}: nothing came of it in {self._timeout:g} seconds")
            time.sleep(POLL_INTERVAL)
        return now

    def is_alive(self) -> bool:
        """Whether the tunnel is up and its peer answers a liveness check now."""
        began = time.monotonic()
        if self._request("probe")["state"] != "up":
            return False
        while (waited := time.monotonic() - began) < self._timeout and (now := self._status())["state"] == "up":
            if any(sa["children"] and sa["last_heard"] <= waited for sa in now["ike_sas"]):
                return True
            time.sleep(POLL_INTERVAL)
        return False

    def connect(self) -> str:
        is_alive = self.is_alive()
        before = self._request("connect")
        if is_alive:
            return f"{self.title}: up already"
        if self._agent.request("role")["role"] == "standby":
            return f"{self.title}: this machine is the standby, so it connects once it is the active one"
        if before["peer"] == "any":
            raise Failure(f"{self.title}: not connected: its peer has no address to call, and may now call us")
        if before["state"] == "up" and not self.is_alive():
            raise Failure(f"{self.title}: not connected: the peer has not answered in {self._timeout:g} seconds")
        now = self._wait_for(before, lambda it: it["state"] == "up", "not connected")
        suites = [child["suite"] for sa in now["ike_sas"] for child in sa["children"]]
        return f"{self.title}: up, with {suites[-1]}"

    def disconnect(self) -> str:
        self._request("disconnect")
        deadline = time.monotonic() + min(DELETE_SECONDS, self._timeout)
        while (waiting := self._status()["sessions"]) and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
        return f"{self.title}: disconnected" + (", though the peer has not answered" if waiting else "")

    def rekey(self, ike_sa: bool) -> str:
        """Returns when new SAs are sending in place of all the old ones."""

        def spis(status: Any) -> set[object]:
            sending = (child for sa in status["ike_sas"] for child in sa["children"] if child["sending"])
            return {one["spi"] for one in (status["ike_sas"] if ike_sa else sending)}

        kind = "ike" if ike_sa else "child"
        before = self._request("rekey", sa=kind)

        def done(now: Any) -> bool:
            rekeyed = now["state"] == "up" and now[f"{kind}_rekeys"] > before[f"{kind}_rekeys"]
            return rekeyed and spis(now).isdisjoint(spis(before))

        self._wait_for(before, done, "not rekeyed")
        return f"{self.title}: the {'IKE SA is' if ike_sa else 'Child SAs are'} rekeyed"
