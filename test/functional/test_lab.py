"""The namespaces that the demos run in."""

from enclavegw_lab.traffic import reaches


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
    assert reaches(early, "192.0.2.200")
    join(1)
    assert reaches(early, "192.0.2.200")
