"""Runs generated trees under Salt and under Brine, and shrinks each difference that is not listed to a case."""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import file_trees
import jinja_trees
import listed_files
import listed_jinja
import listed_requisites
import requisite_trees
from compare import Difference, differences
from programs import Brine, LoadedSalt, Program, SaltCall
from shrink import shrink
from tree import Tree

MIGRATION_PAGE = Path(__file__).resolve().parents[2] / "docs/salt-differences.md"
# Each kind of tree, with the differences that it may show.
KINDS = {
    "requisites": (requisite_trees.generate, listed_requisites.listed),
    "files": (file_trees.generate, listed_files.listed),
    "jinja": (jinja_trees.generate, listed_jinja.listed),
}
# A Jinja tree holds a dozen templates, so fewer of them go as far.
ROTATION = ["requisites", "files", "requisites", "files", "jinja"]


def compare(tree: Tree, salt: Program, brine: Program) -> list[Difference]:
    return differences(tree, salt.run(tree), brine.run(tree))


def unlisted(kind: str, found: list[Difference]) -> list[Difference]:
    return [difference for difference in found if KINDS[kind][1].explain(difference) is None]


def report(number: int, kind: str, tree: Tree, salt: Program, brine: Program) -> None:
    """Prints the shrunk tree as a case, with what the real `salt-call` does as its expectation."""
    small = shrink(tree, lambda smaller: bool(unlisted(kind, compare(smaller, salt, brine))))
    description = unlisted(kind, compare(small, salt, brine))[0].describe()
    expected = "".join(call.as_expected() for call in SaltCall(salt.root).run(small))
    case = f"{description}{small.as_case()}-- expected --\n{expected}"
    print(f"=== Tree {number}\n{case.replace(str(salt.root), '<root>')}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minion", type=Path, required=True, help="Brine's `minion`")
    parser.add_argument("--trees", type=int, default=200, help="how many trees to try (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first tree (default: 0)")
    parser.add_argument("--kind", choices=KINDS, help="only trees of this kind")
    options = parser.parse_args()
    minion = options.minion.resolve()

    page = " ".join(MIGRATION_PAGE.read_text().split())
    if missing := [words for _, listed in KINDS.values() for words in listed.recognisers if words not in page]:
        sys.exit(f"{MIGRATION_PAGE.name} does not list these differences: {missing}")

    os.umask(0o022)
    explained: Counter[str] = Counter()
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        os.chdir(root)
        for folder in ("states", "pillar"):
            (root / folder).mkdir()
        salt, brine = LoadedSalt(root), Brine(root, minion)
        for number in range(options.seed, options.seed + options.trees):
            kind = options.kind or ROTATION[number % len(ROTATION)]
            generate, listed = KINDS[kind]
            tree = generate(Random(f"{kind} {number}"))
            found = compare(tree, salt, brine)
            explained.update(filter(None, map(listed.explain, found)))
            if unlisted(kind, found):
                failed += 1
                report(number, kind, tree, salt, brine)
    for words, count in explained.most_common():
        print(f"{count:5} listed: {words}")
    print(f"differential: {options.trees - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
