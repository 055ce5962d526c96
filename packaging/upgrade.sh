#!/bin/sh
# What `master upgrade` runs on each host, as a template. The new program is first tried from a file of its own, under a
# drop-in that a reboot removes. Nothing is installed until it has reached a master.
#
# {% set packaged = salt['file.file_exists']('/usr/lib/systemd/system/brine-minion.service') %}
# {% set program = 'minion-' ~ grains.cpuarch %}
# {% set package = program ~ ('.deb' if grains.os_family == 'Debian' else '.rpm') %}
# {% set files = [@FILES@] %}
# shellcheck disable=SC2089,SC2090 # The quotes in the next lines are the template's.
set -eu
release=@RELEASE@
new="{{ salt['cp.cache_file']('salt://' ~ program, 'base') if program in files else '' }}"
package="{{ salt['cp.cache_file']('salt://' ~ package, 'base') if packaged and package in files else '' }}"

unit=brine-minion.service
# Of these two drop-ins, the trial's counts.
trial=/run/systemd/system/$unit.d/zz-upgrade-trial.conf
way_back=/etc/systemd/system/$unit.d/zz-upgrade-failed.conf
folder=/usr/local/lib/brine-upgrade
# SELinux lets a service run what is in a folder named bin.
new_program=$folder/new/bin/minion old_program=$folder/old/bin/minion
# This file exists from the start of the installation until the installed program has connected.
unproven=$folder/unproven
outcome=/run/brine-upgrade.outcome
# The trial and the way back must fit into the 30 seconds after which a master takes a minion for lost.
connect_seconds=20
steady_tenths=30

fail() {
    echo "$*" >&2
    exit 1
}
has() { command -v "$1" >/dev/null; }
is_packaged() { [ -e /usr/lib/systemd/system/$unit ]; }
property() { systemctl show --property "$1" "$unit" | cut -d= -f2-; }
running() { echo "/proc/$(property MainPID)/exe"; }
release_of() { "$1" --version | cut -d' ' -f2; }

# Writes the drop-in $1, which makes the service run the program $2 with its usual arguments.
use() {
    mkdir -p "${1%/*}"
    printf '[Service]\nExecCondition=\nExecStart=\nExecStart=%s %s\n' "$2" "$(cut -d' ' -f2- "$folder/command")" >"$1"
    sync "$1" "$2"
    systemctl daemon-reload
}

drop() {
    rm -f "$@"
    systemctl daemon-reload
}

# A daemon that does not connect may not obey SIGTERM either.
kill_daemon() {
    process=$(property MainPID)
    [ "$process" = 0 ] || kill -KILL "$process" || true
}

# Restarts the service. It succeeds once one process of it has been connected for $1 tenths of a second, and otherwise
# leaves the reason in `said`.
comes_back() {
    former=$(property MainPID) seen='' steady=0 ends=$(($(date +%s) + connect_seconds)) ended=''
    systemctl restart --no-block "$unit"
    while [ "$(date +%s)" -lt "$ends" ] || [ "$steady" -gt 0 ]; do
        sleep 0.2
        process=$(property MainPID) status=$(property StatusText)
        case $status in
        'connected to the master'*) if [ "$process" = "$seen" ] && [ "$process" != "$former" ]; then steady=$((steady + 2)); else steady=0; fi ;;
        *) steady=0 ;;
        esac
        [ "$(property SubState)" != auto-restart ] || ended="it ends with the status or signal $(property ExecMainStatus)"
        seen=$process
        if [ "$process" != 0 ] && [ "$steady" -gt "$1" ]; then return 0; fi
    done
    said="${ended:-${status:-it does not finish starting}}; see journalctl -u $unit"
    return 1
}

# Starts the earlier program, and ends the upgrade with the reason $1.
go_back() {
    [ ! -e "$unproven" ] || restore
    drop "$trial"
    kill_daemon
    comes_back 0 || fail "$1. The earlier minion has not connected either: $said"
    [ -e "$way_back" ] || fail "$1. $old runs again"
    fail "$1. $old runs again, until you delete $way_back, reload systemd and restart the service"
}

install_package() {
    if has apt-get; then
        DEBIAN_FRONTEND=noninteractive apt-get install -q -y --reinstall -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold "$@"
    elif has dnf; then
        dnf install -y "$@"
    elif has zypper; then
        zypper --non-interactive install "$@"
    else
        yum install -y "$@"
    fi
}

# Puts the program $1 where the service expects it.
place() { install -m 755 "$1" "$path.part" && sync "$path.part" && mv -f "$path.part" "$path"; }

# Makes the service run the earlier program, if that has been replaced.
restore() {
    if [ "$(sha256sum <"$path")" != "$(sha256sum <"$old_program")" ]; then
        if is_packaged; then use "$way_back" "$old_program"; else place "$old_program"; fi
    fi
    rm -f "$unproven"
}

install_new() {
    if is_packaged; then
        for wanted in "$folder"/brine-minion.*; do [ -e "$wanted" ] || wanted=brine-minion-$release; done
        install_package "$wanted"
    else
        place "$new_program"
    fi && [ "$(release_of "$path")" = "$release" ]
}

# This runs as a unit of its own, so that nothing that happens to the job can stop it halfway.
switch() {
    # shellcheck source=/dev/null
    . "$folder/proxies"
    old=$(release_of "$old_program")
    use "$trial" "$new_program"
    comes_back "$steady_tenths" || go_back "the new minion did not reach a master: $said"
    touch "$unproven"
    log=$(install_new 2>&1) || go_back "$release was not installed: $(echo "$log" | tail -n 5)"
    drop "$trial" "$way_back"
    comes_back 0 || go_back "the installed minion did not reach a master: $said"
    rm "$unproven"
    echo "upgraded from $old to $release"
}

