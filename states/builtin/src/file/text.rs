//! Adding lines at either end of a file.

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::text::{Lines, TextFile, regex_error};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::files::Attributes;
use brine_proto::{Value, map};
use brine_render::python_regex::{Flags, Regex, escape};

arguments! {
    pub(super) struct TextSources {
        /// A file that holds the text.
        source: Option<Source>,
        /// Its digest, which a source on the web needs.
        source_hash: Option<Word>,
        /// Several files that hold text.
        sources: Vec<Source>,
        /// Their digests, in the same order.
        source_hashes: Vec<Option<Word>>,
        /// The engine that renders those files, or `None`.
        template: Option<Word> = "jinja",
        variables: Variables,
    }
}

impl TextSources {
    pub(super) fn predict(&self, host: &ReadHandle, file: &Path) -> Vec<Result<()>> {
        let engine = self.template.as_deref().filter(|engine| *engine != "None");
        let predict = |source| {
            self.variables.check_template(
                host,
                engine,
                std::slice::from_ref(source),
                map! {"name" => file.display().to_string()},
            )
        };
        self.source.iter().chain(&self.sources).map(predict).collect()
    }

    pub(super) fn texts(&self, host: &ReadHandle, file: &Path) -> Result<Vec<String>> {
        if self.source.is_some() && !self.sources.is_empty() {
            fail!("only one of `source` and `sources` may be given");
        }
        let hashes = self.source_hashes.iter().map(Option::as_ref).chain(std::iter::repeat(None));
        let sources =
            self.source.iter().map(|source| (source, self.source_hash.as_ref())).chain(self.sources.iter().zip(hashes));
        let engine = self.template.as_deref().filter(|engine| *engine != "None");
        let text_of = |(source, hash): (&Source, Option<&Word>)| {
            let verification = Verification::by_hash(hash.map(|hash| &**hash), true)?;
            let content = verification.fetch(host, std::slice::from_ref(source), Hints::default())?.content;
            let content = host.as_first_read(content)?;
            self.variables
                .render_file(host, engine, content, source, map! {"name" => file.display().to_string()})?
                .load_text()
        };
        sources.map(text_of).collect()
    }
}

arguments! {
    struct Addition {
        /// The file. It is made if it is missing.
        name: AbsolutePath,
        /// The text, or a list of texts, each of which is added unless the file has it.
        text: Value,
        /// Make the folders above the file.
        makedirs: bool,
        /// Show the difference.
        show_changes: bool = true,
        sources: TextSources,
    }
}

impl Addition {
    fn check(&self, host: &ReadHandle) -> Result<(TextFile, Vec<String>)> {
        let mut texts = self.sources.texts(host, &self.name)?;
        if texts.is_empty() {
            texts = self.text.one_or_many().iter().map(Value::to_string).collect();
            if self.text.is_null() {
                fail!("one of `text`, `source` and `sources` must be given");
            }
        }
        Ok((host.text_file(&*self.name)?, texts))
    }

    fn plan(&self, file: &TextFile, lines: &Lines) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("File {}", self.name), "updated");
        let text = lines.text();
        if text != file.text || !file.exists() {
            plan.make_parents(&file.path_info, self.makedirs, Attributes::default())?;
            plan.add(file.write(&text, Attributes::default())?, file.diff(&text, self.show_changes));
        }
        Ok(plan)
    }
}

/// Whether `text` is in the file as whole lines, whatever white space lies in and around them.
fn has_lines(file: &TextFile, text: &str) -> Result<bool> {
    let words: Vec<_> = text.split_whitespace().map(escape).collect();
    let pattern = format!(r"^\s*{}\s*$", words.join(r"\s*"));
    Regex::new(&pattern, Flags { multiline: true, ..Flags::default() })
        .and_then(|regex| regex.is_match(&file.text))
        .map_err(regex_error)
}

arguments! {
    /// Adds text at the end of a file, unless the file has it somewhere.
    pub(super) struct Append {
        addition: Addition,
        /// Count text as present if it differs only in white space.
        ignore_whitespace: bool = true,
    }
}

impl State for Append {
    type Facts = (TextFile, Vec<String>);

    fn resources(&self) -> Vec<Resource> {
        self.addition.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        self.addition.sources.predict(host, &self.addition.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        self.addition.check(host)
    }

    fn plan(&self, (file, texts): Self::Facts) -> Result<Plan> {
        let mut lines = file.lines();
        let plain = |text: &str| text.replace("\r\n", "\n");
        for text in &texts {
            let present =
                if self.ignore_whitespace { has_lines(&file, text)? } else { plain(&file.text).contains(&plain(text)) };
            if !present {
                lines.extend(text.lines());
            }
        }
        self.addition.plan(&file, &lines)
    }
}

arguments! {
    /// Adds text at the start of a file, unless the file has it somewhere.
    pub(super) struct Prepend {
        addition: Addition,
        /// The text must be at the very top, even if it also occurs further down.
        header: bool,
    }
}

impl State for Prepend {
    type Facts = (TextFile, Vec<String>);

    fn resources(&self) -> Vec<Resource> {
        self.addition.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        self.addition.sources.predict(host, &self.addition.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        self.addition.check(host)
    }

    fn plan(&self, (file, texts): Self::Facts) -> Result<Plan> {
        let (mut lines, mut preface) = (file.lines(), Vec::new());
        for text in &texts {
            if self.header || !has_lines(&file, text)? {
                preface.extend(text.lines());
            }
        }
        if !lines.iter().take(preface.len()).eq(preface.iter().copied()) {
            preface.iter().rev().for_each(|line| lines.insert(0, *line));
        }
        self.addition.plan(&file, &lines)
    }
}
