"""Clients of a gateway that is a standby pair, under [gateway.NAME] in the tenant's file."""

from enclavegw.processes import stop, wait_until
from enclavegw_lab.client_network import ADMISSION, INTRANET
from enclavegw_lab.machines import Machine
from enclavegw_lab.traffic import reaches
from harness.client_testbed import application
from harness.cloud import in_gateway
from harness.second_machine import SECOND_PORT, add_machine
from harness.testbed import toml


def test_a_client_accepts_the_other_machine_after_the_first_has_restarted(open_client_testbed):
    testbed = open_client_testbed()
    operators = {name: keys for name, keys in testbed.tables.items() if name != "clients"}
    testbed.start_gateway(toml(operators))
    second = add_machine(testbed)
    testbed.lab.link(second.namespace, "eth0", testbed.switch, "standby")  # not yet on the switch
    testbed.lab.link(second.namespace, "eth1", testbed.firewall, "standby")
    (second.folder / "site.toml").write_text(toml(operators | {"provisioning": {"address": SECOND_PORT}}))
    second.serve("up", "site.toml")

    machines = ["198.51.100.2", SECOND_PORT]
    pair = {"standby": {"machines": machines}, "provisioning": {"address": machines}}
    testbed.tables = in_gateway("east", operators | pair | {"clients": {"admission": ADMISSION}})
    testbed.tables["application.one"] = application("tun", 1, lease="4s", chain="edge")
    testbed.firewall_rules("allow icmp\nallow udp\n")
    assert testbed.publish().count("provisioned with") == 2
    watch = testbed.lab.enter_context(Machine(testbed.installation, testbed.switch))
    watch.launch("provision", str(testbed.tenant.folder / "site.toml"), "--accept-simulated", "--watch")
    wait_until(lambda: watch.log.count("provisioned with") == 2, "the watch", timeout=30)
    testbed.gateway.agent.request("destroy")  # a new version for this machine alone would shut the other out
    watch.await_log("machine 1: provisioned", "the first machine's new enclave", 1)
    stop(watch.process)

    testbed.start_admission()
    client = testbed.client(testbed.machine(), "a.token").start()
    wait_until(lambda: reaches(client.namespace, INTRANET), "the client's traffic")
    stop(testbed.gateway.process)
    testbed.switch.ip("link set standby master switch")
    testbed.firewall.ip(
        "address flush dev eth0", "address add 10.1.0.254/24 dev standby", "route add 10.8.0.0/16 via 10.1.0.1"
    )
    client.namespace.ip("neighbour flush all")
    wait_until(lambda: reaches(client.namespace, INTRANET), "traffic through the second machine", timeout=60)
    assert client.log.count("admitted as") == 1
