"""Trees of one `file` state with generated arguments, over a generated folder."""

from collections.abc import Callable
from random import Random
from typing import Any

from tree import FOLDER, HOST, Entry, Tree

LINES = ["port=80", "port = 81", "#port=82", "# port=83", "  port=84", "host=a", "Host=B", "[main]", "", "listen 1"]
LINES += ["listen 2", "\tlisten 3", "# note", "## listen 4", "café=1", "# BEGIN", "inside", "# END", "port=80 # old"]
NEW_LINES = ["port=80", "port=90", "listen 9", "  listen 9", "host=a", "one\ntwo", "three\n", "# note", "naïve"]
PATTERNS = ["^port=.*", "port", r"^#?\s*port\s*=.*$", r"listen (\d)", "^host=a$", "HOST", "nothing", r"\[main\]"]
PATTERNS += [r"^(\w+)=(\w+)$", "listen 1", "^listen", "80$"]
TEMPLATES = [b"{{ a }}\n", b"{{ a }} {{ b | default('none') }}", b"{% for k in b %}{{ k }}\n{% endfor %}\n"]
TEMPLATES += [b"{{ name.split('/')[-1] }} {{ source }}\n\n", b"plain\r\n{{ a }}\r\n", b"{% if a %}\nyes\n{% endif %}\n"]
VARIABLES: list[Any] = [{"a": 1}, {"a": "x", "b": {"k": 1}}, {"b": {"j": [2]}}, {"a": None, "b": ["p", "q"]}]
MODES: list[Any] = ["0600", "644", 640, "0755", "2750", 444]
FOLDER_MODES: list[Any] = ["0700", 755, "2775", "0750"]
GLOBS = ["*.conf", "a*", "sub/*", "sub", "E@b", r"E@^sub/.*\.txt$", "*keep*"]
DATASETS: list[Any] = [{"a": 1}, {"b": {"c": [1, "2", None]}, "a": True}, {"b": {"d": "é"}}, ["x", 1.5], {"s": "a: b"}]
BOTH = [True, False]

Arguments = dict[str, Any]
Files = dict[str, Entry]


def some(random: Random, chance: float, **choices: list[Any]) -> Arguments:
    """Each argument with that chance, and one of its values."""
    return {name: random.choice(values) for name, values in choices.items() if random.random() < chance}


def make_text(random: Random) -> Entry:
    line_end = random.choices(["\n", "\r\n"], [12, 1])[0]
    text = "".join(line + line_end for line in random.sample(LINES, random.choice([0, 1, 2, 3, 5, 8])))
    text = text.removesuffix(line_end) if random.random() < 0.1 else text
    return Entry(content=text.encode(), mode=random.choice([0o644, 0o644, 0o600, 0o755]))


def add_folder(random: Random, files: Files, path: str, links: bool = True) -> None:
    files[path] = Entry("dir", mode=random.choice([0o755, 0o755, 0o700]))
    for name in ("a.conf", "b.txt", "keep", "sub/a.conf", "sub/b.txt", "sub/deep/c"):
        if random.random() < 0.5:
            files[f"{path}/{name}"] = Entry(content=random.choice([b"1\n", b"2\n"]), mode=random.choice([0o644, 0o755]))
    if random.random() < 0.25:
        files[f"{path}/empty"] = FOLDER
    if links and random.random() < 0.25:
        files[f"{path}/link"] = Entry("link", random.choice([b"a.conf", b"sub", b"empty", b"nowhere"]))


def add_path(random: Random, files: Files, name: str, usual: str) -> str:
    """Puts something, most often of the usual kind, at a path below the host's folder."""
    kind = random.choice([usual] * 8 + ["missing", "missing", "file", "folder", "link", "deep"])
    if kind == "link":
        files[f"host/{name}"] = Entry("link", f"{name}-target".encode())
        kind, path = random.choice([usual, "file", "folder", "missing"]), f"host/{name}-target"
    else:
        path = f"host/{name}"
    if kind == "file":
        files[path] = make_text(random)
    elif kind == "folder":
        add_folder(random, files, path)
    return f"{HOST}/up/down/{name}" if kind == "deep" else f"{HOST}/{name}"


