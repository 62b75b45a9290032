#!/usr/bin/env bash
# Times races of a realistic size, and how a check and a simulation grow with their scenario.
# The arguments name the parts to run: races, growth, simulation and client. By default it runs all.
. "$(dirname "$0")/measure.sh"
build
reparent=$release/reparent
checked='Every run checked'

# lines COUNT FORMAT: a TOML list's items, with each number and its successor in FORMAT.
lines() { seq 0 $(($1 - 1)) | awk -v format="$2" '{ printf "\"" format "\", ", $1, $1 + 1 }'; }
# movers COUNT FORMAT: an actor for each such line.
movers() { seq 0 $(($1 - 1)) | awk -v format="$2" '{ printf "actors.mover-%d = \"" format "\"\n", $1, $1, $1 + 1 }'; }

races() {
  cat >stamp.toml <<EOF
protocol = "stamp"
setup = [$(lines 4 'create org-%d') "create user under org-3", "acquire user chat"]
$(movers 3 'move user under org-%d')
actors.app = "slow-acquire user chat"
copies.app = 3
faults = { stale-read = true, crash = 1, lost-reply = 1 }
EOF
  cat >tree.toml <<EOF
protocol = "tree"
setup = ["add top", $(lines 6 'add unit-%d under top')]
$(movers 5 'move unit-%d under unit-%d')
EOF
  runs=1 measure "stamp, 3 movers and 3 writers" Bounds "$reparent" check stamp.toml --timeout 30s --max-states 1000000000
  target "verdicts" "$(grep -c "$checked" output || true)" '> 0'
  runs=1 measure "tree, 5 movers" "$checked" "$reparent" check tree.toml
  target seconds "$seconds" '<= 20'
  target megabytes "$megabytes" '<= 500'
  outbox 4 1 >outbox.toml
  runs=1 measure "outbox, 4 movers" "$checked" "$reparent" check outbox.toml
  target seconds "$seconds" '<= 3'
}

# outbox MOVERS SERVICES
outbox() {
  cat <<EOF
protocol = "outbox"
setup = ["add top", $(lines $(($1 + 1)) 'add org-%d under top') "add team under org-$1", "insert row at team"]
$(movers "$1" 'move team under org-%d')
settings.services = $2
EOF
}
services() { outbox 1 "$1"; }
buckets() {
  cat <<EOF
protocol = "stamp"
setup = ["create old", "create new", "create user under old", $(lines "$1" 'acquire user resource-%d')]
actors.admin = "move user under new"
EOF
}
nodes() {
  cat <<EOF
protocol = "outbox"
variant = "hardened"
sustain = "100s"
setup = ["add top", "add org-{1..10} under top", "add team-{1..$1} under org-{1..10}", "insert row-{1..$1} at team-{1..$1}"]
actors.admin = ["wait 1s", "move team-{1..$1} under org-{1..10}"]
EOF
}

# grows SCENARIO FEW MANY TIMES VERDICT COMMAND...
grows() {
  local count before=
  for count in "$2" "$3"; do
    "$1" "$count" >sized.toml
    measure "$count $1" "$5" "$reparent" "${@:6}" sized.toml
    before=${before:-$seconds}
  done
  target "times as long" "$seconds / $before" "<= $4"
}
growth() {
  grows services 6 60 15 "$checked" check
  grows buckets 30 300 15 "$checked" check
  grows nodes 1000 4000 5 unrefuted simulate --seeds 1
}

# The known flaws are monitored but ignored, so that none is shrunk.
simulation() {
  local protocol rate of_stamp=
  for protocol in stamp outbox tree; do
    sed -E '/^\[expect\]/,$ s/ = .*/ = "ignored"/' "$root/scenarios/bundled/$protocol/sustained.toml" >long.toml
    measure "$protocol/sustained" '"as-expected"' "$reparent" simulate long.toml --seeds 1 --threads 1 --format json
    rate="$(grep -m1 -oP '"requests": \K[0-9]+' output) / $seconds"
    target "requests a second" "$rate" "> ${of_stamp:-0} / 3"
    of_stamp=${of_stamp:-$(awk "BEGIN { print int($rate) }")}
  done
}

client() {
  runs=1 measure "stamp/bad-network on zae-limiter" Bounds "$root/tests/libraries.sh" \
    bash -c '"$0" check stamp/bad-network --timeout 300s --client "$ZAE_LIMITER $1/live/zae_driver"' "$reparent" "$root"
  target "verdicts" "$(grep -c "$checked" output || true)" '> 0'
  target seconds "$seconds" '<= 25'
}

for part in ${*:-races growth simulation client}; do "$part"; done
