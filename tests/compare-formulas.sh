#!/bin/bash
# Applies seven public formulas, unmodified and with their own test pillars, with Salt on one throwaway host and through
# Brine's master on another. Prints where the two hosts differ, and what each program changed on its second run.
#
#   compare-formulas.sh MINION REFERENCE SOURCES
#
# `master` must lie beside MINION. REFERENCE is a `salt-call` that does not lie below /tmp, or another build's `minion`.
# SOURCES holds a checkout of each saltstack-formulas/NAME-formula. Needs root.
# shellcheck disable=SC2016 # quoted scripts are expanded on the hosts
set -euo pipefail
[ $# = 3 ] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
declare -A programs=([brine]=$1 [reference]=$2)
sources=$3
testhost=$(dirname "$(realpath "$0")")/testhost.sh
out=$(mktemp -d)
# One run for each formula, since some of them cannot share one.
runs=('test_dep.create_dependency_file,nginx' 'openssh,openssh.config,openssh.banner' users 'sudoers,sudoers.included'
    'postfix,postfix.config' cron 'logrotate,logrotate.config,logrotate.jobs')
declare -A pillars=(
    [nginx]=test/salt/default/pillar/nginx.sls [users]=test/salt/pillar/default.sls
    [openssh]=test/salt/pillar/default.sls [sudoers]=test/salt/pillar/default.sls [logrotate]=pillar.example
    [cron]=test/salt/pillar/cron.sls [postfix]=test/salt/pillar/default.sls
)
packages=(nginx openssh-server openssh-client sudo logrotate cron postfix postfix-pcre postfix-mysql libsasl2-modules
    libpam-google-authenticator git)

trap '"$testhost" down "reference-$$"; "$testhost" down "brine-$$"' EXIT

is_salt() { [[ ${programs[$1]} == *salt-call ]]; }

on() { "$testhost" exec "$1-$$" "${@:2}"; }

prepare() {
    local engine=$1 roots='/run/trial/top, /run/trial/nginx-formula/test/salt/default/states, '
    "$testhost" up "$engine-$$"
    "$testhost" fetch "$engine-$$" "${packages[@]}" 2>"$out/$engine.fetch"
    on "$engine" sh -ec 'hostname web1; echo web1 >/etc/hostname; echo "127.0.0.1 localhost web1" >/etc/hosts
        echo "Acquire::Retries \"0\";" >/etc/apt/apt.conf.d/99offline
        mkdir -p /run/trial/pillar /run/trial/top; printf "base:\n  \"*\":\n" >/run/trial/pillar/top.sls'
    # The pillar gives one user the number 1001. This keeps `useradd` from handing it to another first.
    on "$engine" useradd --uid 2000 placeholder
    for name in "${!pillars[@]}"; do
        tar -C "$sources" --exclude=.git -c "$name-formula" | on "$engine" tar -C /run/trial -x
        on "$engine" cp "/run/trial/$name-formula/${pillars[$name]}" "/run/trial/pillar/$name.sls"
        echo "    - $name" | on "$engine" sh -c 'cat >>/run/trial/pillar/top.sls'
        roots+="/run/trial/$name-formula, "
    done
    local trees="file_roots: {base: [$roots]}"$'\n'"pillar_roots: {base: [/run/trial/pillar]}"
    if is_salt "$engine"; then
        printf '%s\nid: web1\nfileserver_list_cache_time: 0\nroot_dir: /run/trial/data\nenable_fqdns_grains: false\n' "$trees" |
            on "$engine" sh -c 'cat >/run/trial/minion'
    else
        start_fleet "$engine" "$trees"
    fi
}

start_fleet() {
    local engine=$1 trees=$2
    printf '%s\ndata_dir: /run/trial/master\ninterface: 127.0.0.1\nauto_accept: true\n' "$trees" |
        on "$engine" sh -c 'cat >/run/trial/master.yaml'
    printf 'id: web1\ndata_dir: /run/trial/data\nmaster: 127.0.0.1\n' | on "$engine" sh -c 'cat >/run/trial/minion.yaml'
    tar -C "$(dirname "${programs[$engine]}")" -c master minion | on "$engine" tar -C /run -x
    on "$engine" sh -ec 'for daemon in master minion; do
            systemd-run --quiet --unit "trial-$daemon" "/run/$daemon" -c /run/trial serve
        done
        timeout 60 sh -c "until /run/master -c /run/trial run web1 test.ping >/dev/null 2>&1; do sleep 0.2; done"'
}

# One line for each state: its id, its function, its result, and whether it changed anything.
apply() {
    local engine=$1 states=$2 run=$3 program=(/run/master run '*')
    local result=$out/$engine.${states##*,}.$run
    ! is_salt "$engine" || program=("${programs[$engine]}" -l quiet --local)
    printf 'base: {"*": [%s]}\n' "$states" | on "$engine" sh -c 'cat >/run/trial/top/top.sls'
    local started=$EPOCHREALTIME
    on "$engine" "${program[@]}" -c /run/trial --out json state.apply >"$result.json" 2>"$result.log" || true
    jq -r '.[] | to_entries[] | (.key | split("_|-")) as $key
        | "\($key[1]) \($key[0]).\($key[3]) \(.value.result) \(if .value.changes == {} then "unchanged" else "changed" end)"' \
        "$result.json" | sort | tee -a "$out/$engine.$run" >"$result"
    printf '%s, %s, run %s: %s states, %s changed, %s failed, %.1f s\n' "$engine" "${states##*,}" "$run" "$(wc -l <"$result")" \
        "$(grep -c ' changed$' "$result")" "$(grep -c ' false [a-z]*$' "$result")" \
        "$(jq -n "$EPOCHREALTIME - $started")"
}

describe() {
    on "$1" bash -c '
        folders=(/etc /home /srv /var/spool/cron /var/www /custom /root/.ssh)
        find "${folders[@]}" -printf "path %p %y %m %u:%g %l\n" 2>/dev/null | sort
        for map in /etc/aliases /etc/postfix/*.db; do postmap -s "hash:${map%.db}" | grep -v ^YP_ | sort | sed "s|^|map $map |"; done
        # The others are random, or hold the time at which they were made.
        find "${folders[@]}" -type f ! -name "*.db" ! -name "ssh_host_*" ! -name machine-id ! -path "*/crontabs/*" ! -name mydhparam2.pem -exec sha256sum {} + 2>/dev/null | awk "{print \"content\", \$2, \$1}" | sort
        dpkg-query --show --showformat "package \${Package} \${Version} \${Status}\n"
        for database in passwd shadow group; do getent $database | sed "s/^/$database /" | sort; done
        for user in $(ls /var/spool/cron/crontabs); do crontab -u "$user" -l | sed "s/^/crontab $user /"; done
        systemctl list-unit-files --no-legend --type service,timer,socket | grep -v ^trial- | sed "s/^/unit /"
        systemctl list-units --no-legend --plain --type service --state active,failed | awk "!/^trial-/ {print \"service\", \$1, \$3}"
    ' >"$out/$1.host"
}

for engine in reference brine; do
    prepare $engine
    for states in "${runs[@]}"; do
        apply $engine "$states" 1
        apply $engine "$states" 2
    done
    describe $engine
done
for part in 1 2 host; do
    echo "== $part: < the reference, > Brine"
    { diff "$out/reference.$part" "$out/brine.$part" || true; } | grep '^[<>]' || true
    echo "($(wc -l <"$out/brine.$part") lines compared)"
done
echo "The full results are in $out"
if [ -n "${KEEP_HOSTS:-}" ]; then
    trap - EXIT
    echo "The hosts reference-$$ and brine-$$ are still up"
fi
