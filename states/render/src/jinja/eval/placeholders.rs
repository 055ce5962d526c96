//! Writes a placeholder wherever a template would write tainted text.

use brine_proto::Value;

use super::Evaluator;
use crate::jinja::fault::{Outcome, bail};
use crate::jinja::value::taint::{self, Form};
use crate::jinja::value::{Text, Val};
use crate::untrusted::{Placeholders, Withheld, has_placeholder};

const SERIALIZERS: [&str; 7] = ["json", "tojson", "python", "yaml", "yaml_encode", "yaml_dquote", "yaml_squote"];
/// These filters change only how serialized data is laid out.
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

    pub(super) fn note_filtered(&mut self, filter: &str, operand: &Val, result: &Val) -> Outcome<()> {
        let (Some(placeholders), Val::Str(text)) = (&mut self.placeholders, result) else { return Ok(()) };
        let earlier = if let Val::Str(operand) = operand { operand.taint() } else { None };
        match earlier {
            _ if text.taint().is_none() => {}
            _ if filter == "quote" => text.set_taint(Form::ShellQuoted),
            _ if SERIALIZERS.contains(&filter) => {
                text.set_taint(Form::Serialized(withhold_within(placeholders, operand)?));
            }
            Some(form @ Form::Serialized(_)) if LAYOUT_FILTERS.contains(&filter) => text.set_taint(form),
            _ => {}
        }
        Ok(())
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
