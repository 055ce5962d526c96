#!/usr/bin/env bash
# Runs the tests of pillar from Vault against a real server in development mode, on loopback. Unless `vault` is on the
# PATH, it installs conda-forge's build under target/ with micromamba. Arguments go to the test runner.
set -euo pipefail
cd "$(dirname "$0")/.."

vault=$(command -v vault || echo "$PWD/target/vault/bin/vault")
if [ ! -x "$vault" ]; then
    command -v micromamba >/dev/null || { echo "vault.sh: install either vault or micromamba" >&2; exit 2; }
    micromamba create --quiet --yes --prefix "$PWD/target/vault" --channel conda-forge vault
fi
BRINE_TEST_VAULT=$vault cargo test --workspace --locked --test e2e -- --ignored with_vault "$@"
