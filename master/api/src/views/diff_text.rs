//! A diff as text for a terminal, and as Markdown for a pull request.

use std::collections::BTreeSet;

use brine_proto::Value;
use brine_proto::text::{count, one_line, printable, some_of};

use super::diff::{ArgumentDiff, CompileError, Diff, DiffGroup, ServiceDiff, StateChange, StateDiff};

/// GitHub refuses a comment of more than 65,536 characters.
const MARKDOWN_BYTES: usize = 60_000;
const SECTION_BYTES: usize = 20_000;

impl StateDiff {
    /// Each line begins with `+`, `-`, `!` or a space, so that it is coloured as a diff.
    fn lines(&self) -> Vec<String> {
        let (sign, verb) = match self.change {
            StateChange::Added => ('+', "appears"),
            StateChange::Removed => ('-', "goes"),
            StateChange::Changed => ('!', "changes"),
            StateChange::Moved => ('!', "moves"),
            StateChange::Triggered => ('!', "is triggered"),
        };
        let name = if self.name == self.id { String::new() } else { format!(" {}", one_line(&self.name, 100)) };
        let mut lines =
            vec![format!("{sign} {} {verb} ({}{name}, in {})", one_line(&self.id, 100), self.function, self.sls)];
        let mut add = |sign: char, indent: &str, text: &str| {
            lines.extend(text.lines().map(|line| format!("{sign}   {indent}{line}")))
        };
        self.moved.iter().for_each(|place| add(' ', "", &format!("It now runs {place}.")));
        if !self.triggered_by.is_empty() {
            let action = self
                .service
                .as_ref()
                .map_or("It would react".to_owned(), |it| format!("The service would {}", it.action));
            add(' ', "", &format!("{action} because of {}.", some_of(&self.triggered_by, 5)));
        }
        self.error.iter().for_each(|error| add('!', "", &format!("It would fail: {error}")));
        if self.secret_changed {
            add(' ', "", "A secret has changed.");
        }
        for ArgumentDiff { name, from, to } in &self.arguments {
            for (sign, value, other) in [('-', from, to), ('+', to, from)] {
                let entries = value.iter().flat_map(|value| differing_entries(value, other.as_ref()));
                entries.for_each(|entry| add(sign, "", &format!("{name}: {entry}")));
            }
        }
        for file in &self.files {
            add(' ', "", &format!("{}:", file.path));
            for line in file.diff.split_terminator('\n') {
                match line.split_at_checked(1) {
                    Some((" ", rest)) => add(' ', "  ", &format!("{rest}\n")),
                    Some((sign @ ("+" | "-"), rest)) => {
                        // The end of a line may be all that has changed.
                        let text = rest.trim_end_matches([' ', '\t', '\r']);
                        let end = rest[text.len()..].replace(' ', "␣").replace('\t', "\\t").replace('\r', "\\r");
                        add(sign.parse().unwrap_or(' '), "  ", &format!("{text}{end}\n"));
                    }
                    _ => add(' ', "  ", line),
                }
            }
        }
        lines.iter().map(|line| printable(line.trim_end_matches(' ')).into_owned()).collect()
    }
}

/// Of a mapping or a list, only what `other` lacks, if that is all in which they differ.
fn differing_entries(value: &Value, other: Option<&Value>) -> Vec<String> {
    let entries = |value: &Value| match value {
        Value::Map(entries) => Some(
            entries.iter().map(|(key, value)| format!("{key}: {value}")).collect::<BTreeSet<_>>().into_iter().collect(),
        ),
        Value::List(items) => Some(items.iter().map(Value::to_string).collect::<Vec<_>>()),
        _ => None,
    };
    let split = |own: &[String], others: &[String]| -> (Vec<_>, Vec<_>) {
        let others: BTreeSet<_> = others.iter().collect();
        own.iter().cloned().partition(|entry| others.contains(entry))
    };
    if let Some((own, others)) = entries(value).zip(other.and_then(entries)).filter(|(own, others)| own != others) {
        let (shared, lacking) = split(&own, &others);
        if shared == split(&others, &own).0 {
            return lacking;
        }
    }
    vec![value.to_string()]
}

fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let end = text[..text.floor_char_boundary(bytes)].rfind('\n').or(text.find('\n')).unwrap_or_default();
        text.replace_range(end.., "\n    (the rest is left out)\n");
    }
}

impl DiffGroup {
    fn title(&self) -> String {
        let example =
            self.minions.first().filter(|_| self.minions.len() > 1).map(|first| format!(" (shown for {first})"));
        format!(
            "{}: {}{}",
            count(self.minions.len(), "minion"),
            some_of(&self.minions, 10),
            example.unwrap_or_default()
        )
    }

