//! Writes a placeholder wherever a template would write tainted text.

use brine_proto::Value;

use super::{Arguments, Evaluator};
use crate::jinja::builtins::{self, Family};
use crate::jinja::fault::{Outcome, bail};
use crate::jinja::value::taint::{self, Form};
use crate::jinja::value::{Dict, Key, Object, Text, Val};
use crate::untrusted::{Placeholders, Withheld, has_placeholder, is_placeholder};

const SERIALIZERS: [&str; 7] = ["json", "tojson", "python", "yaml", "yaml_encode", "yaml_dquote", "yaml_squote"];
const LOADERS: [&str; 2] = ["load_yaml", "load_json"];
/// These filters change only how a text is laid out.
const LAYOUT_FILTERS: [&str; 4] = ["indent", "trim", "safe", "string"];

/// The data, with a placeholder for each tainted text in it.
fn withhold_within(placeholders: &mut Placeholders, value: &Val) -> Outcome<Value> {
    Ok(match value {
        Val::Str(text) if text.taint().is_some() => placeholders.add(Withheld::text(text.to_string())).into(),
        Val::List(_) | Val::Tuple(_) => {
            Value::List(value.items()?.iter().map(|item| withhold_within(placeholders, item)).collect::<Outcome<_>>()?)
        }
        Val::Dict(dict) => {
            let mut entries = brine_proto::Map::new();
            for (key, value) in dict.pairs()? {
                entries.insert(withhold_within(placeholders, key.value())?, withhold_within(placeholders, &value)?);
            }
            entries.into()
        }
        other => other.to_data()?,
    })
}

impl Evaluator {
    pub(super) fn print(&mut self, value: &Val, line: u32) -> Outcome<()> {
        let Some(placeholders) = &mut self.placeholders else { return self.output.value(value, &self.template, line) };
        let mut text = String::new();
        if taint::operation(false, || value.print(&mut text).map(|()| taint::was_read()))? {
            let form = match value {
                Val::Str(text) | Val::Bytes(text) => text.taint().unwrap_or(Form::Plain),
                // Exporting it first refuses data that holds itself.
                _ => Form::Serialized(value.to_data().and_then(|_| withhold_within(placeholders, value))?),
            };
            text = match form {
                Form::Plain => placeholders.add(Withheld::text(text)),
                Form::Serialized(data) => placeholders.add(Withheld { data: Some(data), ..Withheld::text(text) }),
                Form::ShellQuoted => placeholders.add(Withheld { is_shell_quoted: true, ..Withheld::text(text) }),
                Form::Captured(written) => written,
            };
        }
        let clean = taint::operation(false, || Val::from(text.as_str()));
        self.output.value(&clean, &self.template, line)
    }

    /// What a macro or a block wrote, as the template may go on to use it.
    pub(super) fn fill_in_captured(&self, captured: Val) -> Val {
        let (Some(placeholders), Some(written)) = (&self.placeholders, captured.as_str()) else { return captured };
        taint::operation(false, || {
            let filled = Text::from(placeholders.fill_in_text(written).as_str());
            if has_placeholder(written) {
                filled.set_taint(Form::Captured(written.to_owned()));
            }
            Val::Str(filled)
        })
    }

    pub(super) fn apply_filter(&mut self, filter: &str, operand: Val, arguments: Arguments) -> Outcome {
        let Some(placeholders) = &mut self.placeholders else {
            return builtins::apply(self, Family::Filter, filter, operand, arguments);
        };
        let form = match (&operand, operand.as_object()) {
            (Val::Str(text), _) | (_, Some(Object::Module { output: Val::Str(text), .. })) => text.taint(),
            _ => None,
        };
        let written = match (&form, &operand) {
            (Some(Form::Captured(written)), _) => Some(written.clone()),
            // The indentation is for a block scalar, which a placeholder needs only on its one line.
            (Some(Form::Plain), Val::Str(text)) if filter == "indent" => {
                Some(placeholders.add(Withheld::text(text.to_string())))
            }
            _ => None,
        };
        // A block that is nothing but the event's text is the event's own document.
        let has_own_text = |written: &&String| !is_placeholder(written.trim());
        if let Some(written) = written.as_ref().filter(has_own_text).filter(|_| LOADERS.contains(&filter)) {
            return self.load_withheld(written);
        }
        let result = builtins::apply(self, Family::Filter, filter, operand.clone(), arguments.clone())?;
        let Val::Str(text) = &result else { return Ok(result) };
        match (form, written, &mut self.placeholders) {
            _ if text.taint().is_none() => {}
            _ if filter == "quote" => text.set_taint(Form::ShellQuoted),
            (.., Some(placeholders)) if SERIALIZERS.contains(&filter) => {
                text.set_taint(Form::Serialized(withhold_within(placeholders, &operand)?));
            }
            (Some(form @ Form::Serialized(_)), ..) if LAYOUT_FILTERS.contains(&filter) => text.set_taint(form),
            (_, Some(written), _) if LAYOUT_FILTERS.contains(&filter) => {
                let lay_out = || {
                    let laid_out = builtins::apply(self, Family::Filter, filter, written.as_str().into(), arguments)?;
                    // The filter's own arguments may be tainted too.
                    Outcome::Ok(laid_out.as_str().map(str::to_owned).filter(|_| !taint::was_read()))
                };
                taint::operation(false, lay_out)?.into_iter().for_each(|it| text.set_taint(Form::Captured(it)));
            }
            _ => {}
        }
        Ok(result)
    }

    /// Reads a block as YAML with the placeholders still in it, so that they add nothing to its shape.
    fn load_withheld(&mut self, written: &str) -> Outcome {
        taint::operation(false, || {
            let loaded = builtins::apply(self, Family::Filter, LOADERS[0], written.into(), Arguments::default())?;
            let loaded = loaded.to_data()?;
            let Some(placeholders) = &mut self.placeholders else { return Ok(Val::from_data(&loaded, false)) };
            placeholders.keep_quoted_as_text(written);
            Ok(restore(placeholders, &placeholders.unfold(&loaded)))
        })
    }
}

/// The data with its placeholders filled in. The texts that had one are tainted.
fn restore(placeholders: &Placeholders, data: &Value) -> Val {
    let is_withheld = |value: &Value| value.as_str().is_some_and(has_placeholder);
    match data {
        Value::List(items) => items.iter().map(|item| restore(placeholders, item)).collect(),
        Value::Map(entries) => {
            let key = |key| taint::operation(is_withheld(key), || Key::from_data(&placeholders.fill_in(key)));
            Dict::new(entries.iter().map(|(name, value)| (key(name), restore(placeholders, value))), false).into()
        }
        scalar => taint::operation(is_withheld(scalar), || Val::from_data(&placeholders.fill_in(scalar), false)),
    }
}

/// Call this once the function's arguments have been read.
pub(super) fn check_call(function: &str) -> Outcome<()> {
    let runs_its_arguments =
        function.starts_with("cmd.") || ["slsutil.renderer", "file.apply_template_on_contents"].contains(&function);
    if taint::was_read() && runs_its_arguments {
        bail!("`{function}` would run text from the event");
    }
    Ok(())
}
