#!/usr/bin/env bash
# Fits a profile to real moves of 100 units on PostgreSQL, and exits 1 unless the median that the
# simulator then predicts for 1,000 units is within 25% of the real one, in each variant.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -n "${POSTGRES:-}" ] || exec live/servers.sh benches/calibration.sh
cargo build --release --features live
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${CARGO_TARGET_DIR:-target}/release/reparent" latency tree --on "$POSTGRES" --units 100,1000 \
  --samples 100 --save-profile "$scratch/profile.toml" | tee "$scratch/table"
awk '$1 == "1,000" { rows++; missed += $NF + 0 > 25 || $NF + 0 < -25 } END { exit missed || rows != 2 }' "$scratch/table"
