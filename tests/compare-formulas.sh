#!/bin/bash
# Applies seven public formulas, unmodified and with their own test pillars, with Salt on one throwaway host and with
# Brine on another. Prints where the two hosts differ, and what each program changed on its second run.
#
#   compare-formulas.sh MINION SALT_CALL SOURCES
#
# SOURCES holds a checkout of each saltstack-formulas/NAME-formula. Needs root; SALT_CALL must not lie below /tmp.
# shellcheck disable=SC2016 # quoted scripts are expanded on the hosts
set -euo pipefail
[ $# = 3 ] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
minion=$1 salt_call=$2 sources=$3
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

trap '"$testhost" down "salt-$$"; "$testhost" down "brine-$$"' EXIT

on() { "$testhost" exec "$1-$$" "${@:2}"; }

prepare() {
    local engine=$1 roots='/run/trial/nginx-formula/test/salt/default/states, '
    "$testhost" up "$engine-$$"
    "$testhost" fetch "$engine-$$" "${packages[@]}" 2>"$out/$engine.fetch"
    on "$engine" sh -ec 'hostname web1; echo web1 >/etc/hostname; echo "127.0.0.1 localhost web1" >/etc/hosts
        echo "Acquire::Retries \"0\";" >/etc/apt/apt.conf.d/99offline
        mkdir -p /run/trial/pillar; printf "base:\n  \"*\":\n" >/run/trial/pillar/top.sls'
    # The pillar gives one user the number 1001. This keeps `useradd` from handing it to another first.
    on "$engine" useradd --uid 2000 placeholder
    for name in "${!pillars[@]}"; do
        tar -C "$sources" --exclude=.git -c "$name-formula" | on "$engine" tar -C /run/trial -x
        on "$engine" cp "/run/trial/$name-formula/${pillars[$name]}" "/run/trial/pillar/$name.sls"
        echo "    - $name" | on "$engine" sh -c 'cat >>/run/trial/pillar/top.sls'
        roots+="/run/trial/$name-formula, "
    done
    local shared="id: web1"$'\n'"file_roots: {base: [$roots]}"$'\n'"pillar_roots: {base: [/run/trial/pillar]}"
    printf '%s\ndata_dir: /run/trial/data\n' "$shared" | on "$engine" sh -c 'cat >/run/trial/minion.yaml'
    printf '%s\nroot_dir: /run/trial/data\nenable_fqdns_grains: false\n' "$shared" | on "$engine" sh -c 'cat >/run/trial/minion'
    on "$engine" sh -c 'cat >/run/trial/brine; chmod +x /run/trial/brine' <"$minion"
}

# One line for each state: its id, its function, its result, and whether it changed anything.
apply() {
    local engine=$1 states=$2 run=$3 started=$EPOCHREALTIME program=(/run/trial/brine call)
    local result=$out/$engine.${states##*,}.$run
    [ "$engine" = brine ] || program=("$salt_call" -l quiet)
    on "$engine" "${program[@]}" -c /run/trial --local --out json state.apply "$states" >"$result.json" 2>"$result.log" || true
    jq -r '.local | to_entries[] | (.key | split("_|-")) as $key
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
        systemctl list-unit-files --no-legend --type service,timer,socket | sed "s/^/unit /"
        systemctl list-units --no-legend --plain --type service --state active,failed | awk "{print \"service\", \$1, \$3}"
    ' >"$out/$1.host"
}

for engine in salt brine; do
    prepare $engine
    for states in "${runs[@]}"; do
        apply $engine "$states" 1
        apply $engine "$states" 2
    done
    describe $engine
done
for part in 1 2 host; do
    echo "== $part: < Salt, > Brine"
    { diff "$out/salt.$part" "$out/brine.$part" || true; } | grep '^[<>]' || true
    echo "($(wc -l <"$out/brine.$part") lines compared)"
done
echo "The full results are in $out"
if [ -n "${KEEP_HOSTS:-}" ]; then
    trap - EXIT
    echo "The hosts salt-$$ and brine-$$ are still up"
fi
