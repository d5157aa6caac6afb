"""More tenants for a cloud's gateway: each on a VLAN, with the same private ranges and a scripted peer."""

import secrets
import socket
from itertools import count

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scapy.layers.inet import ICMP, IP

from enclavegw import values
from enclavegw.site.reader import read_site
from enclavegw.tenant import channel, keys, settings
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.measurement import measure
from enclavegw.tenant.policy import sign_policy
from enclavegw.wire.channel import MessageType
from harness.cloud import operator_tables
from harness.ike import Peer, Wire
from harness.testbed import OURS, TUNNEL, toml

SCRIPTED = "198.51.100.8"
SUITE = {"ike": "aes256gcm16-prfsha256-x25519", "esp": "aes256gcm16", "start": "respond", "liveness": 0}


class ScriptedTenant:
    def __init__(self, group, number):
        self.name, self.address, self._group = f"t{number}", f"198.51.100.{100 + number}", group
        self.key, self.shared_key = Ed25519PrivateKey.generate(), secrets.token_hex(32)
        self.table = {
            "public_key": values.spell_public_key(keys.raw(self.key.public_key())),
            "outside_address": self.address,
            "inside.vlan": number,
        }

    def provision(self, into=None):
        """Provisions as `enclavegw provision` does, but through the agent's socket."""
        cloud = self._group.cloud
        cloud.tenant.write_secret(self.name, self.shared_key.encode())
        tunnel = (
            TUNNEL
            | SUITE
            | {"psk_file": self.name, "local_id": OURS, "peer": SCRIPTED, "remote_id": TUNNEL["peer"]}
            | {"liveness": 0}  # the scripted peer answers no check
        )
        path = cloud.tenant.folder / f"{self.name}.toml"
        path.write_text(toml(operator_tables(**{self.name: self.table}) | {"tunnel.t": tunnel}))
        site, trust = read_site(path), self._group.trust

        def exchange(message):
            its = settings.for_gateway(site) if message.startswith(MessageType.RECORD) else None
            return channel.Reply(cloud.gateway.agent.to_enclave(message, its, (into or self).name))

        channel.provision(exchange, self.key, sign_policy(site, self.key, trust), trust)

    def peer(self, key=None):
        self._group.wire.gateway = self.address
        return Peer(self._group.wire, key=key or self.shared_key)

    def connect(self):
        peer = self.peer()
        self.to_gateway, self.from_gateway = peer.sas(peer.connect(), peer.nonces)
        self._numbers = count(1)

    def send(self, packet, to=None):
        encrypted = bytes(self.to_gateway.encrypt(packet, next(self._numbers)))
        self._group.esp.sendto(encrypted[20:], ((to or self).address, 0))

    def receive(self):
        encrypted = self._group.esp.recv(2000)
        assert IP(encrypted).src == self.address
        return IP(self.from_gateway.decrypt(encrypted))

    def answers_ping(self):
        self.send(IP(src="10.2.0.2", dst="10.1.0.1") / ICMP() / self.name)
        return bytes(self.receive()).endswith(self.name.encode())

    def status(self):
        return self._group.cloud.gateway.agent.request("status", tenant=self.name)

    def read(self, handler):
        with self._group.cloud.gateway.router() as router:
            return router.read_json(f"tenant_{self.name}/{handler}")


class TenantGroup:
    """Scripted tenants, added beside the cloud's own tenant, acme."""

    def __init__(self, cloud, members):
        self.cloud = cloud
        self.trust = Trust(measure(cloud.installation.images), None, accept_simulated=True)
        self.members = [ScriptedTenant(self, number) for number in range(1, members + 1)]
        cloud.peer.run(f"ip address add {SCRIPTED}/24 dev eth0")
        self.wire = Wire(cloud, SCRIPTED, port=0)  # strongSwan may have 500
        self.esp = cloud.peer.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_ESP)
        self.esp.bind((SCRIPTED, 0))
        self.write()

    def write(self):
        tenants = {"acme": self.cloud.tables["tenant.acme"]} | {one.name: one.table for one in self.members}
        (self.cloud.gateway.folder / "site.toml").write_text(toml(operator_tables(**tenants)))

    def apply(self):
        self.write()
        return self.cloud.gateway.enclavegw("apply", "site.toml", "--run-dir", "run")
