#!/usr/bin/env bash
# Times examples/stamp_core.rs beside Spin's verifier for stamp_core.pml, and exits 1 if a target
# is missed or a verdict is wrong. It needs spin, cc and GNU time: apt-get install spin gcc time
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/.."
for tool in spin cc /usr/bin/time; do
  command -v "$tool" >/dev/null || { echo "$tool is missing: apt-get install spin gcc time" >&2; exit 2; }
done
cargo build --release --example stamp_core
ours=$(realpath "${CARGO_TARGET_DIR:-target}/release/examples/stamp_core")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp benches/stamp_core.pml "$scratch"
cd "$scratch"

verifier() {
  spin -DMOVERS=2 -DWRITERS=4 "$@" -a stamp_core.pml
  cc -O2 -w -DSAFETY -DNOFAIR -o pan pan.c
}

# says TEXT: the last command must have printed it.
says() { grep -q "$1" output || { cat output; echo "expected: $1" >&2; exit 1; }; }

# measure LABEL TEXT COMMAND...: sets seconds and kilobytes from the median of three runs.
measure() {
  local label=$1 verdict=$2
  shift 2
  rm -f runs
  for _ in 1 2 3; do
    /usr/bin/time -q -a -o runs -f '%e %M' "$@" >output 2>&1 || true
    says "$verdict"
  done
  read -r seconds kilobytes < <(sort -n runs | sed -n 2p)
  local states
  states=$(tr -s ' \n' ' ' <output | tr -d , | grep -oE '[0-9]+ states( stored|\.)' | grep -oE '^[0-9]+')
  printf '%-36s %9d states %7.2f s %6d MB\n' "$label" "$states" "$seconds" $((kilobytes / 1000))
}

missed=0
# target LABEL FIGURE COMPARISON, the last two in awk's arithmetic.
target() {
  awk -v label="$1" "BEGIN { x = $2; ok = x $3
    printf \"%-36s %9.2f  (%s $3)\n\", label, x, ok ? \"met:\" : \"MISSED:\"; exit !ok }" || missed=1
}

for broken in NO_PIN:pin NO_CREATE_CHECK:create-check; do
  verifier "-D${broken%:*}"
  ./pan -w23 >output || true
  says 'errors: 1'
  "$ours" 2 4 --without "${broken#*:}" >output || true
  says '✗ settled'
  echo "Both catch the broken rule ${broken#*:}."
done

verifier
measure "Spin, 2 movers and 4 writers" 'errors: 0' ./pan -w23
spin_seconds=$seconds spin_kilobytes=$kilobytes
measure "reparent, 2 movers and 4 writers" '✓ settled' "$ours" 2 4
speed="$spin_seconds / $seconds" memory="$kilobytes / $spin_kilobytes"
measure "reparent, 6 writers" '✓ settled' "$ours" 2 6
six=$seconds
measure "reparent, 8 writers" '✓ settled' "$ours" 2 8
alone=$seconds
measure "reparent, 8 writers, two threads" '✓ settled' "$ours" 2 8 --threads 2

target "Times as fast as Spin" "$speed" '>= 10'
target "Share of Spin's memory" "$memory" '<= 0.5'
target "Seconds for 6 writers" "$six" '<= 60'
target "Times as fast on two threads" "$alone / $seconds" '>= 1.5'
exit $missed
