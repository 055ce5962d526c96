#!/bin/bash
# Applies public formulas, unmodified and with their own test pillars, with Salt on one throwaway host and through
# Brine's master on another. Prints where the two hosts differ, and what each program changed on its second run.
#
#   compare-formulas.sh MINION REFERENCE SOURCES [system|servers|together]
#
# `master` must lie beside MINION. REFERENCE is a `salt-call` that does not lie below /tmp, or another build's `minion`.
# SOURCES holds a checkout of each saltstack-formulas/NAME-formula. The last argument chooses the set of formulas,
# and `system` is the default. `together` instead times that set in one run with `state_aggregate`, and then one
# `apt-get install` of the same packages on the other host. Needs root.
# shellcheck disable=SC2016 # quoted scripts are expanded on the hosts
set -euo pipefail
usage() { sed -n '2,10s/^# \?//p' "$0" >&2; exit 2; }
[[ $# == [34] ]] || usage
declare -A programs=([brine]=$1 [reference]=$2)
sources=$3 set=${4:-system}
testhost=$(dirname "$(realpath "$0")")/testhost.sh
# One run for each formula, since some of them cannot share one.
case $set in
system | together)
    runs=('test_dep.create_dependency_file,nginx' 'openssh,openssh.config,openssh.banner' users 'sudoers,sudoers.included'
        'postfix,postfix.config' cron 'logrotate,logrotate.config,logrotate.jobs')
    declare -A pillars=(
        [nginx]=test/salt/default/pillar/nginx.sls [users]=test/salt/pillar/default.sls
        [openssh]=test/salt/pillar/default.sls [sudoers]=test/salt/pillar/default.sls [logrotate]=pillar.example
        [cron]=test/salt/pillar/cron.sls [postfix]=test/salt/pillar/default.sls
    )
    packages=(nginx openssh-server openssh-client sudo logrotate cron postfix postfix-pcre postfix-mysql libsasl2-modules
        libpam-google-authenticator git)
    ;;
servers)
    runs=(postgres mysql 'apache.config.modules,apache.config.certificates,apache.config.modules.mod_security,apache.config.modules.server_status,apache')
    declare -A pillars=([postgres]=test/salt/pillar/postgres.sls [mysql]=test/salt/pillar/mysql.sls [apache]=test/salt/pillar/modules.sls)
    packages=(postgresql locales mariadb-server python3-mysqldb debconf-utils apache2 libapache2-mod-security2
        libapache2-mod-geoip logrotate)
    ;;
*) usage ;;
esac
out=$(mktemp -d)

trap '"$testhost" down "reference-$$"; "$testhost" down "brine-$$"' EXIT

is_salt() { [[ ${programs[$1]} == *salt-call ]]; }

on() { "$testhost" exec "$1-$$" "${@:2}"; }

prepare() {
    local engine=$1 roots='/run/trial/top, /run/trial/nginx-formula/test/salt/default/states, '
    "$testhost" up "$engine-$$"
    [ "$set" != servers ] || remove_postgres "$engine"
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
    [ "$set" != servers ] || prepare_servers "$engine"
    local trees="file_roots: {base: [$roots]}"$'\n'"pillar_roots: {base: [/run/trial/pillar]}"
    if is_salt "$engine"; then
        printf '%s\nid: web1\nfileserver_list_cache_time: 0\nroot_dir: /run/trial/data\nenable_fqdns_grains: false\n' "$trees" |
            on "$engine" sh -c 'cat >/run/trial/minion'
    else
        start_fleet "$engine" "$trees"
    fi
}

# The machine below the host may have PostgreSQL, which the formula is to install.
remove_postgres() {
    on "$1" sh -ec 'apt-get -qq purge "?and(?installed, ?name(^postgresql))"; rm -rf /etc/postgresql /var/lib/postgresql' >"$out/$1.purge" 2>&1
}

# The postgres formula wants a locale, and calls `salt-call`. Salt needs the MySQL driver that the mysql formula installs.
prepare_servers() {
    local engine=$1 salt_call=/run/minion
    # That formula takes its packages from the release itself, not from the security updates.
    "$testhost" fetch "$engine-$$" --target-release "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" postgresql 2>>"$out/$engine.fetch"
    on "$engine" sh -ec 'apt-get -qq install locales; echo "en_US.UTF-8 UTF-8" >/etc/locale.gen; locale-gen' >"$out/$engine.locale" 2>&1
    if is_salt "$engine"; then
        salt_call=${programs[$engine]}
        on "$engine" "$(dirname "$salt_call")/python3" -c \
            'import site; print("/usr/lib/python3/dist-packages", file=open(site.getsitepackages()[0] + "/debian.pth", "w"))'
    fi
    on "$engine" ln -s "$salt_call" /usr/bin/salt-call
    # The mysql formula's map ends at Debian 11. These are its values for that release.
    on "$engine" sh -ec 'cd /run/trial/pillar; echo "    - mariadb" >>top.sls
        echo "mysql: {lookup: {serverpkg: mariadb-server, service: mariadb, clientpkg: mariadb-client}}" >mariadb.sls'
}

