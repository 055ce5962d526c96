#!/usr/bin/env bash
# Runs the tests that need Salt or its client pepper, once with Salt 3008 and once with Salt 3007. Arguments go to the
# test runner.
set -euo pipefail
cd "$(dirname "$0")/.."

for release in 3008 3007; do
    python=$(tests/install-salt.sh $release)
    BRINE_TEST_SALT_PYTHON=$python cargo test --workspace --locked --test e2e -- --ignored with_salt "$@"
done
