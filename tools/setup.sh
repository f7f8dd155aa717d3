#!/usr/bin/env bash
# Installs this checkout into its .venv, with the given extras (default: stack). Does nothing if
# pyproject.toml is as it was last time. PYTHON chooses the interpreter of a new .venv.
set -eu
cd "$(dirname "$0")/.."
extras=${1:-stack}
installed=".venv/installed-$extras.toml"
cmp -s pyproject.toml "$installed" && exit

if [ ! -x .venv/bin/pip ]; then
  python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || {
    echo "$0: Python 3.10 or later is needed: name one, as in PYTHON=python3.11" >&2
    exit 1
  }
  "$python" -m venv --upgrade-deps .venv
fi
.venv/bin/pip install --editable ".[$extras]"

# OpenCV's usual build needs libGL, which a bare server lacks. The headless build has the same
# file names, so installed last it is the one that loads.
if ! .venv/bin/python -c 'import cv2' 2>/dev/null; then
  version=$(.venv/bin/pip show opencv-python | sed -n 's/^Version: //p')
  .venv/bin/pip install --force-reinstall --no-deps "opencv-python-headless==$version"
fi
cp pyproject.toml "$installed"
