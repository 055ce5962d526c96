//! From a template's text to a tree that owns its parts and can be shared between threads.

mod dialect;
mod lower;
mod settings;
mod tree;

use std::sync::Arc;

pub(crate) use settings::Settings;
pub(crate) use tree::*;

use super::fault::{Fault, Outcome};

/// Tags that only Tera has.
const TERA_SIGNS: [&str; 4] = ["set_global ", "{% component ", "{{ <", "salt(fun="];

/// `skipped_lines` were taken from the top of the file, and still count in line numbers.
pub(super) fn parse(path: &str, text: &str, skipped_lines: u32, settings: &Settings) -> Outcome<Template> {
    let text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() };
    let source = "\n".repeat(skipped_lines as usize) + &text;
    let mut template = Template { path: Arc::from(path), source, body: Vec::new(), blocks: Vec::new() };
    let locate = |(fault, line): (Fault, u32), template: &Template| {
        let is_tera = TERA_SIGNS.iter().chain(&["?.", "...", "=`"]).any(|sign| line_has(&text, line, sign));
        let fault = if is_tera { fault.hint(TERA_HINT) } else { fault };
        fault.at(template, line + skipped_lines)
    };
    let rewritten = dialect::rewrite(&text, settings).map_err(|error| locate(error, &template))?;
    let parsed = minijinja::machinery::parse(&rewritten.text, path, settings.syntax.clone())
        .map_err(|error| locate(rewritten.explain(&error), &template))?;
    (template.body, template.blocks) = lower::lower(&parsed, &rewritten, skipped_lines);
    Ok(template)
}

pub(crate) const TERA_HINT: &str = "this looks like Tera; start the file with `#!tera|yaml`, or set `template: tera`";

fn line_has(text: &str, line: u32, sign: &str) -> bool {
    text.lines().nth((line as usize).saturating_sub(1)).is_some_and(|line| line.contains(sign))
}
