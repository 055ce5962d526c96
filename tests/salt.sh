#!/usr/bin/env bash
# Runs the tests of Salt's modules under Brine, once with Salt 3008 and once with Salt 3007. It installs each with pip
# into a virtual environment under target/. Arguments go to the test runner.
set -euo pipefail
cd "$(dirname "$0")/.."

# test_with NAME PACKAGE...
test_with() {
    local environment=$PWD/target/$1
    shift
    [ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
    "$environment/bin/pip" install -q Mako==1.3.10 PyMySQL==1.1.1 "$@"
    BRINE_TEST_SALT_PYTHON=$environment/bin/python \
        cargo test --workspace --locked --test e2e -- --ignored with_salt "${arguments[@]}"
}

arguments=("$@")
test_with salt salt==3008.4 saltext.mysql
test_with salt-3007 salt==3007.16
