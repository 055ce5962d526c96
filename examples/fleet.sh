# shellcheck shell=bash
# What the examples share: a master and minions on loopback, with everything in one scratch folder.
# Source it with `fleet` set to that folder.

fleet=${fleet:?}
repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bin=${BRINE_BIN_DIR:-${CARGO_TARGET_DIR:-$repository/target}/debug}

master() { "$bin/master" -c "$fleet/master" "$@"; }

say() { printf '\n== %s\n' "$*"; }

die() {
    echo "error: $*" >&2
    exit 1
}

# Prints a command as an operator would type it, then runs it.
show() {
    local words=() word
    for word in "$@"; do
        [[ $word =~ ^[[:alnum:]_./=-]+$ ]] || word="'$word'"
        words+=("$word")
    done
    say "${words[*]}"
    "$@"
}

# The dev profile builds several times as fast as the release profile, and the tests reuse most of it.
build() {
    [ -n "${BRINE_BIN_DIR:-}" ] || (cd "$repository" && cargo build --locked --bin master --bin minion)
    bin=$(cd "$bin" && pwd)
}

# await WHAT COMMAND...
await() {
    local what=$1
    shift
    for _ in $(seq 300); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    tail -n 5 "$fleet"/*/log >&2
    die "gave up waiting for $what"
}

# start_daemon PROGRAM NAME
start_daemon() {
    setsid "$bin/$1" -c "$fleet/$2" serve </dev/null >"$fleet/$2/log" 2>&1 &
    echo $! >"$fleet/$2/pid"
}

is_gone() { ! grep -qaF "$1" "/proc/$2/cmdline" 2>/dev/null; }

stop_fleet() {
    local file pid
    for file in "$fleet"/*/pid; do
        [ -f "$file" ] || continue
        pid=$(<"$file")
        # The id may belong to another process by now.
        is_gone "${file%/pid}" "$pid" || kill "$pid"
        await "process $pid to end" is_gone "${file%/pid}" "$pid"
        rm "$file"
    done
}

# Starts a master on a copy of the tree in $1, in a fresh scratch folder, and sets `port` and `url`.
start_master() {
    if [ -e "$fleet" ] && [ -n "$(ls -A "$fleet")" ]; then
        [ -e "$fleet/.brine-example" ] || die "$fleet is not empty, and no example made it"
        stop_fleet
        rm -rf "$fleet"
    fi
    mkdir -p "$fleet/master"
    touch "$fleet/.brine-example"
    cp -R "$1/states" "$1/pillar" "$fleet"
    # The usual port for HTTP keeps the page's address the same each time. If it is taken, any will do.
    launch_master 4508 || launch_master 0 || die "the master did not start: $(tail -n 2 "$fleet/master/log")"
    port=$(sed -n 's/.*listening on UDP [0-9.]*:\([0-9]*\).*/\1/p' "$fleet/master/log")
    url=$(sed -n 's/.*web page at //p' "$fleet/master/log")
    sed -i "s/^port: 0/port: $port/; s/127.0.0.1:0/$(cut -d/ -f3 <<<"$url")/" "$fleet/master/master.yaml"
}

# launch_master HTTP_PORT
launch_master() {
    cat >"$fleet/master/master.yaml" <<YAML
interface: 127.0.0.1
data_dir: data
file_roots: {base: [../states]}
pillar_roots: {base: [../pillar]}
port: 0
http: {listen: '127.0.0.1:$1'}
YAML
    rm -f "$fleet/master/log"
    start_daemon master master
    await "the master" grep -qE 'listening on UDP|^error' "$fleet/master/log"
    grep -q 'listening on UDP' "$fleet/master/log" && return
    stop_fleet
    return 1
}

has_key() { master key list --out jsonl | grep -qF "\"$1\""; }
is_online() { master minions | grep -q "^$1 *online"; }

# Starts a minion for each id. Its role is the id without its number.
start_minions() {
    local id
    for id in "$@"; do
        mkdir -p "$fleet/$id/root"
        cat >"$fleet/$id/minion.yaml" <<YAML
id: $id
master: 127.0.0.1:$port
master_finger: '$(master key fingerprint)'
data_dir: data
grains: {role: ${id%%[0-9]*}, root: '${fleet//\'/\'\'}/$id/root'}
YAML
        start_daemon minion "$id"
    done
    for id in "$@"; do await "the key of $id" has_key "$id"; done
    show master key accept '*' -y
    for id in "$@"; do await "$id to connect" is_online "$id"; done
}
