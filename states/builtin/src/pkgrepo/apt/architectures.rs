//! The architectures that an entry is for. An entry for other architectures is another entry.

use brine_api::{ReadHandle, Result};

use super::Entry;

const OPTIONS: [&str; 3] = ["arch", "arch+", "arch-"];

/// The architectures of an entry that names none, the native one first.
pub(crate) fn default_architectures(host: &ReadHandle) -> Result<Vec<String>> {
    let dpkg = host.tool("dpkg")?;
    let native = host.query(dpkg.with(["--print-architecture"]))?;
    let foreign = host.query(dpkg.with(["--print-foreign-architectures"]))?;
    Ok(native.split_whitespace().chain(foreign.split_whitespace()).map(str::to_owned).collect())
}

/// The values that a line or a stanza has for [`OPTIONS`].
pub(super) struct Architectures([Option<String>; 3]);

impl Architectures {
    pub(super) fn read(option: impl Fn(&str) -> Option<String>) -> Self {
        Self(OPTIONS.map(option))
    }

    fn are_listed(&self) -> bool {
        self.0[0].is_some()
    }

    fn resolved(&self, defaults: &[String]) -> Vec<String> {
        let [listed, added, removed] = self
            .0
            .each_ref()
            .map(|value| value.iter().flat_map(|all| all.split(',')).map(str::to_owned).collect::<Vec<_>>());
        let base = if self.are_listed() { listed } else { defaults.to_vec() };
        base.into_iter().chain(added).filter(|one| !removed.contains(one)).collect()
    }
}

/// In each of these methods, the entry comes from a state and `found` from a file.
impl Entry {
    pub(super) fn architectures(&self) -> Architectures {
        Architectures::read(|name| self.option(name).map(str::to_owned))
    }

    fn ours_and_theirs(&self, found: &Architectures) -> [Vec<String>; 2] {
        [&self.architectures(), found].map(|side| side.resolved(&self.default_architectures))
    }

    fn has_native(&self, architectures: &[String]) -> bool {
        self.default_architectures.first().is_some_and(|native| architectures.contains(native))
    }

    /// An entry that lists none needs the native one if it is to be used, and otherwise stands for all.
    pub(super) fn shares_architecture(&self, found: &Architectures) -> bool {
        let [ours, theirs] = self.ours_and_theirs(found);
        if self.architectures().are_listed() || !self.has_native(&ours) {
            ours.iter().any(|one| theirs.contains(one))
        } else {
            !self.enabled || self.has_native(&theirs)
        }
    }

    /// The entry with the architectures of `found` as well. If it `replaces` them, it may only drop foreign ones.
    pub(super) fn keeping_architectures(&self, found: &Architectures, replaces: bool) -> Self {
        let ([ours, mut theirs], mut entry) = (self.ours_and_theirs(found), self.clone());
        if !self.architectures().are_listed() || (replaces && self.has_native(&ours)) {
            return entry;
        }
        let new: Vec<_> = ours.into_iter().filter(|one| !theirs.contains(one)).collect();
        entry.options.retain(|(name, _)| !OPTIONS.contains(&name.as_str()));
        if new.is_empty() {
            let kept = OPTIONS.iter().zip(&found.0).filter_map(|(name, value)| Some(((*name).into(), value.clone()?)));
            entry.options.extend(kept);
        } else {
            theirs.extend(new);
            entry.set_option("arch", &theirs.join(","));
        }
        entry
    }

    /// The architectures of `found` that go with this entry and those that stay, if any stay.
    pub(super) fn divide_architectures(&self, found: &Architectures) -> Option<[String; 2]> {
        let [ours, theirs] = self.ours_and_theirs(found);
        let takes_all = self.has_native(&ours) && !(self.architectures().are_listed() && found.are_listed());
        let (going, staying): (Vec<_>, Vec<_>) = theirs.into_iter().partition(|one| ours.contains(one));
        (!takes_all && !staying.is_empty()).then(|| [going.join(","), staying.join(",")])
    }
}
