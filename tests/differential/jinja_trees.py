"""Trees of templates that each print one generated expression: Python's methods, and Jinja's and Salt's filters."""

import re
from random import Random

from tree import HOST, Entry, Tree

TEMPLATES_IN_A_TREE = 12
# A list shows its item's type. Text is made plain first, since some filters mark theirs as HTML.
SHOW = "{{ 'undefined' if value is undefined else ['{}'.format(value) if value is string else value] }}"

ADDRESSES = ["192.0.2.7", "10.1.2.3/24", "8.8.8.8", "127.0.0.1", "224.0.0.9", "169.254.1.1/16", "100.64.0.1", "0.0.0.0"]
ADDRESSES += ["192.168.1.4/30", "192.168.1.4/31", "10.0.0.5/32", "10.0.0.9/255.255.255.248", "10.0.0.9/0.0.0.7"]
ADDRESSES += ["255.255.255.255", "192.0.0.9", "192.0.0.170", "010.0.0.1", "10.0.0", "10.0.0.1/33", " 10.0.0.1", "host"]
ADDRESSES += ["::", "::1", "2001:DB8:0::1", "2001:db8::4/126", "2606:4700::1111/127", "fe80::7%lan0", "fe80::1%2/126"]
ADDRESSES += [
    "ff02::1",
    "fec0::1",
    "fd00::5/125",
    "::ffff:10.0.0.1",
    "::ffff:8.8.8.8",
    "[::1]",
    "64:ff9b::1",
    "fe80::%",
]
ADDRESSES += ["10.0.0.1%lan0", "1::2::3", "2002::1", "10.0.0.1/+8", ""]

# The literals that stand for each placeholder.
LITERALS = {
    "text": [
        *map(repr, ["", " ", "a", "abc", "Hello World", "  padded \t", "a,b,,c", "one\ntwo\n", "a\r\nb\rc", "it's"]),
        *map(repr, ["x-ray 2nd", "ÉCOLE ß", "CamelCaseHTTP", "snake_case", "42", "-7", "3.50", "0x1F", "1_000", "²"]),
        *map(repr, ["a/b/../c", "aXbXc", '<b>&"</b>', "a\tb", "yes", "1e3", "banana split", "\n\nx\n", "10 MiB"]),
    ],
    "part": [*map(repr, ["", "a", ",", " ", "b", "X", "an", "l", "\n", "ab"])],
    "small": ["0", "1", "2", "3", "5", "8", "-1", "-3", "20"],
    "number": ["0", "1", "-7", "42", "1024", "1234567", "0.5", "2.5", "-1.25", "3.14159", "1e21", "0.00001", "true"],
    "list": ["[]", "[3, 1, 2]", "['b', 'A', 'a', 'b']", "[1, 1.0, 2]", "[[1, 2], [3, [4]]]", "['x']", "[0, none, '']"],
    "dict": ["{}", "{'b': 1, 'a': 2}", "{'a': {'b': [1, {'c': 2}]}}", "{'A': 'x', 'b': none}", "{1: 'one', 2: true}"],
    "records": ["[{'n': 'b', 'v': 2}, {'n': 'A', 'v': 2}, {'n': 'a', 'v': 1}]", "[{'n': 'x', 'v': 0}]"],
    "key": ["'a'", "'b'", "'a:b'", "'a:b:1:c'", "1", "'z'"],
    "flag": ["true", "false"],
    "regex": [*map(repr, ["a", "(a)(x)?", r"^\w+", r"(\d+)", "[A-Z]", r"\s+", "^t.*$", "", "(?i)hello"])],
    "percent": [
        *map(repr, ["%s", "%r", "%5s|", "%-5s|", "%d", "%05d", "%+.2f", "%x", "%#o", "%e", "%g", "%.2s", "%%"]),
        *map(repr, ["%#06x", "%.3o", "%5.1e", "% d", "%c"]),
    ],
    "braces": [
        *map(repr, ["{}", "{0!r}", "{:>6}", "{:*^7}", "{:05d}", "{:,}", "{:.1f}", "{:#x}", "{:.0%}", "{:_}"]),
        *map(repr, ["{:05}", "{:09,}", "{:.3}", "{:#010_b}", "{:+g}", "{:=6}", "{:_x}", "{:E}"]),
    ],
    "address": [*map(repr, ADDRESSES)],
    "network": [*map(repr, ["10.0.0.0/8", "192.0.2.0/24", "0.0.0.0/0", "2001:db8::/32", "fe80::/10", "10.0.0.1/8"])],
    "kind": [*map(repr, ["private", "global", "ll", "loopback", "multicast", "reserved", "sl", "unspecified"])],
    "version": ["4", "6", "none", "5"],
}
LITERALS["scalar"] = [*LITERALS["text"][:12], *LITERALS["number"], "none"]
LITERALS["any"] = [*LITERALS["scalar"], *LITERALS["list"], *LITERALS["dict"]]
LITERALS["addresses"] = [*LITERALS["address"], *["[$address, $address, $address]"] * 12, "[]", "none", "167772161"]