def managed(random: Random, files: Files) -> Arguments:
    arguments: Arguments = {"name": add_path(random, files, "it", random.choice(["file", "missing"]))}
    origin = random.choice(["contents", "contents", "source", "template", "template", "local", "nothing"])
    if origin == "contents":
        arguments["contents"] = random.choice([*NEW_LINES, "", ["a", "b"], ["a\n", 2], 7, True, "a\n\n", "a\r\nb", []])
        arguments |= some(random, 0.2, contents_newline=BOTH, allow_empty=BOTH, encoding=["latin-1", "utf-16"])
    elif origin == "local":
        arguments["source"] = random.choice(["", "file://"]) + add_path(random, files, "other", "file")
    elif origin != "nothing":
        files["states/source"] = make_text(random) if origin == "source" else Entry(content=random.choice(TEMPLATES))
        arguments["source"] = random.choice(["salt://source"] * 4 + [["salt://no", "salt://source"], "salt://no"])
        arguments |= some(random, 0.1, mode=["keep"])
    if origin == "template":
        arguments |= {"template": "jinja"} | some(random, 0.7, defaults=VARIABLES, context=VARIABLES)
    arguments |= some(random, 0.3, mode=MODES, makedirs=BOTH)
    arguments |= some(random, 0.08, replace=BOTH, create=BOTH, follow_symlinks=BOTH, dir_mode=FOLDER_MODES)
    arguments |= some(random, 0.05, check_cmd=["grep -q port", "true", "false"], show_changes=BOTH)
    return arguments | some(random, 0.04, ignore_ordering=BOTH, ignore_whitespace=BOTH, ignore_comment_characters=["#"])


def directory(random: Random, files: Files) -> Arguments:
    arguments = {"name": add_path(random, files, "it", "folder") + random.choice(["", "", "/"])}
    recursions = [["mode"], ["mode", "ignore_files"], ["mode", "ignore_dirs"], ["mode", "silent"]]
    arguments |= some(random, 0.4, makedirs=BOTH, dir_mode=FOLDER_MODES, file_mode=MODES, recurse=recursions)
    arguments |= some(random, 0.2, clean=[True], exclude_pat=GLOBS, force=BOTH, mode=FOLDER_MODES)
    return arguments | some(
        random, 0.08, max_depth=[0, 1, 2], children_only=BOTH, allow_symlink=BOTH, backupname=[f"{HOST}/old"]
    )


def recurse(random: Random, files: Files) -> Arguments:
    add_folder(random, files, "states/site")
    arguments: Arguments = {"name": add_path(random, files, "it", random.choice(["folder", "missing"]))}
    arguments["source"] = random.choice(["salt://site"] * 5 + ["salt://site/", ["salt://no", "salt://site"]])
    if random.random() < 0.15:
        files["states/site/a.conf"] = Entry(content=random.choice(TEMPLATES[:3]))
        arguments |= {"template": "jinja"} | some(random, 0.8, defaults=VARIABLES, context=VARIABLES)
    arguments |= some(random, 0.3, clean=[True], dir_mode=FOLDER_MODES, file_mode=[*MODES, "keep"])
    arguments |= some(random, 0.2, include_empty=BOTH, keep_symlinks=[True], exclude_pat=GLOBS)
    return arguments | some(random, 0.1, include_pat=GLOBS, maxdepth=[0, 1], replace=BOTH, force_symlinks=BOTH)


def symlink(random: Random, files: Files) -> Arguments:
    arguments: Arguments = {"name": add_path(random, files, "it", "missing")}
    arguments["target"] = random.choice(["it-target", "elsewhere", "it-target/", "./it-target"])
    return arguments | some(random, 0.3, force=BOTH, makedirs=BOTH, backupname=[f"{HOST}/old"], mode=FOLDER_MODES)


def copy(random: Random, files: Files) -> Arguments:
    return rename(random, files) | some(random, 0.2, preserve=BOTH, mode=MODES, subdir=BOTH, dir_mode=FOLDER_MODES)


def rename(random: Random, files: Files) -> Arguments:
    source = add_path(random, files, "other", random.choice(["file", "file", "folder"]))
    paths = {"name": add_path(random, files, "it", random.choice(["missing", "file"])), "source": source}
    return paths | some(random, 0.4, force=BOTH, makedirs=BOTH)


def presence(random: Random, files: Files) -> Arguments:
    return {"name": add_path(random, files, "it", random.choice(["file", "folder", "link", "missing"]))}


def touch(random: Random, files: Files) -> Arguments:
    return presence(random, files) | some(random, 0.3, makedirs=BOTH, mtime=[86400], atime=[3600])


def edited(random: Random, files: Files) -> Arguments:
    return {"name": add_path(random, files, "it", "file")}


def addition(random: Random, files: Files) -> Arguments:
    arguments = edited(random, files) | some(random, 0.2, makedirs=BOTH)
    if random.random() < 0.15:
        files["states/source"] = make_text(random)
        return arguments | {"source": "salt://source"}
    return arguments | {"text": random.choice([random.choice(NEW_LINES), random.sample(NEW_LINES, 2)])}


def append(random: Random, files: Files) -> Arguments:
    return addition(random, files) | some(random, 0.2, ignore_whitespace=BOTH)


def prepend(random: Random, files: Files) -> Arguments:
    return addition(random, files) | some(random, 0.3, header=BOTH)


