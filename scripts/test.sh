#!/usr/bin/env bash
# Install what the tests need, and run them in parallel:  test.sh [--all] [PYTEST ARGUMENT...]
# With no argument it runs the quick tests. --all adds the slow ones: real engines, clusters and long nights.
# Those whose Docker, engine or browser is absent are skipped, and listed.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
scripts/setup.sh test

# Tests spend much of their time waiting for launches, so there are more processes than cores.
cores=$(nproc)
parallel=(--numprocesses "$((cores > 14 ? 16 : cores + 2))" --dist loadgroup)
if [ $# -eq 0 ]; then
  set -- "${parallel[@]}" -m "not (engine or cluster or slow)"
elif [ "$1" = --all ]; then
  set -- "${parallel[@]}" "${@:2}"
fi
exec .venv/bin/python -m pytest "$@"
