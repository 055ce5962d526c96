//! Finds the names that a file of a tree uses, in its source. That covers the branches and the files that no highstate
//! reaches, but not a name that a template puts together.

use std::sync::LazyLock;

use fancy_regex::Regex;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static IN_TEMPLATE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\b(?:__salt__|salt)\[\s*['"](\w+\.\w+)['"]\s*\]|(?:^|[^\w.])salt\.(\w+\.\w+)\("#));
static DECLARATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([a-z]\w*(?:\.\w+){0,2})\s*(?::\s*(?:\[.*)?)?(?:#.*)?$"));
static AFTER_ID: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[^\s#].*?:\s+(?:\{\s*(?=[\w.]+:))?([a-z]\w*\.\w+)(?:\s*$|: \[)"));
static LISTED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^- ([a-z_]\w*)\s*$"));

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Use {
    Function(String),
    /// A state function, or a step of a reaction such as `local.state.apply`.
    Declaration(String),
    Renderer(String),
    /// It names a file of Salt's own configuration.
    SaltsFile,
}

pub(super) fn has_extension(path: &str, extension: &str) -> bool {
    std::path::Path::new(path).extension().is_some_and(|own| own == extension)
}

fn first_group(pattern: &Regex, text: &str) -> Option<String> {
    Some(pattern.captures(text).ok()??.get(1)?.as_str().to_owned())
}

/// Each use with its line. `has_states` is false for a file that holds data or text.
pub(super) fn uses(path: &str, source: &str, has_states: bool) -> Vec<(usize, Use)> {
    let is_python = has_extension(path, "py") || source.starts_with("#!py");
    let (mut found, mut depth, mut module) = (Vec::new(), None, None);
    for (number, line) in (1..).zip(source.trim_start_matches('\u{feff}').lines()) {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        if let Some(pipeline) =
            text.strip_prefix("#!").filter(|rest| number == 1 && has_extension(path, "sls") && !rest.starts_with('/'))
        {
            found.extend(
                pipeline
                    .split('|')
                    .filter_map(|stage| Some((number, Use::Renderer(stage.split_whitespace().next()?.to_owned())))),
            );
        }
        if text.is_empty() || text.starts_with("{#") || (text.starts_with('#') && !text.contains('{')) {
            continue;
        }
        // In Python, `salt.utils.x(` is an import.
        let calls = line.contains("salt").then(|| IN_TEMPLATE.captures_iter(line).flatten()).into_iter().flatten();
        let names =
            calls.filter_map(|call| Some(call.get(1).or(call.get(2).filter(|_| !is_python))?.as_str().to_owned()));
        found.extend(names.map(|name| (number, Use::Function(name))));
        if !has_states || is_python || text.starts_with("{%") || text.starts_with('#') {
            continue;
        }
        found.extend(
            ["/etc/salt/minion", "/etc/salt/grains", "/etc/salt/master"]
                .iter()
                .any(|own| text.contains(own))
                .then_some((number, Use::SaltsFile)),
        );
        // A function stands one level below an ID, as `pkg.installed:` or as `pkg:` above `- installed`.
        let declared = if indent == 0 {
            (depth, module) = (None, None);
            first_group(&AFTER_ID, text)
        } else if *depth.get_or_insert(indent) == indent && !text.starts_with('-') {
            let name = first_group(&DECLARATION, text);
            module = name.clone().filter(|name| !name.contains('.'));
            name.filter(|name| name.contains('.'))
        } else {
            first_group(&LISTED, text)
                .filter(|_| indent <= 2 * depth.unwrap_or(0))
                .and_then(|function| Some(format!("{}.{function}", module.take()?)))
        };
        found.extend(declared.map(|name| (number, Use::Declaration(name))));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_name_is_found_and_no_text_is_taken_for_one() {
        let source = "#!jinja|yaml -s\r\n{% if salt['grains.get']('a') or salt.file.find('/x') %}\nvim: pkg.installed\n\
                      b:\n  acl:\n    - name: x\n    - present\n  file.managed:\n    - contents: |\n        www.example:\n\
                      # c: lvm.gone\nd:\n    local.state.apply: []\n";
        let named = |line, kind: fn(String) -> Use, name: &str| (line, kind(name.to_owned()));
        let expected = [
            named(1, Use::Renderer, "jinja"),
            named(1, Use::Renderer, "yaml"),
            named(2, Use::Function, "grains.get"),
            named(2, Use::Function, "file.find"),
            named(3, Use::Declaration, "pkg.installed"),
            named(7, Use::Declaration, "acl.present"),
            named(8, Use::Declaration, "file.managed"),
            named(13, Use::Declaration, "local.state.apply"),
        ];
        assert_eq!(uses("a.sls", source, true), expected);
    }
}
