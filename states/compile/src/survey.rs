//! Compiles as much as can be compiled, for `master check`: an error in one file hides nothing about another.

use brine_proto::Diagnostic;

use crate::{Compiler, HighData, Matches, State, load};

pub struct Survey {
    /// Those of every file that rendered.
    pub states: Vec<State>,
    pub warnings: Vec<Diagnostic>,
    pub errors: Vec<SurveyError>,
}

pub struct SurveyError {
    pub diagnostic: Diagnostic,
    /// The path of the SLS file that was being compiled.
    pub file: Option<String>,
    /// It is about a missing state that a failed or doubtful file may declare.
    pub is_doubtful: bool,
}

impl Compiler<'_> {
    /// `is_doubtful` is asked, once all are rendered, whether the file at a path might render otherwise in a real run.
    pub fn survey(&self, matches: &Matches, is_doubtful: &dyn Fn(&str) -> bool) -> Survey {
        let mut high = load::load_past_errors(self, matches);
        let mut lenient = high.clone();
        for (file, strict) in lenient.files.iter_mut().zip(&mut high.files) {
            file.failed = std::mem::take(&mut strict.failed) || is_doubtful(&file.source.path);
            file.includes_are_known = plain_includes(&file.source.content).are_all;
        }
        let certain =
            lenient.files.iter().any(|file| file.failed).then(|| lenient.into_partial_graph().1.report.errors);
        let (graph, HighData { files, mut report, .. }) = high.into_partial_graph();
        let origins = std::mem::take(&mut report.error_files).into_iter().chain(std::iter::repeat(None));
        let describe = |(diagnostic, file): (Diagnostic, Option<usize>)| SurveyError {
            is_doubtful: diagnostic.location.is_some()
                && certain.as_ref().is_some_and(|all| !all.contains(&diagnostic)),
            file: file.map(|file| files[file].source.path.clone()),
            diagnostic,
        };
        let errors = report.into_errors().into_iter().zip(origins).map(describe).collect();
        Survey { states: graph.states, warnings: graph.warnings, errors }
    }
}

/// What a file includes however its template renders.
pub(crate) struct PlainIncludes {
    /// Each with its line.
    pub(crate) names: Vec<(String, u32)>,
    /// Whether the template can add none.
    are_all: bool,
}

/// Reads `include:` from a file's source, leaving out what stands inside a template's block or comment.
pub(crate) fn plain_includes(source: &[u8]) -> PlainIncludes {
    const BLOCKS: [&str; 8] = ["if", "for", "macro", "call", "filter", "raw", "load_yaml", "load_text"];
    let mut found = PlainIncludes { names: Vec::new(), are_all: true };
    let (mut depth, mut is_listing) = (0_isize, false);
    for (number, line) in (1..).zip(String::from_utf8_lossy(source).lines()) {
        let text = line.split(" #").next().unwrap_or_default().trim();
        let items: Vec<&str> = if let Some(rest) = text.strip_prefix("include:").filter(|_| line.starts_with('i')) {
            is_listing = true;
            rest.split(['[', ',', ']']).collect()
        } else if text.starts_with('-') && is_listing {
            vec![&text[1..]]
        } else {
            is_listing &= text.is_empty() || text.starts_with(['#', '{']);
            found.are_all &= !(is_listing && text.starts_with("{{"));
            Vec::new()
        };
        for name in items.iter().map(|item| item.trim().trim_matches(['\'', '"'])).filter(|name| !name.is_empty()) {
            if depth == 0 && !name.contains(['{', '}', ':', ' ']) {
                found.names.push((name.to_owned(), number));
            } else {
                found.are_all = false;
            }
        }
        depth += line.matches("{#").count() as isize - line.matches("#}").count() as isize;
        for tag in line.split("{%").skip(1) {
            let word = tag.trim_start_matches(['-', '+', ' ']).split([' ', '(', '-', '%']).next().unwrap_or_default();
            depth += isize::from(BLOCKS.contains(&word));
            depth -= isize::from(word.strip_prefix("end").is_some_and(|name| name == "load" || BLOCKS.contains(&name)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unconditional_names_are_taken_from_source() {
        let read = |source: &str| {
            let found = plain_includes(source.as_bytes());
            (found.names.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" "), found.are_all)
        };
        assert_eq!(read("include: [a, '.b']\nx:\n  test.nop:\n    - name: y"), ("a .b".into(), true));
        let mixed = "include:\n  - a # why\n{%- if x %}\n  - b\n{% endif -%}\n{#\n  - c\n#}\n  - {{ d }}\n  - e";
        assert_eq!(read(mixed), ("a e".into(), false));
    }
}
