//! Slots: `__slot__:salt:function(arguments).key ~ suffix`, resolved just before their state runs.

use brine_api::{Context, Error, Result, fail};
use brine_proto::{Arguments, Map, Value};

const MARKER: &str = "__slot__:";

pub(crate) fn has_slots(arguments: &Map) -> bool {
    fn within(value: &Value) -> bool {
        match value {
            Value::Str(text) => text.starts_with(MARKER),
            Value::List(items) => items.iter().any(within),
            Value::Map(map) => has_slots(map),
            _ => false,
        }
    }
    arguments.values().any(within)
}

pub(super) fn resolve(context: &Context, arguments: &mut Map) -> Result<()> {
    arguments.entries_mut().values_mut().try_for_each(|value| resolve_value(context, value))
}

fn resolve_value(context: &Context, value: &mut Value) -> Result<()> {
    match value {
        Value::Str(text) if text.starts_with(MARKER) => {
            *value =
                evaluate(context, text).map_err(|error| Error::new(format!("the slot `{text}` failed: {error}")))?;
            Ok(())
        }
        Value::List(items) => items.iter_mut().try_for_each(|item| resolve_value(context, item)),
        Value::Map(map) => resolve(context, map),
        _ => Ok(()),
    }
}

fn evaluate(context: &Context, text: &str) -> Result<Value> {
    let Some(slot) = Slot::parse(text) else { fail!("it should read __slot__:salt:module.function(arguments)") };
    let mut value = context.call(slot.function, slot.arguments)?;
    if let Some(path) = slot.path {
        value = value.traverse(path, ".").cloned().unwrap_or_default();
    }
    match (value, slot.suffix) {
        (value, None) => Ok(value),
        (Value::Str(text), Some(suffix)) => Ok((text + suffix).into()),
        (other, Some(_)) => fail!("`~` appends to text, but the function returned {}", other.kind()),
    }
}

#[derive(Debug, PartialEq)]
struct Slot<'a> {
    function: &'a str,
    arguments: Arguments,
    path: Option<&'a str>,
    suffix: Option<&'a str>,
}

impl<'a> Slot<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (function, rest) = text.strip_prefix(MARKER)?.strip_prefix("salt:")?.split_once('(')?;
        let (pieces, rest) = split_arguments(rest)?;
        let mut arguments = Arguments::default();
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        for piece in pieces.into_iter().map(str::trim).filter(|piece| !piece.is_empty()) {
            match piece.split_once('=').filter(|(name, _)| is_name(name.trim())) {
                Some((name, value)) => drop(arguments.named.insert(name.trim(), argument(value.trim()))),
                None => arguments.positional.push(argument(piece)),
            }
        }
        let (path, suffix) = rest.split_once('~').map_or((rest, None), |(path, suffix)| (path, Some(suffix.trim())));
        let suffix = suffix.map(|suffix| unquoted(suffix).unwrap_or(suffix));
        Some(Self { function: function.trim(), arguments, path: path.trim().strip_prefix('.'), suffix })
    }
}

/// Splits at top-level commas up to the closing parenthesis, and returns what follows that too.
fn split_arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut pieces, mut start, mut depth, mut quote, mut escaped) = (Vec::new(), 0, 0_u32, None, false);
    for (at, character) in text.char_indices() {
        match (quote, character) {
            _ if escaped => escaped = false,
            (Some('"'), '\\') => escaped = true,
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ',' | ')') if depth == 0 => {
                pieces.push(&text[start..at]);
                start = at + 1;
                if character == ')' {
                    return Some((pieces, &text[start..]));
                }
            }
            (None, ')' | ']' | '}') => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn argument(text: &str) -> Value {
    match (unquoted(text), text) {
        (Some(inner), _) if text.starts_with('"') => inner.replace("\\\"", "\"").replace("\\\\", "\\").into(),
        (Some(inner), _) => inner.into(),
        (None, "True") => true.into(),
        (None, "False") => false.into(),
        (None, bare) => bare.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_shield_commas_parentheses_and_tildes() {
        let slot = Slot::parse(r#"__slot__:salt:cmd.run_all("echo \"a, (b\" ~", cwd=/tmp).out.0 ~ '/x'"#).unwrap();
        let arguments = Arguments::positional([r#"echo "a, (b" ~"#]).with("cwd", "/tmp");
        assert_eq!(slot, Slot { function: "cmd.run_all", arguments, path: Some("out.0"), suffix: Some("/x") });
    }

    #[test]
    fn a_malformed_slot_is_refused() {
        for text in ["__slot__:salt:test.ping", "__slot__:runner:a.b()", "__slot__:salt:a.b('open)"] {
            assert_eq!(Slot::parse(text), None);
        }
    }
}
