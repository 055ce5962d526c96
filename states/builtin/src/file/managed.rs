use brine_api::arguments::{AbsolutePath, Word};
use brine_api::files::Ownership;
use brine_api::hints::closest;
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::state::Prefetched;
use brine_api::text::{Encoding, Unencodable};
use brine_api::{Error, Offline, Plan, ReadHandle, Resource, Result, State, Supplied, arguments, fail};
use brine_host::content::Content;
use brine_host::files::Mode;
use brine_host::labels::{Flags, Label, relabelled};
use brine_host::path::PathInfo;
use brine_proto::{Map, Value, map};

use super::accumulated::Accumulators;
use super::install::{FileMode, Installation, Reporting, Validation};

arguments! {
    /// Gives a file its content, owner and mode. Content comes from one of `source`, `contents`, `contents_pillar`
    /// and `contents_grains`; with none, a missing file is made empty and an existing one keeps what it holds.
    pub(crate) struct Managed {
        /// The file.
        name: AbsolutePath,
        /// A `salt://`, `http://`, `https://` or `file://` address, or a local path. Of a list, the first that exists.
        source: Vec<Source>,
        /// The content: text, or a list of lines.
        contents: Value,
        /// The pillar keys that hold the content.
        contents_pillar: Vec<String>,
        /// The grains that hold the content.
        contents_grains: Vec<String>,
        /// What separates the parts of those keys.
        contents_delimiter: String = ":",
        /// End given content with a line break. `False` removes one.
        contents_newline: bool = true,
        /// Accept given content that is empty.
        allow_empty: bool = true,
        /// Render the content with this engine: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
        /// The encoding in which given or rendered text is written. Absent: UTF-8.
        encoding: Option<Encoding>,
        /// What becomes of a character that the encoding lacks.
        encoding_errors: Unencodable = "strict",
        ownership: Ownership,
        /// The mode. Absent: that of the old file, or what the umask leaves.
        mode: Option<FileMode>,
        /// The flags of `chattr` that the file has, and no others.
        attrs: Option<Flags>,
        /// Parts of its SELinux label: `seuser`, `serole`, `setype`, `serange`. No rule is added to the policy.
        selinux: Map,
        /// Make the folders above it, with its owner.
        makedirs: bool,
        /// Their mode. Absent: `mode`, plus `x` for whoever has any right.
        dir_mode: Option<Mode>,
        /// Replace content that differs. `False` only seeds a missing file.
        replace: bool = true,
        /// Make the file if it is missing.
        create: bool = true,
        /// If `name` is a link, manage its target. `False` replaces the link.
        follow_symlinks: bool = true,
        /// Keep a file that differs only in the order of its lines.
        ignore_ordering: bool,
        /// Keep a file that differs only in blank lines and in white space around lines.
        ignore_whitespace: bool,
        /// Keep a file that differs only in comments, which start with one of these.
        ignore_comment_characters: Vec<Word>,
        reporting: Reporting,
        validation: Validation,
        verification: Verification,
    }
}

pub(crate) struct Facts {
    installation: Installation,
    flags: Flags,
    label: String,
}

impl Managed {
    fn content_arguments(&self) -> usize {
        let given = [
            !self.source.is_empty(),
            !self.contents.is_null(),
            !self.contents_pillar.is_empty(),
            !self.contents_grains.is_empty(),
        ];
        given.into_iter().filter(|given| *given).count()
    }

    fn given_content(&self, host: &ReadHandle) -> Result<Value> {
        let (kind, data, keys) = match (&self.contents_pillar[..], &self.contents_grains[..]) {
            ([], []) => return Ok(self.contents.clone()),
            ([], keys) => ("grain", host.context.grains(), keys),
            (keys, _) => ("pillar key", host.context.pillar()?, keys),
        };
        let look_up = |key: &String| {
            let found = data.traverse(key, &self.contents_delimiter).cloned();
            if let Some(content) = found.as_ref().filter(|_| !self.contents_pillar.is_empty()) {
                let is_private = self.mode.and_then(|mode| mode.given(None)).is_some_and(|mode| mode.0 & 0o004 == 0);
                brine_render::each_scalar(content, &mut |text| {
                    host.context.job.secrets.add_from_content(text, is_private)
                });
            }
            found.ok_or_else(|| Error::new(format!("the {kind} {key} does not exist")))
        };
        match keys {
            [key] => look_up(key),
            _ => {
                Ok(keys.iter().map(|key| Ok(look_up(key)?.to_string())).collect::<Result<Vec<_>>>()?.join("\n").into())
            }
        }
    }

