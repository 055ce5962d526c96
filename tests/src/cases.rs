//! Replays the cases in `tests/cases`, whose format tests/README.md gives.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use brine_proto::Value;
use brine_render::json::{self, DumpOptions};

use crate::{Local, Reply};

pub fn all() -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cases")).unwrap().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "case"));
    paths.sort();
    paths
}

/// What the case expects, and what happened.
pub fn replay(path: &Path) -> (String, String) {
    let text = fs::read_to_string(path).unwrap();
    let mut sections: Vec<(&str, String)> = vec![("header", String::new())];
    for line in text.split_inclusive('\n') {
        match line.strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --\n")) {
            Some(title) => sections.push((title, String::new())),
            None => sections.last_mut().unwrap().1 += line,
        }
    }
    let section = |wanted| sections.iter().find(|(title, _)| *title == wanted).map_or("", |(_, body)| body);
    let minion = Local::new();
    for (title, body) in sections.iter().filter(|(title, _)| !["header", "calls", "expected"].contains(title)) {
        lay_file(&minion, title, body);
    }
    let mut seen = String::new();
    for call in section("calls").lines().filter(|call| !call.trim().is_empty()) {
        let words = shlex::split(call).unwrap();
        let reply = minion.call(&words.iter().map(String::as_str).collect::<Vec<_>>());
        let _ = writeln!(seen, "$ {call}");
        seen += &describe_reply(call, &reply, section("header").contains("order: any"));
        describe_folder(&minion.path("host"), "", &mut seen);
    }
    (section("expected").to_owned(), seen.replace(minion.root().to_str().unwrap(), "<root>"))
}

fn lay_file(minion: &Local, title: &str, body: &str) {
    let words = shlex::split(title).unwrap();
    let (path, has) = (minion.path(&words[0]), |option: &str| words[1..].iter().any(|word| word == option));
    fs::create_dir_all(if has("dir") { &path } else { path.parent().unwrap() }).unwrap();
    if has("link") {
        std::os::unix::fs::symlink(body.trim(), &path).unwrap();
    } else if !has("dir") {
        fs::write(&path, if has("escaped") { unescape(&body.replace('\n', "")) } else { body.into() }).unwrap();
    }
    for mode in words[1..].iter().filter_map(|word| word.strip_prefix("mode=")) {
        fs::set_permissions(&path, fs::Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap())).unwrap();
    }
}

fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let [first, tail @ ..] = rest {
        let (byte, used) = match (first, tail) {
            (b'\\', [b'x', digits @ ..]) => (u8::from_str_radix(str::from_utf8(&digits[..2]).unwrap(), 16).unwrap(), 3),
            (b'\\', [b'n', ..]) => (b'\n', 1),
            (b'\\', [b'r', ..]) => (b'\r', 1),
            (b'\\', [b't', ..]) => (b'\t', 1),
            (b'\\', [b'0', ..]) => (0, 1),
            (b'\\', [literal @ (b'\\' | b'\'' | b'"'), ..]) => (*literal, 1),
            _ => (*first, 0),
        };
        bytes.push(byte);
        rest = &tail[used..];
    }
    bytes
}

fn describe_reply(call: &str, reply: &Reply, any_order: bool) -> String {
    let exit = match reply.code {
        None | Some(101) => return format!("crashed: {}\n", reply.stderr),
        Some(0) => "exit: 0\n",
        Some(_) => "exit: non-zero\n",
    };
    let document: Value = serde_json::from_slice(&reply.stdout).unwrap_or_default();
    let value = document.get("local").unwrap_or(&Value::Null);
    let states = value
        .as_map()
        .filter(|map| call.starts_with("state.") && map.keys().all(|key| key.to_string().contains("_|-")));
    let Some(states) = states else {
        let options = DumpOptions { sort_keys: true, ensure_ascii: false, ..DumpOptions::default() };
        return if reply.code == Some(0) {
            format!("{exit}value: {}\n", json::dump(value, &options))
        } else {
            format!("{exit}error\n")
        };
    };
    let mut states: Vec<_> = states.iter().collect();
    states.sort_by_key(|(_, state)| state.get("__run_num__").and_then(Value::as_int));
    let describe = |(key, state): (&Value, &Value)| {
        let key = key.to_string();
        let parts: Vec<&str> = key.split("_|-").collect();
        let changed = if state.get("changes").is_some_and(Value::is_truthy) { "changed" } else { "unchanged" };
        let outcome = state
            .get("result")
            .and_then(Value::as_bool)
            .map_or("null pending".to_owned(), |result| format!("{result} {changed}"));
        format!("state: {} {}.{} {outcome}\n", parts[1], parts[0], parts[parts.len() - 1])
    };
    let mut lines: Vec<String> = states.into_iter().map(describe).collect();
    if any_order {
        lines.sort();
    }
    exit.to_owned() + &lines.concat()
}

fn describe_folder(folder: &Path, prefix: &str, text: &mut String) {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    for path in paths {
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        let metadata = path.symlink_metadata().unwrap();
        let mode = metadata.mode() & 0o7777;
        if metadata.is_symlink() {
            let _ = writeln!(text, "link: {name} -> {}", path.read_link().unwrap().display());
        } else if metadata.is_dir() {
            let _ = writeln!(text, "dir: {name} {mode:04o}");
            describe_folder(&path, &format!("{name}/"), text);
        } else {
            let _ = writeln!(text, "file: {name} {mode:04o} {}", python_bytes(&fs::read(&path).unwrap()));
        }
    }
}

/// Python's `repr` of bytes, without the `b`.
fn python_bytes(bytes: &[u8]) -> String {
    let (quote, other) = if bytes.contains(&b'\'') && !bytes.contains(&b'"') { ('"', b'\'') } else { ('\'', b'"') };
    let escape =
        |&byte: &u8| if byte == other { char::from(byte).to_string() } else { byte.escape_ascii().to_string() };
    format!("{quote}{}{quote}", bytes.iter().map(escape).collect::<String>())
}
