#!/usr/bin/env bash
# Times checks of SQL and of applications on a real PostgreSQL, beside its isolation tester.
[ -n "${POSTGRES:-}" ] || exec "$(dirname "$0")/../live/servers.sh" "$(dirname "$0")/../tests/applications.sh" "$0"
. "$(dirname "$0")/measure.sh"
tester=$(find /usr/lib/postgresql -name isolationtester | sort -V | tail -n 1)
needs "${tester:-isolationtester}"
build
reparent=$release/reparent

# Mover I of N puts node I under the child of the next node, so that together they make a cycle.
schema() {
  echo "CREATE TABLE node (id text PRIMARY KEY, parent text, path text); INSERT INTO node VALUES ('top', NULL, 'top');"
  for i in $(seq "$1"); do
    echo "INSERT INTO node VALUES ('n$i', 'top', 'top/n$i'), ('c$i', 'n$i', 'top/n$i/c$i');"
  done
}
statements() {
  local node=n$1 next=$(($1 % $2 + 1))
  printf '%s;\n' BEGIN "SELECT path FROM node WHERE id = '$node'" "SELECT path FROM node WHERE id = 'c$next'" \
    "UPDATE node SET parent = 'c$next' WHERE id = '$node'" \
    "UPDATE node SET path = 'top/n$next/c$next' || substr(path, 4) WHERE starts_with(path, 'top/$node')" COMMIT
}
# movers N [MORE_SCHEMA]
movers() {
  printf 'protocol = "sql"\ntree = "SELECT id, parent FROM node"\n'
  echo "schema = '''$(schema "$1") ${2:-}'''"
  for i in $(seq "$1"); do
    echo "operations.move-$i = '''$(statements "$i" "$1")'''"
    echo "actors.mover-$i = 'move-$i'"
  done
}
for count in 2 3 4; do movers $count >$count.toml; done
{
  echo "setup { $(schema 2) } teardown { DROP TABLE node; }"
  for i in 1 2; do
    echo "session s$i"
    statements $i 2 | awk -v i=$i '{ print "step s" i "_" NR " { " $0 " }" }'
  done
} >2.spec

measure "isolationtester, 2 movers" 'starting permutation' sh -c '"$0" "$1" <2.spec' "$tester" "$POSTGRES"
theirs=$seconds
runs=15 measure "2 movers" '✗ acyclic' "$reparent" check 2.toml --on "$POSTGRES"
target "times as fast" "$theirs / $seconds" '>= 10'
measure "2 movers, with a throwaway server" '✗ acyclic' "$reparent" check 2.toml
target seconds "$seconds" '< 3'
measure "3 movers" '✗ acyclic' "$reparent" check 3.toml --on "$POSTGRES"
target seconds "$seconds" '< 15'
small=$seconds
measure "4 movers, on one thread" 'Every run checked' "$reparent" check 4.toml --threads 1
one_thread=$seconds
measure "4 movers, on two" 'Every run checked' "$reparent" check 4.toml --threads 2
target seconds "$seconds" '< 49 / 3'
target megabytes "$megabytes" '< 1000'
target "times as fast" "$one_thread / $seconds" '>= 1.6'

# stale_save PARENT ROWS READS: a save that undoes a move, beside ROWS further nodes under PARENT, and with READS further reads.
stale_save() {
  cat <<SCENARIO
protocol = "sql"
schema = """CREATE TABLE node (id int PRIMARY KEY, parent int, colour text);
INSERT INTO node VALUES (-2, 0), (-1, 0), (0, NULL); INSERT INTO node SELECT n, $1 FROM generate_series(1, $2) n;"""
tree = "SELECT id, parent, colour FROM node"
operations.move = "$(printf 'SELECT %d FROM node WHERE id = 0; ' $(seq "$3")) UPDATE node SET parent = -2 WHERE id = -1;"
operations.save = '''SELECT parent FROM node WHERE id = -1 \gset
$(printf 'SELECT %d FROM node WHERE id = 0; ' $(seq "$3")) UPDATE node SET parent = :parent, colour = 'red' WHERE id = -1;'''
actors = { alice = "move", bob = "save" }
SCENARIO
}
# grows WHAT SMALL LARGE, the last two with the arguments of stale_save.
grows() {
  stale_save $2 >small.toml
  stale_save $3 >large.toml
  measure "A stale save" '✗ as-if-serial' "$reparent" check small.toml
  local before=$seconds
  measure "Ten times the $1" '✗ as-if-serial' "$reparent" check large.toml
  target "times as long" "$seconds / $before" '<= 15'
}
grows rows "0 10000 1" "0 100000 1"
grows depth "n-1 1000 1" "n-1 10000 1"
grows statements "0 1 50" "0 1 500"

# One mover has next to no search, so its time is that of loading the schema.
tables=$(for i in $(seq 200); do echo "CREATE TABLE other_$i AS SELECT n, md5(n::text) FROM generate_series(1, 1000) n;"; done)
movers 1 >1.toml
movers 1 "$tables" >1-wide.toml
movers 3 "$tables" >3-wide.toml
measure "1 mover" acyclic "$reparent" check 1.toml --on "$POSTGRES"
small="($small - $seconds)"
measure "1 mover, and 200 more tables" acyclic "$reparent" check 1-wide.toml --on "$POSTGRES"
loading=$seconds
measure "3 movers, and 200 more tables" '✗ acyclic' "$reparent" check 3-wide.toml --on "$POSTGRES"
target "times as long a search" "($seconds - $loading) / $small" '<= 2'

{ echo "folder = '$root/examples/django'"; cat "$root/examples/django/opposite-moves.toml"; } >one-shot.toml
sed -E '/^schema/! s/run = "(python manage.py tree category) [^"]*"/resident = "\1 serve"/' one-shot.toml >resident.toml
runs=1 measure "treebeard's opposite moves" 'Every run checked' "$reparent" check one-shot.toml
target seconds "$seconds" '< 90'
measure "The same with resident processes" 'Every run checked' "$reparent" check resident.toml
target seconds "$seconds" '< 15'
sed -i '/^\[actors\]/,$d' resident.toml
runs=1 measure "A hunt through treebeard's first 36 pairs" 'as-if-serial' "$reparent" hunt resident.toml --cases 36 --into first
says first/move-against-move.as-if-serial.toml
runs=1 measure "A hunt through treebeard's pairs" 'as-if-serial' "$reparent" hunt resident.toml --pairs --duration 11m
target seconds "$seconds" '< 600'
for flaw in add-against-move move-against-move move-against-rename; do says "found/$flaw"; done