# systemd runs this however that unit has ended.
tidy() {
    if [ -e "$trial" ] || [ -e "$unproven" ]; then
        [ ! -e "$unproven" ] || restore
        drop "$trial"
        kill_daemon
        systemctl restart --no-block "$unit" || true
    fi
    if [ -e "$way_back" ]; then rm -rf "$folder/new" "$folder"/brine-minion.* "$folder/proxies"; else rm -rf "$folder"; fi
}

# Fetches the package that apt offers, unless the job has brought one. Its program is the one to try.
prepare_deb() {
    [ -z "$(apt-mark showhold brine-minion)" ] || fail "the package brine-minion is on hold"
    policy() { LC_ALL=C apt-cache policy brine-minion; }
    pinned="apt's preferences keep brine-minion from $release; see apt-cache policy brine-minion"
    [ -z "$(policy | awk '$1 == "***" && $3 >= 1000')" ] || fail "$pinned"
    if [ -z "$package" ]; then
        offered() { apt-cache madison brine-minion | awk -v release="$release-" 'index($3, release) == 1 { print $3; exit }'; }
        [ -n "$(offered)" ] || apt-get update -q >/dev/null || true
        offer=$(offered)
        [ -n "$offer" ] || fail "no repository of this host has brine-minion $release; add it to one, or pass --package"
        candidate=$(policy | awk '$1 == "Candidate:" { print $2 }')
        priority=$(policy | awk -v offer="$offer" '$1 == offer { print $2 }')
        if [ "${priority:-0}" -lt 0 ] || dpkg --compare-versions "$candidate" lt "$release"; then fail "$pinned"; fi
        log=$(cd "$folder/new" && apt-get download -q "brine-minion=$offer" 2>&1) || fail "$log"
        mv "$folder"/new/*.deb "$folder/brine-minion.deb"
    fi
    dpkg-deb --fsys-tarfile "$folder/brine-minion.deb" | tar -xO ./usr/bin/minion >"$new_program" ||
        fail "the package has no /usr/bin/minion"
}

prepare() {
    systemctl daemon-reload
    rm -rf "$folder/new" "$folder"/brine-minion.* "$unproven"
    install -d -m 755 "$folder" "$folder/new" "$folder/old" "$folder/new/bin" "$folder/old/bin"
    if [ ! -e "$way_back" ]; then
        property ExecStart | sed 's/.* argv\[\]=\([^;]*\) ;.*/\1/' >"$folder/command"
        path=$(cut -d' ' -f1 "$folder/command")
        program=$(readlink "$(running)" | sed 's/ (deleted)$//')
        if [ "$(realpath "$path")" != "$program" ] || { is_packaged && [ "$program" != /usr/bin/minion ]; }; then
            fail "the service starts the minion by way of $path; upgrade it as it was installed"
        fi
        install -m 755 "$(running)" "$old_program"
    fi
    install -m 755 "$new" "$new_program"
    [ -z "$package" ] || install -m 644 "$package" "$folder/brine-minion.$(has apt-get && echo deb || echo rpm)"
    if is_packaged && has apt-get; then prepare_deb; fi
    found=$("$new_program" --version 2>&1) || fail "the new minion does not run here: $found"
    [ "$found" = "minion $release" ] || fail "the new program is not the minion of $release, but: $found"
    (umask 077 && export -p | grep -i '^[a-z -]* [a-z]*_proxy=' >"$folder/proxies") || true
    install -m 644 "$0" "$folder/script"
}

[ $# = 0 ] || path=$(realpath "$(cut -d' ' -f1 "$folder/command")")
case ${1:-} in
switch) switch >"$outcome" 2>&1 ;;
tidy) tidy ;;
esac
[ $# = 0 ] || exit 0

trap 'rm -f "$new" "$package"' EXIT
grep -q "/$unit" /proc/self/cgroup || fail "this minion is not run by systemd as $unit; upgrade it as it was installed"
[ -n "$new" ] || fail "the master has no minion for $(uname -m); add one to minion_binaries"
exec 9>/run/brine-upgrade.lock
case $(flock -n 9 && systemctl is-active brine-upgrade) in
inactive | failed | unknown) ;;
*) fail "another upgrade is under way on this host" ;;
esac
old=$(release_of "$(running)")
if [ "$old" = "$release" ] && [ ! -e "$way_back" ]; then
    if { is_packaged && [ -z "$package" ]; } || [ "$(sha256sum <"$new")" = "$(sha256sum <"$(running)")" ]; then
        echo "it runs $release already"
        exit 0
    fi
fi
[ "$(printf '%s\n' "$old" "$release" | sort -V | tail -n 1)" = "$release" ] || fail "it runs $old, which is later than $release"

trap 'rm -f "$new" "$package"; tidy' EXIT
prepare
rm -f "$new" "$package" "$outcome"
trap - EXIT
systemd-run --quiet --collect --unit brine-upgrade --service-type=oneshot --property "ExecStopPost=/bin/sh $folder/script tidy" \
    /bin/sh "$folder/script" switch 2>/dev/null || fail "$(grep . "$outcome" || echo 'the upgrade was cut short; see journalctl -u brine-upgrade')"
cat "$outcome"
