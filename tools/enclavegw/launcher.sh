#!/bin/sh
# Runs the enclavegw tool of the tree that this file is in, built or installed.
prefix=$(dirname "$(dirname "$(readlink -f "$0")")")
python=$prefix/venv/bin/python
[ -x "$python" ] || python=/usr/bin/python3  # with the system's packages
PYTHONPATH=$prefix/lib/enclavegw/python exec "$python" -B -P -m enclavegw "$@"
