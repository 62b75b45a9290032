# Copy this to .github/workflows/. Set the repository variable REPARENT_GIT to a git URL of
# reparent and REPARENT_REV to the commit to use, and keep your scenarios in scenarios/.
name: reparent

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

env:
  SCENARIOS: scenarios

jobs:
  install:
    runs-on: ubuntu-latest
    steps:
      - id: cache
        uses: actions/cache@v4
        with:
          path: tool
          key: reparent-${{ runner.os }}-${{ vars.REPARENT_REV }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --root tool --git "$URL" --rev "$REV" reparent
        env:
          RUSTFLAGS: --cfg madsim
          URL: ${{ vars.REPARENT_GIT }}
          REV: ${{ vars.REPARENT_REV }}
      - uses: actions/upload-artifact@v4
        with:
          name: reparent
          path: tool/bin/reparent

  # A shard with no scenario fails, so have no more shards than scenarios.
  check:
    needs: install
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: reparent
          path: ${{ runner.temp }}
      - name: Check
        run: |
          chmod +x "$RUNNER_TEMP/reparent"
          "$RUNNER_TEMP/reparent" check "$SCENARIOS" --shard "$SHARD" --timeout 10m \
            --traces results/traces --html results/report.html --junit results/junit.xml \
            --markdown "$GITHUB_STEP_SUMMARY"
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: check-${{ matrix.shard }}
          path: results

  simulate:
    if: github.event_name == 'schedule'
    needs: install
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: reparent
          path: ${{ runner.temp }}
      - name: Simulate, with new seeds each night
        run: |
          chmod +x "$RUNNER_TEMP/reparent"
          "$RUNNER_TEMP/reparent" simulate "$SCENARIOS" --seed "${GITHUB_RUN_NUMBER}000000000" \
            --duration 30m --traces results/traces --html results/report.html \
            --junit results/junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: simulate
          path: results
