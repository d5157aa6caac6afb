"""Whether this machine has a core for each of a gateway's threads and workers."""

import os
from collections.abc import Iterator

from enclavegw.operating.finding import Finding, warning
from enclavegw.site.model import Host


def check_cores(host: Host) -> Iterator[Finding]:
    cores = len(os.sched_getaffinity(0))
    if host.workers >= cores:
        text = f"router.workers: with the router they need {host.workers + 1} cores, and there are {cores}"
        yield warning("cores", text, "lower workers, or add cores")
    if host.threads > cores:
        text = f"router.threads: they need {host.threads} cores, and there are {cores}"
        yield warning("cores", text, "lower threads, or add cores")
