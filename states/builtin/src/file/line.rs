use brine_api::arguments::{AbsolutePath, Argument};
use brine_api::files::{Ownership, Wanted};
use brine_api::text::{Lines, TextFile, regex_error};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, choice, fail};
use brine_host::files::{Action, Mode};
use brine_host::path::{not_found, unready};
use brine_proto::{Map, Value};
use brine_render::python_regex::Regex;

choice! {
    enum Operation { Ensure = "ensure", Replace = "replace", Delete = "delete", Insert = "insert" }
}

choice! {
    enum End { Start = "start", End = "end" }
}

/// Finds the lines that hold a text, or that match it as a regular expression.
struct Needle(String, Option<Regex>);

impl Argument for Needle {
    fn kind() -> String {
        "text or regular expression".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Ok(Self(String::parse(value)?, Regex::parse(value).ok()))
    }
}

impl Needle {
    fn find(&self, lines: &Lines) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            if line.contains(&self.0)
                || self.1.as_ref().map_or(Ok(false), |regex| regex.is_match(line)).map_err(regex_error)?
            {
                found.push(index);
            }
        }
        Ok(found)
    }
}

arguments! {
    /// Edits single lines. `ensure` and `insert` add the line next to an anchor, `replace` rewrites the first line
    /// that matches, and `delete` removes every one that does.
    pub(super) struct EditLine {
        /// The file.
        name: AbsolutePath,
        /// What to do.
        mode: Operation,
        /// The line.
        content: Option<String>,
        /// The lines to replace or delete. Absent: `content`.
        r#match: Option<Needle>,
        /// The one line that the new one goes before.
        before: Option<Needle>,
        /// The one line that the new one goes after. With both anchors, `ensure` replaces a single line between them.
        after: Option<Needle>,
        /// Insert at an end of the file instead, unless the file has the line.
        location: Option<End>,
        /// Indent the line as its neighbour is.
        indent: bool = true,
        /// Make the file if it is missing.
        create: bool,
        /// Succeed if the file is missing.
        quiet: bool,
        ownership: Ownership,
        /// The mode of the file.
        file_mode: Option<Mode>,
        /// Keep the old file under its name plus the time.
        backup: bool,
        /// Show the difference.
        show_changes: bool = true,
    }
}

impl EditLine {
    fn content(&self) -> &str {
        self.content.as_deref().unwrap_or_default().trim_end_matches(['\r', '\n'])
    }

    fn content_length(&self) -> usize {
        self.content().split('\n').count()
    }

    fn is_at(&self, lines: &Lines, start: usize) -> bool {
        let same = |(offset, wanted): (usize, &str)| {
            lines
                .get(start + offset)
                .is_some_and(|line| line == wanted || (self.indent && line.trim_start() == wanted.trim_start()))
        };
        self.content().split('\n').enumerate().all(same)
    }

    fn ends_at(&self, lines: &Lines, end: usize) -> bool {
        end.checked_sub(self.content_length()).is_some_and(|start| self.is_at(lines, start))
    }

    /// The content, indented like the line at `model`.
    fn shaped(&self, lines: &Lines, model: Option<usize>) -> String {
        let content = self.content().replace('\n', lines.line_end);
        let model = model.and_then(|index| lines.get(index)).unwrap_or_default();
        let indent = &model[..model.len() - model.trim_start_matches([' ', '\t']).len()];
        if self.indent { format!("{indent}{}", content.trim_start()) } else { content }
    }

    fn anchor(&self, argument: &str, needle: Option<&Needle>, lines: &Lines) -> Result<Option<usize>> {
        let Some(needle) = needle else { return Ok(None) };
        let mut found = needle.find(lines)?;
        if found.len() > 1 {
            // The line that an earlier run added may match its own anchor.
            found.retain(|index| !self.is_at(lines, *index));
        }
        match found[..] {
            [only] => Ok(Some(only)),
            _ => Err(unready(
                &self.name,
                format!("`{argument}` must match one line of {}, but matches {}", self.name, found.len()),
            )),
        }
    }