    fn template_variables(&self, host: &ReadHandle) -> Map {
        let mode = self.mode.and_then(|mode| mode.given(None)).map(|mode| mode.to_string());
        let (user, group) = (self.ownership.user.as_deref(), self.ownership.group.as_deref());
        let mut variables = map! {"name" => self.name.to_string(), "user" => user, "group" => group, "mode" => mode};
        variables.extend(Accumulators::for_template(host, &self.name).map(|gathered| ("accumulator", gathered)));
        variables
    }

    fn encoded(&self, text: Content) -> Result<Content> {
        let Some(encoding) = self.encoding else { return Ok(text) };
        Ok(encoding.encode(&text.load_text()?, self.encoding_errors)?.into())
    }

    /// The content, and the mode of its source.
    fn content(&self, host: &ReadHandle, path_info: &PathInfo) -> Result<(Option<Content>, Option<u32>)> {
        let engine = self.template.as_deref();
        if !self.source.is_empty() {
            let fetched = self.verification.fetch(
                host,
                &self.source,
                Hints { destination: Some(path_info), trust_cache: false },
            )?;
            if engine.is_none() {
                return Ok((Some(host.as_first_read(fetched.content)?), fetched.mode));
            }
            if !fetched.source.is_web() && fetched.content.path() == Some(&path_info.path) {
                fail!("{} is its own template, which rendering it would destroy", self.name);
            }
            let variables = self.template_variables(host);
            let rendered = self.variables.render_file(host, engine, fetched.content, &fetched.source, variables)?;
            return Ok((Some(self.encoded(rendered)?), fetched.mode));
        }
        Ok((self.written_content(host)?, None))
    }

    /// The content of a file that has no `source`.
    fn written_content(&self, host: &ReadHandle) -> Result<Option<Content>> {
        let given = match self.given_content(host)? {
            Value::Null => return Ok(None),
            Value::Bytes(bytes) => return Ok(Some(bytes.into())),
            Value::List(lines) if lines.is_empty() => {
                fail!("the content is an empty list\nhint: `''` gives an empty file")
            }
            given => given,
        };
        let mut text = String::new();
        for part in given.one_or_many() {
            text.extend(part.to_string().lines().flat_map(|line| [line, "\n"]));
        }
        if text.is_empty() && !self.allow_empty {
            fail!("the content is empty, and `allow_empty` is off");
        }
        if !self.contents_newline {
            text.truncate(text.trim_end_matches('\n').len());
        }
        let content = match self.template.as_deref() {
            Some(engine) => {
                self.variables.render(host, engine, text.as_bytes(), None, self.template_variables(host))?
            }
            None => text.into(),
        };
        self.encoded(content).map(Some)
    }

    /// The lines that the `ignore_` arguments leave to compare.
    fn significant_lines(&self, content: &Content) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for whole in String::from_utf8_lossy(&content.load()?).lines() {
            let comment = self.ignore_comment_characters.iter().filter_map(|start| whole.find(&**start)).min();
            let line = comment.map_or(whole, |start| whole[..start].trim_end());
            let line = if self.ignore_whitespace { line.trim() } else { line };
            if !line.is_empty() || !(self.ignore_whitespace || comment.is_some()) {
                lines.push(line.to_owned());
            }
        }
        if self.ignore_ordering {
            lines.sort();
        }
        Ok(lines)
    }
}

impl State for Managed {
    /// `None` for a missing file that is not to be made.
    type Facts = Option<Facts>;
    const OFFLINE: Offline = Offline { sources_depend_on: &["replace", "create"], ..Offline::NONE };
    const OWNS: &[&str] = &["check_cmd"];

    fn takes_variables(&mut self) -> Option<&mut Variables> {
        self.template.as_ref().and(Some(&mut self.variables))
    }