def replace(random: Random, files: Files) -> Arguments:
    arguments = edited(random, files) | {"pattern": random.choice(PATTERNS)}
    arguments["repl"] = random.choice([*NEW_LINES, "", r"\1", r"<\g<0>>", r"a\tb", 5])
    arguments |= some(random, 0.3, append_if_not_found=BOTH, backup=[False, ".old"])
    arguments |= some(random, 0.12, count=[1, 2], prepend_if_not_found=BOTH, not_found_content=NEW_LINES)
    flags = [["IGNORECASE"], ["IGNORECASE", "MULTILINE"], ["DOTALL"], 0, 10]
    return arguments | some(random, 0.12, flags=flags, ignore_if_missing=BOTH, backslash_literal=BOTH)


def line(random: Random, files: Files) -> Arguments:
    mode = random.choice(["ensure", "replace", "delete", "insert"])
    arguments = edited(random, files) | {"mode": mode, "content": random.choice(NEW_LINES[:5])}
    held = files.get("host/it", Entry()).content.decode().split() or ["port"]
    anchors = [*PATTERNS[:4], *random.choices(held, k=8)]
    if mode in ("ensure", "insert"):
        arguments |= some(random, 0.55, before=anchors, after=anchors)
        arguments |= some(random, 0.4 if mode == "insert" else 0, location=["start", "end"])
    else:
        arguments |= some(random, 0.8, match=anchors)
    return arguments | some(random, 0.1, indent=BOTH, create=BOTH, quiet=BOTH, file_mode=MODES)


def blockreplace(random: Random, files: Files) -> Arguments:
    arguments = edited(random, files) | {"marker_start": "# BEGIN", "marker_end": "# END"}
    if files.get("host/it", FOLDER).kind == "file" and random.random() < 0.5:
        block = random.choice([b"# BEGIN\nold\n# END\n", b"  # BEGIN here\n  # END here\nlast\n", b"# BEGIN\n# END"])
        files["host/it"] = Entry(content=b"first\n" + block)
    arguments |= some(random, 0.9, content=[*NEW_LINES, "", "old"])
    arguments |= some(random, 0.35, append_if_not_found=[True], backup=[False])
    arguments |= some(random, 0.1, prepend_if_not_found=[True], append_newline=BOTH)
    return arguments | some(random, 0.1, insert_before_match=PATTERNS, insert_after_match=PATTERNS)


def comment(random: Random, files: Files) -> Arguments:
    arguments = edited(random, files) | {"regex": random.choice(PATTERNS)}
    return arguments | some(random, 0.2, char=["#", "# ", ";"], backup=[False, ".old"])


def keyvalue(random: Random, files: Files) -> Arguments:
    pairs: list[Arguments] = [{"key": "port", "value": 90}, {"key": "host", "value": "b"}, {"key": "new", "value": "x"}]
    arguments = edited(random, files) | random.choice([*pairs, {"key_values": {"port": 80, "listen": "5"}}])
    arguments |= some(random, 0.3, append_if_not_found=BOTH, separator=["=", " ", " = "], uncomment=["#", "# "])
    arguments |= some(random, 0.12, count=[-1, 2], key_ignore_case=BOTH, value_ignore_case=BOTH, prune=BOTH)
    return arguments | some(random, 0.1, prepend_if_not_found=BOTH, ignore_if_missing=BOTH, create_if_missing=BOTH)


def serialize(random: Random, files: Files) -> Arguments:
    arguments: Arguments = {"name": add_path(random, files, "it", "missing"), "dataset": random.choice(DATASETS)}
    if random.random() < 0.5:
        files.setdefault("host/it", Entry(content=random.choice([b'{"a": 1}', b'{"b": {"c": [3], "e": 4}}\n', b""])))
    arguments |= some(random, 0.6, serializer=["json", "yaml"], merge_if_exists=BOTH)
    return arguments | some(random, 0.15, makedirs=BOTH, mode=MODES, create=BOTH, serializer_opts=[[{"indent": 4}]])


STATES: dict[str, tuple[int, Callable[[Random, Files], Arguments]]] = {
    "managed": (8, managed),
    "directory": (4, directory),
    "recurse": (5, recurse),
    "symlink": (2, symlink),
    "copy": (3, copy),
    "rename": (1, rename),
    "absent": (1, presence),
    "exists": (1, presence),
    "missing": (1, presence),
    "touch": (1, touch),
    "append": (2, append),
    "prepend": (2, prepend),
    "replace": (4, replace),
    "line": (4, line),
    "blockreplace": (3, blockreplace),
    "comment": (2, comment),
    "uncomment": (2, comment),
    "keyvalue": (3, keyvalue),
    "serialize": (2, serialize),
}


def generate(random: Random) -> Tree:
    function = random.choices(list(STATES), [weight for weight, _ in STATES.values()])[0]
    files: Files = {}
    arguments = [{name: value} for name, value in STATES[function][1](random, files).items()]
    calls = random.choice([[True, False], [False, False], [False, False]])
    return Tree({"app": {"it": {f"file.{function}": arguments}}}, files, calls)
