#!/usr/bin/env bash
# Runs the end-to-end tests with their stores in a throwaway PostgreSQL server on loopback, and with them the tests of
# several masters, of clocks (which need libfaketime) and of networks (which need iproute2).
# Only root runs the tests whose names end in as_root. Arguments go to the test runner.
# With `--exec COMMAND...`, that command runs on the server instead of the tests.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=$(find /usr/lib/postgresql -name initdb -printf '%h\n' 2>/dev/null | sort -V | tail -1 || true)
PATH=${programs:+$programs:}$PATH
command -v initdb >/dev/null || { echo "PostgreSQL's server is not installed; on Debian: apt-get install postgresql" >&2; exit 2; }

folder=$(mktemp -d)
server() { (cd "$folder" && "${as_user[@]}" "$@"); }
as_user=()
skipped=(--skip full_disk --skip dead_mount --skip conformance --skip with_salt --skip with_vault --skip with_moto)
if [ "$(id -u)" = 0 ]; then
    as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
    chown nobody "$folder"
else
    echo "Leaving out the tests that need root." >&2
    skipped+=(--skip as_root)
fi
trap 'server pg_ctl -D data stop --silent --mode=immediate || true; rm -rf "$folder"' EXIT

# An address of its own, so that the port is free. Its order of text differs from the store's, as most servers' does.
address=127.255.$(($$ / 256 % 256)).$(($$ % 256))
server initdb -D data --no-sync --auth=trust --username=brine --encoding=UTF8 --locale=C --locale-provider=icu --icu-locale=en >/dev/null
echo 'host all all 127.0.0.0/8 trust' >"$folder/data/pg_hba.conf"
server pg_ctl -D data start --silent --wait --log=log -o "-h $address -p 15432 -k '' -c max_connections=300"

export BRINE_TEST_POSTGRES=postgres://brine@$address:15432/postgres
if [ "${1:-}" = --exec ]; then
    "${@:2}"
else
    cargo test --workspace --locked --test e2e -- --include-ignored "${skipped[@]}" "$@"
fi
