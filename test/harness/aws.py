"""Files in the forms in which AWS hands out a VPN connection, with made-up values and few lines."""

import json

from harness.testbed import KEY, THEIRS

PUBLIC, SECOND_PEER = "203.0.113.1", "198.51.100.8"
TUNNELS = {1: (THEIRS, KEY), 2: (SECOND_PEER, f"0s{KEY[::-1]}")}  # the second key only looks like base64


def _text(tunnel):
    parts = (f"\nIPSec Tunnel #{number}\n=====\n{tunnel(number, *one)}" for number, one in TUNNELS.items())
    return "A connection for tests\nYour VPN Connection ID\t\t : vpn-0123\n" + "".join(parts)


def generic(bgp=False):
    return _text(
        lambda number, peer, key: (
            f"  - IKE version     : IKEv1\n  - Pre-Shared Key  : {key} \n  - Lifetime   : 27000 seconds\n"
            "  - Diffie-Hellman : Group 2\n\n  - Lifetime   : 3000 seconds\n  - Mode  : tunnel\n"
            "  - DPD Interval : 15\n"
            f"Outside IP Addresses:\n  - Customer Gateway \t: {PUBLIC} \n  - Virtual Private Gateway\t: {peer}\n"
            f"Inside IP Addresses\n  - Customer Gateway \t: 169.254.{number}.2/30\n"
            f"  - Virtual Private Gateway : 169.254.{number}.1/30\n"
            + bgp
            * (
                "  - Customer Gateway ASN\t : 65010\n  - Virtual Private  Gateway ASN : 64520\n"
                f"  - Neighbor IP Address : 169.254.{number}.1\n"
            )
        )
    )


def strongswan():
    return _text(
        lambda number, peer, key: (
            f"conn Tunnel{number}\n\tleftid={PUBLIC}\n\tright={peer}\n\tkeyexchange=ikev1\n"
            "\tike=aes128-sha1-modp1024\n\tikelifetime=450m\n\tlifetime=50m\n\tdpddelay=15s\n\n"
            f'4) The key:\n{PUBLIC} {peer} : PSK "{key}"\n\n'
            f"sudo ip addr add 169.254.{number}.2/30 remote 169.254.{number}.1/30 dev Tunnel{number}\n"
        )
    )


def xml(bgp=False):
    def end(tag, outside, inside, asn):
        return (
            f"<{tag}><tunnel_outside_address><ip_address>{outside}</ip_address></tunnel_outside_address>\n"
            f"<tunnel_inside_address><ip_address>{inside}</ip_address><network_cidr>30</network_cidr>"
            f"</tunnel_inside_address>{f'<bgp><asn>{asn}</asn></bgp>' * bgp}</{tag}>\n"
        )

    tunnels = (
        "<ipsec_tunnel>\n"
        + end("customer_gateway", PUBLIC, f"169.254.{number}.2", 65010)
        + end("vpn_gateway", peer, f"169.254.{number}.1", 64520)
        + f"<ike><lifetime>27000</lifetime><pre_shared_key>{key}</pre_shared_key></ike>\n"
        "<ipsec><lifetime>3000</lifetime><dead_peer_detection><interval>15</interval></dead_peer_detection></ipsec>\n"
        "</ipsec_tunnel>\n"
        for number, (peer, key) in TUNNELS.items()
    )
    head = '<?xml version="1.0" encoding="UTF-8"?>'
    return f'{head}\n<vpn_connection id="vpn-0123">\n{"".join(tunnels)}</vpn_connection>\n'


def described(bgp=False, count=1):
    return json.dumps({"VpnConnections": [{"CustomerGatewayConfiguration": xml(bgp)}] * count}, indent=4)
