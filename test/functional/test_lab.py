"""The namespaces that the demos run in, and the pings that they send."""

import pytest

from enclavegw import Failure
from enclavegw_lab.traffic import PingStream, ping


def test_a_switch_stays_in_reach_when_another_machine_joins(lab):
    switch = lab.namespace()
    switch.add_switch("192.0.2.200/24")

    def join(number):
        lab.link(machine := lab.namespace(), "eth0", switch, f"port{number}")
        switch.run(f"ip link set port{number} address 02:00:00:00:00:0{number} master switch")
        machine.run(f"ip address add 192.0.2.{number}/24 dev eth0")
        return machine

    join(2)
    early = join(3)
    assert ping(early, "192.0.2.200")
    join(1)
    assert ping(early, "192.0.2.200")


@pytest.fixture
def two_machines(lab):
    machines = lab.namespace(), lab.namespace()
    lab.link(machines[0], "eth0", machines[1], "eth0")
    for number, machine in enumerate(machines, 1):
        machine.run(f"ip address add 192.0.2.{number}/24 dev eth0")
    return machines


def test_an_answer_that_is_late_is_not_lost(two_machines):
    near, far = two_machines
    far.run("tc qdisc add dev eth0 root tbf rate 100kbit burst 2000 limit 1mb")  # only the first answer is prompt
    assert "2 of 2" in PingStream(near, "-s 1400 192.0.2.2", 2, 0.01).finish()
    assert "2 of 2" in ping(near, "-s 1400 192.0.2.2", 2)


@pytest.mark.parametrize("number", [1, 3, 5])
def test_later_answers_do_not_make_up_for_one_that_is_lost(two_machines, number):
    near, far = two_machines
    rule = f"icmp sequence {number} drop"
    far.run("nft -f -", f"table ip cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")
    with pytest.raises(Failure, match=f"1 of 5, and number {number} first"):
        PingStream(near, "192.0.2.2", 5, 0.01).finish()
