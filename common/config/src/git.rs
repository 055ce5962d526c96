//! `gitfs_remotes` and the `git` source of `ext_pillar`, with the settings that go with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::{Map, Value, glob};
use brine_render::python_regex::{Flags, Regex};
use brine_tree::ANY_ENVIRONMENT;
use serde::Serialize;

use crate::options::Options;
use crate::remote::{ACCESS_OPTIONS, Remote};

const OPTIONS_OF_BOTH: &str = "name root mountpoint base fallback all_saltenvs refspecs update_interval";
const OPTIONS_OF_STATES: &str = "saltenv saltenv_whitelist saltenv_blacklist disable_saltenv_mapping ref_types";
const OPTIONS_OF_PILLAR: &str = "env";
/// A remote without a `base` has the first of these branches as its `base` environment.
pub const USUAL_BASES: [&str; 2] = ["master", "main"];

#[derive(Clone, Debug, Default)]
pub struct Git {
    /// Each repository once, however often it is named, so that one fetch serves its states and its pillar.
    pub remotes: Vec<Remote>,
    /// In the order written. Where two have the same path, the first wins.
    pub mounts: Vec<Mount>,
    /// Whether git comes before `file_roots` in `fileserver_backend`.
    pub comes_first: bool,
    /// Whether `fileserver_backend` leaves `file_roots` out.
    pub replaces_folders: bool,
    /// Whether a repository of the pillar sees the files of the others in its environment.
    pub pillar_includes: bool,
}

/// One entry of `gitfs_remotes` or of the `git` pillar: what a repository gives to a tree.
#[derive(Clone, Debug, Serialize)]
pub struct Mount {
    /// An index into [`Git::remotes`].
    #[serde(skip)]
    pub remote: usize,
    pub place: Place,
    pub base: Option<String>,
    pub fallback: Option<String>,
    pub all_saltenvs: Option<String>,
    /// The branches, tags and commits that must exist. Those of the common settings need not, in one of several remotes.
    pub required: Vec<String>,
    /// The same for `root`, which some branch must have.
    pub is_root_required: bool,
    /// Environments whose branch or place is given.
    pub saltenvs: BTreeMap<String, Saltenv>,
    /// Whether each branch, and each tag, is an environment of the same name.
    pub maps_branches: bool,
    pub maps_tags: bool,
    pub whitelist: Vec<String>,
    pub blacklist: Vec<String>,
    /// `None` for an entry of `gitfs_remotes`.
    pub pillar: Option<PillarMount>,
}

/// Both are paths without a slash at either end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Place {
    /// The folder of the repository that is served.
    pub root: String,
    /// Where that folder appears in the tree.
    pub mountpoint: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Saltenv {
    pub reference: Option<String>,
    pub place: Place,
}

#[derive(Clone, Debug, Serialize)]
pub struct PillarMount {
    /// The position of its source in `ext_pillar`.
    #[serde(skip)]
    pub source: usize,
    /// Its one environment. `None` is `__env__`, which follows the job.
    pub environment: Option<String>,
}

impl Mount {
    /// Whether the whitelist and the blacklist allow an environment. An entry is a glob or a regular expression.
    pub fn exposes(&self, environment: &str) -> bool {
        let matches = |pattern: &String| {
            let as_regex = || Regex::new(&format!(r"\A(?:{pattern})\Z"), Flags::default())?.is_match(environment);
            glob::matches(pattern, environment) || as_regex().unwrap_or(false)
        };
        (self.whitelist.is_empty() || self.whitelist.iter().any(matches)) && !self.blacklist.iter().any(matches)
    }

    /// The branch, tag or commit that an option gives an environment.
    pub fn reference_of(&self, environment: &str) -> Option<&str> {
        self.saltenvs.get(environment)?.reference.as_deref()
    }

    fn may_serve(&self, reference: &str) -> bool {
        let named = [&self.base, &self.fallback, &self.all_saltenvs].into_iter();
        named.chain(self.saltenvs.values().map(|it| &it.reference)).flatten().any(|name| name == reference)
            || (self.base.is_none() && USUAL_BASES.contains(&reference))
            || ((self.maps_branches || self.maps_tags) && self.exposes(reference))
    }

    pub fn place_in(&self, environment: &str) -> &Place {
        self.saltenvs.get(environment).map_or(&self.place, |saltenv| &saltenv.place)
    }
}