start_fleet() {
    local engine=$1 trees=$2
    printf '%s\ndata_dir: /run/trial/master\ninterface: 127.0.0.1\nauto_accept: true\n' "$trees" |
        on "$engine" sh -c 'cat >/run/trial/master.yaml'
    [ "$set" != together ] || echo 'state_aggregate: true' | on "$engine" sh -c 'cat >>/run/trial/master.yaml'
    printf 'id: web1\ndata_dir: /run/trial/data\nmaster: 127.0.0.1\nsalt_python: false\n' | on "$engine" sh -c 'cat >/run/trial/minion.yaml'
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
    # The master waits for a tree that has only just been edited, and entering the host takes longer than an unchanged run.
    sleep 0.6
    on "$engine" bash -c 'started=$EPOCHREALTIME; "$@"; echo "$EPOCHREALTIME - $started" >/run/took' bash \
        "${program[@]}" -c /run/trial --out json state.apply >"$result.json" 2>"$result.log"
    jq -n "$(on "$engine" cat /run/took)" >"$result.seconds"
    jq -r '.[] | to_entries[] | (.key | split("_|-")) as $key
        | "\($key[1]) \($key[0]).\($key[3]) \(.value.result) \(if .value.changes == {} then "unchanged" else "changed" end)"' \
        "$result.json" | sort | tee -a "$out/$engine.$run" >"$result"
    printf '%s, %s, run %s: %s states, %s changed, %s failed, %.3f s\n' "$engine" "${states##*,}" "$run" "$(wc -l <"$result")" \
        "$(grep -c ' changed$' "$result")" "$(grep -c ' false [a-z]*$' "$result")" \
        "$(<"$result.seconds")"
}

describe() {
    on "$1" bash -c '
        folders=(/etc /home /srv /var/spool/cron /var/www /custom /root/.ssh)
        find "${folders[@]}" -printf "path %p %y %m %u:%g %l\n" 2>/dev/null | sort
        for map in /etc/aliases /etc/postfix/*.db; do [ ! -x /usr/sbin/postmap ] || postmap -s "hash:${map%.db}" | grep -v ^YP_ | sort | sed "s|^|map $map |"; done
        # The others are random, or hold the time at which they were made.
        find "${folders[@]}" -type f ! -name "*.db" ! -name "ssh_host_*" ! -name machine-id ! -path "*/crontabs/*" ! -name mydhparam2.pem ! -path "*/PG_*" -exec sha256sum {} + 2>/dev/null | awk "{print \"content\", \$2, \$1}" | sort
        dpkg-query --show --showformat "package \${Package} \${Version} \${Status}\n"
        for database in passwd shadow group; do getent $database | sed "s/^/$database /" | sort; done
        for user in $(ls /var/spool/cron/crontabs 2>/dev/null); do crontab -u "$user" -l | sed "s/^/crontab $user /"; done
        systemctl list-unit-files --no-legend --type service,timer,socket | grep -v ^trial- | sed "s/^/unit /"
        systemctl list-units --no-legend --plain --type service --state active,failed | awk "!/^trial-/ {print \"service\", \$1, \$3}"
    ' | sed -E 's/backup@[0-9_:-]+/backup@TIME/' >"$out/$1.host"
    [ "$set" != servers ] || describe_servers "$1" >>"$out/$1.host"
}

describe_servers() {
    on "$1" bash -o pipefail -ec '
        cd /
        runuser -u postgres -- pg_dumpall --port 5433 --schema-only | grep -vE "^(--|$|.(un)?restrict )" | sed "s/^/postgres /"
        mariadb --no-defaults -NBe "SELECT * FROM information_schema.SCHEMATA ORDER BY SCHEMA_NAME" | sed "s/^/mysql database /"
        mariadb --no-defaults -NBe "SELECT CONCAT(\"SHOW GRANTS FOR \", QUOTE(User), \"@\", QUOTE(Host), \";\") FROM mysql.user ORDER BY 1" |
            mariadb --no-defaults -NB | sed "s/^/mysql /"
        apache2ctl -M 2>/dev/null | sed "s/^/apache module /"
    '
}

if [ "$set" = together ]; then
    prepare brine
    # Generating this takes anything up to a minute.
    on brine sh -ec 'mkdir -p /etc/nginx/ssl; openssl dhparam -dsaparam -out /etc/nginx/ssl/mydhparam2.pem 2048 2>/dev/null'
    on brine truncate --size 0 /var/log/apt/history.log
    # The sudoers formula makes a cycle with the users formula, which installs the same package.
    apply brine "$(printf '%s\n' "${runs[@]}" | grep -v ^sudoers | paste -sd,)" 1
    on brine sed -n 's/^Commandline: .* install -- //p' /var/log/apt/history.log | tee "$out/transactions"
    mapfile -t installed < <(xargs -n 1 <"$out/transactions" | sort -u)
    prepare reference
    on reference bash -ec 'started=$EPOCHREALTIME; apt-get -qq install "$@" >/dev/null 2>&1; jq -n "$EPOCHREALTIME - $started"' \
        bash "${installed[@]}" >"$out/apt.seconds"
    printf 'One apt-get: %.3f s\nThe full results are in %s\n' "$(<"$out/apt.seconds")" "$out"
    exit
fi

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
