use std::collections::BTreeMap;

use brine_api::arguments::Word;
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, choice, fail};
use brine_host::download::shown;
use brine_host::files::Action;
use brine_host::path::PathInfo;
use brine_host::process::Command;
use brine_host::program::Tool;
use brine_proto::{Map, Value, glob, map};

use super::{Condition, Origin, lacks_default_branch, within};

choice! {
    enum Reset { Never = "false", Always = "true", WithRemoteChanges = "remote-changes" }
}

arguments! {
    /// Clones a repository and keeps it at a branch, a tag or a commit. Without the `force_` arguments it never
    /// discards local work.
    ///
    /// A dry run asks the remote, but does not fetch, so it cannot always tell whether an update is a fast-forward.
    pub(super) struct Latest {
        origin: Origin,
        /// The remote's branch, tag or commit.
        rev: Word = "HEAD",
        /// The local branch. Absent: the one that is checked out.
        branch: Option<Word>,
        /// The name of the remote.
        remote: Word = "origin",
        /// Move the work tree. `False` only fetches.
        update_head: bool = true,
        /// Replace a folder that is not a repository.
        force_clone: bool,
        /// Discard local changes in order to switch to `branch`.
        force_checkout: bool,
        /// Accept tags that have moved.
        force_fetch: bool,
        /// Discard local changes and commits. With `remote-changes`, only when the remote has moved.
        force_reset: Reset = false,
        /// Check out submodules too.
        submodules: bool,
        /// Keep no work tree.
        bare: bool,
        /// Keep no work tree, and every reference of the remote.
        mirror: bool,
        /// Fetch tags.
        fetch_tags: bool = true,
        /// When fetching, delete the tags that the remote lacks.
        sync_tags: bool = true,
        /// Clone only this many commits. An update then fetches only the new commits of `rev`, and their tags.
        depth: Option<u32>,
        /// The branches to fetch.
        refspec_branch: Word = "*",
        /// The tags to fetch.
        refspec_tag: Word = "*",
    }
}

type References = BTreeMap<String, String>;

/// What `rev` names at the remote.
struct Revision {
    /// A hash, which may be short if the state gave it.
    commit: String,
    branch: Option<String>,
    is_tag: bool,
}

#[derive(Default)]
struct Checkout {
    url: Option<String>,
    branch: String,
    /// Of `branch` if the state names one that exists, and otherwise of HEAD.
    commit: Option<String>,
    has_branch: bool,
    is_dirty: bool,
    /// The state has a `depth`, and the repository lacks history.
    is_shallow: bool,
    /// Whether the wanted commit is here, and whether it descends from `commit`.
    has_wanted: bool,
    fast_forwards: bool,
    lacks_submodules: bool,
    references: References,
}

pub(super) struct Facts {
    git: Tool,
    target: PathInfo,
    condition: Condition,
    remote: References,
    /// Absent while the remote is empty.
    wanted: Option<Revision>,
    local: Option<Checkout>,
}

pub(super) fn references(listing: &str) -> References {
    listing
        .lines()
        .filter(|line| !line.starts_with("ref:"))
        .filter_map(|line| line.split_once(['\t', ' ']))
        .map(|(hash, name)| (name.into(), hash.into()))
        .collect()
}

/// Git never checks out one whose `update` is `none`.
fn lacks_submodules(host: &ReadHandle, git: &Tool) -> Result<bool> {
    let status = host.query(git.with(["submodule", "status", "--recursive"]))?;
    let mut lacking = status.lines().filter(|line| line.starts_with(['-', '+'])).peekable();
    if lacking.peek().is_none() {
        return Ok(false);
    }
    let listed = host.probe(git.with(["config", "--file", ".gitmodules", "--null", "--list"]))?;
    let listed = listed.stdout_text();
    let settings: BTreeMap<_, _> = listed.split('\0').filter_map(|entry| entry.split_once('\n')).collect();
    let left_out = settings.iter().filter(|(_, value)| **value == "none");
    let left_out: Vec<_> =
        left_out.filter_map(|(key, _)| settings.get(&*format!("{}.path", key.strip_suffix(".update")?))).collect();
    Ok(lacking.any(|line| !left_out.iter().any(|path| line.split_once(' ').is_some_and(|(_, rest)| rest == **path))))
}

impl Latest {
    fn is_bare(&self) -> bool {
        self.bare || self.mirror
    }

