#!/usr/bin/env bash
# Trains on GPUS ranks under torchrun. Reads NNODES, NODE_RANK, PORT and MASTER_ADDR.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 CONFIG GPUS [options of gmiou train]" >&2; exit 2; }
. "$(dirname "$0")/python.sh"
exec "$PYTHON" -m gmiou_mmrotate train "$1" --gpus "$2" "${@:3}"
