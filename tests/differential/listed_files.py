"""Deliberate differences in the `file` states."""

from os.path import normpath

from compare import Difference
from listed import Listed
from tree import FOLDER, Entry

listed = Listed()

EDITS = ("append", "prepend", "replace", "line", "blockreplace", "comment", "uncomment", "keyvalue")


def is_one_of(found: Difference, *functions: str) -> bool:
    return found.state.function.removeprefix("file.") in functions


def before(found: Difference, name: str = "it") -> Entry | None:
    return found.salt.before.get(name)


def kind_before(found: Difference, name: str = "it") -> str:
    """Through a link; `dangling` for one that leads nowhere."""
    entry = before(found, name)
    if entry is not None and entry.kind == "link":
        target = before(found, entry.content.decode())
        return target.kind if target else "dangling"
    return entry.kind if entry else "missing"


def text_in(folder: dict[str, Entry]) -> bytes:
    return folder.get("it-target", folder.get("it", FOLDER)).content


def texts(found: Difference) -> tuple[bytes, bytes]:
    """What Salt and Brine left in the edited file."""
    return text_in(found.salt.after), text_in(found.brine.after)


def lines_of(text: bytes) -> list[bytes]:
    return text.replace(b"\r", b"").splitlines()


def only_salt_fails(found: Difference) -> bool:
    return found.outcomes[0].startswith("false") and not found.outcomes[1].startswith("false")


def both_fail(found: Difference) -> bool:
    return all(outcome.startswith("false") for outcome in found.outcomes)


@listed("A state that fails reports only what it changed")
def failure_claims_no_change(found: Difference) -> bool:
    return both_fail(found) and found.brine.before == found.brine.after == found.salt.after


@listed("A state checks everything before it changes anything")
def failure_changes_nothing(found: Difference) -> bool:
    return both_fail(found) and found.brine.before == found.brine.after


@listed("A dry run reports a failure that it can foresee")
def foreseen_failure(found: Difference) -> bool:
    return found.brine.dry and found.outcomes == ("null pending", "false unchanged")


@listed("a second run changes nothing")
def second_run_is_settled(found: Difference) -> bool:
    is_second = found.number > 0 and not found.tree.calls[0]
    repeats = is_one_of(found, "append", "prepend", "replace", "line", "copy", "touch", "blockreplace", "keyvalue")
    return is_second and repeats and found.outcomes == ("true changed", "true unchanged")


@listed("Edits keep a file's encoding and line ends")
def line_ends_are_kept(found: Difference) -> bool:
    theirs, ours = texts(found)
    is_untidy = b"\r" in text_in(found.salt.before) or not text_in(found.salt.before).endswith(b"\n")
    # Salt's `$` does not match before CR LF.
    if b"\r\n" in theirs and theirs == ours and found.says("$: Pattern not found", "correct state"):
        return True
    return is_one_of(found, *EDITS) and is_untidy and theirs != ours and lines_of(theirs) == lines_of(ours)


@listed("A link that leads nowhere")
def dangling_link(found: Difference) -> bool:
    is_made = found.outcomes[1] in ("true changed", "null pending")
    return (
        is_made
        and kind_before(found) == "dangling"
        and is_one_of(found, "managed", "serialize", "recurse", "directory", *EDITS)
    )


@listed("A folder where a file is wanted")
def folder_in_the_way(found: Difference) -> bool:
    return (
        kind_before(found) == "dir"
        and found.outcomes[1] == "false unchanged"
        and is_one_of(found, "managed", "serialize", *EDITS)
    )


@listed("The backup of an edit through a link")
def backup_through_link(found: Difference) -> bool:
    links = {name for name, entry in found.salt.after.items() if entry.kind == "link" and name in ("it.bak", "it.old")}
    return bool(links) and found.brine.after == {
        name: entry for name, entry in found.salt.after.items() if name not in links
    }


