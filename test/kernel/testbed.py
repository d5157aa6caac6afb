"""A testbed for one case, linked to the guest that all cases share."""

import re
import threading
from contextlib import contextmanager

from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST
from harness.testbed import SiteTestbed


class GuestLab(Lab):
    """A lab in the guest's user namespace, so that a link can join the two."""

    def __init__(self, guest):
        super().__init__()
        self._first = guest.namespace


class GuestTestbed(SiteTestbed):
    def __init__(self, lab, installation, backend, guest, daemon):
        super().__init__(lab, installation, installation.driver(), backend)
        self.guest, self.daemon = guest, daemon
        lab.link(self.gateway_namespace, "eth0", guest.namespace, "gateway")
        lab.callback(guest.namespace.run, "ip link delete gateway")
        guest.namespace.run("ip link set gateway master switch")

    def join(self):
        """It is joined from the start."""

    def logs(self):
        return f"{self.gateway.log[-4000:]}\n{self.daemon.log[-6000:]}"

    def spi(self):
        """Returns the SPI of the SA on which the gateway receives."""
        (child,) = self.children()
        return child["spi"]

    def rekey(self, who, sa):
        """Returns once the old SA is gone, and the kernel is sending on the Child SA that is left."""
        counter = f"{sa}_rekeys"
        before = self.status()[counter]
        if who == "enclavegw":
            self.gateway.agent.request("rekey", tunnel="t", sa=sa)
        else:
            self.daemon.rekey(sa)

        def done():
            status = self.status()
            return status[counter] > before and [len(sa["children"]) for sa in status["ike_sas"]] == [1]

        self.wait(done, f"{who}'s rekey of the {sa} SA")
        self.wait(lambda: any(sa.spi == self.spi() and sa.packets for sa in self.guest.states()), "its use")

    @contextmanager
    def pinging(self):
        """Gives a list that holds, afterwards, the pings lost. Ping's summary would count the one in flight."""
        ping, answers, lost = self.host.start(f"ping -n -c 12000 -i 0.01 {FAR_HOST}"), [], []

        def read():
            for line in ping.stdout:
                answers.extend(map(int, re.findall(r"bytes from .* icmp_seq=(\d+)", line)))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            self.wait(lambda: answers, "the first answer")
            yield lost
            last = max(answers) + 20
            self.wait(lambda: max(answers) >= last + 20, "more answers")
        finally:
            ping.terminate()
            reader.join()
        assert len(answers) == len(set(answers)), "a ping was answered twice"
        lost += sorted(set(range(1, last + 1)) - set(answers))
