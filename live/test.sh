#!/usr/bin/env bash
# Runs the tests that need real servers, the real zae-limiter or real applications.
# $REPARENT_LIVE may name a build with the feature `live` and with tests/planted.patch.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ -z "${REPARENT_LIVE:-}" ]; then
  git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -m -C "$scratch"
  (cd "$scratch" && git apply tests/planted.patch && cargo build --locked --features live)
  export REPARENT_LIVE=$scratch/reparent
  cp "$CARGO_TARGET_DIR/debug/reparent" "$REPARENT_LIVE"
fi
# A test that waits for its server leaves a core idle.
export RUST_TEST_THREADS=$(($(nproc) + 1))
live/servers.sh tests/libraries.sh cargo test --workspace --test cli -- --ignored live:: "$@"
live/servers.sh tests/applications.sh cargo test --workspace --test cli -- --ignored database:: "$@"
live/servers.sh cargo test --workspace --test server -- --ignored
