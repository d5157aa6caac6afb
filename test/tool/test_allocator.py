"""A command that stays gives back the memory that its threads have freed."""

import subprocess
import sys

from harness.guides import ROOT

PROGRAM = """
import re, sys, threading
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from enclavegw import cli

def allocated():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

def serve(_):
    all_started.wait()
    for _ in range(2):
        len(b"x" * (8 << 20))

def run(_):
    before = allocated()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
        print(allocated() - before)

all_started = threading.Barrier(8)
sys.exit(cli.execute(Namespace(run=run, command="test", long_running=True)))
"""


def test_threads_do_not_keep_the_memory_of_their_largest_request():
    kept = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT / "tools", timeout=60)
    assert int(kept) < 4  # MB
