"""The first steps of the demos that run in a cloud."""

from enclavegw_demos.steps import quote, say, step
from enclavegw_demos.strongswan import TUNNEL, swanctl_conf
from enclavegw_lab.cloud import Cloud


def start_cloud(cloud: Cloud, sample: str, more: str = "") -> str:
    """Starts strongSwan, the gateway and the endpoints. Returns the tenant's site file: the sample with the
    tenant's key in it, followed by `more`."""
    step("The tenant makes its keys, and gives the operator the public one")
    tenant = cloud.tenant
    public_key = tenant.enclavegw("keygen", "tenant.key").strip()
    tenant.enclavegw("keygen", "--psk", f"{TUNNEL}.psk")
    say(public_key)
    operators, site = (
        (cloud.installation.configs / name).read_text().replace("ed25519:" + "0" * 64, public_key)
        for name in ("operator.toml", sample)
    )
    site += more
    key = (tenant.folder / f"{TUNNEL}.psk").read_text().strip()
    cloud.start_charon(swanctl_conf(key, "198.51.100.1", "10.1.0.0/24"))

    step(f"Running `up` on the gateway and `endpoint` on each VM, on {cloud.driver.name}; `up` gets no secret")
    (cloud.gateway.folder / "site.toml").write_text(operators)
    cloud.gateway.serve("up", "site.toml")
    quote(cloud.gateway.log)
    for name, vm in cloud.vms.items():
        (vm.folder / "site.toml").write_text(site)
        tenant.enclavegw("keygen", "--psk", f"{name}.token")
        vm.write_secret(f"{name}.token", (tenant.folder / f"{name}.token").read_bytes())
        vm.serve("endpoint", "site.toml", name)
    return site
