//! Ansible's inventory in its INI form.

use brine_proto::{Map, Value};

use crate::ansible::Inventory;

fn variable(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').map(|(name, value)| (name.trim(), value.trim()))
}

/// Ansible reads a value as Python where it can, so only a number, a truth value or quoted text can have a comment.
fn literal(value: &str) -> &str {
    fn read(code: &str) -> Option<&str> {
        let quoted = ['"', '\''].iter().find_map(|&quote| code.strip_prefix(quote)?.strip_suffix(quote));
        quoted.or((code.parse::<i64>().is_ok() || ["True", "False"].contains(&code)).then_some(code))
    }
    let before_comments = value.match_indices('#').map(|(at, _)| value[..at].trim_end());
    before_comments.chain([value]).find_map(read).unwrap_or(value)
}

fn add_line(inventory: &mut Inventory, section: &str, line: &str) -> Result<(), String> {
    let words = || shlex::split(line).ok_or("a quote is not closed");
    let section = section.strip_suffix(":hosts").unwrap_or(section);
    match section.split_once(':') {
        Some((group, "vars")) => {
            let (name, value) = variable(line).ok_or("it is not NAME=VALUE")?;
            inventory.group(group).variables.insert(name, literal(value));
        }
        Some((group, "children")) => words()?.iter().take(1).for_each(|child| inventory.add_child(group, child)),
        Some((_, kind)) => return Err(format!("a section of the kind `{kind}` is not known")),
        None => {
            let words = words()?;
            let Some((pattern, rest)) = words.split_first() else { return Ok(()) };
            let variables = rest.iter().map(|word| variable(word).map(|(name, value)| (name, Value::from(value))));
            inventory.add_hosts(
                section,
                pattern,
                &variables.collect::<Option<Map>>().ok_or("a word is not NAME=VALUE")?,
            )?;
        }
    }
    Ok(())
}

/// An error names the line without quoting it, since it may hold a password.
pub(crate) fn read(text: &str, inventory: &mut Inventory) -> Result<(), String> {
    let mut section = "ungrouped";
    for (number, line) in text.lines().map(str::trim).enumerate() {
        let heading = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        match heading.filter(|(_, rest)| rest.trim().is_empty() || rest.trim().starts_with('#')) {
            _ if line.is_empty() || line.starts_with(['#', ';']) => {}
            Some((name, _)) => {
                section = name;
                inventory.group(name.split(':').next().unwrap_or(name));
            }
            None => add_line(inventory, section, line).map_err(|cause| format!("line {}: {cause}", number + 1))?,
        }
    }
    Ok(())
}