@listed("`file.blockreplace` on a link")
def block_through_link(found: Difference) -> bool:
    replaced = found.salt.after.get("it", FOLDER)
    is_link = (before(found) or FOLDER).kind == "link"
    return is_one_of(found, "blockreplace") and is_link and lines_of(replaced.content) == lines_of(texts(found)[1])


@listed("`file.keyvalue` after a last line")
def key_gets_its_own_line(found: Difference) -> bool:
    theirs, ours = (b"".join(lines_of(text)) for text in texts(found))
    return (
        is_one_of(found, "keyvalue")
        and not text_in(found.salt.before).endswith(b"\n")
        and theirs == ours
        and found.kind == "files"
    )


@listed("`file.line`: set-id bits")
def line_keeps_its_mode(found: Difference) -> bool:
    theirs, ours = texts(found)
    return (
        is_one_of(found, "line")
        and found.arguments.get("file_mode") == "2750"
        and theirs == ours
        and found.kind == "files"
    )


@listed("`file.line`: `insert`")
def inserted_once(found: Difference) -> bool:
    is_there = str(found.arguments.get("content")).strip().encode() in map(
        bytes.strip, lines_of(text_in(found.salt.before))
    )
    return found.arguments.get("mode") == "insert" and is_there and texts(found)[1] == text_in(found.salt.before)


@listed("`file.line`: `before` that does not follow `after`")
def anchors_in_wrong_order(found: Difference) -> bool:
    return found.arguments.get("mode") == "insert" and found.says("", "does not follow")


@listed("`file.directory` on a link to a folder")
def directory_through_link(found: Difference) -> bool:
    is_link = (before(found) or FOLDER).kind == "link" and kind_before(found) == "dir"
    return is_one_of(found, "directory") and is_link and bool({"mode", "dir_mode"} & found.arguments.keys())


@listed("`clean` with `exclude_pat`")
def excluded_files_keep_their_folder(found: Difference) -> bool:
    return {"clean", "exclude_pat"} <= found.arguments.keys() and found.salt.after.keys() <= found.brine.after.keys()


@listed("`file.recurse` onto a link")
def recurse_onto_link(found: Difference) -> bool:
    return (
        is_one_of(found, "recurse")
        and (before(found, "it/link") or before(found, "it-target/link") or FOLDER).kind == "link"
        and "states/site/link" in found.tree.files
    )


@listed("`file.recurse` with nothing to copy")
def recurse_reports_its_folder(found: Difference) -> bool:
    changed = [entry for name, entry in found.brine.after.items() if before(found, name) != entry]
    is_empty = kind_before(found) == "missing" and all(entry.kind == "dir" for entry in changed)
    return is_one_of(found, "recurse") and is_empty and found.outcomes[0] == "true unchanged"


@listed("A folder of `file.recurse` that has no file directly in it")
def recurse_sets_every_folder(found: Difference) -> bool:
    theirs, ours = found.salt.after, found.brine.after
    differing = [name for name in theirs.keys() | ours.keys() if theirs.get(name) != ours.get(name)]
    are_old_folders = all(
        kind_before(found, name) == "dir" and theirs.get(name) == before(found, name) for name in differing
    )
    is_foreseen = found.outcomes == ("true unchanged", "null pending") and kind_before(found) == "dir"
    is_set = bool(differing) and are_old_folders and theirs.keys() == ours.keys()
    return is_one_of(found, "recurse") and "dir_mode" in found.arguments and (is_set or is_foreseen)


@listed("`file.copy` of a folder over a file")
def copy_folder_over_file(found: Difference) -> bool:
    return is_one_of(found, "copy") and found.says("IsADirectoryError", "") and only_salt_fails(found)


@listed("`file.touch` in a dry run")
def touch_is_pending(found: Difference) -> bool:
    return is_one_of(found, "touch") and found.brine.dry and found.outcomes == ("true changed", "null pending")


