"""Deliberate differences in templates."""

import re

from compare import Difference
from listed import Listed

listed = Listed()


def uses(found: Difference, pattern: str) -> bool:
    template = found.tree.files.get(f"states/{found.state.id}")
    return template is not None and re.search(pattern, template.content.decode()) is not None


@listed("An IPv4 address within an IPv6 one")
def mapped_address(found: Difference) -> bool:
    theirs, ours = (call.after.get(found.state.id) for call in (found.salt, found.brine))
    if theirs is None or ours is None:
        return False
    return theirs.content.replace(b":a00:1", b":10.0.0.1").replace(b":808:808", b":8.8.8.8") == ours.content


@listed("`ipwrap` and `filter_by_networks` take")
def addresses_with_prefix(found: Difference) -> bool:
    is_refused = found.says("/", "") and (found.says("does not appear to be", "") or found.says("host bits set", ""))
    return uses(found, r"ipwrap|filter_by_networks") and is_refused and found.outcomes[1] == "true changed"


@listed("`batch`, `slice` and `wordwrap`")
def size_below_one(found: Difference) -> bool:
    return uses(found, r"\|(batch|slice|wordwrap)\((-|0)") and found.says("", "must be at least 1")


@listed("Integers beyond 64 bits")
def large_integer(found: Difference) -> bool:
    return uses(found, "1e21|1234567") and found.says("", "the limit of a 64-bit integer")


@listed("`to_snake_case` takes empty text")
def empty_snake_case(found: Difference) -> bool:
    return uses(found, r"it = '' .*to_snake_case") and found.outcomes[1] == "true changed"


@listed("`human_to_bytes` takes several lines")
def lines_as_size(found: Difference) -> bool:
    return uses(found, r"\\n.*human_to_bytes") and found.says("has no attribute 'group'", "")


@listed("`\\w` in a regular expression")
def superscript_as_word(found: Difference) -> bool:
    return uses(found, r"²'.*regex_.*\\w")
