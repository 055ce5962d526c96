use brine_api::arguments::AbsolutePath;
use brine_api::text::{Encoding, Lines, TextFile, regex_error};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_render::python_regex::{Flags, Regex, Replacement, escape};

use super::backup::BackupSuffix;

arguments! {
    /// Replaces what a regular expression matches. Patterns and replacements are in Python's dialect.
    pub(crate) struct Replace {
        /// The file.
        name: AbsolutePath,
        /// What to find.
        pattern: String,
        /// What to put there. `\1` and `\g<name>` stand for groups.
        repl: String,
        /// How many matches to replace in one run; 0 is all.
        count: u32 = 0,
        /// Flags of Python's `re`, such as `IGNORECASE` and `DOTALL`.
        flags: Flags = "MULTILINE",
        /// Take backslashes in `repl` literally.
        backslash_literal: bool,
        /// If nothing matches, add a line at the end, once.
        append_if_not_found: bool,
        /// If nothing matches, add a line at the start, once.
        prepend_if_not_found: bool,
        /// That line. Absent: `repl`.
        not_found_content: Option<String>,
        /// Succeed if the file is missing.
        ignore_if_missing: bool,
        /// The file's encoding. Absent: told from its bytes.
        encoding: Option<Encoding>,
        /// Keep the old file under its name plus this.
        backup: BackupSuffix = ".bak",
        /// Show the difference.
        show_changes: bool = true,
    }
}

impl Replace {
    fn compile(&self) -> Result<(Regex, Replacement)> {
        let regex = Regex::new(&self.pattern, self.flags).map_err(regex_error)?;
        let replacement = if self.backslash_literal {
            Replacement::literal(&self.repl)
        } else {
            regex.replacement(&self.repl).map_err(regex_error)?
        };
        Ok((regex, replacement))
    }

    /// The new text, or `None` if nothing matches.
    fn substitute(&self, text: &str, crlf: bool) -> Result<Option<String>> {
        let (regex, replacement) = self.compile()?;
        // `.*` also matches the CR of a CRLF. Unless the state mentions CRs, the line must get it back.
        let speaks_of_cr =
            |text: &str| text.contains('\r') || text.contains(r"\r") || text.to_lowercase().contains(r"\x0d");
        if !crlf || speaks_of_cr(&self.pattern) || speaks_of_cr(&self.repl) {
            let (text, replaced) = regex.replace(text, &replacement, self.count as usize).map_err(regex_error)?;
            return Ok((replaced > 0).then_some(text));
        }
        let (mut new, mut copied) = (String::new(), None);
        for captures in regex.find_all(text).take(if self.count == 0 { usize::MAX } else { self.count as usize }) {
            let captures = captures.map_err(regex_error)?;
            let Some(found) = captures.get(0) else { continue };
            let mut expanded = String::new();
            replacement.expand(&captures, &mut expanded);
            new.push_str(&text[copied.unwrap_or(0)..found.start()]);
            let ends_in_line_end = text[..found.end()].ends_with('\r') && text[found.end()..].starts_with('\n');
            if text[..found.start()].ends_with('\r') && text[found.start()..].starts_with('\n') && new.ends_with('\r') {
                new.pop();
            }
            new.push_str(&expanded.replace('\r', "").replace('\n', "\r\n"));
            new.extend(ends_in_line_end.then_some('\r'));
            copied = Some(found.end());
        }
        Ok(copied.map(|end| new + &text[end..]))
    }

    fn edit(&self, text: &str) -> Result<String> {
        let mut lines = Lines::of(text);
        let crlf = lines.line_end == "\r\n";
        let substituted = self.substitute(text, crlf)?;
        if substituted.is_none() && (self.append_if_not_found || self.prepend_if_not_found) {
            let addition = self
                .not_found_content
                .as_ref()
                .unwrap_or(&self.repl)
                .replace("\r\n", "\n")
                .replace('\n', lines.line_end);
            let flags = Flags { multiline: true, ignore_case: self.flags.ignore_case, ..Flags::default() };
            if !Regex::new(&format!(r"^{}\r?$", escape(&addition)), flags)
                .map_err(regex_error)?
                .is_match(text)
                .map_err(regex_error)?
            {
                lines.insert(if self.prepend_if_not_found { 0 } else { lines.len() }, addition);
            }
        }
        Ok(substituted.unwrap_or_else(|| lines.text()))
    }
}

impl State for Replace {
    type Facts = TextFile;
    const INERT: &[&str] = &["bufsize"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.append_if_not_found && self.prepend_if_not_found {
            fail!("only one of `append_if_not_found` and `prepend_if_not_found` may be on");
        }
        self.compile().map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<TextFile> {
        host.encoded_file(&self.name, self.encoding)
    }

    fn plan(&self, file: TextFile) -> Result<Plan> {
        if self.ignore_if_missing && !file.exists() {
            return Ok(Plan::nothing(format!("File {} is missing", self.name)));
        }
        file.path_info.existing()?;
        let text = self.edit(&file.text)?;
        // A pattern may match its own replacement, and `count` may leave matches. Trees guard such states.
        let repeats = text != file.text && self.edit(&text)? != text;
        let plan = file.plan_edit(&text, || file.diff(&text, self.show_changes), self.backup.0.as_deref())?;
        Ok(plan.acting_every_time(repeats))
    }
}
