# shellcheck shell=sh disable=SC2154
# Starts the minion's program on a host, and fetches it first if it is not there. It talks to login.rs, a line at a time.
# The carrier sets `folder` before these lines, to a path or to nothing.
say() { printf '\nbrine-ssh: %s\n' "$*"; }
fail() {
    say failed "$*"
    exit 1
}
if [ -z "$folder" ]; then
    folder=${XDG_STATE_HOME:-$HOME/.local/state}/brine/ssh
    [ "$(id -u)" != 0 ] || folder=/var/lib/brine/ssh
fi
case $folder in
\~/*) folder=$HOME/${folder#??} ;;
esac
if [ ! -d "$folder" ]; then
    (umask 022 && mkdir -p "$(dirname "$folder")" && umask 077 && mkdir -p "$folder") || fail "cannot make the folder $folder"
fi
# shellcheck disable=SC3067 # Every sh of a Linux has -O.
if [ -L "$folder" ] || [ ! -O "$folder" ]; then
    fail "the folder $folder is a link or another user's; choose another with thin_dir"
fi
# shellcheck disable=SC2012
case $(ls -ld "$folder") in
d???------*) ;;
*) fail "other users can enter the folder $folder; make it private, or choose another with thin_dir" ;;
esac
say host "$(uname -sm)"
read -r hash size check || exit 1
program=$folder/minion-$hash
[ "$check" != hash ] || [ "$(sha256sum <"$program")" = "$hash  -" ] || rm -f "$program"
if [ ! -x "$program" ] || [ "$(($(wc -c <"$program")))" != "$size" ]; then
    part=$folder/part-$$
    trap 'rm -f "$part"' EXIT HUP PIPE TERM
    true >"$part" || fail "cannot write in $folder"
    chmod 700 "$part"
    [ -x "$part" ] || fail "the folder $folder is mounted noexec; choose another with thin_dir"
    command -v sha256sum >/dev/null || fail "the host has no sha256sum"
    say send
    head -c "$size" >"$part" || fail "cannot write the minion's program in $folder"
    [ "$(sha256sum <"$part")" = "$hash  -" ] || fail "the minion's program did not arrive whole"
    find "$folder" -maxdepth 1 -type f \( -name 'minion-*' -o -name 'part-*' \) -mtime +7 -exec rm -f {} +
    mv -f "$part" "$program" || fail "cannot write $program"
fi
# With these set, every bash that a job starts would read the user's .bashrc.
unset SSH_CLIENT SSH2_CLIENT
exec "$program" ssh-session "$folder"
