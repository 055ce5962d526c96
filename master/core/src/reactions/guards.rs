//! Refuses an event's text in the arguments that a function would run, as a command or as code.

use brine_proto::{Arguments, Value};
use brine_render::untrusted::{Placeholders, has_placeholder};

/// Besides letters and digits, these mean nothing to a shell.
const HARMLESS: &str = "_.,:/@=+%-";
/// The word after one of these is a program too.
const BEFORE_PROGRAMS: &str =
    "! { command do doas elif else env eval exec if nice nohup sudo then time timeout until while xargs";
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "su", "runuser"];
/// The arguments of these functions and states are themselves calls, states or commands.
const RUN_THEIR_ARGUMENTS: &str = "at. beacon cron.present cron.set_job cron.set_special module. publish. saltutil.cmd \
                                   saltutil.runner schedule.add schedule.modify schedule.present state.high state.low state.template";

type Checked = Result<(), String>;

fn has_event_text(value: &Value) -> bool {
    match value {
        Value::Str(text) => has_placeholder(text),
        Value::List(items) => items.iter().any(has_event_text),
        Value::Map(entries) => entries.keys().chain(entries.values()).any(has_event_text),
        _ => false,
    }
}

pub(super) fn refuse_event_text<'a>(values: impl IntoIterator<Item = &'a Value>, what: &str) -> Checked {
    if values.into_iter().any(has_event_text) {
        return Err(format!(
            "text from the event cannot be {what}\nhint: let it choose among those that the file has, as in \
             `{{{{ {{'web': 'web*', 'db': 'db*'}}[data['data']['role']] }}}}`"
        ));
    }
    Ok(())
}

pub(super) fn check_call(placeholders: &Placeholders, function: &str, arguments: &Arguments) -> Checked {
    let Arguments { positional, named } = arguments;
    let by_name = |names: &'static [&str]| names.iter().filter_map(|name| named.get(name));
    // For `state.single`, what matters is the state's function.
    let (function, positional) = match (function, named.get("fun"), positional.as_slice()) {
        ("state.single", Some(state), rest) | ("state.single", None, [state, rest @ ..]) => {
            refuse_event_text([state], "a function's name")?;
            (state.to_string(), rest)
        }
        (function, _, all) => (function.to_owned(), all),
    };
    if RUN_THEIR_ARGUMENTS.split_whitespace().any(|start| function.starts_with(start)) {
        return refuse_event_text(positional.iter().chain(named.values()), &format!("an argument of `{function}`"));
    }
    if named.get("template").is_some_and(Value::is_truthy) || function == "slsutil.renderer" {
        let sources = by_name(&["cmd", "name", "names", "args", "contents", "source", "text", "string", "path"]);
        refuse_event_text(positional.iter().chain(sources), "a template's source")?;
    }
    let check = |command| check_command(placeholders, "", command);
    by_name(&["onlyif", "unless", "check_cmd"]).flat_map(Value::one_or_many).try_for_each(check)?;
    let Some(kind) = function.strip_prefix("cmd.") else { return Ok(()) };
    refuse_event_text(by_name(&["shell", "source", "lang", "code"]), "the program of a command")?;
    let (first, others) = positional.split_at(positional.len().min(1));
    let (of_script, others) = others.split_at(others.len().min(kind.starts_with("script").into()));
    refuse_event_text(others, &format!("a further argument of `{function}`, unless that is given by name"))?;
    of_script.iter().chain(by_name(&["args"])).try_for_each(|it| check_command(placeholders, "script ", it))?;
    let listed = by_name(&["names"]).flat_map(Value::one_or_many);
    first.iter().chain(by_name(&["cmd", "name"])).chain(listed).try_for_each(check)
}

/// `start` is what the function puts before the text.
fn check_command(placeholders: &Placeholders, start: &str, command: &Value) -> Checked {
    match command {
        Value::Str(command) => check_line(placeholders, &format!("{start}{command}")),
        // No shell reads these words, unless the program is one.
        Value::List(words) => {
            let mut before = start.to_owned();
            for word in words {
                let place = Place::after(&before);
                if place.is_program && place.is_read_again {
                    check_line(placeholders, &word.to_string())?;
                } else if place.is_program {
                    refuse_event_text([word], "the program of a command")?;
                }
                before += &format!("{word} ");
            }
            Ok(())
        }
        other => refuse_event_text([other], "in a command that is written as a mapping"),
    }
}

