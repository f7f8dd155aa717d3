#!/usr/bin/env bash
# Tests on GPUS ranks under torchrun. Reads NNODES, NODE_RANK, PORT and MASTER_ADDR.
set -eu
[ $# -ge 3 ] || { echo "usage: $0 CONFIG CHECKPOINT GPUS [options of gmiou test]" >&2; exit 2; }
. "$(dirname "$0")/python.sh"
exec "$PYTHON" -m gmiou_mmrotate test "$1" "$2" --gpus "$3" "${@:4}"
