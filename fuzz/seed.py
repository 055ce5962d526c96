"""Writes a fuzz target's first inputs and its dictionary, from the repository's own cases and source."""

import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
JOB = "20260101000000000000"


def texts(pattern: str) -> list[str]:
    return [path.read_text() for path in sorted(ROOT.glob(pattern))]


def found(regex: str, pattern: str) -> list[str]:
    return [match for text in texts(pattern) for match in re.findall(regex, text)]


def pack(value: object) -> bytes:
    """MessagePack for short values."""
    match value:
        case None | bool():
            return {None: b"\xc0", False: b"\xc2", True: b"\xc3"}[value]
        case int():
            return bytes([value])
        case str():
            return bytes([0xA0 + len(value)]) + value.encode()
        case bytes():
            return bytes([0xC4, len(value)]) + value
        case list():
            return bytes([0x90 + len(value)]) + b"".join(map(pack, value))
        case dict():
            return bytes([0x80 + len(value)]) + b"".join(pack(key) + pack(item) for key, item in value.items())
    raise TypeError(value)


def frame() -> tuple[Iterable[bytes], Iterable[bytes]]:
    state = {"state": {"id": "a", "changes": {"b": [1]}, "timing": {"started_us": 1}, "schedule": {"after": [0]}}}
    report = {"jid": JOB, "first": 0, "events": [pack(state)], "ending": {"status": "failed", "value": [None]}}
    run = {"jid": JOB, "function": "a.b", "arguments": {"positional": [], "named": {}}, "tree": {}, "follow": True}
    messages = [
        {"protocol": {"start": 1, "end": 1}, "id": "web1", "release": "1", "takes_jobs": True},
        {"accepted": {"protocol": 1, "grains": bytes(32)}},
        {"run": run},
        {"report": report},
        {"live": {"jid": JOB, "activity": {"running": [{"id": "a"}]}, "output": [{"source": "a", "text": "b"}]}},
        {"pillar": {"jid": JOB, "grains": {"a": 1}, "overrides": {}}},
        {"fetch": [[bytes(32), 0]]},
        {"phases": [{"phase": "a", "us": 1}]},
        state,
    ]
    names = found(r"\b([a-z_]{2,30}): ", "proto/src/**/*.rs") + found(r"(?m)^    ([A-Z][a-z]+)\b", "proto/src/**/*.rs")
    return map(pack, messages), (pack(name.lower()) for name in names)


def target() -> tuple[Iterable[bytes], Iterable[bytes]]:
    words = ["web[1-3!a]*", "G@site:a:b:c:T*", "P|@os|De.*", "I@roles:0:web", "J@os:(?i)d", "E@^(w)\\1?(?=e)"]
    words += ["L@a,b", "S@10.0.0.0/8", "S@::1", "N@web", "N@ids", "N@own", " and ", " or ", " not ", " ( ", " ) "]
    expressions = [f"{first} and not ( {second} or db* )" for first in words for second in words[:4]]
    seeds = [b"\x1f" + text.encode() for text in expressions] + [bytes([kind]) + b"os:De*" for kind in range(11)]
    return seeds, map(str.encode, words)


def sls_files() -> list[str]:
    return found(r"(?ms)^-- (?:states|pillar)/\S+ --\n(.*?)(?=^-- )", "tests/cases/*.case")


def yaml() -> tuple[Iterable[bytes], Iterable[bytes]]:
    words = ["&a ", "*a", "<<: ", "? ", "- ", ": ", "|+2\n", ">-\n", "---\n", "...\n", "%YAML 1.1\n", "%TAG ! a\n"]
    words += ["0x1f", "0b1", "1:30", "1_0.5e+3", ".inf", "2001-01-01", '"\\u00e9"', "\u2028", "\x85", "\ufeff", "\r\n"]
    words += [f"!!{tag} " for tag in ("str", "int", "float", "bool", "null", "binary", "set", "omap", "map", "seq")]
    return (text.encode() for text in sls_files() if "{%" not in text), map(str.encode, words)


def jinja() -> tuple[Iterable[bytes], Iterable[bytes]]:
    templates = [line.replace("↵", "\n") for line in found(r"(?m)^> (.*)", "states/render/tests/cases/[er]*.cases")]
    templates += [text for text in sls_files() if "{%" in text]
    templates += ["{% extends 'layout' %}{% block a %}{{ super() }}{% endblock %}", "{% include 'self' %}"]
    templates += ["{% from 'macros' import m, v %}{% import_yaml 'data' as d %}{{ m(v, d) }}"]
    names = found(r'"([a-z_0-9]{2,30})"', "states/render/src/jinja/**/*.rs")
    words = names + [f"|{name}" for name in names] + ["{{ ", " }}", "{% ", " %}", "9223372036854775807", "1e308", "é"]
    return map(str.encode, templates), map(str.encode, words)


def main(name: str, corpus: str, dictionary: str) -> None:
    seeds, words = {"frame": frame, "target": target, "yaml": yaml, "jinja": jinja}[name]()
    for seed in seeds:
        Path(corpus, hashlib.sha256(seed).hexdigest()[:16]).write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in sorted(set(words)))
    Path(dictionary).write_text("".join(f'"{word}"\n' for word in escaped))


if __name__ == "__main__":
    main(*sys.argv[1:])
