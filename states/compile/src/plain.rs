//! The parts of a template's source that are the same in every render. `master check` relies on them where it cannot be
//! sure how a file renders.

const BLOCKS: [&str; 8] = ["if", "for", "macro", "call", "filter", "raw", "load_yaml", "load_text"];

pub struct SourceLine<'a> {
    pub number: u32,
    pub text: &'a str,
    /// It starts inside a block or a comment of the template, so it may not be reached.
    pub is_conditional: bool,
}

impl SourceLine<'_> {
    /// Whether it always stands in the output, as it is written.
    pub fn is_plain(&self) -> bool {
        !self.is_conditional && !["{{", "{%", "{#", "%}", "}}"].iter().any(|mark| self.text.contains(mark))
    }
}

pub fn lines(source: &str) -> impl Iterator<Item = SourceLine<'_>> {
    let mut depth = 0_isize;
    (1..).zip(source.lines()).map(move |(number, text)| {
        let is_conditional = depth != 0;
        depth += text.matches("{#").count() as isize - text.matches("#}").count() as isize;
        // A tag may go on over several lines.
        depth += text.matches("{%").count() as isize - text.matches("%}").count() as isize;
        for tag in text.split("{%").skip(1) {
            let word = tag.trim_start_matches(['-', '+', ' ']).split([' ', '(', '-', '%']).next().unwrap_or_default();
            depth += isize::from(BLOCKS.contains(&word));
            depth -= isize::from(word.strip_prefix("end").is_some_and(|name| name == "load" || BLOCKS.contains(&name)));
        }
        SourceLine { number, text, is_conditional }
    })
}

/// The plain lines of a YAML template, at their own line numbers, without anything nested under a line that is not
/// plain.
pub(crate) fn plain_yaml(source: &str) -> String {
    let indent = |text: &str| text.len() - text.trim_start().len();
    let mut dropped_key: Option<usize> = None;
    let keep = |line: SourceLine<'_>| {
        let body = line.text.trim();
        if !body.is_empty() && !body.starts_with(['{', '#']) || body.starts_with("{{") {
            // A list may stand at the same depth as its key.
            let depth = indent(line.text) + usize::from(body.starts_with('-'));
            dropped_key = dropped_key.filter(|key| depth > *key);
            if dropped_key.is_none() && !line.is_plain() && body.ends_with(':') {
                dropped_key = Some(depth);
            }
        }
        let is_kept = line.is_plain() && dropped_key.is_none() && !body.starts_with("#!");
        format!("{}\n", if is_kept { line.text } else { "" })
    };
    lines(source).map(keep).collect()
}

/// What a file includes however its template renders.
pub(crate) struct PlainIncludes {
    /// Each with its line.
    pub(crate) names: Vec<(String, u32)>,
    /// Whether these are all, because the template cannot add another.
    pub(crate) are_all: bool,
}

/// Reads `include:` from a file's source, leaving out what stands inside a template's block or comment.
pub(crate) fn plain_includes(source: &[u8]) -> PlainIncludes {
    let mut found = PlainIncludes { names: Vec::new(), are_all: true };
    let mut is_listing = false;
    for line in lines(&String::from_utf8_lossy(source)) {
        let text = line.text.split(" #").next().unwrap_or_default().trim();
        let items: Vec<&str> = if let Some(rest) = text.strip_prefix("include:").filter(|_| line.text.starts_with('i'))
        {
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
            if !line.is_conditional && !name.contains(['{', '}', ':', ' ']) {
                found.names.push((name.to_owned(), line.number));
            } else {
                found.are_all = false;
            }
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

    #[test]
    fn only_unconditional_entries_of_a_top_file_are_kept() {
        let top = "{% set a = f(\n  1) %}\nbase:\n  '*':\n    - b\n{% if a %}\n    - c\n{% endif %}\n    - {{ a }}\n  \
                   {{ a }}:\n  - d\n  web:\n    - e\n";
        assert_eq!(plain_yaml(top).split_whitespace().collect::<Vec<_>>().join(" "), "base: '*': - b web: - e");
    }
}
