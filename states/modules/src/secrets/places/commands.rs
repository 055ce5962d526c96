//! The passwords that well-known programs take without a key that says so.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::assignments::{is_reference, word_or_quoted};
use super::{Style, lines, skip};
use crate::secrets::shapes::is_harmless;

/// How a password follows its option.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `-pSECRET`
    Joined,
    /// `-p SECRET`, or joined.
    Next,
    /// `-u user:SECRET`
    AfterUser,
}

/// The beginning of a program's name, an option, and its form.
const OPTIONS: [(&str, &str, Form); 14] = [
    ("mysql", "-p", Form::Joined),
    ("mariadb", "-p", Form::Joined),
    ("sshpass", "-p", Form::Next),
    ("useradd", "-p", Form::Next),
    ("usermod", "-p", Form::Next),
    ("mongo", "-p", Form::Next),
    ("login", "-p", Form::Next),
    ("redis-cli", "-a", Form::Next),
    ("ldap", "-w", Form::Next),
    ("ipmitool", "-P", Form::Next),
    ("snmp", "-c", Form::Next),
    ("curl", "-u", Form::AfterUser),
    ("curl", "--user", Form::AfterUser),
    ("identified", "by", Form::Next),
];

static PROGRAMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let names = OPTIONS.iter().map(|(program, ..)| *program).chain(["chpasswd"]);
    AhoCorasick::builder().ascii_case_insensitive(true).build(names).expect("the programs are few")
});

pub(super) fn passwords(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if !PROGRAMS.is_match(text) {
        return found;
    }
    for line in lines(text, Style::Prose).filter(|line| PROGRAMS.is_match(&text[line.clone()])) {
        in_line(&text[..line.end], line.start, &mut found);
    }
    found.retain(|place| !is_harmless(&text[place.clone()]) && !is_reference(&text[place.clone()], Style::Prose));
    found
}

fn in_line(text: &[u8], mut position: usize, found: &mut Vec<Range<usize>>) {
    let is_space = |byte: u8| byte.is_ascii_whitespace();
    let after_user = |login: Range<usize>| skip(&text[..login.end], login.start, |byte| byte != b':') + 1..login.end;
    let (mut program, mut echoed) = ("", None);
    while position < text.len() {
        let start = skip(text, position, is_space);
        position = skip(text, start, |byte| !is_space(byte));
        let (word, next) = (&text[start..position], skip(text, position, is_space));
        let name = word.rsplit(|byte| b"/'\"(".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
        let option = OPTIONS.iter().find(|(its, option, _)| {
            let is_short = option.len() == 2 && option.starts_with('-');
            *its == program && if is_short { word.starts_with(option.as_bytes()) } else { name == option.as_bytes() }
        });
        if let Some(&(_, option, form)) = option {
            let is_joined = word.len() > option.len();
            if is_joined || form != Form::Joined {
                let value = word_or_quoted(text, if is_joined { start + option.len() } else { next });
                position = position.max(value.end);
                let password = if form == Form::AfterUser { after_user(value) } else { value };
                found.extend((!password.is_empty()).then_some(password));
            }
            program = "";
        } else if name == b"echo" {
            let value = word_or_quoted(text, next);
            echoed = Some(after_user(value)).filter(|password| !password.is_empty());
        } else if name.ends_with(b"chpasswd") {
            found.extend(echoed.take());
        } else if word.ends_with(b";") || matches!(word, b"&&" | b"||" | b"|") {
            program = "";
        } else if let Some((known, ..)) = OPTIONS.iter().find(|(known, ..)| name.starts_with(known.as_bytes())) {
            // A later word such as `mysql://` or `login.example.com` is an argument of the program.
            let is_argument = name.iter().any(|byte| b".:=@".contains(byte));
            program = if is_argument || (!program.is_empty() && *known != "identified") { program } else { known };
        }
    }
}
