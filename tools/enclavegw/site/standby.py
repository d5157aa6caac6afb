"""Reads [standby], and works out which addresses move between the two machines."""

from collections.abc import Iterable, Sequence

from enclavegw.site import schema
from enclavegw.site.model import Standby
from enclavegw.site.network import Kernel, Network, Ports
from enclavegw.site.table import Table
from enclavegw.values import IPAddress


def shared_addresses(pair: Standby, networks: Iterable[Network]) -> dict[IPAddress, str]:
    """Gives each with its interface, where the site file names one."""
    shared: dict[IPAddress, str] = {}
    for network in networks:
        shared |= dict.fromkeys(network.listen, "")
        if network.inside_address:
            shared[network.inside_address.ip] = network.inside_interface if isinstance(network, Kernel) else ""
    return dict.fromkeys(pair.addresses, "") | shared


def read(root: Table, networks: Sequence[Network]) -> Standby:
    """`networks` has the machine's, and then each tenant's."""
    table = root.table("standby").declared(schema.STANDBY)
    pair = table.build(Standby)
    if [one.version for one in pair.machines] != [4, 4]:
        table.fail("machines", "expected two different IPv4 addresses")
    if isinstance(networks[0], Ports) and pair.addresses:
        table.fail("addresses", "it is for kernel mode; in port mode, the addresses of the ports move")
    if not all(network.listen for network in (networks[1:] if "provisioning" in root else networks)):
        table.fail(None, "a standby pair needs `listen` under [kernel], with the shared address that peers call")
    if both := set(pair.machines) & shared_addresses(pair, networks).keys():
        table.fail("machines", f"expected each machine's own address; {both.pop()} moves between them")
    return pair