fn check_line(placeholders: &Placeholders, line: &str) -> Checked {
    for (before, withheld) in placeholders.within(line) {
        let Place { is_program, is_quoted, is_read_again } = Place::after(before);
        if is_program {
            return refuse_event_text([&line.into()], "the program of a command");
        }
        let is_harmless = |c: char| c.is_alphanumeric() || HARMLESS.contains(c) || (c == ' ' && is_quoted);
        let is_protected = withheld.is_shell_quoted && !is_quoted && !is_read_again;
        if let Some(special) = withheld.text.chars().find(|c| !is_protected && !is_harmless(*c)) {
            return Err(format!(
                "text from the event has {special:?}, which a shell would act on\nhint: pass it in `env`, or write \
                 `{{{{ TEXT | quote }}}}` outside any quotes"
            ));
        }
    }
    Ok(())
}

/// A place in a shell's command line.
struct Place {
    is_program: bool,
    is_quoted: bool,
    /// Quotes do not protect a text here, as in a here-document, a comment or the argument of `sh -c`.
    is_read_again: bool,
}

impl Place {
    fn after(before: &str) -> Self {
        let (mut quote, mut is_escaped, mut command, mut is_comment) = (None, false, String::new(), false);
        let mut is_in_backticks = false;
        for character in before.chars() {
            let starts_command = match (std::mem::take(&mut is_escaped), quote, character) {
                (true, ..) => false,
                _ if is_comment => character == '\n',
                (_, Some(open), _) if open == character => quote.take().is_none(),
                (_, Some('\''), _) => false,
                (_, _, '\\') => std::mem::replace(&mut is_escaped, true),
                (_, None, '\'' | '"') => quote.replace(character).is_some(),
                (_, None, '#') if command.is_empty() || command.ends_with(' ') => {
                    std::mem::replace(&mut is_comment, true)
                }
                // What the closing one stands for is a word of the outer command.
                (_, _, '`') => {
                    is_in_backticks = !is_in_backticks;
                    is_in_backticks
                }
                (_, None, '&') => !command.ends_with(['>', '<']),
                (_, None, _) => ";|(\n".contains(character),
                (_, Some(_), _) => character == '(' && command.ends_with('$'),
            };
            if starts_command {
                (command, is_comment) = (String::new(), false);
            } else {
                command.push(character);
            }
        }
        let mut words: Vec<&str> = command.split([' ', '\t']).collect();
        let is_assignment = |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        let is_in_assignment = words.pop().is_some_and(is_assignment);
        words.retain(|word| !word.is_empty());
        let name = |word: &'_ str| word.rsplit('/').next().unwrap_or_default().to_owned();
        // What follows `sh -c` is a command line of its own.
        let shell = words.iter().position(|word| SHELLS.contains(&name(word).as_str())).unwrap_or(words.len());
        let option =
            words[shell..].iter().find(|word| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c'));
        let nested = option.and_then(|option| Some(command.split_once(&format!(" {option} "))?.1));
        let leads = |(place, word): (usize, &&str)| {
            word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                || is_assignment(word)
                || (place > 0 && ["-u", "-g"].contains(&words[place - 1]))
                || BEFORE_PROGRAMS.split(' ').any(|known| known == name(word))
        };
        Self {
            is_program: match nested {
                Some(line) => Self::after(line.trim_start().trim_start_matches(['\'', '"'])).is_program,
                None => !is_in_assignment && words.iter().enumerate().all(leads),
            },
            is_quoted: quote.is_some() && nested.is_none(),
            is_read_again: nested.is_some()
                || is_escaped
                || is_comment
                || words.contains(&"eval")
                || before.ends_with('$')
                || before.contains("<<")
                || before.contains('`'),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_program_wherever_a_command_begins() {
        for before in ["", " /usr/bin/", "cd /x && ", "a | sudo -n ", "A=1 ", "echo \"$(", "a\n", "if ", "bash -c '"] {
            assert!(Place::after(before).is_program, "{before}");
        }
        for before in ["bash -ec ", "sh -c 'cd /x && ", "sudo -u app ", "/usr/bin/env ", "timeout 5 ", "echo `"] {
            assert!(Place::after(before).is_program, "{before}");
        }
        assert!(!Place::after("echo `date` ").is_program && !Place::after("sudo -n systemctl ").is_program);
        for before in ["echo ", "echo 'a; ", "echo \"v(", "A=", "a 2>&1 ", "echo \\; ", "grep -c ", "sh -c 'echo "] {
            assert!(!Place::after(before).is_program, "{before}");
        }
    }

    #[test]
    fn quoting_a_text_protects_it_only_where_the_shell_reads_it_once_and_outside_quotes() {
        let protects = |before| matches!(Place::after(before), Place { is_quoted: false, is_read_again: false, .. });
        for before in ["echo ", "echo \"it's\" ", "echo 'a\\' ", "echo a#", "# it's\necho ", "echo $(cat "] {
            assert!(protects(before), "{before}");
        }
        for before in
            ["echo \"", "echo 'a ", "echo \\", "cat <<END\necho ", "echo # ", "sh -c 'echo ", "eval echo ", "echo $"]
        {
            assert!(!protects(before), "{before}");
        }
    }
}
