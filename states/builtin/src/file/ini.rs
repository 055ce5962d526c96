//! INI files, edited line by line so that everything else in them stays as it is.

use std::ops::Range;

use brine_api::arguments::{AbsolutePath, Line};
use brine_api::state::Documented;
use brine_api::text::{Encoding, Lines, TextFile};
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_proto::{Map, Value, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<OptionsPresent>::new("ini.options_present", "name: /etc/app.ini, sections: {server: {port: 8080}}")
        .by_position("sections separator strict encoding no_spaces"),
    &Declared::<OptionsAbsent>::new("ini.options_absent", "name: /etc/app.ini, sections: {server: [debug]}")
        .by_position("sections separator encoding"),
    &Declared::<SectionsPresent>::new("ini.sections_present", "name: /etc/app.ini, sections: [cache]")
        .by_position("sections separator encoding"),
    &Declared::<SectionsAbsent>::new("ini.sections_absent", "name: /etc/app.ini, sections: [legacy]")
        .by_position("sections separator encoding"),
];

struct Setting {
    key: String,
    value: String,
    /// A value goes on in lines that are indented further.
    lines: Range<usize>,
}

struct Section {
    /// `None` for what precedes the first heading.
    name: Option<String>,
    lines: Range<usize>,
    settings: Vec<Setting>,
}

pub(crate) struct Ini<'a> {
    pub lines: Lines,
    separator: &'a str,
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

impl<'a> Ini<'a> {
    pub(crate) fn parse(text: &str, separator: &'a str) -> Self {
        Self { lines: Lines::of(text), separator }
    }

