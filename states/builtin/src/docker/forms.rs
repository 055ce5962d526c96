//! The ways in which a state may write a list, a mapping or a size. An error completes the sentence "`argument` ...".

use std::net::IpAddr;
use std::ops::Deref;

use brine_api::arguments::{Argument, Field, Reader};
use brine_api::{Error, Result};
use brine_proto::{Map, Value};

pub(super) type Parsed<T = Value> = Result<T, String>;

/// The name of a container, a network or a volume. It is safe in the path of a request.
#[derive(Clone)]
pub(super) struct Name(String);

impl Argument for Name {
    fn kind() -> String {
        "name".into()
    }

    fn parse(value: &Value) -> Parsed<Self> {
        let text = String::parse(value)?;
        let name = text.trim_start_matches('/');
        let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if is_valid {
            return Ok(Self(name.to_owned()));
        }
        Err(format!("must start with a letter or a digit, and have only those and `_.-`: {text:?}"))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Takes an argument under any of its names, of which the first is the main one and wins a collision.
pub(super) fn take_aliased(reader: &mut Reader, names: &'static str, may_collide: bool) -> Result<Option<Value>> {
    let mut given: Option<(&str, Value)> = None;
    for name in names.split(' ') {
        match (Value::take(reader, name, None)?, &given) {
            (Value::Null, _) => {}
            (value, None) => given = Some((name, value)),
            (_, Some(_)) if may_collide => {}
            (_, Some((first, _))) => {
                return Err(Error::new(format!("`{name}` is another name for `{first}`, so give only one of them")));
            }
        }
    }
    Ok(given.map(|(_, value)| value))
}

/// A list's items, or the parts of a text between its commas.
pub(super) fn items(value: &Value) -> Vec<Value> {
    match value {
        Value::Str(text) => text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Value::from).collect(),
        other => other.one_or_many().iter().filter(|item| !item.is_null()).cloned().collect(),
    }
}

pub(super) fn texts(value: &Value) -> Parsed<Vec<String>> {
    items(value).iter().map(String::parse).collect()
}

pub(super) fn list(value: &Value) -> Parsed {
    texts(value).map(Value::from)
}

pub(super) fn text(value: &Value) -> Parsed {
    match value.one_or_many() {
        [only] => String::parse(only),
        _ => String::parse(value),
    }
    .map(Value::from)
}

pub(super) fn switch(value: &Value) -> Parsed {
    bool::parse(value).map(Value::from)
}

pub(super) fn integer(value: &Value) -> Parsed {
    i64::parse(value).map(Value::from)
}

/// A number of bytes, such as `512m` or `1.5GB`.
pub(super) fn size(value: &Value) -> Parsed {
    if let Ok(bytes) = integer(value) {
        return Ok(bytes);
    }
    let written = value.to_string().to_lowercase();
    let number = written.trim_end_matches(char::is_alphabetic);
    let unit = &written[number.len()..];
    let power = ["b", "k", "m", "g", "t"].iter().position(|known| [*known, &format!("{known}b")].contains(&unit));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) => Ok(((number * 1024f64.powi(power as i32)) as i64).into()),
        _ => Err(format!("must be a size such as 512m, not `{value}`")),
    }
}

/// A mapping, a list of mappings, or texts such as `key=value`. `bare` is the value of a text that is only a key.
/// An error quotes nothing, because the values may be secrets.
pub(super) fn pairs(value: &Value, delimiter: char, bare: Option<&str>) -> Parsed<Map> {
    let mut pairs = Map::new();
    for (index, item) in items(value).iter().enumerate() {
        if let Value::Map(more) = item {
            pairs.extend(more.iter().map(|(key, value)| (key.to_string(), value.clone())));
            continue;
        }
        let item = String::parse(item)?;
        let pair = item.split_once(delimiter).or(bare.map(|bare| (&*item, bare)));
        let Some((key, value)) = pair.filter(|(key, _)| !key.trim().is_empty()) else {
            return Err(format!("needs the form `key{delimiter}value` in its item {}", index + 1));
        };
        pairs.insert(key.trim(), value.trim());
    }
    Ok(pairs)
}

fn with_text_values(pairs: &Map) -> Value {
    let text = |value: &Value| if value.is_null() { String::new() } else { value.to_string() };
    pairs.iter().map(|(key, value)| (key.clone(), text(value))).collect::<Map>().into()
}

pub(super) fn options(value: &Value) -> Parsed {
    pairs(value, '=', None).map(|pairs| with_text_values(&pairs))
}

pub(super) fn labels(value: &Value) -> Parsed {
    pairs(value, '=', Some("")).map(|pairs| with_text_values(&pairs))
}

pub(super) fn tmpfs(value: &Value) -> Parsed {
    pairs(value, ':', Some("")).map(|pairs| with_text_values(&pairs))
}

/// Links, each as `container:alias`.
pub(super) fn links(value: &Value) -> Parsed {
    let link = |(name, alias): (Value, Value)| format!("{name}:{}", if alias.is_truthy() { &alias } else { &name });
    Ok(pairs(value, ':', Some(""))?.into_iter().map(link).collect())
}

pub(super) fn address(value: &Value) -> Parsed {
    IpAddr::parse(value).map(|address| address.to_string().into())
}

/// A mapping whose keys are the API's `fields`, written as it does or as `snake_case`.
pub(super) fn record(value: &Value, fields: &[&str]) -> Parsed<Map> {
    let mut record = Map::new();
    for (key, value) in Map::parse(value)?.into_iter().filter(|(_, value)| !value.is_null()) {
        let plain = key.to_string().replace('_', "");
        let field = fields.iter().find(|field| field.eq_ignore_ascii_case(&plain));
        record.insert(*field.ok_or_else(|| format!("has no key `{key}`; it has {}", fields.join(", ")))?, value);
    }
    Ok(record)
}

/// Parses the value under `key`, if there is one.
pub(super) fn refine(record: &mut Map, key: &str, parse: fn(&Value) -> Parsed) -> Parsed<()> {
    if let Some(value) = record.get_mut(key) {
        *value = parse(value).map_err(|complaint| format!("has a `{key}` that {complaint}"))?;
    }
    Ok(())
}
