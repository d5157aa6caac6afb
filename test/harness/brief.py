"""What `--brief` leaves out, where FastClick and the SDK would have each test run four times. A test still runs on
each driver: on miniclick with soft, and on FastClick with sgx-sim."""


def leaves_out(item, has_fastclick):
    """On a machine that has sgx-sim."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    driver, backend = given.get("driver"), given.get("backend")
    if item.get_closest_marker("same_on_each_backend"):
        return backend == "sgx-sim"
    return has_fastclick and (driver, backend) in (("miniclick", "sgx-sim"), ("fastclick", "soft"))
