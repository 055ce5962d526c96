//! The passwords that well-known programs take without a key that says so.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::assignments::{is_reference, word_or_quoted};
use crate::keys::is_among;
use crate::shapes::{is_harmless, is_numeric};
use crate::text::{Style, lines, skip};

/// How a password follows its option.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `-pSECRET`
    Joined,
    /// `-p SECRET`, or joined.
    Next,
    /// `-u user:SECRET`, with this separator.
    AfterUser(u8),
    /// `add_user NAME SECRET`, after so many words.
    Later(usize),
}

/// The beginning of a program's name, an option, and its form.
const OPTIONS: [(&str, &str, Form); 21] = [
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
    ("curl", "-u", Form::AfterUser(b':')),
    ("curl", "--user", Form::AfterUser(b':')),
    ("smbclient", "-U", Form::AfterUser(b'%')),
    ("stats", "auth", Form::AfterUser(b':')),
    ("sentinel", "auth-pass", Form::Later(1)),
    ("rabbitmqctl", "add_user", Form::Later(1)),
    ("rabbitmqctl", "change_password", Form::Later(1)),
    ("mysqladmin", "-p", Form::Joined),
    ("mysqladmin", "password", Form::Next),
    ("identified", "by", Form::Next),
];

static PROGRAMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let names = OPTIONS.iter().map(|(program, ..)| *program).chain(["chpasswd", "htpasswd", "--stdin"]);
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

/// It may be one of several letters, as in `-sSu`, unless its value can be joined to it.
fn has_short_option(word: &[u8], option: &str, form: Form) -> bool {
    let letters =
        word.strip_prefix(b"-").filter(|letters| letters.iter().all(u8::is_ascii_alphabetic)).unwrap_or_default();
    let letter = &option.as_bytes()[1];
    match form {
        Form::AfterUser(_) if letters.last() == Some(letter) => true,
        _ => word.starts_with(option.as_bytes()),
    }
}

/// Some beginnings are also those of services and accounts, such as `mongod`.
fn is_program(name: &[u8], beginning: &str) -> bool {
    let Some(rest) = name.strip_prefix(beginning.as_bytes()).map(String::from_utf8_lossy) else { return false };
    match beginning {
        "mongo" => rest.is_empty() || is_among(&rest, "sh dump restore export import stat top files"),
        "ldap" => is_among(&rest, "search add modify delete passwd whoami modrdn compare exop"),
        "login" => rest.is_empty(),
        _ => true,
    }
}

/// With `-b` it follows the file and the user, and `-n` takes the place of the file.
fn htpasswd_password(text: &[u8], mut position: usize) -> Option<Range<usize>> {
    let (mut letters, mut operands) = (Vec::new(), 0);
    // Enough for every option, and it keeps the cost of a line linear.
    for _ in 0..16 {
        let start = skip(text, position, |byte| byte.is_ascii_whitespace());
        position = skip(text, start, |byte| !byte.is_ascii_whitespace());
        let word = &text[start..position];
        if word.first().is_none_or(|byte| b";|&>".contains(byte)) {
            return None;
        } else if operands == 2 - usize::from(letters.contains(&b'n')) {
            return letters.contains(&b'b').then(|| word_or_quoted(text, start));
        } else if word.ends_with(b";") {
            return None;
        } else if let Some(options) = word.strip_prefix(b"-") {
            letters.extend_from_slice(options);
        } else if letters.pop_if(|last| b"Cr".contains(last)).is_none() {
            operands += 1;
        }
    }
    None
}

fn in_line(text: &[u8], mut position: usize, found: &mut Vec<Range<usize>>) {
    let is_space = |byte: u8| byte.is_ascii_whitespace();
    let after_user = |login: Range<usize>, separator: u8| {
        skip(&text[..login.end], login.start, |byte| byte != separator) + 1..login.end
    };
    let (mut program, mut echoed) = ("", None);
    while position < text.len() {
        let start = skip(text, position, is_space);
        position = skip(text, start, |byte| !is_space(byte));
        let (word, next) = (&text[start..position], skip(text, position, is_space));
        let name = word.rsplit(|byte| b"/'\"(".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
        let option = OPTIONS.iter().find(|(its, option, form)| {
            let is_short = option.len() == 2 && option.starts_with('-');
            *its == program && if is_short { has_short_option(word, option, *form) } else { name == option.as_bytes() }
        });
        if let Some(&(_, option, form)) = option {
            let is_joined = word.len() > option.len() && word.starts_with(option.as_bytes());
            let first = match form {
                Form::Later(words) => {
                    (0..words).fold(next, |at, _| skip(text, skip(text, at, |byte| !is_space(byte)), is_space))
                }
                _ if is_joined => start + option.len(),
                _ => next,
            };
            if (is_joined || form != Form::Joined)
                && !text[next.min(first)..first].iter().any(|byte| b";|&".contains(byte))
            {
                let value = word_or_quoted(text, first);
                position = position.max(value.end);
                let password = if let Form::AfterUser(separator) = form { after_user(value, separator) } else { value };
                let is_ports = text.get(password.clone()).is_some_and(|it| it.contains(&b':') && is_numeric(it));
                found.extend((!password.is_empty() && !is_ports).then_some(password));
            }
            program = "";
        } else if name == b"htpasswd" {
            found.extend(htpasswd_password(text, position).filter(|password| !password.is_empty()));
        } else if name == b"echo" {
            echoed = Some(word_or_quoted(text, next));
        } else if name.starts_with(b"chpasswd") || name.ends_with(b"chpasswd") {
            found.extend(echoed.take().map(|login| after_user(login, b':')).filter(|password| !password.is_empty()));
        } else if name == b"passwd" && text[next..].starts_with(b"--stdin") {
            found.extend(echoed.take().filter(|password| !password.is_empty()));
        } else if word.ends_with(b";") || matches!(word, b"&&" | b"||" | b"|") {
            program = "";
        } else if let Some((known, ..)) = OPTIONS.iter().rfind(|(known, ..)| is_program(&name, known)) {
            // A later word such as `mysql://` or `login.example.com` is an argument of the program.
            let is_argument = name.iter().any(|byte| b".:=@".contains(byte));
            program = if is_argument || (!program.is_empty() && *known != "identified") { program } else { known };
        }
    }
}
