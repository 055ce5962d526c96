//! An entry within a stanza, which stands for every combination of its types, addresses, releases and components.
//! A change that concerns only some of them splits the stanza.

use super::architectures::Architectures;
use super::deb822::Stanza;
use super::entry::{Entry, RELEASE_OPTIONS, same_address};

/// The options that only concern one entry, and their fields.
const ENTRY_FIELDS: [(&str, &str); 11] = [
    ("arch", "Architectures"),
    ("arch+", "Architectures-Add"),
    ("arch-", "Architectures-Remove"),
    ("lang", "Languages"),
    ("lang+", "Languages-Add"),
    ("lang-", "Languages-Remove"),
    ("target", "Targets"),
    ("target+", "Targets-Add"),
    ("target-", "Targets-Remove"),
    ("pdiffs", "PDiffs"),
    ("by-hash", "By-Hash"),
];

fn field_of(option: &str) -> &str {
    ENTRY_FIELDS.iter().chain(&RELEASE_OPTIONS).find(|(known, _)| *known == option).map_or(option, |(_, field)| field)
}

/// Which settings of a stanza or a line are dropped if the state does not name them.
#[derive(Clone, Copy, Default)]
pub(super) struct Replaces {
    pub options: bool,
    pub key: bool,
}

impl Replaces {
    pub(super) fn option(self, name: &str) -> bool {
        if name == "signed-by" { self.key } else { self.options }
    }
}

impl Stanza {
    /// The stanza of a new entry, for the file that holds `text`.
    pub(super) fn of(entry: &Entry, text: &str) -> Self {
        let mut stanza = Self::new(text);
        for (field, value) in [("Types", &entry.kind), ("URIs", &entry.uri), ("Suites", &entry.suite)] {
            stanza.set(field, value);
        }
        stanza.set_components(&entry.components);
        stanza.set_enabled(entry.enabled);
        for (option, value) in &entry.options {
            stanza.set_option(option, value);
        }
        stanza.describe(entry);
        stanza
    }

    pub(super) fn is_enabled(&self) -> bool {
        let value = self.words("Enabled").join(" ").to_lowercase();
        !["no", "false", "without", "off", "disable", "0"].contains(&value.as_str())
    }

    pub(super) fn has_release(&self, entry: &Entry) -> bool {
        self.words("URIs").iter().any(|uri| same_address(uri, &entry.uri))
            && self.words("Suites").contains(&&*entry.suite)
    }

    pub(super) fn has(&self, entry: &Entry) -> bool {
        self.has_release(entry)
            && self.words("Types").contains(&&*entry.kind)
            && entry.shares_component(&self.words("Components"))
            && entry.shares_architecture(&self.architectures())
    }

    fn architectures(&self) -> Architectures {
        Architectures::read(|option| self.has_option(option).then(|| self.words(field_of(option)).join(",")))
    }

    pub(super) fn has_option(&self, option: &str) -> bool {
        !self.words(field_of(option)).is_empty()
    }

    fn set_enabled(&mut self, enabled: bool) {
        if self.is_enabled() != enabled {
            self.set("Enabled", if enabled { "yes" } else { "no" });
        }
    }

    fn set_components(&mut self, components: &[String]) {
        let (mut old, mut new) = (self.words("Components"), components.iter().map(String::as_str).collect::<Vec<_>>());
        old.sort_unstable();
        new.sort_unstable();
        if old != new {
            self.set("Components", &components.join(" "));
        }
    }

    pub(super) fn set_option(&mut self, option: &str, value: &str) {
        let field = field_of(option);
        if self.words(field).join(",") != value {
            self.set(field, &value.replace(',', " "));
        }
    }

    fn describe(&mut self, entry: &Entry) {
        if !entry.comment.is_empty() {
            self.add_comment(&entry.comment);
        }
    }

    /// Makes `change` to the part that `narrow` cuts out, and returns the other parts. The stanza stays whole if
    /// `change` has nothing to do.
    fn change_part(&mut self, narrow: impl FnOnce(&mut Self) -> Vec<Self>, change: impl Fn(&mut Self)) -> Vec<Self> {
        let mut changed = self.clone();
        change(&mut changed);
        if changed == *self {
            return Vec::new();
        }
        let rest = narrow(self);
        change(self);
        rest
    }

    fn narrow_to_release(&mut self, entry: &Entry) -> Vec<Self> {
        let addresses = self.narrow("URIs", |uri| same_address(uri, &entry.uri));
        addresses.into_iter().chain(self.narrow("Suites", |suite| suite == entry.suite)).collect()
    }

    fn narrow_to_type(&mut self, entry: &Entry) -> Vec<Self> {
        let mut rest = self.narrow_to_release(entry);
        rest.extend(self.narrow("Types", |kind| kind == entry.kind));
        rest
    }

    fn narrow_to_entry(&mut self, entry: &Entry) -> Vec<Self> {
        let mut rest = self.narrow_to_type(entry);
        rest.extend(self.narrow("Components", |component| entry.shares_component(&[component])));
        rest
    }

    fn narrow_to_architectures(&mut self, entry: &Entry) -> Vec<Self> {
        let mut rest = self.narrow_to_entry(entry);
        if let Some([going, staying]) = entry.divide_architectures(&self.architectures()) {
            self.remove(field_of("arch+"));
            self.set_option("arch", &format!("{going},{staying}"));
            rest.extend(self.narrow(field_of("arch"), |word| going.split(',').any(|one| one == word)));
        }
        rest
    }

    /// Makes `change` to the release of `entry`, for every type and component.
    pub(super) fn change_release(&mut self, entry: &Entry, change: impl Fn(&mut Self)) -> Vec<Self> {
        self.change_part(|stanza| stanza.narrow_to_release(entry), change)
    }

    pub(super) fn disable(&mut self, entry: &Entry) -> Vec<Self> {
        self.change_part(|stanza| stanza.narrow_to_architectures(entry), |stanza| stanza.set_enabled(false))
    }

    pub(super) fn take_out(&mut self, entry: &Entry) -> Vec<Self> {
        self.change_part(|stanza| stanza.narrow_to_architectures(entry), Self::clear)
    }

    /// Updates the part of this stanza that `entry` covers to match `entry`.
    pub(super) fn update(&mut self, entry: &Entry, replaces: Replaces) -> Vec<Self> {
        if !entry.enabled {
            let rest = self.disable(entry);
            self.describe(entry);
            return rest;
        }
        let entry = &entry.keeping_architectures(&self.architectures(), replaces.options);
        let set_options = |stanza: &mut Self, known: &[(&str, &str)]| {
            for (option, field) in known {
                match entry.option(option) {
                    Some(value) => stanza.set_option(option, value),
                    None if replaces.option(option) => stanza.remove(field),
                    None => {}
                }
            }
        };
        let mut rest = self.change_release(entry, |stanza| set_options(stanza, &RELEASE_OPTIONS));
        let mut components: Vec<_> = self.words("Components").into_iter().map(str::to_owned).collect();
        components
            .extend(entry.components.iter().filter(|new| !self.words("Components").contains(&new.as_str())).cloned());
        rest.extend(
            self.change_part(|stanza| stanza.narrow_to_type(entry), |stanza| stanza.set_components(&components)),
        );
        let change = |stanza: &mut Self| {
            stanza.set_enabled(true);
            set_options(stanza, &ENTRY_FIELDS);
            entry.options.iter().for_each(|(option, value)| stanza.set_option(option, value));
        };
        rest.extend(self.change_part(|stanza| stanza.narrow_to_entry(entry), change));
        self.describe(entry);
        rest
    }
}
