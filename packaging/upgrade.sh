#!/bin/sh
# What `master upgrade` runs on each host, as a template. The new program is first tried from a file of its own, under a
# drop-in that a reboot or a timer removes. Nothing is installed until it has reached a master.
#
# {% set packaged = salt['file.file_exists']('/usr/lib/systemd/system/brine-minion.service') %}
# {% set program = 'minion-' ~ grains.cpuarch %}
# {% set package = program ~ ('.deb' if grains.os_family == 'Debian' else '.rpm') %}
# {% set files = [@FILES@] %}
set -eu
release=@RELEASE@
new="{{ salt['cp.cache_file']('salt://' ~ program, 'base') if program in files else '' }}"
package="{{ salt['cp.cache_file']('salt://' ~ package, 'base') if packaged and package in files else '' }}"

unit=brine-minion.service
guard=brine-upgrade-guard
drop_in=/run/systemd/system/$unit.d/zz-upgrade.conf
folder=/usr/local/lib/brine-upgrade
# The trial and the way back must fit into the 30 seconds after which a master takes a minion for lost.
connect_tenths=200
steady_tenths=30

fail() {
    echo "$*" >&2
    exit 1
}
property() { systemctl show --property "$1" "$unit" | cut -d= -f2-; }
running() { echo "/proc/$(property MainPID)/exe"; }
release_of() { "$1" --version | cut -d' ' -f2; }

# Makes the service run the program $1, or its own without one.
use() {
    rm -f "$drop_in"
    if [ $# = 1 ]; then
        mkdir -p "${drop_in%/*}"
        printf '[Service]\nExecStart=\nExecStart=%s serve\n' "$1" >"$drop_in"
    fi
    systemctl daemon-reload
}

# Restarts the service. It succeeds once one process of it has been connected for $1 tenths of a second.
comes_back() {
    former=$(property MainPID) seen='' steady=0 ends=$(($(date +%s) + connect_tenths / 10))
    systemctl restart --no-block "$unit"
    while [ "$(date +%s)" -lt "$ends" ] || [ "$steady" -gt 0 ]; do
        sleep 0.2
        process=$(property MainPID) status=$(property StatusText)
        case $status in
        'connected to the master'*) if [ "$process" = "$seen" ] && [ "$process" != "$former" ]; then steady=$((steady + 2)); else steady=0; fi ;;
        *) steady=0 ;;
        esac
        seen=$process
        if [ "$process" != 0 ] && [ "$steady" -gt "$1" ]; then return 0; fi
    done
    return 1
}

has() { command -v "$1" >/dev/null; }
install_package() {
    if has apt-get; then
        DEBIAN_FRONTEND=noninteractive apt-get install -q -y -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold "$@"
    elif has dnf; then
        dnf install -y "$@"
    elif has zypper; then
        zypper --non-interactive install "$@"
    else
        yum install -y "$@"
    fi
}

grep -q "/$unit" /proc/self/cgroup || fail "this minion is not run by systemd as $unit; upgrade it as it was installed"
[ -n "$new" ] || fail "the master has no minion for $(uname -m); add one to minion_binaries"
old=$(release_of "$(running)")
if [ "$old" = "$release" ] && [ "$(sha256sum <"$new")" = "$(sha256sum <"$(running)")" ]; then
    echo "it runs $release already"
    exit 0
fi
exec 9>/run/brine-upgrade.lock
flock -n 9 || fail "another upgrade is under way on this host"
[ "$(printf '%s\n' "$old" "$release" | sort -V | tail -n 1)" = "$release" ] || fail "it runs $old, which is later than $release"

wanted=
if [ -e /usr/lib/systemd/system/$unit ]; then
    if [ "$old" = "$release" ] && [ -z "$package" ]; then
        echo "it runs $release already"
        exit 0
    fi
    if has apt-get; then
        [ -z "$(apt-mark showhold brine-minion)" ] || fail "the package brine-minion is on hold"
        offered() { apt-cache madison brine-minion | awk -v release="$release-" 'index($3, release) == 1 { print $3; exit }'; }
        if [ -z "$package" ]; then
            [ -n "$(offered)" ] || apt-get update -q >/dev/null || true
            [ -n "$(offered)" ] || fail "no repository of this host has brine-minion $release; add it to one, or pass --package"
        fi
        wanted=brine-minion=$(offered) ending=deb
    else
        wanted=brine-minion-$release ending=rpm
    fi
fi

install -d -m 755 "$folder" "$folder/new" "$folder/old"
install -m 755 "$new" "$folder/new/minion"
install -m 755 "$(running)" "$folder/old/minion.part"
mv -f "$folder/old/minion.part" "$folder/old/minion"
if [ -n "$package" ]; then
    wanted=$folder/brine-minion.$ending
    install -m 644 "$package" "$wanted"
fi
clean_up() {
    systemctl stop "$guard.timer" 2>/dev/null || true
    [ -e "$drop_in" ] || rm -rf "$folder"
}
trap clean_up EXIT
found=$("$folder/new/minion" --version 2>&1) || fail "the new minion does not run here: $found"
[ "$found" = "minion $release" ] || fail "the new program is not the minion of $release, but: $found"

# If this script is killed during the trial, the timer ends the trial.
systemctl reset-failed "$guard.service" 2>/dev/null || true
systemd-run --quiet --unit "$guard" --on-active=60 --timer-property=AccuracySec=1s --timer-property=RemainAfterElapse=no \
    /bin/sh -c "rm -f $drop_in; systemctl daemon-reload; systemctl restart $unit"
trap 'use; systemctl restart --no-block "$unit"; exit 1' HUP INT TERM
use "$folder/new/minion"
if ! comes_back "$steady_tenths"; then
    said=${status:-$(journalctl --quiet --unit "$unit" --identifier brine-minion --lines 1 --output cat)}
    use
    comes_back 0 || true
    fail "the new minion did not reach a master, so $old runs again: $said"
fi
systemctl stop "$guard.timer"

if [ -n "$wanted" ]; then
    log=$(install_package "$wanted" 2>&1 9>&-) && [ "$(release_of /usr/bin/minion)" = "$release" ] || log="${log:-}
failed"
else
    log=$("$folder/new/minion" install-service --no-start 2>&1) || log="$log
failed"
fi
use
case $log in
*"
failed")
    comes_back 0 || true
    fail "$release was not installed, and $(release_of "$(running)") runs: $(echo "$log" | tail -n 6 | head -n -1)"
    ;;
esac
if ! comes_back 0; then
    if [ -n "$wanted" ]; then use "$folder/old/minion"; else "$folder/old/minion" install-service --no-start >/dev/null; fi
    comes_back 0 || true
    fail "the installed minion did not reach a master, so $old runs again${wanted:+ until the next reboot}"
fi
echo "upgraded from $old to $release"