impl Git {
    pub(crate) fn read(written: &Map, folder: &Path) -> Result<Self, String> {
        let settings = Options::new(written.clone());
        let backends = settings.list("fileserver_backend")?;
        let position = |names: &[&str]| backends.iter().position(|backend| names.contains(&backend.as_str()));
        if let Some(other) = backends.iter().find(|backend| !["roots", "git", "gitfs"].contains(&backend.as_str())) {
            return Err(format!("`fileserver_backend` has `{other}`, but the backends are `roots` and `gitfs`"));
        }
        let (of_folders, of_git) = (position(&["roots"]), position(&["git", "gitfs"]));
        let mut git = Self {
            comes_first: of_git < of_folders,
            replaces_folders: of_folders.is_none() && of_git.is_some(),
            pillar_includes: settings.flag("git_pillar_includes")?.unwrap_or(true),
            ..Self::default()
        };
        let entries = written.get("gitfs_remotes").filter(|_| backends.is_empty() || of_git.is_some());
        for (number, entry) in (1..).zip(entries.into_iter().flat_map(Value::one_or_many)) {
            git.add(written, folder, entry, None)
                .map_err(|fault| format!("entry {number} of `gitfs_remotes`: {fault}"))?;
        }
        let sources = crate::load::written_maps(written, "ext_pillar");
        for (source, (_, entries)) in sources.iter().flatten().enumerate().filter(|(_, (name, _))| is_git(name)) {
            for (number, entry) in (1..).zip(entries.one_or_many()) {
                git.add(written, folder, entry, Some(source))
                    .map_err(|fault| format!("entry {number} of `git` in `ext_pillar`: {fault}"))?;
            }
        }
        if let [only] = &mut git.mounts.iter_mut().filter(|mount| mount.pillar.is_none()).collect::<Vec<_>>()[..] {
            only.required.extend(only.base.clone());
            only.is_root_required = true;
        }
        git.give_base_to_master();
        git.refuse_served_pillar().map(|()| git)
    }

    fn add(&mut self, written: &Map, folder: &Path, entry: &Value, source: Option<usize>) -> Result<(), String> {
        let (address, own) = match entry {
            Value::Str(address) => (address.clone(), Options::default()),
            Value::Map(entry) if entry.len() == 1 => {
                let (address, options) = entry.iter().next().expect("it has one entry");
                (address.to_string(), Options::of(options)?)
            }
            _ => return Err("it must be an address, or an address with its options indented below it".to_owned()),
        };
        let (prefix, of_role) =
            if source.is_some() { ("git_pillar_", OPTIONS_OF_PILLAR) } else { ("gitfs_", OPTIONS_OF_STATES) };
        own.allow_only(&[OPTIONS_OF_BOTH, ACCESS_OPTIONS, of_role].join(" "))?;
        let common = Options::with_prefix(written, prefix);
        let options = own.clone().over(&common);
        let (branch, url) = match address.trim().split_once(char::is_whitespace).filter(|_| source.is_some()) {
            Some((branch, url)) => (Some(branch.to_owned()), url.trim()),
            None => (options.text("branch")?, address.trim()),
        };
        let remote = Remote::read(url, &options, folder)?;
        let mut mount = Mount {
            remote: self.share(remote),
            place: place(&options, &Place::default())?,
            base: options.text("base")?,
            fallback: options.text("fallback")?,
            all_saltenvs: options.text("all_saltenvs")?,
            required: [own.text("base")?, own.text("all_saltenvs")?].into_iter().flatten().collect(),
            is_root_required: own.get("root").is_some(),
            saltenvs: BTreeMap::new(),
            maps_branches: true,
            maps_tags: true,
            whitelist: options.list("saltenv_whitelist")?,
            blacklist: options.list("saltenv_blacklist")?,
            pillar: None,
        };
        match source {
            Some(source) => mount.serve_pillar(source, branch, options.text("env")?),
            None => mount.serve_states(&options, [&own, &common])?,
        }
        self.mounts.push(mount);
        Ok(())
    }

    fn share(&mut self, remote: Remote) -> usize {
        let Some(index) = self.remotes.iter().position(|known| known.url == remote.url) else {
            self.remotes.push(remote);
            return self.remotes.len() - 1;
        };
        self.remotes[index].absorb(remote);
        index
    }

    /// Where the pillar has both `master` and `main` of a repository, `main` is only the environment of that name.
    fn give_base_to_master(&mut self) {
        let [master, main] = USUAL_BASES;
        let is_of_master = |it: &&Mount| it.pillar.is_some() && it.reference_of("base") == Some(master);
        let remotes: Vec<_> = self.mounts.iter().filter(is_of_master).map(|mount| mount.remote).collect();
        for mount in self.mounts.iter_mut().filter(|it| remotes.contains(&it.remote) && it.saltenvs.contains_key(main))
        {
            if let Some(pillar) = &mut mount.pillar {
                pillar.environment = Some(main.to_owned());
                mount.saltenvs.remove("base");
            }
        }
    }

