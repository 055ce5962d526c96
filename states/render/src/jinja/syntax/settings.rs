//! Jinja's options, from the configuration and from a `#jinja2:` line.

use std::borrow::Cow;

use brine_proto::{Map, Value};
use minijinja::syntax::SyntaxConfig;

use crate::jinja::fault::{Fault, Outcome};
use crate::{Origin, json};

pub(crate) struct Settings {
    pub(super) syntax: SyntaxConfig,
    /// Equal for settings that parse alike.
    pub(crate) key: String,
    pub(crate) newline: String,
    pub(crate) allow_undefined: bool,
}

impl Settings {
    /// Also returns the text without its `#jinja2:` line, and how many lines that took away.
    pub(crate) fn for_template<'t>(
        opts: &Value,
        origin: Origin<'_>,
        text: &'t str,
    ) -> Outcome<(Self, Cow<'t, str>, u32)> {
        let is_set = |name: &str| opts.get(name).is_some_and(Value::is_truthy);
        let section = if origin.sls.is_empty() { "jinja_env" } else { "jinja_sls_env" };
        let mut options = opts.get(section).and_then(Value::as_map).cloned().unwrap_or_default();
        for (old_name, name) in [("jinja_trim_blocks", "trim_blocks"), ("jinja_lstrip_blocks", "lstrip_blocks")] {
            options.extend(is_set(old_name).then_some((name, true)));
        }
        let (text, skipped_lines) = match split_header(text) {
            Some((header, rest)) => {
                options.extend(header);
                (Cow::Owned(rest), 1)
            }
            None => (Cow::Borrowed(text), 0),
        };
        let text_of =
            |name: &str, default: &str| options.get(name).and_then(Value::as_str).unwrap_or(default).to_owned();
        let flag = |name: &str| options.get(name).is_some_and(Value::is_truthy);
        let mut builder = SyntaxConfig::builder();
        builder
            .block_delimiters(text_of("block_start_string", "{%"), text_of("block_end_string", "%}"))
            .variable_delimiters(text_of("variable_start_string", "{{"), text_of("variable_end_string", "}}"))
            .comment_delimiters(text_of("comment_start_string", "{#"), text_of("comment_end_string", "#}"))
            .line_statement_prefix(text_of("line_statement_prefix", ""))
            .line_comment_prefix(text_of("line_comment_prefix", ""))
            .trim_blocks(flag("trim_blocks"))
            .lstrip_blocks(flag("lstrip_blocks"))
            .keep_trailing_newline(flag("keep_trailing_newline"));
        let settings = Self {
            syntax: builder.build().map_err(|error| Fault::new(format!("the Jinja options are invalid: {error}")))?,
            newline: Some(text_of("newline_sequence", "\n"))
                .filter(|newline| newline.len() <= 2)
                .unwrap_or_else(|| "\n".to_owned()),
            allow_undefined: is_set("allow_undefined"),
            key: Value::Map(options).to_string(),
        };
        Ok((settings, text, skipped_lines))
    }
}

/// The header is the first line, or the second after a `#!` line, which a pipeline leaves blank.
fn split_header(text: &str) -> Option<(Map, String)> {
    let first = text.split_inclusive('\n').next()?;
    let is_shebang = first.trim().is_empty() || (first.starts_with("#!") && !first.starts_with("#!/"));
    let (before, rest) = text.split_at(if is_shebang { first.len() } else { 0 });
    let header = rest.strip_prefix("#jinja2:")?;
    let (header, after) = header.split_once('\n').unwrap_or((header, ""));
    let Value::Map(options) = json::load(header).ok()? else { return None };
    Some((options, [before, after].concat()))
}
