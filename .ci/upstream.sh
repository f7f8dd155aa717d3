#!/usr/bin/env bash
# Adds the plugin to upstream's last MMRotate, on mmcv's compiled ops, and runs tests/upstream.
set -euo pipefail
cd "$(dirname "$0")/.."
env="$PWD/.venv-upstream"
pip() { "$env/bin/python" -m pip "$@"; }

if ! cmp -s .ci/upstream.sh "$env/built-by.sh"; then
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "$0: compiled mmcv comes from conda-forge: install micromamba, mamba or conda" >&2
    exit 1
  }
  rm -rf "$env"
  "$conda" create --yes --quiet --prefix "$env" --override-channels --channel conda-forge \
    python=3.11 'mmcv=2.0.1=cpu*' mmengine=0.10.7 torchvision=0.15 'numpy<2' 'setuptools<80' pip
  # pip knows conda-forge's mmengine as mmengine-lite, and would report it missing.
  pip install --quiet --no-warn-conflicts mmdet==3.0.0 mmrotate==1.0.0rc1 'numpy<2' \
    opencv-python==4.11.0.86 hypothesis pytest
  # Over the usual build, so that no libGL is needed.
  pip install --quiet --no-deps opencv-python-headless==4.11.0.86
  # The release lacks this correction from MMRotate's 1.x branch, which Python 3.10 needs.
  sed -i 's/^from collections import Sequence/from collections.abc import Sequence/' \
    "$env"/lib/python3.11/site-packages/mmrotate/models/detectors/refine_single_stage.py
  cp .ci/upstream.sh "$env/built-by.sh"
fi

others() { pip list --format=freeze --exclude gmiou_mmrotate | sort; }
before=$(others)
pip install --quiet --no-warn-conflicts .
if changed=$(grep -vxFf <(others) <<<"$before"); then
  echo "$0: installing the plugin replaced or removed:" $changed >&2
  exit 1
fi

# With the checkout off the path, it is the installed package that runs.
OMP_NUM_THREADS=1 "$env/bin/pytest" -o pythonpath= tests/upstream "$@"