    /// Whether a repository of the pillar has the branch `__env__`.
    pub fn pillar_follows_job(&self) -> bool {
        self.mounts.iter().filter_map(|mount| mount.pillar.as_ref()).any(|pillar| pillar.environment.is_none())
    }

    /// The folders that hold pillar in the branches that a mount serves as states. They are left out of the state tree,
    /// which any minion can fetch.
    pub fn pillar_roots_in<'a>(&'a self, states: &'a Mount) -> impl Iterator<Item = &'a str> {
        // Resolving a local address reads the disk, and every job asks this.
        let is_same = move |other: usize| {
            other == states.remote || self.remotes[other].repository() == self.remotes[states.remote].repository()
        };
        let is_served = move |mount: &&Mount| {
            let Some(pillar) = mount.pillar.as_ref().filter(|_| states.pillar.is_none()) else { return false };
            let branch = pillar.environment.as_ref().and_then(|environment| mount.reference_of(environment));
            is_same(mount.remote)
                && (mount.place.root != states.place.root || branch.is_none_or(|branch| states.may_serve(branch)))
        };
        self.mounts.iter().filter(is_served).map(|mount| mount.place.root.as_str())
    }

    fn refuse_served_pillar(&self) -> Result<(), String> {
        let is_pillar_too = |mount: &&Mount| self.pillar_roots_in(mount).any(|root| root == mount.place.root);
        self.mounts.iter().find(is_pillar_too).map_or(Ok(()), |mount| {
            Err(format!(
                "the same folder of {} is in both `gitfs_remotes` and the `git` pillar, so every minion could read all \
                 pillar\nhint: give each its own `root`, or keep the pillar's branch out with `saltenv_blacklist`",
                self.remotes[mount.remote].url
            ))
        })
    }

    /// Drops some mounts, and the remotes that only they have.
    pub fn leave_out(&mut self, is_unwanted: impl Fn(&Mount) -> bool) {
        let remotes = std::mem::take(&mut self.remotes);
        for mount in std::mem::take(&mut self.mounts).into_iter().filter(|mount| !is_unwanted(mount)) {
            let remote = self.share(remotes[mount.remote].clone());
            self.mounts.push(Mount { remote, ..mount });
        }
    }

    /// The files with credentials, which no template may read.
    pub fn private_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.remotes.iter().filter_map(|remote| remote.access.privkey.clone())
    }
}

pub(crate) fn is_git(source: &Value) -> bool {
    source.as_str() == Some("git")
}

impl Mount {
    /// `layers` are the remote's own options, and then those of all remotes.
    fn serve_states(&mut self, options: &Options, layers: [&Options; 2]) -> Result<(), String> {
        let kinds = options.list("ref_types")?;
        if let Some(other) = kinds.iter().find(|kind| !["branch", "tag", "sha"].contains(&&*kind.to_lowercase())) {
            return Err(format!("`ref_types` has `{other}`, but the types are `branch`, `tag` and `sha`"));
        }
        let maps_any = !options.flag("disable_saltenv_mapping")?.unwrap_or(false);
        let maps = |kind| maps_any && (kinds.is_empty() || kinds.iter().any(|given| given.eq_ignore_ascii_case(kind)));
        (self.maps_branches, self.maps_tags) = (maps("branch"), maps("tag"));
        let [own, common] = [layers[0].nested("saltenv")?, layers[1].nested("saltenv")?];
        for name in own.names().chain(common.names()) {
            let options = own.nested(&name)?.over(&common.nested(&name)?);
            options.allow_only("ref root mountpoint")?;
            self.required.extend(own.nested(&name)?.text("ref")?);
            self.saltenvs
                .insert(name, Saltenv { reference: options.text("ref")?, place: place(&options, &self.place)? });
        }
        Ok(())
    }

    fn serve_pillar(&mut self, source: usize, mut branch: Option<String>, mut environment: Option<String>) {
        let follows_job = branch.as_deref() == Some(ANY_ENVIRONMENT);
        if follows_job && (environment.is_none() || self.all_saltenvs.is_some()) {
            self.pillar = Some(PillarMount { source, environment: None });
            return;
        }
        if follows_job {
            branch = environment.clone().filter(|name| name != "base");
        }
        let is_base = |branch: &String| {
            self.base.as_ref().map_or_else(|| USUAL_BASES.contains(&branch.as_str()), |base| base == branch)
        };
        // In Salt, `main` is an environment of that name, so a top file may call it either.
        let other_name = branch.clone().filter(|it| it == "main" && environment.is_none() && self.base.is_none());
        environment = environment.or_else(|| branch.clone().filter(|branch| !is_base(branch)));
        let environment = environment.unwrap_or_else(|| "base".to_owned());
        let saltenv = Saltenv { reference: branch.or(self.base.take()), place: self.place.clone() };
        self.saltenvs.extend(other_name.into_iter().chain([environment.clone()]).map(|name| (name, saltenv.clone())));
        (self.maps_branches, self.maps_tags, self.all_saltenvs) = (false, false, None);
        self.pillar = Some(PillarMount { source, environment: Some(environment) });
    }
}

