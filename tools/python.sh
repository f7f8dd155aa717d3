# Sourced by the launch scripts. Chooses PYTHON: the caller's, if it has MMEngine, or else the one
# that tools/setup.sh made.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}"
if [ -z "${PYTHON:-}" ]; then
  PYTHON=$(command -v python || command -v python3)
  has_stack='import importlib.util as u, sys; sys.exit(not u.find_spec("mmengine"))'
  if [ -x "$root/.venv/bin/python" ] && ! "$PYTHON" -c "$has_stack"; then
    PYTHON="$root/.venv/bin/python"
  fi
fi
