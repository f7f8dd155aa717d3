#!/usr/bin/env bash
# Sets up .venv if need be, then runs `gmiou demo` with these arguments.
set -eu
tools=$(dirname "$0")
bash "$tools/setup.sh" stack
exec "$tools/../.venv/bin/gmiou" demo "$@"
