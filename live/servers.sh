#!/usr/bin/env bash
# Runs a command beside a throwaway PostgreSQL and moto, both on loopback, and installs them if they
# are missing. The command finds them in $POSTGRES and $DYNAMODB. With none, it only installs.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

initdb() { find /usr/lib/postgresql/*/bin -name initdb 2>/dev/null | sort -V | tail -n 1; }
if [ -z "$(initdb)" ] || ! python3 -c 'import ensurepip' 2>/dev/null; then
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends postgresql python3-venv >/dev/null
fi
bin=${POSTGRES_BIN:-$(dirname "$(initdb)")}
venv=${CARGO_TARGET_DIR:-$root/target}/moto
if ! "$venv/bin/python" -c 'import moto.server' 2>/dev/null; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check 'moto[dynamodb]~=5.2' flask flask-cors
fi
[ $# -gt 0 ] || exit 0

folder=$(mktemp -d)
# PostgreSQL does not run as root.
as_server=()
if [ "$(id -u)" = 0 ]; then
  chown postgres "$folder"
  as_server=(runuser -u postgres --)
fi
server() { (cd "$folder" && "${as_server[@]}" "$bin/$1" -D data "${@:2}" >/dev/null); }
stop() {
  [ -z "${moto:-}" ] || kill "$moto" || true
  [ ! -f "$folder/data/postmaster.pid" ] || server pg_ctl -m immediate stop
  rm -rf "$folder"
}
trap stop EXIT
free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

port=$(free_port)
export AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export DYNAMODB=http://127.0.0.1:$port
export AWS_ENDPOINT_URL=$DYNAMODB AWS_ENDPOINT_URL_DYNAMODB=$DYNAMODB
unset AWS_SESSION_TOKEN
"$venv/bin/moto_server" -H 127.0.0.1 -p "$port" >"$folder/moto.log" 2>&1 &
moto=$!
for _ in $(seq 300); do
  (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null && break
  kill -0 "$moto" || { cat "$folder/moto.log"; exit 1; }
  sleep 0.1
done

port=$(free_port)
server initdb -U admin -A trust -E UTF8 --no-locale --no-sync
(cd "$folder" && "${as_server[@]}" sh -c 'umask 077 && openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost \
  -addext subjectAltName=DNS:localhost -keyout data/server.key -out data/server.crt 2>/dev/null')
# As on a stock server, a check's own roles get in only over TCP, and with their passwords.
cat >"$folder/data/pg_hba.conf" <<'RULES'
hostssl all  by_password     127.0.0.1/32 scram-sha-256
local   all  admin                        trust
host    all  admin,few,guest 127.0.0.1/32 trust
host    all  all             127.0.0.1/32 scram-sha-256
RULES
server pg_ctl -w -l log -o "-p $port -c listen_addresses=127.0.0.1 -k $folder -c ssl=on -c fsync=off -c max_connections=300" start
export POSTGRES_SOCKET=$folder POSTGRES_CERTIFICATE=$folder/data/server.crt
export POSTGRES=postgres://admin@127.0.0.1:$port/postgres PATH=$bin:$PATH
psql -Xq "$POSTGRES" -c "CREATE ROLE by_password LOGIN SUPERUSER PASSWORD 'secret'"
"$@"
