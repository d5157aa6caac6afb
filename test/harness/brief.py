"""What `--brief` leaves out, where FastClick and the SDK would have each test run four times. A test still runs on
each driver: on miniclick with soft, and on FastClick with sgx-sim."""

# These add least on sgx-sim, so they have soft alone: the protocol's long lists of cases, and the agent's machines.
LISTS = {
    "test_algorithms",
    "test_arguments",
    "test_endurance",
    "test_headers",
    "test_mtu",
    "test_scripted_peer",
    "test_selectors",
}
MACHINES = {"Collision", "Lifecycle", "Negotiation", "*Endpoints", "*Backups*", "ManyTenants"}


def leaves_out(item, has_fastclick):
    """On a machine that has sgx-sim."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    driver, backend = given.get("driver"), given.get("backend")
    if item.path.stem in LISTS or (item.path.stem == "test_unit" and given.get("suite") in MACHINES):
        return backend == "sgx-sim"
    return has_fastclick and (driver, backend) in (("miniclick", "sgx-sim"), ("fastclick", "soft"))