@listed("`file.symlink` in a dry run, if the link differs only")
def same_target_in_other_words(found: Difference) -> bool:
    link, target = before(found) or FOLDER, normpath(str(found.arguments.get("target")))
    is_same = link.kind == "link" and normpath(link.content.decode()) == target
    return is_one_of(found, "symlink") and is_same and found.outcomes == ("null pending", "true unchanged")


@listed("`ignore_comment_characters` with content in UTF-16")
def comments_in_utf16(found: Difference) -> bool:
    return found.arguments.get("encoding") == "utf-16" and found.says("too many values to unpack", "updated")


@listed("`mode: keep` with `replace: False` and a missing source")
def mode_of_missing_source(found: Difference) -> bool:
    needs_only_mode = found.arguments.get("mode") == "keep" and found.arguments.get("replace") is False
    return needs_only_mode and found.says("", "was not found") and found.outcomes[1] == "false unchanged"


@listed("`file.symlink` with `backupname` in a dry run")
def backupname_in_dry_run(found: Difference) -> bool:
    return (
        is_one_of(found, "symlink") and found.brine.dry and "backupname" in found.arguments and only_salt_fails(found)
    )


@listed("An empty `source` of `file.append`")
def empty_text_source(found: Difference) -> bool:
    return is_one_of(found, "append", "prepend") and found.says("Failed to read rendered template", "")


@listed("`file.line`: `delete`")
def every_match_is_deleted(found: Difference) -> bool:
    theirs, ours = map(lines_of, texts(found))
    return found.arguments.get("mode") == "delete" and len(ours) < len(theirs) and set(ours) <= set(theirs)


@listed("`file.line`: `ensure` of a line that is in its place")
def ensured_line_is_there(found: Difference) -> bool:
    is_there = str(found.arguments.get("content")).strip().encode() in text_in(found.salt.before)
    is_settled = found.says("Found more than", "") and found.outcomes[1] == "true unchanged"
    return found.arguments.get("mode") == "ensure" and is_there and is_settled


@listed("`file.line`: `location: end`")
def no_blank_line_at_the_end(found: Difference) -> bool:
    theirs, ours = ([line for line in lines_of(text) if line] for text in texts(found))
    return found.arguments.get("location") == "end" and found.kind == "files" and theirs == ours


@listed("`file.line`: an anchor that matches nothing")
def missing_anchor(found: Difference) -> bool:
    return (
        is_one_of(found, "line") and found.says("", "but matches 0") and {"before", "after"} <= found.arguments.keys()
    )


@listed("`file.line`: a missing file with `quiet`")
def quiet_line(found: Difference) -> bool:
    return is_one_of(found, "line") and found.says("file not found", "is missing")


@listed("`file.line`: a new file or mode")
def line_reports_its_file(found: Difference) -> bool:
    is_unreported = found.outcomes[0] == "true unchanged" and found.salt.after == found.brine.after
    return is_one_of(found, "line") and is_unreported and bool({"create", "file_mode"} & found.arguments.keys())


@listed("`file.comment` of a line that is a comment")
def comment_once(found: Difference) -> bool:
    return is_one_of(found, "comment") and found.arguments["regex"].startswith("^#?")


@listed("`char` with a space")
def comment_mark_with_space(found: Difference) -> bool:
    return is_one_of(found, "comment", "uncomment") and found.arguments.get("char") == "# " and only_salt_fails(found)


@listed("`\\w` and its like in `file.replace`")
def patterns_see_text(found: Difference) -> bool:
    return (
        is_one_of(found, "replace") and "\\w" in found.arguments["pattern"] and not text_in(found.salt.before).isascii()
    )


@listed("`merge_if_exists` with data that is no mapping")
def merge_of_list(found: Difference) -> bool:
    is_empty = found.says("Failed to deserialize", "") and not text_in(found.salt.before).strip()
    return is_one_of(found, "serialize") and (is_empty or found.says("Cannot update using non-dict", ""))