    /// If the states take more than `bytes`, the longest are shortened, so that each keeps its heading.
    fn body(&self, bytes: usize) -> String {
        let mut texts: Vec<_> = self.states.iter().map(|state| state.lines().join("\n") + "\n").collect();
        let (mut by_length, mut left) = (Vec::from_iter(&mut texts), bytes);
        by_length.sort_by_key(|text| text.len());
        for (text, sharers) in by_length.into_iter().zip((1..=self.states.len()).rev()) {
            shorten(text, left / sharers);
            left = left.saturating_sub(text.len());
        }
        texts.concat()
    }
}

impl Diff {
    fn summary(&self) -> String {
        let differing: usize = self.groups.iter().map(|group| group.minions.len()).sum();
        let minions_of =
            |errors: &[CompileError]| errors.iter().flat_map(|it| &it.minions).collect::<BTreeSet<_>>().len();
        let mut text = format!("{} would change, {} unchanged", count(differing, "minion"), self.unchanged.len());
        for (number, words) in [
            (self.uncertain.len(), "may change"),
            (self.failing().map(|group| group.minions.len()).sum(), "would fail"),
            (minions_of(&self.possible_errors), "may not compile"),
            (minions_of(&self.errors), "not compiled"),
        ] {
            text.extend((number > 0).then(|| format!(", {number} {words}")));
        }
        text + "."
    }

    /// Titled blocks of text, most urgent first. The flag says whether the block is a diff.
    fn sections(&self, group_bytes: usize) -> Vec<(String, String, bool)> {
        let mut sections = Vec::new();
        for (errors, verb) in [(&self.errors, "does"), (&self.possible_errors, "may")] {
            for error in errors {
                let side = match error.side.as_str() {
                    "both" => "Neither side compiles".to_owned(),
                    side => format!("The side `{side}` {verb} not compile"),
                };
                let title = format!("{side} for {}", some_of(&error.minions, 10));
                sections.push((title, format!("{}\n", printable(&error.error)), false));
            }
        }
        let services = self.services.iter().map(|ServiceDiff { service, minions }| {
            format!("{} would {} on {}\n", one_line(&service.name, 100), service.action, some_of(minions, 5))
        });
        sections.push(("Services".to_owned(), services.collect(), false));
        let warnings = self.warnings.iter().map(|warning| one_line(warning, 1000) + "\n");
        sections.push(("Warnings".to_owned(), warnings.collect(), false));
        sections.extend(self.groups.iter().map(|group| (group.title(), group.body(group_bytes), true)));
        let unknown =
            self.unknown.iter().map(|it| format!("{}\n  for {}\n", one_line(&it.what, 400), some_of(&it.minions, 5)));
        sections.push(("What could not be known".to_owned(), unknown.collect(), false));
        sections.retain(|(_, body, _)| !body.is_empty());
        sections
    }

    fn sides(&self) -> String {
        format!("From: {}\nTo:   {}\n", one_line(&self.from, 1000), one_line(&self.to, 1000))
    }

    /// `paint` is given each line of a diff.
    pub fn text(&self, paint: impl Fn(&str) -> String) -> String {
        let mut text = self.sides();
        for (title, body, is_diff) in self.sections(usize::MAX) {
            text += &format!("\n{title}\n");
            text.extend(
                body.lines().map(|line| format!("  {}\n", if is_diff { paint(line) } else { line.to_owned() })),
            );
        }
        format!("{text}\n{}\n", self.summary())
    }

    /// All that comes from the trees or the minions stands in code blocks, where it cannot format or mention anything.
    pub fn markdown(&self) -> String {
        let mut text = format!("### {}\n\n{}", self.summary(), fenced("text", &self.sides()));
        let block = |(title, mut body, is_diff): (String, String, bool)| {
            shorten(&mut body, if is_diff { MARKDOWN_BYTES / 2 } else { SECTION_BYTES / 2 });
            (fenced(if is_diff { "diff" } else { "text" }, &format!("# {title}\n{body}")), is_diff)
        };
        let blocks: Vec<_> = self.sections(SECTION_BYTES).into_iter().map(block).collect();
        // The groups get the room that the other sections leave.
        let mut reserved: usize = blocks.iter().filter(|(_, is_diff)| !is_diff).map(|(block, _)| block.len()).sum();
        let mut left_out = 0;
        for (block, is_diff) in blocks {
            reserved -= if is_diff { 0 } else { block.len() };
            if text.len() + block.len() + if is_diff { reserved } else { 0 } > MARKDOWN_BYTES {
                left_out += 1;
            } else {
                text += &format!("\n{block}");
            }
        }
        text.extend(
            (left_out > 0).then(|| format!("\nThere is no room here for {}.\n", count(left_out, "more section"))),
        );
        text
    }
}

fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{text}{fence}\n")
}
