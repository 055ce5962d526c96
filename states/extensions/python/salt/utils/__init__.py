"""Helpers by subject. Those that older releases of Salt kept directly in this package are still found here."""

from salt._support import submodules_on_demand

_MOVED = {
    "args": "clean_kwargs shlex_split",
    "data": "compare_dicts compare_lists is_true repack_dictlist traverse_dict traverse_dict_and_list",
    "decorators": "memoize",
    "files": "flopen fopen fpopen mkstemp rm_rf safe_rm",
    "hashutils": "get_hash",
    "network": "gen_mac",
    "path": "check_or_die which which_bin",
    "platform": "is_darwin is_freebsd is_linux is_proxy is_sunos is_windows",
    "stringutils": "to_bytes to_str to_unicode",
    "versions": "version_cmp warn_until",
}

__getattr__ = submodules_on_demand(__name__, {name: home for home, names in _MOVED.items() for name in names.split()})
