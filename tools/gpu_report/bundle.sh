#!/usr/bin/env bash
# Collects the wheels that a GPU host with no network lacks; docs/gpu.md lists what it must have.
# Options after the folder go to `pip download`, as in --python-version 3.12.
set -eu
folder=${1:?usage: $0 FOLDER [--python-version X.Y] [--platform TAG]}
shift
if compgen -G "$folder/*.whl" >/dev/null; then
  echo "$0: $folder already holds wheels, and two versions of one would not install" >&2
  exit 1
fi
pip() { "${PYTHON:-python3}" -m pip "$@"; }

# These are pure Python, but not all are published as wheels.
pip wheel --no-deps --wheel-dir "$folder" onedl-mmcv onedl-mmdetection onedl-mmengine onedl-mmrotate
pip download --no-deps --only-binary :all: --dest "$folder" "$@" \
  addict faster-coco-eval imaug platformdirs pycocotools shapely termcolor terminaltables yapf
du -sh "$folder"
