#!/usr/bin/env bash
# Runs the tests of the cloud drivers against moto's imitation of EC2, on loopback. It installs moto and Apache Libcloud
# under target/. Arguments go to the test runner.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=$PWD/target/moto
[ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
"$environment/bin/pip" install -q 'moto[server,ec2]==5.2.7' apache-libcloud==3.9.1
BRINE_TEST_CLOUD_PYTHON=$environment/bin/python cargo test --workspace --locked --test e2e -- --ignored with_moto "$@"
