//! Options in the loose shapes that Salt's configuration has: a mapping, or a list of mappings with one key each.
//!
//! No error here quotes a value, since some are passwords.

use brine_proto::{Map, Value};

#[derive(Clone, Default)]
pub(crate) struct Options(Map);

impl Options {
    pub(crate) fn new(mut options: Map) -> Self {
        options.entries_mut().retain(|_, value| !value.is_null());
        Self(options.into_iter().map(|(name, value)| (name.to_string(), value)).collect())
    }

    pub(crate) fn of(written: &Value) -> Result<Self, String> {
        let mut options = Map::new();
        for item in written.one_or_many().iter().filter(|item| !item.is_null()) {
            options.extend(item.as_map().ok_or("each option must be written as `name: value`")?.clone());
        }
        Ok(Self::new(options))
    }

    /// The settings whose names begin with `prefix`, under the rest of their names.
    pub(crate) fn with_prefix(written: &Map, prefix: &str) -> Self {
        let shortened =
            |(name, value): (&Value, &Value)| Some((name.as_str()?.strip_prefix(prefix)?.to_owned(), value.clone()));
        Self::new(written.iter().filter_map(shortened).collect())
    }

    pub(crate) fn over(self, defaults: &Self) -> Self {
        let mut options = defaults.0.clone();
        options.extend(self.0);
        Self(options)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.0.keys().map(Value::to_string)
    }

    /// `known` has the names with spaces between them.
    pub(crate) fn allow_only(&self, known: &str) -> Result<(), String> {
        let Some(name) = self.names().find(|name| !known.split(' ').any(|known| known == name)) else { return Ok(()) };
        let hint = match brine_render::closest(&name, known.split(' ')) {
            Some(closest) => format!("the closest is `{closest}`"),
            None => format!("the options are {}", known.replace(' ', ", ")),
        };
        Err(format!("there is no option `{name}`\nhint: {hint}"))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    pub(crate) fn nested(&self, name: &str) -> Result<Self, String> {
        self.get(name)
            .map_or(Ok(Self::default()), |inner| Self::of(inner).map_err(|fault| format!("`{name}`: {fault}")))
    }

    /// Empty text counts as nothing, except in a path, where it undoes a common setting.
    pub(crate) fn text(&self, name: &str) -> Result<Option<String>, String> {
        let text = self.get(name).map(|value| as_text(name, value)).transpose()?;
        Ok(text.filter(|text| !text.is_empty() || ["root", "mountpoint"].contains(&name)))
    }

    pub(crate) fn list(&self, name: &str) -> Result<Vec<String>, String> {
        self.get(name).into_iter().flat_map(Value::one_or_many).map(|item| as_text(name, item)).collect()
    }

    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        let parsed = self.get(name).map(|value| value.to_string().parse::<crate::Flag>()).transpose();
        parsed.map(|flag| flag.map(|flag| flag.0)).map_err(|_| format!("`{name}` must be true or false"))
    }
}

/// YAML has already turned a tag such as `1.10` into another number, so that cannot be taken.
fn as_text(name: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::Str(_) | Value::Int(_) => Ok(value.to_string()),
        Value::List(_) | Value::Map(_) => Err(format!("`{name}` must be text")),
        _ => Err(format!("`{name}` must be in quotes, or YAML does not read it as text")),
    }
}
