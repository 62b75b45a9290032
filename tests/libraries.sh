#!/usr/bin/env bash
# Runs a command with an interpreter that has zae-limiter 0.17.0 in $ZAE_LIMITER, and one that has
# 0.16.0 in $ZAE_LIMITER_OLD, and installs them if they are missing. With none, it only installs.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

interpreter() {
  local venv=${CARGO_TARGET_DIR:-$root/target}/zae-limiter-$1
  if ! "$venv/bin/python" -c 'import zae_limiter' 2>/dev/null; then
    python3 -m venv "$venv" && "$venv/bin/pip" install -q --disable-pip-version-check "zae-limiter==$1" >&2 || return
  fi
  echo "$venv/bin/python"
}
ZAE_LIMITER=$(interpreter 0.17.0)
ZAE_LIMITER_OLD=$(interpreter 0.16.0)
export ZAE_LIMITER ZAE_LIMITER_OLD
"$@"
