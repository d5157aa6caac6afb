#!/bin/sh
# Runs the enclavegw tool of the tree that this file is in, built or installed.
prefix=$(dirname "$(dirname "$(readlink -f "$0")")")
python=$prefix/venv/bin/python
[ -x "$python" ] || python=python3
PYTHONPATH=$prefix/lib/enclavegw/python exec "$python" -B -P -m enclavegw "$@"
