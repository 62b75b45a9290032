#!/usr/bin/env bash
# Times checks of large applications and of HTTP servers. An argument picks one part: http, wagtail, hunt, repair or others.
[ -n "${LARGE_APPLICATIONS:-}" ] || exec "$(dirname "$0")/../live/servers.sh" "$(dirname "$0")/../tests/applications.sh" "$0" "$@"
. "$(dirname "$0")/measure.sh"
build
reparent=$release/reparent runs=1

http() {
  { echo "folder = '$root/examples/fastapi'"; cat "$root/examples/fastapi/opposite-moves.toml"; } >FastAPI.toml
  cat >Express.toml <<SCENARIO
protocol = "sql"
schema = "CREATE TABLE page (id text PRIMARY KEY, parent text); INSERT INTO page VALUES ('a', NULL), ('b', NULL);"
tree = "SELECT id, parent FROM page"
servers.api.run = "node $root/tests/cli/database/drivers/express.cjs"
operations."move NODE under PARENT" = { http = "POST /folders/NODE/move", form.parent = "PARENT" }
actors = { alice = "move a under b", bob = "move b under a" }
SCENARIO
  for server in FastAPI Express; do
    measure "Opposite moves in $server" '✗ acyclic' "$reparent" check $server.toml
    target seconds "$seconds" '< 15'
    sed -i 's|/move"|/move?lock=true"|' $server.toml
    measure "The same with a lock" '✓ acyclic' "$reparent" check $server.toml
    target seconds "$seconds" '< 15'
  done
}

# migrations NAME: copies that scenario here, and sets loading to the time that a check of it takes with no operation.
migrations() {
  { echo "folder = '$root/benches/applications'"; cat "$root/benches/applications/$1.toml"; } |
    sed "s|\"python |\"$LARGE_APPLICATIONS/python |" >"$1.toml"
  { sed '/^\[operations\]/,$d' "$1.toml"; echo 'operations.idle = "SELECT"'; echo 'actors.alice = "idle"'; } >idle.toml
  measure "The migrations of $1" acyclic "$reparent" check idle.toml
  loading=$seconds
}
# The limit of a command that is to have so many seconds after its migrations.
after_loading() { echo "$((${loading%.*} + $1))s"; }
against() { sed "s/publish a with new/$1/" wagtail.toml >race.toml; }

wagtail() {
  migrations wagtail
  for rival in "publish a with new" "save a with new" "add x under a" "reslug a to z"; do
    against "$rival"
    measure "A move against $rival" 'wagtail/.*\.py:[0-9]' "$reparent" check race.toml --fail-fast
    target "seconds to the race" "$seconds - $loading" '< 10'
    target "lines of its trace" "$(sed -n '/^✗ [a-z-]*: /,/steps shown/{p;/steps shown/q}' output | wc -l)" '<= 40'
    measure "The whole check" violated "$reparent" check race.toml --timeout "$(after_loading 130)"
    target seconds "$seconds - $loading" '< 120'
    target megabytes "$megabytes" '< 1000'
  done
}

hunt() {
  migrations wagtail
  sed '/^\[actors\]/,/^$/d' wagtail.toml >operations.toml
  measure "A hunt in Wagtail" found/ "$reparent" hunt operations.toml --duration "$(after_loading 300)"
  for rival in add publish save reslug; do says "found/move-against-$rival"; done
}

repair() {
  migrations wagtail
  against "save a with new"
  measure "A repair of the move against a save" '✓' "$reparent" repair race.toml --duration "$(after_loading 300)"
}

others() {
  for application in oscar cms; do
    migrations $application
    measure "Its check" 'Every run checked' "$reparent" check $application.toml
    target seconds "$seconds - $loading" '< 120'
  done
}

for part in ${@:-http wagtail hunt repair others}; do $part; done
