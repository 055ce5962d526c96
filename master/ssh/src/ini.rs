//! Ansible's inventory in its INI form.

use brine_proto::{Map, Value};

use crate::ansible::Inventory;

fn variable(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').map(|(name, value)| (name.trim(), value.trim()))
}

fn unquoted(value: &str) -> &str {
    ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

fn add_line(inventory: &mut Inventory, section: &str, line: &str) -> Result<(), String> {
    let words = || shlex::split(line).ok_or("a quote is not closed");
    match section.split_once(':') {
        Some((group, "vars")) => {
            let (name, value) = variable(line).ok_or("it is not NAME=VALUE")?;
            inventory.group(group).variables.insert(name, unquoted(value));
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
            Some((name, _)) => section = name,
            None => add_line(inventory, section, line).map_err(|cause| format!("line {}: {cause}", number + 1))?,
        }
    }
    Ok(())
}
