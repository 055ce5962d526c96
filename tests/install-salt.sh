#!/usr/bin/env bash
# Installs Salt 3008 or 3007 with pip into a virtual environment under target/, and prints the path of its Python.
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1:-} in
3008) environment=$PWD/target/salt packages=(salt==3008.4 saltext.mysql) ;;
3007) environment=$PWD/target/salt-3007 packages=(salt==3007.16) ;;
*) echo "usage: install-salt.sh 3008|3007" >&2; exit 2 ;;
esac
[ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
"$environment/bin/pip" install -q Mako==1.3.10 PyMySQL==1.1.1 salt-pepper==0.7.6 "${packages[@]}" >&2
echo "$environment/bin/python"
