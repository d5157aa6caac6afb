"""The demo of manual keys and hot-swap."""

from functools import partial

from enclavegw.installation import Driver, Installation
from enclavegw_demos.steps import carry_iperf3, say, step, swap_in_mid_stream
from enclavegw_lab.manual_sites import two_sites
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.traffic import PingStream, ping

TOPOLOGY = "10.1.0.2 -- gateway 192.0.2.1 == ESP == gateway 192.0.2.2 -- 10.2.0.2"


def run(installation: Installation, driver: Driver, backend: str) -> None:
    graph = (installation.configs / "gateway.click").read_text()
    with Lab() as lab:
        step("Making four network namespaces")
        left, right = two_sites(lab)
        say(TOPOLOGY)

        step(f"Starting two gateways from gateway.click, on {driver.name} and DPDK, with fresh keys")
        gateway = lab.enter_context(left.start(driver, backend, graph, right)).control
        lab.enter_context(right.start(driver, backend, graph, left))
        running = left.with_keys(graph, right)
        say(f"backend {gateway.read('esp.backend')}: {gateway.read('esp.protection')}")

        step("Pinging through the tunnel")
        say(ping(left.host, right.host_address, 5))

        step("Hot-swapping the first gateway's graph during 1000 pings")
        stream = PingStream(left.host, right.host_address, 1000, 0.002)
        swap_in_mid_stream(gateway, running, "during_ping")
        say(stream.finish())

        step("Hot-swapping it again during 4 seconds of iperf3")
        carry_iperf3(
            left.host,
            right.host,
            right.host_address,
            partial(swap_in_mid_stream, gateway, running, "during_iperf3"),
        )

        step("Reading the first gateway's handlers")
        for sa in gateway.read_json("esp.sas"):
            say(
                f"SA {sa['spi']:#x} {sa['direction']:3} {sa['suite']}: {sa['packets']} packets, {sa['bytes']} bytes"
            )
        for name in ("encap", "decap"):
            count, ecalls, drops = (gateway.read(f"{name}.{handler}") for handler in ("count", "ecalls", "drops"))
            say(f"{name}: {count} packets in {ecalls} ECalls, {drops} dropped")

        step("Stopping the gateways and removing the namespaces")
    print("\nThe demo passed.")
