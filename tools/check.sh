#!/usr/bin/env bash
# Sets up .venv if need be, then lints, checks types and runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
bash tools/setup.sh dev
export PATH="$PWD/.venv/bin:$PATH"

ruff check .
ruff format --check .
mypy
lint-imports
OMP_NUM_THREADS=1 exec pytest -n 2 "$@"