fn place(options: &Options, default: &Place) -> Result<Place, String> {
    let path = |name: &str, default: &String| match options.text(name)? {
        None => Ok(default.clone()),
        Some(path) => brine_tree::normalize(path.trim_start_matches("salt://"))
            .ok_or_else(|| format!("`{name}` leads out of the repository or the tree")),
    };
    Ok(Place { root: path("root", &default.root)?, mountpoint: path("mountpoint", &default.mountpoint)? })
}

/// The default of `gitfs_update_interval` and `git_pillar_update_interval`.
pub(crate) const UPDATE_INTERVAL: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Git, String> {
        Git::read(brine_render::yaml::load(text).unwrap().as_map().unwrap(), Path::new("/etc/brine"))
    }

    #[test]
    fn a_remotes_own_options_come_before_the_common_ones() {
        let git = read(
            "gitfs_root: salt/\ngitfs_saltenv: [dev: [ref: develop, root: next]]\ngitfs_update_interval: 5\n\
             gitfs_remotes:\n- a:r\n- b:r: [root: '', mountpoint: salt://x/y, saltenv: [dev: [ref: v1]]]",
        );
        let Git { mounts, remotes, .. } = git.unwrap();
        let shown = |place: &Place| format!("{} at {}", place.root, place.mountpoint);
        assert_eq!([shown(&mounts[0].place), shown(&mounts[1].place)], ["salt at ", " at x/y"]);
        assert_eq!(shown(mounts[1].place_in("dev")), "next at x/y");
        assert_eq!(mounts[1].saltenvs["dev"].reference.as_deref(), Some("v1"));
        assert_eq!(remotes[1].update_interval, Duration::from_secs(5));
    }

    #[test]
    fn a_pillars_environment_follows_from_its_branch() {
        let git =
            read("ext_pillar: [other: x, git: [main a:r, dev a:r, a:r, __env__ a:r, v1 b:r: [env: prod]]]").unwrap();
        let of = |mount: &Mount| mount.pillar.clone().unwrap().environment.unwrap_or_default();
        assert_eq!(git.mounts.iter().map(of).collect::<Vec<_>>(), ["base", "dev", "base", "", "prod"]);
        assert_eq!((git.remotes.len(), git.mounts[0].pillar.as_ref().unwrap().source), (2, 1));
    }

    #[test]
    fn the_pillar_is_hidden_however_its_repository_is_spelt_unless_its_branch_is() {
        let hidden = |states: &str, pillar: &str| {
            let git = read(&format!("gitfs_remotes: [{states}]\next_pillar: [git: [{pillar}]]")).unwrap();
            git.pillar_roots_in(&git.mounts[0]).collect::<Vec<_>>().join(",")
        };
        assert_eq!(hidden("'file:///r/.git'", "/r/: [root: p]"), "p");
        assert_eq!(hidden("'ssh://git@h:22/o/r.git'", "'https://h/o/r': [root: p]"), "p");
        assert_eq!(hidden("'h:o/r'", "'h:o/other': [root: p]"), "");
        assert_eq!(hidden("a:r: [saltenv_whitelist: [base]]", "pillar a:r"), "");
    }

    #[test]
    fn a_mistake_is_named_without_the_credentials() {
        for (text, complaint) in [
            ("gitfs_remotes: ['https://u:hunter2@h/r': [rooot: x]]", "no option `rooot`\nhint: the closest is `root`"),
            ("gitfs_remotes: [{'https://u:hunter2@h/r': null, root: x}]", "indented below it"),
            ("gitfs_remotes: ['http://u:hunter2@h/r']", "`insecure_auth`"),
            ("gitfs_remotes: [a:r: [base: 1.10]]", "`base` must be in quotes"),
            ("gitfs_remotes: [a:r: [root: ../x]]", "`root` leads out"),
            ("gitfs_remotes: [--upload-pack=x]", "is not the address"),
            ("gitfs_remotes: [a:r]\next_pillar: [git: [main a:r]]", "every minion could read all pillar"),
            ("gitfs_remotes: ['git@H:o/r.git']\next_pillar: [git: ['own https://h/o/r/']]", "every minion could"),
            ("gitfs_remotes: ['https://u:12/hunter2@h/r']", "%2F"),
            ("fileserver_backend: [roots, s3fs]", "`s3fs`"),
        ] {
            let fault = read(text).unwrap_err();
            assert!(fault.contains(complaint) && !fault.contains("hunter2"), "{text}: {fault}");
        }
    }
}