    fn resolve(&self, listing: &str, remote: &References) -> Result<Option<Revision>> {
        let rev = &*self.rev;
        let default = listing.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let tag = remote.get(&format!("refs/tags/{rev}^{{}}")).or(remote.get(&format!("refs/tags/{rev}")));
        let revision = |commit: &str, branch: Option<&str>, is_tag| {
            Some(Revision { commit: commit.into(), branch: branch.map(str::to_owned), is_tag })
        };
        Ok(match (remote.get(&format!("refs/heads/{rev}")), tag) {
            _ if rev == "HEAD" && !self.is_bare() && self.update_head && lacks_default_branch(listing) => {
                fail!(
                    "the default branch of {} does not exist\nhint: name a branch with `rev`",
                    shown(&self.origin.name)
                )
            }
            _ if rev == "HEAD" => remote.get("HEAD").and_then(|commit| revision(commit, default, false)),
            (Some(commit), _) => revision(commit, Some(rev), false),
            (_, Some(commit)) => revision(commit, None, true),
            _ if rev.len() >= 4 && rev.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                // The hash may be that of an annotated tag.
                let hash = rev.to_lowercase();
                let mut tags = remote.iter().filter(|(_, tag)| tag.starts_with(&hash));
                let peeled = tags.find_map(|(name, _)| remote.get(&format!("{name}^{{}}")));
                revision(peeled.unwrap_or(&hash), None, false)
            }
            _ => fail!("{} has no branch or tag {rev}", shown(&self.origin.name)),
        })
    }

    fn inspect(&self, host: &ReadHandle, git: &Tool, wanted: Option<&Revision>) -> Result<Checkout> {
        let ask = |arguments: &[&str]| {
            host.probe(git.with(arguments))
                .map(|output| output.succeeded().then(|| output.stdout_text().trim().to_owned()))
        };
        let commit_of = |name: &str| ask(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")]);
        // This first command also reveals git's complaints, such as that about a repository's owner.
        let branch = host.query(git.with(["branch", "--show-current"]))?.trim().to_owned();
        let url = ask(&["config", "--get", &format!("remote.{}.url", self.remote)])?;
        let references = references(&ask(&["show-ref"])?.unwrap_or_default());
        let is_shallow =
            self.depth.is_some() && ask(&["rev-parse", "--is-shallow-repository"])?.as_deref() == Some("true");
        if self.is_bare() {
            return Ok(Checkout { url, is_shallow, references, ..Checkout::default() });
        }
        let own = self.branch.as_ref().and_then(|branch| references.get(&format!("refs/heads/{branch}"))).cloned();
        let commit = if own.is_some() { own.clone() } else { commit_of("HEAD")? };
        let (mut has_wanted, mut fast_forwards) = (true, true);
        if let Some(wanted) =
            wanted.filter(|wanted| commit.as_ref().is_none_or(|commit| !commit.starts_with(&wanted.commit)))
        {
            has_wanted = commit_of(&wanted.commit)?.is_some();
            if let Some(commit) = commit.as_ref().filter(|_| has_wanted) {
                fast_forwards = ask(&["merge-base", "--is-ancestor", commit, &wanted.commit])?.is_some();
            }
        }
        let is_dirty =
            !host.query(git.with(["status", "--porcelain", "--untracked-files=no", "--ignore-submodules"]))?.is_empty();
        let lacks_submodules = self.submodules && lacks_submodules(host, git)?;
        Ok(Checkout {
            url,
            branch,
            commit,
            has_branch: own.is_some(),
            is_dirty,
            is_shallow,
            has_wanted,
            fast_forwards,
            lacks_submodules,
            references,
        })
    }

    fn fetch(&self, git: &Tool, depth: Option<u32>) -> Command {
        let (branches, tags, remote) = (&self.refspec_branch, &self.refspec_tag, &self.remote);
        let mut refspecs = vec![match (self.mirror, self.bare) {
            (true, _) => "+refs/*:refs/*".to_owned(),
            (_, true) => format!("+refs/heads/{branches}:refs/heads/{branches}"),
            _ => format!("+refs/heads/{branches}:refs/remotes/{remote}/{branches}"),
        }];
        refspecs.extend(
            (self.fetch_tags && !self.mirror)
                .then(|| format!("{}refs/tags/{tags}:refs/tags/{tags}", if self.force_fetch { "+" } else { "" })),
        );
        let command = git.with(["fetch", "--no-tags"]).arg_if(self.sync_tags || self.mirror, "--prune");
        self.origin.address(command.option("--depth", depth), "fetch").args(refspecs)
    }

    /// Fetches only `wanted`, since any other branch or tag would bring its whole history into a shallow repository.
    /// Without a depth, git fetches just the new commits and their tags, which shows whether they descend from ours.
    fn fetch_only(&self, git: &Tool, wanted: &Revision) -> Command {
        let refspec = if wanted.is_tag {
            format!("{}refs/tags/{1}:refs/tags/{1}", if self.force_fetch { "+" } else { "" }, self.rev)
        } else {
            let branch = wanted.branch.as_deref().unwrap_or(&self.refspec_branch);
            format!("+refs/heads/{branch}:refs/remotes/{}/{branch}", self.remote)
        };
        self.origin.address(git.with(["fetch"]).arg_if(!self.fetch_tags, "--no-tags"), "fetch").arg(refspec)
    }

    fn update_submodules(git: &Tool) -> Command {
        git.with(["submodule", "update", "--init", "--recursive"])
    }

    fn plan_clone(&self, Facts { git, mut target, condition, wanted, .. }: Facts) -> Result<Plan> {
        let (mut plan, inside) = (self.origin.plan("cloned"), within(&git, &target));
        if let Some(obstacle) = self.origin.obstacle(condition) {
            if !self.force_clone {
                fail!("{obstacle}\nhint: `force_clone` replaces it");
            }
            plan.add(target.path.change(Action::Remove), map! {"forced clone" => true});
            target.entry = None;
        }
        let wanted = wanted.filter(|_| !self.is_bare());
        let is_named = |wanted: &Revision| wanted.branch.is_some() || (wanted.is_tag && self.depth.is_some());
        let start = wanted
            .as_ref()
            .filter(|wanted| is_named(wanted))
            .map(|wanted| wanted.branch.as_deref().unwrap_or(&self.rev));
        let clone = git
            .with(["clone"])
            .option("--origin", Some(&self.remote).filter(|_| !self.is_bare()))
            .option("--branch", start);
        let depth = self.depth.filter(|_| start.is_some() || self.is_bare());
        let clone = clone
            .option("--depth", depth)
            .arg_if(depth.is_some() && (self.is_bare() || !self.update_head), "--no-single-branch")
            .arg_if(self.mirror, "--mirror")
            .arg_if(self.bare && !self.mirror, "--bare");
        self.origin.plan_clone(&mut plan, &target, condition, clone.arg_if(!self.fetch_tags, "--no-tags"))?;
        let Some(wanted) = wanted else { return Ok(plan) };
        let changes = map! {"revision" => map! {"old" => Value::Null, "new" => &wanted.commit}};
        match &self.branch {
            Some(branch) => plan.add(inside.with(["checkout", "-B", branch, &wanted.commit, "--"]), changes),
            None => plan.add(inside.with(["reset", "--hard", &wanted.commit, "--"]), changes),
        }
        if let (Some(_), Some(upstream)) = (&self.branch, &wanted.branch) {
            plan.add(inside.with(["branch", &format!("--set-upstream-to={}/{upstream}", self.remote)]), Map::new());
        }
        Ok(if self.submodules { plan.with(Self::update_submodules(&inside), Map::new()) } else { plan })
    }

    /// The references of the remote that are not the same here.
    fn outdated(&self, remote: &References, local: &References) -> Vec<String> {
        let here = |name: &str| match name.strip_prefix("refs/heads/") {
            Some(branch) if !self.mirror && !glob::matches(&self.refspec_branch, branch) => None,
            Some(branch) if !self.is_bare() => Some(format!("refs/remotes/{}/{branch}", self.remote)),
            Some(_) => Some(name.to_owned()),
            None => (name.starts_with("refs/")
                && !name.ends_with("^{}")
                && (self.mirror
                    || (self.fetch_tags
                        && name.strip_prefix("refs/tags/").is_some_and(|tag| glob::matches(&self.refspec_tag, tag)))))
            .then(|| name.to_owned()),
        };
        remote
            .iter()
            .filter(|(name, hash)| here(name).is_some_and(|name| local.get(&name) != Some(hash)))
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn plan_update(&self, git: &Tool, local: &Checkout, wanted: &Revision, plan: &mut Plan) -> Result<bool> {
        let moves = local.commit.as_ref().is_none_or(|commit| !commit.starts_with(&wanted.commit));
        let resets = self.force_reset == Reset::Always || (moves && self.force_reset == Reset::WithRemoteChanges);
        if let Some(branch) = self.branch.as_deref().filter(|branch| *branch != local.branch) {
            if local.is_dirty && !self.force_checkout {
                fail!(
                    "{} has local changes\nhint: `force_checkout` discards them to switch to {branch}",
                    self.origin.target
                );
            }
            let command = git
                .with(["checkout"])
                .arg_if(self.force_checkout, "--force")
                .arg_if(!local.has_branch, "-b")
                .args([branch, "--"]);
            plan.add(command, map! {"local branch" => map! {"old" => &local.branch, "new" => branch}});
        } else if local.is_dirty && moves && !resets {
            fail!("{} has local changes\nhint: `force_reset` discards them", self.origin.target);
        }
        let is_fresh_branch = self.branch.is_some() && !local.has_branch;
        if moves && !local.fast_forwards && !resets && !is_fresh_branch {
            fail!(
                "{} is not a fast-forward of {}\nhint: `force_reset` goes there anyway",
                self.rev,
                self.origin.target
            );
        }
        let mut changes = Map::new();
        changes.extend(moves.then(|| ("revision", map! {"old" => local.commit.clone(), "new" => &wanted.commit})));
        changes.extend((resets && (local.is_dirty || !local.fast_forwards)).then_some(("forced update", true)));
        if !changes.is_empty() {
            let how = if resets {
                ["reset", "--hard"]
            } else if is_fresh_branch {
                ["reset", "--keep"]
            } else {
                ["merge", "--ff-only"]
            };
            plan.add(git.with(how).arg(&wanted.commit), changes);
        }
        if self.submodules && (moves || local.lacks_submodules) {
            plan.add(Self::update_submodules(git), map! {"submodules" => "updated"});
        }
        Ok(moves)
    }
}

impl State for Latest {
    type Facts = Facts;
    const INERT: &[&str] = super::INERT;

    fn resources(&self) -> Vec<Resource> {
        self.origin.target.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let (git, target) = (self.origin.git(host)?, host.inspect(&self.origin.target)?);
        let listing = self.origin.references(host, &git)?;
        let remote = references(&listing);
        let wanted = self.resolve(&listing, &remote)?;
        let condition = self.origin.condition(host, &git, &target)?;
        let local = (condition == Condition::Repository)
            .then(|| self.inspect(host, &within(&git, &target), wanted.as_ref()))
            .transpose()?;
        Ok(Facts { git, target, condition, remote, wanted, local })
    }

    fn plan(&self, mut facts: Facts) -> Result<Plan> {
        let Some(local) = facts.local.take() else { return self.plan_clone(facts) };
        let (git, mut plan) = (within(&facts.git, &facts.target), self.origin.plan("updated"));
        if local.url.as_deref() != Some(&self.origin.name) {
            let command = git.with(["remote", if local.url.is_some() { "set-url" } else { "add" }]);
            let command =
                Command { label: Some("git remote".into()), ..command.args(["--", &self.remote, &self.origin.name]) };
            let change = map! {"old" => local.url.as_deref().map(shown), "new" => shown(&self.origin.name)};
            plan.add(command, map! {format!("remotes/{}", self.remote) => change});
        }
        let outdated = self.outdated(&facts.remote, &local.references);
        let Some(wanted) = facts.wanted.filter(|_| self.update_head && !self.is_bare()) else {
            return Ok(if outdated.is_empty() {
                plan
            } else {
                // A busy remote may have moved on again by the second check.
                plan.with(self.fetch(&git, self.depth.filter(|_| local.is_shallow)), map! {"fetched" => outdated})
                    .acting_every_time(true)
            });
        };
        let moves = self.plan_update(&git, &local, &wanted, &mut plan)?;
        // Git shows a file as modified for good if it was committed with line ends that its attributes forbid.
        let mut plan = plan.acting_every_time(!moves && local.is_dirty && self.force_reset == Reset::Always);
        let caveat = if local.has_wanted {
            ""
        } else {
            "The dry run did not fetch, so it cannot tell whether this is a fast-forward"
        };
        if !local.is_shallow {
            return Ok(plan.after(moves.then(|| self.fetch(&git, None)), caveat));
        }
        let gone = local.references.keys().filter(|name| !facts.remote.contains_key(*name));
        let gone_tags: Vec<_> = gone.filter_map(|name| name.strip_prefix("refs/tags/")).collect();
        if moves && self.fetch_tags && self.sync_tags && !gone_tags.is_empty() {
            plan.add(git.with(["tag", "--delete", "--"]).args(gone_tags), Map::new());
        }
        Ok(plan.after(moves.then(|| self.fetch_only(&git, &wanted)), caveat))
    }
}