    fn add(&self, lines: &mut Lines, lacks_line_end: bool) -> Result<()> {
        let anywhere = (0..lines.len()).any(|index| self.is_at(lines, index));
        if let (Some(end), Operation::Insert) = (self.location, self.mode) {
            match end {
                _ if anywhere => {}
                End::Start => lines.insert(0, self.content().replace('\n', lines.line_end)),
                End::End if lines.is_empty() => lines.push(self.content().replace('\n', lines.line_end)),
                // After a final line end, the last line is an empty one.
                End::End => lines.push(self.shaped(lines, lacks_line_end.then(|| lines.len() - 1))),
            }
            return Ok(());
        }
        let ensures = self.mode == Operation::Ensure;
        let (after, before) =
            (self.anchor("after", self.after.as_ref(), lines)?, self.anchor("before", self.before.as_ref(), lines)?);
        match (after, before) {
            (Some(after), Some(before)) if before <= after => {
                fail!("the line for `before` does not follow the one for `after`")
            }
            (Some(after), Some(before)) if ensures => match before - after {
                _ if anywhere => {}
                1 => lines.insert(before, self.shaped(lines, Some(after))),
                2 => lines.set(after + 1, self.shaped(lines, Some(after))),
                _ => fail!("more than one line lies between `after` and `before`"),
            },
            (_, Some(before)) if !self.ends_at(lines, before) => {
                lines.insert(before, self.shaped(lines, if ensures { before.checked_sub(1) } else { Some(before) }));
            }
            (Some(after), None) if !self.is_at(lines, after + 1) => {
                lines.insert(after + 1, self.shaped(lines, Some(after)));
            }
            _ => {}
        }
        Ok(())
    }

    fn edit(&self, text: &str) -> Result<String> {
        let mut lines = Lines::of(text);
        if matches!(self.mode, Operation::Ensure | Operation::Insert) {
            let lacked_line_end = !text.is_empty() && !text.ends_with('\n');
            self.add(&mut lines, lacked_line_end)?;
            let new = lines.text();
            return Ok(if lacked_line_end { new.strip_suffix(lines.line_end).unwrap_or(&new).to_owned() } else { new });
        }
        let by_content =
            Needle::parse(&self.content().into()).ok().filter(|_| self.before.is_none() && self.after.is_none());
        let needle = self.r#match.as_ref().or(by_content.as_ref()).filter(|needle| !needle.0.is_empty());
        let found = needle.map(|needle| needle.find(&lines)).transpose()?.unwrap_or_default();
        if self.mode == Operation::Delete {
            found.iter().rev().for_each(|index| lines.remove(*index..index + 1));
        } else if let Some(&first) =
            found.first().filter(|first| self.content_length() == 1 || !self.is_at(&lines, **first))
        {
            lines.set(first, self.shaped(&lines, Some(first)));
        }
        Ok(lines.text())
    }
}

impl State for EditLine {
    type Facts = (TextFile, Wanted, Option<String>);

    fn validate(&self, _: &[String]) -> Result<()> {
        let anchored = self.before.is_some() || self.after.is_some();
        match self.mode {
            Operation::Delete if self.content.is_none() && self.r#match.is_none() => {
                fail!("`mode: delete` needs `match` or `content`")
            }
            Operation::Delete => Ok(()),
            _ if self.content.is_none() => fail!("`file.line` needs the argument `content`"),
            Operation::Ensure if !anchored => fail!("`mode: ensure` needs `before` or `after`"),
            Operation::Insert if !anchored && self.location.is_none() => {
                fail!("`mode: insert` needs `location`, `before` or `after`")
            }
            _ => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let backup = self.backup.then(|| jiff::ZonedDateTime::now().strftime(".%Y-%m-%d-%H-%M-%S").to_string());
        Ok((host.text_file(&*self.name)?, self.ownership.look_up(host)?.with_mode(self.file_mode), backup))
    }

    fn plan(&self, (file, wanted, backup): Self::Facts) -> Result<Plan> {
        if !file.exists() && !self.create {
            return if self.quiet {
                Ok(Plan::nothing(format!("File {} is missing", self.name)))
            } else {
                Err(not_found(&self.name))
            };
        }
        let text = self.edit(&file.text)?;
        let mut plan = Plan::new(format_args!("File {}", self.name), "updated");
        if !file.exists() {
            plan.make_parents(&file.path_info, false, wanted.attributes)?;
            return Ok(plan.with(file.write(&text, wanted.attributes)?, file.diff(&text, self.show_changes)));
        }
        let differences: Map = wanted.differences(file.path_info.entry.as_ref());
        if !differences.is_empty() {
            plan.add(file.path_info.path.change(Action::SetAttributes(wanted.attributes)), differences);
        }
        plan.extend(file.plan_edit(&text, || file.diff(&text, self.show_changes), backup.as_deref())?);
        // `replace` takes one kind of line in each run, and another kind may match next.
        let repeats = self.mode == Operation::Replace && text != file.text && self.edit(&text)? != text;
        Ok(plan.acting_every_time(repeats))
    }
}
