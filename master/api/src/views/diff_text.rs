//! A diff as text for a terminal, and as Markdown for a pull request.

use std::collections::{BTreeMap, BTreeSet};

use brine_proto::Value;
use brine_proto::text::{count, one_line, printable, some_of};

use super::diff::{Diff, DiffGroup, StateChange, StateDiff};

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
                .map_or("It would react".to_owned(), |action| format!("The service would {action}"));
            add(' ', "", &format!("{action} because of {}.", some_of(&self.triggered_by, 5)));
        }
        self.error.iter().for_each(|error| add('!', "", &format!("It would fail: {error}")));
        if self.secret_changed {
            add(' ', "", "A secret has changed.");
        }
        for argument in &self.arguments {
            for (sign, value) in [('-', &argument.from), ('+', &argument.to)] {
                value
                    .as_ref()
                    .map(Value::to_string)
                    .iter()
                    .for_each(|value| add(sign, "", &format!("{}: {value}", argument.name)));
            }
        }
        for file in &self.files {
            add(' ', "", &format!("{}:", file.path));
            for line in file.diff.lines() {
                match line.split_at_checked(1) {
                    Some((sign @ ("+" | "-" | " "), rest)) => {
                        add(sign.parse().unwrap_or(' '), "  ", &format!("{rest}\n"))
                    }
                    _ => add(' ', "  ", line),
                }
            }
        }
        lines.iter().map(|line| printable(line.trim_end_matches(' ')).into_owned()).collect()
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

    fn body(&self) -> String {
        self.states.iter().flat_map(StateDiff::lines).map(|line| line + "\n").collect()
    }
}

impl Diff {
    fn summary(&self) -> String {
        let differing: usize = self.groups.iter().map(|group| group.minions.len()).sum();
        let failed = self.errors.iter().flat_map(|error| &error.minions).collect::<BTreeSet<_>>().len();
        let failures = if failed > 0 { format!(", {failed} not compiled") } else { String::new() };
        format!("{} would change, {} unchanged{failures}.", count(differing, "minion"), self.unchanged.len())
    }

    /// Titled blocks of text, most urgent first. The flag says whether the block is a diff.
    fn sections(&self) -> Vec<(String, String, bool)> {
        let mut sections = Vec::new();
        for error in &self.errors {
            let side = if error.side == "both" {
                "Neither side compiles".to_owned()
            } else {
                format!("The side `{}` does not compile", error.side)
            };
            sections.push((
                format!("{side} for {}", some_of(&error.minions, 10)),
                format!("{}\n", printable(&error.error)),
                false,
            ));
        }
        let mut services: BTreeMap<_, Vec<&String>> = BTreeMap::new();
        for (group, state) in self.groups.iter().flat_map(|group| group.states.iter().map(move |state| (group, state)))
        {
            state
                .service
                .iter()
                .for_each(|action| services.entry((&state.name, action)).or_default().extend(&group.minions));
        }
        let services = services.into_iter().map(|((name, action), mut minions)| {
            minions.sort();
            minions.dedup();
            format!("{} would {action} on {}\n", one_line(name, 100), some_of(&minions, 5))
        });
        sections.push(("Services".to_owned(), services.collect(), false));
        let warnings = self.warnings.iter().map(|warning| one_line(warning, 1000) + "\n");
        sections.push(("Warnings".to_owned(), warnings.collect(), false));
        sections.extend(self.groups.iter().map(|group| (group.title(), group.body(), true)));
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
        for (title, body, is_diff) in self.sections() {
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
        let sections = self.sections();
        for (index, (title, mut body, is_diff)) in sections.iter().cloned().enumerate() {
            if body.len() > SECTION_BYTES {
                body.replace_range(body.floor_char_boundary(SECTION_BYTES).., "\n(the rest is left out)\n");
            }
            let block = fenced(if is_diff { "diff" } else { "text" }, &format!("# {title}\n{body}"));
            if text.len() + block.len() > MARKDOWN_BYTES {
                return text
                    + &format!("\nThere is no room here for {}.\n", count(sections.len() - index, "more section"));
            }
            text += &format!("\n{block}");
        }
        text
    }
}

fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{text}{fence}\n")
}
