"""A cloud whose tunnel has a chain: a firewall, and then an IDS."""

SIGNATURE = 'drop udp any any -> any any (content:"attack"; sid:1;)'


def add_function(cloud, name, kind, text, **more):
    (cloud.tenant.folder / f"{name}.rules").write_text(text)
    cloud.tables[f"function.{name}"] = {"kind": kind, "rules": f"{name}.rules", **more}


def connect_with_chain(cloud, firewall="default allow", **tunnel):
    add_function(cloud, "edge", "firewall", firewall)
    add_function(cloud, "snort", "ids", SIGNATURE)
    cloud.connect(action="relay", chain=["edge", "snort"], **tunnel)
    echo = cloud.echo("vm1")
    echo.wait()
    return echo
