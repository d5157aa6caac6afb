"""Runs one demo. `enclavegw demo` has chosen the driver and the backend, and has the help for users."""

import argparse
import sys

from enclavegw import cli
from enclavegw.commands import options
from enclavegw_demos import clients, forwarding, inspection, manual, standby, strongswan, unmodified

DEMOS = {
    "strongswan": strongswan.run,
    "forwarding": forwarding.run,
    "inspect": inspection.run,
    "clients": clients.run,
    "unmodified": unmodified.run,
    "standby": standby.run,
    "manual": manual.run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="enclavegw_demos", description=__doc__)
    parser.add_argument("name", choices=DEMOS)
    parser.add_argument("driver")
    parser.add_argument("backend")
    parser.set_defaults(run=lambda arguments: DEMOS[arguments.name](*options.driver_and_backend(arguments)))
    sys.exit(cli.execute(parser.parse_args()))
