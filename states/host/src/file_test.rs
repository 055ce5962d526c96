//! Answers a guard such as `test -f /etc/app.conf` without a shell, which would cost more than ten states do.
//! About a third of the guards in public trees are of this kind.

use std::path::Path;

use crate::stat::FileStat;
use crate::system;

/// The shells whose `test` follows POSIX.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];

/// What `shell` would answer, or `None` if only running the shell can tell.
pub fn evaluate(command: &str, shell: &str) -> Option<bool> {
    SHELLS.contains(&shell.rsplit('/').next()?).then_some(())?;
    let words: Vec<&str> = command.trim_matches([' ', '\n']).split(' ').filter(|word| !word.is_empty()).collect();
    let (["test", operands @ ..] | ["[", operands @ .., "]"]) = &words[..] else { return None };
    match operands {
        [operator, path] => test(operator, literal_path(path)?),
        ["!", operator, path] => test(operator, literal_path(path)?).map(|holds| !holds),
        _ => None,
    }
}

/// A word that no shell expands, for a file that is the same to every process.
fn literal_path(word: &str) -> Option<&Path> {
    let unquoted = ['\'', '"'].iter().find_map(|&quote| word.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(word);
    let is_plain = unquoted.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@:,=".contains(c));
    let path = Path::new(unquoted);
    let is_per_process = path.iter().any(|part| part == "proc" || part == "dev");
    (is_plain && path.is_absolute() && !is_per_process).then_some(path)
}

fn test(operator: &str, path: &Path) -> Option<bool> {
    let holds: fn(&FileStat) -> bool = match operator {
        "-L" | "-h" => return Some(system::link_stat(path).is_ok_and(|found| found.is_symlink())),
        "-e" => |_| true,
        "-f" => FileStat::is_file,
        "-d" => FileStat::is_dir,
        "-s" => |found| found.size > 0,
        _ => return None,
    };
    Some(system::stat(path).is_ok_and(|found| holds(&found)))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use super::*;

    #[test]
    fn every_answer_is_the_shells() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| format!("{}/{name}", folder.path().display());
        fs::write(at("full"), "x").and(fs::write(at("empty"), "")).and(fs::create_dir(at("folder"))).unwrap();
        for (link, target) in [("link", "full"), ("way", "folder"), ("broken", "missing"), ("loop", "loop")] {
            symlink(target, at(link)).unwrap();
        }
        let names = ["full", "full/", "empty", "folder", "link", "way", "way/", "broken", "loop", "missing"];
        let mut commands = Vec::new();
        for (path, operator) in
            names.map(at).iter().flat_map(|path| ["e", "f", "d", "s", "L", "h"].map(|op| (path, op)))
        {
            commands.extend([format!("test -{operator} {path}"), format!("[ ! -{operator}  '{path}' ]\n")]);
        }
        let script: Vec<String> = commands.iter().map(|command| format!("{command}\necho $?")).collect();
        let said =
            String::from_utf8(Command::new("sh").arg("-c").arg(script.join("\n")).output().unwrap().stdout).unwrap();
        assert_eq!(said.lines().count(), commands.len());
        for (command, status) in commands.iter().zip(said.lines()) {
            assert_eq!(evaluate(command, "/bin/sh"), Some(status == "0"), "{command}");
        }
    }

    #[test]
    fn anything_else_is_left_to_the_shell() {
        let others = [
            "test -e a",
            "test -e /$A",
            "test -e /*",
            "test -e /a;b",
            "test -e /a\nb",
            "test -e /a && b",
            "test -e '/a b'",
            "test -e '/a",
            "test -e /dev/stdin",
            "test -w /",
            "[ -e /",
            "test\n-e /",
        ];
        for command in others {
            assert_eq!(evaluate(command, "/bin/sh"), None, "{command}");
        }
        assert_eq!(evaluate("test -e /", "/usr/bin/fish"), None);
    }
}
