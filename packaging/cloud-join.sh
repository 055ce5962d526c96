#!/bin/sh
# What cloud-init runs on a new machine. It fetches Brine's minion from a master, checks its hash, and joins.
set -eu
umask 077
id='' token='' token_hash='' masters='' hashes='' settings=''
# @VALUES@

architecture=$(uname -m)
hash=$(echo "$hashes" | sed -n "s/^$architecture //p")
if [ -z "$hash" ]; then
    echo "brine: the master has no minion for $architecture; see its setting minion_binaries" >&2
    exit 1
fi

# /tmp may not allow programs to run.
mkdir -p /usr/local/bin
program=$(mktemp /usr/local/bin/.minion.XXXXXX)
trap 'rm -f "$program"' EXIT

fetch() {
    if command -v curl >/dev/null; then
        curl --fail --silent --show-error --globoff --connect-timeout 10 --speed-limit 1 --speed-time 60 --output "$program" "$1"
    else
        # cloud-init is written in Python, so every image has it.
        python3 -c 'import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1], timeout=60).read())' "$1" >"$program"
    fi
}

fetch_from_any() {
    for master in $masters; do
        fetch "http://$master/minion/$token_hash/$architecture" || continue
        echo "$hash  $program" | sha256sum --check --status && return
        echo "brine: the minion from $master does not have the expected hash" >&2
    done
    return 1
}

join() {
    # shellcheck disable=SC2086 # Each master is one word.
    printf %s "$token" | "$program" adopt --id "$id" --token - $masters
}

# The network or the master may not be there yet.
persevere() {
    deadline=$(($(date +%s) + 1800))
    until "$1"; do
        [ "$(date +%s)" -lt "$deadline" ] || exit 1
        sleep 3
    done
}

set -f
persevere fetch_from_any
chmod 700 "$program"
umask 022
mkdir -p /etc/brine/minion.d
if [ -n "$settings" ]; then
    (umask 077 && printf '%s\n' "$settings" >/etc/brine/minion.d/cloud.yaml)
fi
persevere join
