#!/usr/bin/env bash
# Runs a command with Django, treebeard, FastAPI, SQLAlchemy, psycopg and asyncpg for the `python` on its
# PATH, with TypeORM, Express, Knex, node-postgres and postgres.js in examples/node, and with Debian's
# ActiveRecord, HikariCP and pgx. The `python` in $LARGE_APPLICATIONS has Wagtail, django CMS and Oscar.
# It installs what is missing.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${CARGO_TARGET_DIR:-$root/target}/applications
if ! "$venv/bin/python" -c 'import treebeard, psycopg, asyncpg, fastapi' 2>/dev/null; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check -r "$root/examples/django/requirements.txt" \
    -r "$root/examples/fastapi/requirements.txt" 'asyncpg~=0.30' >&2
fi
# Wagtail needs an older treebeard than the example has.
export LARGE_APPLICATIONS=${CARGO_TARGET_DIR:-$root/target}/large-applications/bin
if ! "$LARGE_APPLICATIONS/python" -c 'import wagtail, cms, oscar' 2>/dev/null; then
  python3 -m venv "${LARGE_APPLICATIONS%/bin}"
  "$LARGE_APPLICATIONS/pip" install -q --disable-pip-version-check -r "$root/benches/applications/requirements.txt" >&2
fi
[ -d "$root/examples/node/node_modules/knex" ] ||
  npm install --prefix "$root/examples/node" --no-audit --no-fund --no-package-lock >&2
packages=(ruby-activerecord ruby-pg libhikaricp-java libpostgresql-jdbc-java golang-github-jackc-pgx-v4-dev)
command -v javac >/dev/null || packages+=(default-jdk-headless)
command -v go >/dev/null || packages+=(golang-go)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi
drivers=$root/tests/cli/database/drivers jars=/usr/share/java
export CLASSPATH=$venv/java:$jars/HikariCP.jar:$jars/postgresql.jar:$jars/slf4j-api.jar:$jars/slf4j-nop.jar
[ "$venv/java/Move.class" -nt "$drivers/Move.java" ] || javac -d "$venv/java" "$drivers/Move.java"
[ "$venv/bin/move-by-pgx" -nt "$drivers/move.go" ] ||
  GO111MODULE=off GOPATH=/usr/share/gocode go build -o "$venv/bin/move-by-pgx" "$drivers/move.go"
export PATH=$venv/bin:$PATH NODE_PATH=$root/examples/node/node_modules
# Node would read these certificates at each of its many starts, and no test needs them.
unset NODE_EXTRA_CA_CERTS
"$@"