    fn validate(&self, unknown: &[String]) -> Result<()> {
        let sources = ["source", "contents", "contents_pillar", "contents_grains"];
        match self.content_arguments() {
            0 if let Some((key, meant)) = unknown.iter().find_map(|key| Some((key, closest(key, sources)?))) => {
                fail!(
                    "`file.managed` has no argument `{key}`, and would leave the file without content\n\
                     hint: the closest argument is `{meant}`"
                )
            }
            2.. => fail!("only one of `source`, `contents`, `contents_pillar` and `contents_grains` may be given"),
            1 if self.mode == Some(FileMode::Keep) && self.source.is_empty() => fail!("`mode: keep` needs a `source`"),
            _ => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![if self.source.is_empty() {
            let supplied = |content| Supplied {
                is_secret: !self.contents_pillar.is_empty(),
                ..Supplied::new(&self.name, content)
            };
            self.written_content(host).map(|content| content.map(supplied).into_iter().for_each(|it| host.supply(it)))
        } else {
            self.variables.check_template(host, self.template.as_deref(), &self.source, self.template_variables(host))
        }]
    }

    fn prefetch(&self, host: &ReadHandle) -> Result<Prefetched> {
        let takes_content = if host.exists(&*self.name) { self.replace } else { self.create };
        if takes_content {
            return self.verification.prefetch(host, &self.source, Some(&self.name));
        }
        Ok(Prefetched::Done)
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Facts>> {
        let path_info = if self.follow_symlinks { host.inspect(&self.name) } else { host.inspect_link(&self.name) }?;
        if path_info.entry.is_none() && !self.create {
            return Ok(None);
        }
        let owner = self.ownership.look_up(host)?;
        let keeps_content = path_info.is_file() && !self.replace;
        let needs_source = !keeps_content || self.mode == Some(FileMode::Keep);
        let (mut content, source_mode) = if needs_source { self.content(host, &path_info)? } else { (None, None) };
        let lenient = self.ignore_ordering || self.ignore_whitespace || !self.ignore_comment_characters.is_empty();
        if let Some(new) = content.as_ref().filter(|_| path_info.is_file())
            && (keeps_content
                || (lenient
                    && self.significant_lines(new)?
                        == self.significant_lines(&Content::Local(path_info.path.clone()))?))
        {
            content = None;
        }
        let flags =
            if self.attrs.is_some() && path_info.is_file() { host.flags(&path_info.path)? } else { Flags::default() };
        let label = if self.selinux.is_empty() { String::new() } else { host.selinux_label(&path_info.path)? };
        let wanted = owner.with_mode(self.mode.and_then(|mode| mode.given(source_mode)));
        let installation =
            self.reporting.compare(host, path_info, content, wanted, !self.contents_pillar.is_empty())?;
        Ok(Some(Facts { installation, flags, label }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(Facts { installation, flags, label }) = facts else {
            return Ok(Plan::nothing(format!("File {} is missing, and `create` is off", self.name)));
        };
        let mut plan = Plan::new(format_args!("File {}", self.name), "updated");
        let path = installation.path_info.path.clone();
        let new_label =
            (!self.selinux.is_empty()).then(|| relabelled(&label, &self.selinux)).filter(|new| *new != label);
        let touched = installation.writes() || !installation.differences().is_empty() || new_label.is_some();
        if self.content_arguments() > 0 {
            self.validation.plan(&mut plan, &installation);
        }
        plan.make_parents(
            &installation.path_info,
            self.makedirs,
            installation.wanted.attributes.for_parents(self.dir_mode),
        )?;
        if touched && flags != Flags::default() {
            // An immutable file can be neither replaced nor given away.
            plan.add(Label::Flags(path.clone(), Flags::default()), Map::new());
        }
        installation.plan(&mut plan, |changes| changes);
        if let Some(new) = new_label {
            plan.add(
                Label::Selinux(path.clone(), self.selinux.clone()),
                map! {"selinux" => map! {"Old" => label, "New" => new}},
            );
        }
        match self.attrs {
            Some(new) if new != flags => {
                plan.add(
                    Label::Flags(path, new),
                    map! {"attrs" => map! {"old" => flags.letters(), "new" => new.letters()}},
                );
            }
            Some(new) if touched && new != Flags::default() => plan.add(Label::Flags(path, new), Map::new()),
            _ => {}
        }
        Ok(plan)
    }
}
