#!/usr/bin/env bash
# Runs the tests that need real servers or the real zae-limiter.
# $REPARENT_LIVE may name a build with the feature `live`.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# build FOLDER NAME
build() {
  (cd "$1" && cargo build --locked --features live --config profile.dev.opt-level=0)
  cp "$CARGO_TARGET_DIR/debug/reparent" "$scratch/$2"
}
[ -n "${REPARENT_LIVE:-}" ] || build . clean

# A copy with a wrong behaviour in each store model, for `conform` to catch.
mkdir "$scratch/source"
git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -m -C "$scratch/source"
(cd "$scratch/source" && git apply -) <live/planted.patch
build "$scratch/source" planted

export REPARENT_LIVE=${REPARENT_LIVE:-$scratch/clean} REPARENT_PLANTED=$scratch/planted
live/servers.sh live/libraries.sh cargo test --workspace --test cli -- --ignored live:: "$@"