    fn split<'l>(&self, line: &'l str) -> Option<(&'l str, &'l str)> {
        let pair = match self.separator.trim() {
            "" => line.trim().split_once([' ', '\t']).or(Some((line, ""))),
            separator => line.split_once(separator),
        };
        pair.map(|(key, value)| (key.trim(), value.trim()))
    }

    fn sections(&self) -> Vec<Section> {
        let mut sections = Vec::new();
        let mut current = Section { name: None, lines: 0..0, settings: Vec::new() };
        for (index, line) in self.lines.iter().enumerate() {
            let body = line.trim();
            let heading = body.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'));
            let depth_of =
                |setting: &Setting| self.lines.get(setting.lines.start).map_or(0, |first| indent(first).len());
            if body.is_empty() || body.starts_with(['#', ';']) {
            } else if let Some((name, _)) =
                heading.filter(|(_, rest)| rest.is_empty() || rest.trim_start().starts_with(['#', ';']))
            {
                let next = Section { name: Some(name.to_owned()), lines: index..index, settings: Vec::new() };
                sections.push(std::mem::replace(&mut current, next));
            } else if let Some(last) = current
                .settings
                .last_mut()
                .filter(|last| last.lines.end == index && indent(line).len() > depth_of(last))
            {
                last.value = format!("{}\n{body}", last.value);
                last.lines.end += 1;
            } else if let Some((key, value)) = self.split(line) {
                current.settings.push(Setting {
                    key: key.to_owned(),
                    value: value.to_owned(),
                    lines: index..index + 1,
                });
            }
            current.lines.end = index + 1;
        }
        sections.push(current);
        sections
    }

    fn named(&self, name: Option<&str>) -> impl DoubleEndedIterator<Item = Section> {
        self.sections().into_iter().filter(move |section| section.name.as_deref() == name)
    }

    pub(crate) fn settings(&self, section: Option<&str>) -> Map {
        self.named(section).flat_map(|section| section.settings).map(|setting| (setting.key, setting.value)).collect()
    }

    pub(crate) fn to_map(&self) -> Map {
        self.sections()
            .into_iter()
            .filter_map(|section| section.name)
            .map(|name| (name.clone(), self.settings(Some(&name))))
            .collect()
    }

    /// Whether the section had to be added.
    pub(crate) fn add_section(&mut self, name: &str) -> bool {
        let missing = self.named(Some(name)).next().is_none();
        if missing {
            if self.lines.iter().next_back().is_some_and(|last| !last.trim().is_empty()) {
                self.lines.push("");
            }
            self.lines.push(format!("[{name}]"));
        }
        missing
    }

    pub(crate) fn set(&mut self, section: Option<&str>, key: &str, value: &str, spaced: bool) {
        let Some(last) = self.named(section).next_back() else { return };
        let between = if spaced && !self.separator.contains([' ', '\t']) {
            format!(" {} ", self.separator)
        } else {
            self.separator.to_owned()
        };
        let line_end = self.lines.line_end;
        let continued =
            |margin: &str| value.lines().map(str::trim).collect::<Vec<_>>().join(&format!("{line_end}{margin}    "));
        let old = self.named(section).flat_map(|section| section.settings).rfind(|setting| setting.key == key);
        if let Some(old) = old {
            let line = self.lines.get(old.lines.start).unwrap_or_default().trim_end();
            let written = self.split(line).map_or(0, |(_, value)| value.len());
            let head = if written > 0 && spaced {
                line[..line.len() - written].to_owned()
            } else {
                format!("{}{key}{between}", indent(line))
            };
            self.lines.set(old.lines.start, head.clone() + &continued(indent(&head)));
            self.lines.remove(old.lines.start + 1..old.lines.end);
            return;
        }
        let line_at = |index: usize| self.lines.get(index).unwrap_or_default();
        let commented = last.lines.clone().find(|index| {
            let rest = line_at(*index).strip_prefix('#').filter(|_| !self.separator.trim().is_empty());
            rest.and_then(|rest| self.split(rest)).is_some_and(|(found, _)| found == key)
        });
        let margin = last.settings.last().map_or("", |setting| indent(line_at(setting.lines.start)));
        let line = format!("{margin}{key}{between}{}", continued(margin));
        let end = last
            .lines
            .clone()
            .rfind(|index| !line_at(*index).trim().is_empty())
            .map_or(last.lines.start, |index| index + 1);
        match commented {
            Some(index) => self.lines.set(index, line),
            None if end == last.lines.end
                && section.is_none()
                && end < self.lines.len()
                && last.settings.is_empty() =>
            {
                self.lines.insert(end, line + line_end);
            }
            None => self.lines.insert(end, line),
        }
    }

    /// The options that it had.
    pub(crate) fn remove_section(&mut self, name: &str) -> Option<Map> {
        let (settings, found): (_, Vec<_>) = (self.settings(Some(name)), self.named(Some(name)).rev().collect());
        let was_last = found.first()?.lines.end == self.lines.len();
        for section in found {
            self.lines.remove(section.lines);
        }
        if was_last && self.lines.iter().next_back() == Some("") {
            self.lines.remove(self.lines.len() - 1..self.lines.len());
        }
        Some(settings)
    }

    /// The value that it had.
    pub(crate) fn remove(&mut self, section: Option<&str>, key: &str) -> Option<String> {
        let found: Vec<_> =
            self.named(section).flat_map(|section| section.settings).filter(|setting| setting.key == key).collect();
        found.iter().rev().for_each(|setting| self.lines.remove(setting.lines.clone()));
        found.into_iter().next_back().map(|setting| setting.value)
    }
}

arguments! {
    struct Subject {
        /// The file.
        name: AbsolutePath,
        /// What stands between an option and its value.
        separator: Line = "=",
        /// The file's encoding. Absent: told from its bytes.
        encoding: Option<Encoding>,
    }
}

/// An `ini` state is an edit that says what it changed.
trait Edit {
    fn subject(&self) -> &Subject;
    fn edit(&self, ini: &mut Ini) -> Result<Map>;
}

macro_rules! ini_state {
    ($($name:ident),*) => {$(
        impl State for $name {
            type Facts = TextFile;

            fn resources(&self) -> Vec<Resource> {
                self.subject().name.resources()
            }

            fn check(&self, host: &ReadHandle) -> Result<TextFile> {
                host.encoded_file(&self.subject().name, self.subject().encoding)
            }

            fn plan(&self, file: TextFile) -> Result<Plan> {
                let mut ini = Ini::parse(&file.text, &self.subject().separator);
                let changes = self.edit(&mut ini)?;
                file.plan_edit(&ini.lines.text(), || changes, None)
            }
        }
    )*};
}

ini_state!(OptionsPresent, OptionsAbsent, SectionsPresent, SectionsAbsent);

/// Files a change under its section, or at the top for an option outside any.
fn record(changes: &mut Map, section: Option<&str>, key: &str, change: impl Into<Value>) {
    let change = map! {key => change.into()};
    changes.merge(if let Some(section) = section {
        map! {section => change}
    } else {
        change
    });
}

