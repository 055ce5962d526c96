//! How words on a command line, or in a slot, become values.

use brine_proto::{Arguments, Value};

use crate::yaml;

/// Types one value: numbers, booleans and YAML in flow style become data, and everything else stays text.
pub fn parse_argument(text: &str) -> Value {
    let trimmed = text.trim();
    let is_grouped_digits = text.contains('_') && trimmed.bytes().all(|byte| byte == b'_' || byte.is_ascii_digit());
    if matches!(trimmed, "" | "---" | "..." | "|" | ">" | "!") || is_grouped_digits || text.contains(['\t', '\r', '\n'])
    {
        return text.into();
    }
    if text == "None" {
        return Value::Null;
    }
    match yaml::load(text) {
        Ok(map @ Value::Map(_)) if text.starts_with('{') => map,
        Ok(list @ Value::List(_)) if text.starts_with('[') => list,
        Ok(Value::Map(_) | Value::List(_) | Value::Bytes(_)) | Err(_) => text.into(),
        // What YAML would drop as a comment is part of the argument.
        Ok(_) if text.contains('#') => text.into(),
        Ok(scalar) => scalar,
    }
}

/// Types each word, and takes `name=value` as a named argument.
pub fn parse_arguments<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> Arguments {
    let mut arguments = Arguments::default();
    for word in words {
        match split_named(word.as_ref()) {
            // The tag `1.10` is not the tag `1.1`.
            Some((name @ ("saltenv" | "pillarenv"), value)) if parse_argument(value).as_number().is_some() => {
                arguments.named.insert(name, value);
            }
            Some((name, value)) => drop(arguments.named.insert(name, parse_argument(value))),
            None => arguments.positional.push(parse_argument(word.as_ref())),
        }
    }
    arguments
}

/// Adds an item of a list of arguments. Text such as `test=True` is a named one, and all else stays as it is.
pub fn add_argument(arguments: &mut Arguments, item: &Value) {
    match item.as_str().filter(|word| split_named(word).is_some()) {
        Some(word) => arguments.named.extend(parse_arguments([word]).named),
        None => arguments.positional.push(item.clone()),
    }
}

fn split_named(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    (is_name && !value.starts_with('=')).then_some((name, value))
}

#[cfg(test)]
mod tests {
    use brine_proto::map;

    use super::*;

    #[test]
    fn types_only_what_is_plainly_data() {
        for text in ["a: b", "a: b #c", "- a", "1_000", "#x", "5 # five", "*", "{a", "echo a\tb", "", "|", "2024-01-31"]
        {
            assert_eq!(parse_argument(text), text.into());
        }
        assert_eq!(parse_argument("007"), 7.into());
        assert_eq!(parse_argument("'007'"), "007".into());
        assert_eq!(parse_argument("None"), Value::Null);
        assert_eq!(parse_argument("{k: [no, '#']}"), map! {"k" => vec![Value::Bool(false), "#".into()]}.into());
    }

    #[test]
    fn splits_named_arguments_at_the_first_equals_sign() {
        let expected = Arguments::positional(["a==b", "echo a=b"]).with("default", "x=y").with("test", true);
        assert_eq!(parse_arguments(["a==b", "default=x=y", "echo a=b", "test=True"]), expected);
        assert_eq!(parse_arguments(["saltenv=1.10"]), Arguments::default().with("saltenv", "1.10"));
    }
}
