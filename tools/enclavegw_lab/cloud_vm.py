"""A rented VM as it comes: one NIC, a private address behind a 1:1 NAT, offloads on and forwarding off."""

from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST

VM_ADDRESS, PUBLIC_ADDRESS = "10.1.1.10", "203.0.113.1"
TOPOLOGY = f"""\
host 10.1.0.2 ---------- the cloud's router, a 1:1 NAT ==== strongSwan 198.51.100.7 -- {FAR_HOST}
gateway {VM_ADDRESS} ====/ with {PUBLIC_ADDRESS} for the gateway"""
NAT = f"""
table ip nat {{
    chain arriving {{ type nat hook prerouting priority dstnat; ip daddr {PUBLIC_ADDRESS} dnat to {VM_ADDRESS}; }}
    chain leaving {{
        type nat hook postrouting priority srcnat
        oifname "internet*" ip saddr {VM_ADDRESS} snat to {PUBLIC_ADDRESS}
    }}
}}
table ip source_check {{
    chain forward {{
        type filter hook forward priority filter
        iifname vm ip saddr != {VM_ADDRESS} drop
        oifname vm ip daddr != {VM_ADDRESS} drop
    }}
}}
"""

# What the cloud's console does, as commands for its router.
TURN_OFF_SOURCE_CHECK = "nft delete table ip source_check"
ROUTE_THROUGH_VM = f"ip route add 10.2.0.0/16 via {VM_ADDRESS} table 100"


class CloudVm:
    """The host's subnet has a route table of its own, as in a cloud."""

    def __init__(self, lab: Lab) -> None:
        self.host, self.vm, self.router, self.peer = (lab.namespace() for _ in range(4))
        for namespace, address, link, router in (
            (self.host, "10.1.0.2", "hosts", "10.1.0.1"),
            (self.vm, VM_ADDRESS, "vm", "10.1.1.1"),
            (self.peer, "198.51.100.7", "internet", "198.51.100.254"),
        ):
            lab.link(namespace, "eth0", self.router, link)
            self.router.run(f"ip address add {router}/24 dev {link}")
            namespace.ip("link set lo up", f"address add {address}/24 dev eth0", f"route add default via {router}")
        self.peer.run(f"ip address add {FAR_HOST}/32 dev lo")
        self.vm.run("sysctl --quiet net.ipv4.ip_forward=0")  # a new namespace has the setting of its host
        self.router.run("sysctl --quiet net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=0")
        self.router.ip("route add default via 198.51.100.7", "rule add iif hosts lookup 100")
        self.router.run("nft --file -", NAT)