arguments! {
    /// Sets options, adding them, their sections and the file as needed. A commented option is taken into use.
    struct OptionsPresent {
        subject: Subject,
        /// Each section and its options. An option at the top belongs to no section.
        sections: Map,
        /// Remove the other options of those sections.
        strict: bool,
        /// Write no spaces around the separator.
        no_spaces: bool,
    }
}

impl Edit for OptionsPresent {
    fn subject(&self) -> &Subject {
        &self.subject
    }

    fn edit(&self, ini: &mut Ini) -> Result<Map> {
        let loose: Map = self.sections.clone().into_iter().filter(|(_, value)| value.as_map().is_none()).collect();
        let sections =
            self.sections.iter().filter_map(|(name, options)| Some((Some(name.to_string()), options.as_map()?)));
        let mut changes = Map::new();
        for (section, options) in Some((None, &loose)).filter(|_| !loose.is_empty()).into_iter().chain(sections) {
            let section = section.as_deref();
            if section.is_some_and(|name| name.contains(['\n', '\r'])) {
                fail!("the name of a section must be a single line");
            }
            if let Some(name) = section.filter(|name| ini.add_section(name)) {
                changes.insert(name, Map::new());
            }
            let mut old = ini.settings(section);
            for (key, value) in options {
                let (key, value) = (key.to_string(), value.to_string());
                if key.contains(['\n', '\r'])
                    || key.starts_with(['#', ';', '['])
                    || ini.split(&format!("{key}{}", ini.separator)).is_none_or(|(read, _)| read != key)
                {
                    fail!("{key:?} cannot be the name of an option");
                }
                let value = value
                    .trim_end()
                    .lines()
                    .map(str::trim)
                    .enumerate()
                    .filter(|(index, line)| *index == 0 || !line.is_empty());
                let value = value.map(|(_, line)| line).collect::<Vec<_>>().join("\n");
                let before = old.remove(&key);
                if before.as_ref().and_then(Value::as_str) != Some(&value) {
                    ini.set(section, &key, &value, !self.no_spaces);
                    record(&mut changes, section, &key, map! {"before" => before, "after" => value});
                }
            }
            for (key, before) in old.into_iter().filter(|_| self.strict) {
                ini.remove(section, &key.to_string());
                record(&mut changes, section, &key.to_string(), map! {"before" => before, "after" => Value::Null});
            }
        }
        Ok(changes)
    }
}

arguments! {
    /// Removes options.
    struct OptionsAbsent {
        subject: Subject,
        /// Each section and a list of its options. A name without a list is an option outside any section.
        sections: Map,
    }
}

impl Edit for OptionsAbsent {
    fn subject(&self) -> &Subject {
        &self.subject
    }

    fn edit(&self, ini: &mut Ini) -> Result<Map> {
        let mut changes = Map::new();
        for (name, options) in &self.sections {
            let section = Some(name.to_string()).filter(|name| ini.named(Some(name)).next().is_some());
            let keys = match (&section, options) {
                (None, Value::List(_) | Value::Map(_)) => Vec::new(),
                (None, _) => vec![name],
                (_, Value::Map(options)) => options.keys().collect(),
                _ => options.one_or_many().iter().collect(),
            };
            for key in keys.into_iter().map(Value::to_string) {
                if let Some(before) = ini.remove(section.as_deref(), &key) {
                    record(&mut changes, section.as_deref(), &key, before);
                }
            }
        }
        Ok(changes)
    }
}

arguments! {
    /// Adds empty sections, and the file if needed.
    struct SectionsPresent {
        subject: Subject,
        /// The sections.
        sections: Vec<Line>,
    }
}

impl Edit for SectionsPresent {
    fn subject(&self) -> &Subject {
        &self.subject
    }

    fn edit(&self, ini: &mut Ini) -> Result<Map> {
        let added = self.sections.iter().filter(|name| ini.add_section(name));
        Ok(added.map(|name| (&**name, map! {"before" => Value::Null, "after" => Map::new()})).collect())
    }
}

arguments! {
    /// Removes sections with all that is in them.
    struct SectionsAbsent {
        subject: Subject,
        /// The sections.
        sections: Vec<Line>,
    }
}

impl Edit for SectionsAbsent {
    fn subject(&self) -> &Subject {
        &self.subject
    }

    fn edit(&self, ini: &mut Ini) -> Result<Map> {
        Ok(self.sections.iter().filter_map(|name| Some((&**name, ini.remove_section(name)?))).collect())
    }
}
