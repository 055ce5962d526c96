//! Decides which commit each environment of a mount gets.

use std::collections::BTreeSet;

use brine_config::{Mount, USUAL_BASES};
use brine_host::{Result, fail};
use brine_proto::glob;
use brine_tree::ANY_ENVIRONMENT;

use crate::repository::{References, Repository};

const MAX_ENVIRONMENTS: usize = 2000;

#[derive(Default)]
pub struct Choice {
    pub chosen: Vec<Chosen>,
    pub missing: Vec<Missing>,
}

pub struct Chosen {
    /// [`ANY_ENVIRONMENT`] stands for all that the mount has nothing else for.
    pub environment: String,
    pub reference: String,
    pub commit: String,
}

/// An environment that the configuration expects, and that the repository does not give.
pub struct Missing {
    pub environment: String,
    /// The branch, tag or commit that it should have had, if there is one.
    pub reference: Option<String>,
    pub cause: String,
    /// False for the `base` of a repository that may never have had one, and for a branch that no option names.
    pub is_configured: bool,
}

/// The branch, tag or commit that an environment has had so far.
type Earlier<'a> = &'a dyn Fn(&str) -> Option<String>;

struct Chooser<'a> {
    repository: &'a Repository,
    references: &'a References,
    mount: &'a Mount,
    earlier: Earlier<'a>,
    choice: Choice,
}

/// The branch that `base` has had stays `base` while it exists, so that pushing a branch called `master` beside `main`
/// does not put that branch on every host.
pub fn choose(repository: &Repository, references: &References, mount: &Mount, earlier: Earlier<'_>) -> Result<Choice> {
    let (mut chooser, earlier_base) =
        (Chooser { repository, references, mount, earlier, choice: Choice::default() }, earlier("base"));
    let mut usual = earlier_base.as_deref().filter(|name| USUAL_BASES.contains(name)).into_iter().chain(USUAL_BASES);
    let usual = usual.find(|name| references.branches.contains_key(*name));
    let base = mount.base.as_deref().or(usual);
    let own_reference = |name: &str| mount.reference_of(name);

    if mount.pillar.as_ref().is_some_and(|pillar| pillar.environment.is_some()) {
        for environment in mount.saltenvs.keys() {
            chooser.expect(environment, own_reference(environment).or(base), true)?;
        }
        return Ok(chooser.choice);
    }
    let everywhere = mount.all_saltenvs.as_deref();
    let of_base = everywhere.or(own_reference("base")).or(base);
    chooser.expect("base", of_base, of_base.is_some() || mount.pillar.is_some())?;
    for name in mount.saltenvs.keys().filter(|name| *name != "base") {
        if let Some(reference) = everywhere.or(own_reference(name)) {
            chooser.expect(name, Some(reference), true)?;
        }
    }
    if everywhere.is_none() {
        // The pillar's `main` keeps its own name too, as it does where it is named instead of `__env__`.
        let base = base.filter(|name| *name != "main" || mount.pillar.is_none() || mount.base.is_some());
        let mapped: Vec<_> =
            mount.saltenvs.values().filter_map(|saltenv| saltenv.reference.as_deref()).chain(base).collect();
        chooser.map_the_rest(&mapped)?;
    }
    if let Some(reference) = everywhere.or(mount.fallback.as_deref()) {
        // A whitelist may name an environment that no repository has a branch for.
        let taken = chooser.taken();
        let is_plain = |name: &&String| !glob::is_pattern(name) && !name.contains(['\\', '(', '|', '+', '^', '$']);
        for name in mount.whitelist.iter().filter(is_plain).filter(|name| !taken.contains(*name)) {
            chooser.expect(name, Some(reference), true)?;
        }
        chooser.expect(ANY_ENVIRONMENT, Some(reference), true)?;
    }
    Ok(chooser.choice)
}

impl Chooser<'_> {
    fn commit_of(&self, reference: &str) -> Result<Option<String>> {
        let named = self.references.branches.get(reference).or(self.references.tags.get(reference));
        if named.is_none() && reference.len() >= 7 && reference.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(self.repository.commits(&[reference])?.pop().flatten());
        }
        Ok(named.cloned())
    }

    fn expect(&mut self, environment: &str, reference: Option<&str>, is_configured: bool) -> Result<()> {
        if environment != ANY_ENVIRONMENT && !self.mount.exposes(environment) {
            return Ok(());
        }
        let mut found = None;
        // The fallback is for a branch that never was. One that has been deleted keeps its last commit.
        let was_served = (self.earlier)(environment).is_some_and(|earlier| match reference {
            Some(reference) => earlier == reference,
            None => Some(earlier) != self.mount.fallback,
        });
        for reference in reference.into_iter().chain(self.mount.fallback.as_deref().filter(|_| !was_served)) {
            found = found.or(self.commit_of(reference)?.map(|commit| (reference.to_owned(), commit)));
        }
        let (root, environment) = (&self.mount.place_in(environment).root, environment.to_owned());
        let cause = match (found, reference) {
            (Some((reference, commit)), _) if self.repository.have_folder([&*commit], root)? == [true] => {
                self.choice.chosen.push(Chosen { environment, reference, commit });
                return Ok(());
            }
            (Some((reference, _)), _) => format!("`{reference}` has no folder `{root}`"),
            (None, Some(reference)) => format!("it has no branch, tag or commit `{reference}`"),
            (None, None) => "it has no branch `master` or `main`".to_owned(),
        };
        self.choice.missing.push(Missing {
            environment,
            reference: reference.map(str::to_owned),
            cause,
            is_configured,
        });
        Ok(())
    }

    fn taken(&self) -> BTreeSet<String> {
        let Choice { chosen, missing } = &self.choice;
        chosen.iter().map(|it| &it.environment).chain(missing.iter().map(|it| &it.environment)).cloned().collect()
    }

    /// Gives each branch and tag an environment of its own name, unless it is `mapped` to another.
    fn map_the_rest(&mut self, mapped: &[&str]) -> Result<()> {
        let (References { branches, tags }, mount, mut taken) = (self.references, self.mount, self.taken());
        taken.extend(["base", ANY_ENVIRONMENT].map(str::to_owned));
        let named = branches.iter().filter(|_| mount.maps_branches).chain(tags.iter().filter(|_| mount.maps_tags));
        let named: Vec<_> = named
            .filter(|(name, _)| {
                !mapped.contains(&name.as_str()) && mount.exposes(name) && taken.insert((*name).clone())
            })
            .collect();
        // A branch without the folder has no states, which is harmless, but its pillar must not pass for an empty one.
        let root = if mount.pillar.is_some() { mount.place.root.as_str() } else { "" };
        let have_root = self.repository.have_folder(named.iter().map(|(_, commit)| commit.as_str()), root)?;
        for ((name, commit), has_root) in named.into_iter().zip(have_root) {
            let (environment, reference) = (name.clone(), name.clone());
            if has_root {
                self.choice.chosen.push(Chosen { environment, reference, commit: commit.clone() });
            } else {
                let (cause, reference) = (format!("`{name}` has no folder `{root}`"), Some(reference));
                self.choice.missing.push(Missing { environment, reference, cause, is_configured: false });
            }
        }
        if self.choice.chosen.len() > MAX_ENVIRONMENTS {
            fail!(
                "it has more than {MAX_ENVIRONMENTS} branches and tags; choose some with `saltenv_whitelist` or `refspecs`"
            );
        }
        Ok(())
    }
}
