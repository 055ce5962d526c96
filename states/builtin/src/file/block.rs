use brine_api::arguments::{AbsolutePath, Line};
use brine_api::text::{Lines, TextFile, regex_error};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::path::unready;
use brine_render::python_regex::Regex;

use super::accumulated::Accumulators;
use super::backup::BackupSuffix;
use super::text::TextSources;

arguments! {
    /// Manages the text between two marker lines. Text from `file.accumulated`, and then from the sources, is added
    /// to `content`.
    pub(super) struct BlockReplace {
        /// The file.
        name: AbsolutePath,
        /// What the line before the block holds.
        marker_start: Line = "#-- start managed zone --",
        /// What the line after the block starts with.
        marker_end: Line = "#-- end managed zone --",
        /// The block.
        content: Option<String>,
        /// Put a line break before the end marker. Absent: unless the block ends with one.
        append_newline: Option<bool>,
        /// If there are no markers, add the block at the end.
        append_if_not_found: bool,
        /// If there are no markers, add the block at the start.
        prepend_if_not_found: bool,
        /// If there are no markers, add the block before the first line that matches.
        insert_before_match: Option<Regex>,
        /// If there are no markers, add the block after the first line that matches.
        insert_after_match: Option<Regex>,
        sources: TextSources,
        /// Keep the old file under its name plus this.
        backup: BackupSuffix = ".bak",
        /// Show the difference.
        show_changes: bool = true,
    }
}

impl BlockReplace {
    /// Where a new block goes.
    fn position(&self, lines: &Lines) -> Result<usize> {
        if self.prepend_if_not_found || self.append_if_not_found {
            return Ok(if self.prepend_if_not_found { 0 } else { lines.len() });
        }
        let Some(regex) = self.insert_before_match.as_ref().or(self.insert_after_match.as_ref()) else {
            return Err(unready(
                &self.name,
                format!(
                    "{} has no line with `{}`\nhint: `append_if_not_found` adds the block",
                    self.name, self.marker_start
                ),
            ));
        };
        for (index, line) in lines.iter().enumerate() {
            if regex.is_match(line).map_err(regex_error)? {
                return Ok(index + usize::from(self.insert_after_match.is_some()));
            }
        }
        Err(unready(
            &self.name,
            format!("{} has neither the markers nor a line that matches the place for them", self.name),
        ))
    }

    fn edit(&self, mut lines: Lines, content: &str) -> Result<String> {
        let (start_marker, end_marker) = (&*self.marker_start, &*self.marker_end);
        if content.contains(end_marker) {
            fail!("the block holds its own end marker `{end_marker}`");
        }
        let mut block = content.replace("\r\n", "\n");
        block.extend(self.append_newline.unwrap_or(!content.ends_with('\n')).then_some('\n'));
        let block = block.replace('\n', lines.line_end);
        let find = |lines: &Lines, from: usize, marker: &str| {
            lines.iter().skip(from).position(|line| line.contains(marker)).map(|offset| from + offset)
        };
        let mut next = 0;
        while let Some(start) = find(&lines, next, start_marker) {
            let Some(end) = find(&lines, start + 1, end_marker) else {
                fail!("a block in {} has no `{end_marker}`", self.name)
            };
            let last = lines.get(end).unwrap_or_default();
            lines.set(end, format!("{block}{}", &last[last.find(end_marker).unwrap_or(0)..]));
            lines.remove(start + 1..end);
            next = start + 2;
        }
        if next == 0 {
            lines.insert(self.position(&lines)?, format!("{start_marker}{}{block}{end_marker}", lines.line_end));
        }
        Ok(lines.text())
    }
}

impl State for BlockReplace {
    type Facts = (TextFile, String);

    fn validate(&self, _: &[String]) -> Result<()> {
        let places = [
            self.append_if_not_found,
            self.prepend_if_not_found,
            self.insert_before_match.is_some(),
            self.insert_after_match.is_some(),
        ];
        if places.into_iter().filter(|given| *given).count() > 1 {
            fail!("only one place for a new block may be given");
        }
        if self.marker_start.is_empty() || self.marker_end.is_empty() {
            fail!("a marker cannot be empty");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        self.sources.predict(host, &self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let given = self.content.clone().filter(|content| !content.is_empty());
        let parts: Vec<_> = given.into_iter().chain(Accumulators::for_block(host, &self.name)).collect();
        Ok((host.text_file(&*self.name)?, parts.join("\n") + &self.sources.texts(host, &self.name)?.concat()))
    }

    fn plan(&self, (file, content): Self::Facts) -> Result<Plan> {
        file.path_info.existing()?;
        let text = self.edit(file.lines(), &content)?;
        file.plan_edit(&text, || file.diff(&text, self.show_changes), self.backup.0.as_deref())
    }
}
