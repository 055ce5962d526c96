#!/bin/bash
# Runs the tests that change packages, users, services and /etc, each on a throwaway host (see testhost.sh).
# Needs root on Debian, and apt's mirror. Arguments go to the test runner: `tests/hosts.sh apt` runs one test.
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(id -u)" = 0 ] || { echo "hosts.sh: throwaway hosts need root" >&2; exit 2; }

# A host is an overlay of this machine, so it boots with the machine's systemd. The rest is installed in each host.
needed=(systemd systemd-sysv dbus util-linux iproute2 jq dpkg-dev gpg gpg-agent rpm)
if [ "$(dpkg-query --show --showformat '${Status}\n' "${needed[@]}" 2>/dev/null | grep -c 'ok installed')" != ${#needed[@]} ]; then
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${needed[@]}"
fi

BRINE_TEST_SALT_PYTHON=${BRINE_TEST_SALT_PYTHON:-$(tests/install-salt.sh 3008)}
export BRINE_TEST_SALT_PYTHON
exec cargo test --workspace --test hosts -- --ignored "$@"