# Each line has a subject and then what may follow it, separated by `;`.
EXPRESSIONS = """
$text .lower();.upper();.title();.capitalize();.swapcase();.casefold();.strip();.strip($part);.lstrip($part);.rstrip()
$text .split();.split($part);.split($part, $small);.rsplit($part, $small);.rsplit(none, $small);.split(none, $small)
$text .splitlines();.splitlines(true);.partition($part);.rpartition($part);.removeprefix($part);.removesuffix($part)
$text .replace($part, $part);.replace($part, $part, $small);.join($list);.join($text);.expandtabs($small)
$text .find($part);.find($part, $small);.rfind($part, $small, $small);.index($part);.count($part);.count($part, $small)
$text .startswith($part);.startswith(($part, $part));.endswith($part, $small, $small);.startswith($part, $small)
$text .center($small);.center($small, $part);.ljust($small, $part);.rjust($small);.zfill($small)
$text .isdigit();.isdecimal();.isnumeric();.isalpha();.isalnum();.isspace();.islower();.isupper();.istitle()
$text .isidentifier();.isprintable();.isascii();.encode();.encode('latin-1');.encode('ascii', 'ignore').decode()
$text .encode('utf-16');.encode().decode('latin-1');.encode('latin-1').decode('utf-8', 'replace');|to_bytes
$text [$small];[$small:];[:$small];[$small:$small:$small]; * $small; in $text; < $text; ~ $any
$percent  % $scalar; | format($scalar)
$braces .format($scalar);.format($number)
$text |title;|capitalize;|trim;|trim($part);|center($small);|wordcount;|reverse;|first;|last;|list;|length;|urlencode
$text |indent;|indent($small, $flag);|indent($small, $flag, $flag);|truncate($small);|truncate(5, $flag, '..', 0)
$text |wordwrap($small);|wordwrap(4, $flag)
$text |replace($part, $part, $small);|escape;|striptags;|quote;|regex_escape;|path_join($text)
$text |int;|int($small);|int(0, 16);|float;|to_num;|to_bool;|is_hex;|human_to_bytes;|to_snake_case;|to_camelcase
$text |regex_search($regex);|regex_match($regex, $flag, $flag);|regex_replace($regex, $part, multiline=$flag)
$text |md5;|sha256;|base64_encode;|base64_encode|base64_decode;|uuid;|yaml_dquote;|yaml_squote;|contains_whitespace
$number |abs;|round;|round($small);|round(1, 'floor');|int;|float;|string;|filesizeformat;|filesizeformat(true);|to_bool
$number  + $number; - $number; * $number; / $number; // $number; % $number; ** 2; == $number; is divisibleby($small)
$list .index($scalar);.count($scalar);[$small];[$small:$small]; + $list; * $small; == $list;|length;|first;|last
$list |sort;|sort(true);|sort(case_sensitive=true);|unique;|min;|max;|sum;|avg;|join($part);|reverse|list;|flatten
$list |batch($small, 0)|list;|slice($small)|list;|select|list;|reject('none')|list;|map('string')|list;|flatten(1)
$list |union($list);|intersect($list);|difference($list);|symmetric_difference($list);|compare_lists($list);|to_entries
$list |zip($list)|list;|exactly_one_true;|exactly_n_true($small);|sorted_ignorecase;|traverse($key, 'none')
$dict .get($key);.get($key, $any);.keys()|list;.values()|list;.items()|list;.pop($key, 0);.setdefault($key, 1);.copy()
$dict |dictsort;|dictsort(true, reverse=true);|traverse($key);|set_dict_key_value($key, 1)
$dict |compare_dicts($dict)|items|map('string')|sort(case_sensitive=true);|list
$dict |append_dict_key_value($key, 1);|update_dict_key_value($key, $dict);|to_entries|from_entries;|xmlattr;|urlencode
$records |map(attribute='n')|list;|selectattr('v', 'eq', $small)|list;|sort(attribute='v,n');|sum(attribute='v')
$records |groupby('v')|map('first')|list;|rejectattr('v')|list;|join(',', attribute='n')
$records |selectattr('n', 'match', 'a')|list
$any |json;|tojson;|json(indent=2);|yaml;|yaml(false);|yaml_encode;|python;|string
$any |default('d', true);|sequence;|is_list
$any  is string; is number; is mapping; is iterable; is sequence; is none; is integer;|is_iter;|to_bool;|int; in $list
$addresses |is_ip;|is_ipv4;|is_ipv6;|is_ip($kind);|is_ipv4($kind);|is_ipv6(options=$kind);|ipwrap
$addresses |ipaddr;|ipv4;|ipv6;|ipaddr($kind);|ipv4($kind);|ipv6($kind);|ip_host;|ip_host(version=$version)
$addresses |network_size;|network_size($kind, $version);|ip_host($kind);|is_ip('private, loopback')
$address |network_hosts;|is_ip($kind);|ipaddr;|ip_host;|ipwrap
[$address] |network_hosts;|filter_by_networks([$network, $network]);|ip_host;|network_size
"""
FORMS = [
    (line.split(" ", 1)[0], ending)
    for line in EXPRESSIONS.strip().splitlines()
    for ending in line.split(" ", 1)[1].split(";")
]


def fill(random: Random, form: str) -> str:
    return re.sub(r"\$([a-z]+)", lambda found: fill(random, random.choice(LITERALS[found[1]])), form)


def generate(random: Random) -> Tree:
    tree = Tree({"app": {}}, independent=True)
    for number in range(TEMPLATES_IN_A_TREE):
        subject, ending = random.choice(FORMS)
        template = f"{{% set it = {fill(random, subject)} %}}{{% set value = it{fill(random, ending)} %}}\n{SHOW}\n"
        tree.files[f"states/t{number}"] = Entry(content=template.encode())
        arguments = [{"name": f"{HOST}/t{number}"}, {"source": f"salt://t{number}"}, {"template": "jinja"}]
        tree.sls["app"][f"t{number}"] = {"file.managed": arguments}
    return tree
