#!/usr/bin/env bash
# Lints the web page's source, and tests the page in headless Chromium against a real fleet. As root on Debian it
# installs Chromium and Node.js if they are missing.
#
#   tests/web.sh          lint and test
#   tests/web.sh scale    measure the page with 10,000 minions; BRINE_BIN_DIR names other binaries
#
# With BRINE_SCREENSHOTS set to a folder, the tests save each view there, light and dark and at three widths.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()
command -v "${CHROMIUM:-chromium}" >/dev/null || missing+=(chromium)
command -v npm >/dev/null || missing+=(nodejs npm)
if [ ${#missing[@]} -gt 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}"
fi
npm ci --prefix tests/web --silent --no-audit --no-fund
PATH=$PWD/tests/web/node_modules/.bin:$PATH
prettier --print-width 120 --check master/http/web/*.{js,css,html} tests/web/*.js
eslint --config tests/web/eslint.config.js master/http/web tests/web/*.js
tsc --project tests/web
# The page's copy of Preact is the pinned release, unchanged.
for pair in preact.js:dist/preact.mjs hooks.js:hooks/dist/hooks.mjs LICENSE:LICENSE; do
    cmp "master/http/web/vendor/${pair%:*}" "tests/web/node_modules/preact/${pair#*:}"
done

if [ -z "${BRINE_BIN_DIR:-}" ]; then
    cargo test --workspace --locked --no-run
    export BRINE_BIN_DIR=${CARGO_TARGET_DIR:-$PWD/target}/debug
fi
if [ "${1:-}" = scale ]; then
    exec node tests/web/scale.js
fi
node --test --test-reporter spec tests/web/*.test.js

scratch=$(mktemp -d)
fleet=$scratch/fleet
# shellcheck source=examples/fleet.sh
. examples/fleet.sh
clean_up() {
    examples/quickstart stop "$scratch/quickstart" >/dev/null
    stop_fleet
    rm -rf "$scratch"
}
trap clean_up EXIT
start_master examples/quickstart-tree
say "The quickstart, while another master has its usual port"
examples/quickstart "$scratch/quickstart" >"$scratch/said" 2>&1 || die "$(tail "$scratch/said")"
BRINE_URL=$(sed -n 's/^The web page is at //p' "$scratch/said") \
    BRINE_TOKEN=$(sed -n 's/^Sign in with the token //p' "$scratch/said") \
    examples/grep_logs.py 'web*' '^root:' /etc/passwd | grep -x 'web2: 1'
