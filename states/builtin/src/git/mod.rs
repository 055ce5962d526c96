//! Git repositories and their configuration.

mod config;
mod functions;
mod latest;

use base64::Engine;
use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, Subject, arguments, fail};
use brine_host::Lack;
use brine_host::download::shown;
use brine_host::files::{Action, Attributes};
use brine_host::path::PathInfo;
use brine_host::process::Command;
use brine_host::program::{Tool, quote};
use brine_proto::map;

pub(crate) const SUBJECT: Subject = Subject { states: &[STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

const STATES: &[&dyn Documented] = &[
    &Declared::<latest::Latest>::new(
        "git.latest",
        "name: 'https://example.com/app.git', target: /srv/app, rev: v2.1, user: app",
    )
    .by_position("target rev branch user password update_head"),
    &Declared::<Cloned>::new("git.cloned", "name: 'https://example.com/app.git', target: /srv/app")
        .by_position("target branch user password identity https_user"),
    &Declared::<Present>::new("git.present", "name: /srv/git/app.git, user: git")
        .by_position("force bare template separate_git_dir shared user"),
    &Declared::<config::Set>::new(
        "git.config_set",
        "name: user.email, value: app@example.com, user: app, global: True",
    )
    .by_position("value multivar repo user password output_encoding"),
    &Declared::<config::Unset>::new("git.config_unset", "name: http.proxy, repo: /srv/app")
        .by_position("value_regex repo user password output_encoding"),
];

const INERT: &[&str] = &["password", "output_encoding"];

/// Git as `user`. It never prompts, and a check leaves the index alone.
fn git(host: &ReadHandle, user: Option<&Word>) -> Result<Tool> {
    Ok(host.tool("git")?.run_as(host, user.map(|user| &**user))?.map(|mut command| {
        command.env.extend(["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].map(|name| (name.into(), None)));
        command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0")
    }))
}

fn with_identity(git: Tool, keys: &[AbsolutePath]) -> Tool {
    let keys: Vec<_> = keys.iter().map(|key| format!("-i {}", quote(&key.to_string()))).collect();
    let ssh = format!("ssh -o BatchMode=yes -o IdentitiesOnly=yes {}", keys.join(" "));
    if keys.is_empty() { git } else { git.map(|command| command.env("GIT_SSH_COMMAND", ssh)) }
}

fn within(git: &Tool, folder: &PathInfo) -> Tool {
    git.clone().map(|command| command.arg("-C").arg(folder.path.as_os_str()))
}

/// Looks at the folder itself, since git would answer for an enclosing repository.
fn is_repository(host: &ReadHandle, folder: &PathInfo) -> bool {
    let own = folder.path.join(".git");
    host.exists(own.join("HEAD"))
        || host.inspect(&own).is_ok_and(|path_info| path_info.is_file())
        || ["HEAD", "objects", "refs"].iter().all(|part| host.exists(folder.path.join(part)))
}

fn is_occupied(host: &ReadHandle, path_info: &PathInfo) -> Result<bool> {
    Ok(path_info.entry.is_some() && (!path_info.is_folder() || !host.list(&path_info.path)?.is_empty()))
}

/// Whether a remote has branches, and its HEAD names none of them. Git then clones it with nothing checked out.
fn lacks_default_branch(listing: &str) -> bool {
    listing.contains("\trefs/heads/")
        && !listing.lines().any(|line| line.ends_with("\tHEAD") && !line.starts_with("ref:"))
}

/// What stands where a clone is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Vacant,
    Occupied,
    /// A clone that was interrupted before it had a branch or a file, and so holds nothing to lose.
    NothingFetched,
    /// A clone that was interrupted later. Its files may not be git's.
    NotCheckedOut,
    Repository,
}

arguments! {
    struct Origin {
        /// The address of the repository.
        name: Line,
        /// The folder on the host.
        target: AbsolutePath,
        /// Who runs git, and so owns the files.
        user: Option<Word>,
        /// Private SSH keys on the host.
        identity: Vec<AbsolutePath>,
        /// The user for an `https://` address.
        https_user: Option<Line>,
        /// That user's password. It is neither stored in the repository nor passed on a command line.
        https_pass: Option<Line>,
    }
}

impl Origin {
    fn git(&self, host: &ReadHandle) -> Result<Tool> {
        if self.name.is_empty() || self.name.starts_with('-') {
            fail!("{:?} cannot be the address of a repository", &*self.name);
        }
        if self.https_user.is_some() && !self.name.starts_with("https://") {
            fail!("`https_user` needs an https:// address");
        }
        Ok(with_identity(git(host, self.user.as_ref())?, &self.identity).map(|mut command| {
            if let Some(user) = &self.https_user {
                let secret = base64::engine::general_purpose::STANDARD
                    .encode(format!("{user}:{}", self.https_pass.as_deref().unwrap_or_default()));
                command = command
                    .env("GIT_CONFIG_COUNT", "1")
                    .env("GIT_CONFIG_KEY_0", format!("http.{}.extraHeader", self.name));
                command = command.env("GIT_CONFIG_VALUE_0", format!("Authorization: Basic {secret}"));
            }
            command
        }))
    }

    /// Names the repository on `command`, and keeps a password in its address out of messages.
    fn address(&self, command: Command, verb: &str) -> Command {
        Command { label: Some(format!("git {verb} {}", shown(&self.name))), ..command }.args(["--", &self.name])
    }

    /// What `git ls-remote` prints.
    fn references(&self, host: &ReadHandle, git: &Tool) -> Result<String> {
        // An earlier state may yet supply the key, the host's key or the repository itself.
        let ask = || host.query(self.address(git.with(["ls-remote", "--symref"]), "ls-remote"));
        host.first_answer(self.name.to_string(), ask).map_err(|error| Error::lacking(Lack::Other, error.to_string()))
    }

    fn condition(&self, host: &ReadHandle, git: &Tool, target: &PathInfo) -> Result<Condition> {
        if !is_repository(host, target) {
            return Ok(if is_occupied(host, target)? { Condition::Occupied } else { Condition::Vacant });
        }
        // Git writes the index as the last step of a clone.
        let own = target.path.join(".git");
        if !host.exists(own.join("HEAD")) || host.exists(own.join("index")) {
            return Ok(Condition::Repository);
        }
        let prints = |arguments: &[&str]| {
            host.probe(within(git, target).with(arguments))
                .map(|output| output.succeeded() && !output.stdout.is_empty())
        };
        if prints(&["ls-tree", "HEAD"])? {
            return Ok(Condition::NotCheckedOut);
        }
        let is_abandoned = host.list(&target.path)?.len() == 1
            && prints(&["remote"])?
            && !prints(&["for-each-ref", "--count=1", "refs/heads"])?
            && self.references(host, git)?.contains("\trefs/heads/");
        Ok(if is_abandoned { Condition::NothingFetched } else { Condition::Repository })
    }

    /// Why there can be no clone in a folder of this condition.
    fn obstacle(&self, condition: Condition) -> Option<String> {
        match condition {
            Condition::Occupied => Some(format!("{} is neither empty nor a repository", self.target)),
            Condition::NotCheckedOut => Some(format!("the clone in {} has not checked out its files", self.target)),
            _ => None,
        }
    }

    fn plan(&self, participle: &str) -> Plan {
        Plan::new(format_args!("Repository {} in {}", shown(&self.name), self.target), participle)
    }

    /// Adds `clone`, which is `git clone` with its options.
    fn plan_clone(&self, plan: &mut Plan, target: &PathInfo, condition: Condition, clone: Command) -> Result<()> {
        if condition == Condition::NothingFetched {
            plan.add(target.path.below(".git").change(Action::Remove), brine_proto::Map::new());
        }
        make_room(plan, target, &clone)?;
        plan.add(
            self.address(clone, "clone").arg(target.path.as_os_str()),
            map! {"new" => format!("{} => {}", shown(&self.name), self.target)},
        );
        Ok(())
    }
}

/// Makes a missing `target` for the user of `command`, who may not be allowed to.
fn make_room(plan: &mut Plan, target: &PathInfo, command: &Command) -> Result<()> {
    if target.entry.is_none() {
        let (uid, gid) = command.credentials.as_ref().map(|user| (user.uid, user.gid)).unzip();
        let owner = Attributes { uid, gid, mode: None };
        plan.make_parents(target, true, owner)?;
        plan.add(target.path.change(Action::MakeFolder(owner)), brine_proto::Map::new());
    }
    Ok(())
}

arguments! {
    /// Clones a repository once, and after that only keeps it on `branch`.
    struct Cloned {
        origin: Origin,
        /// The branch to have checked out.
        branch: Option<Word>,
    }
}

impl Cloned {
    /// The branch that is checked out. A tag or a remote's branch counts as that while HEAD is at its commit.
    fn current(&self, host: &ReadHandle, git: &Tool) -> Result<String> {
        let current = host.query(git.with(["branch", "--show-current"]))?.trim().to_owned();
        let Some(wanted) = self.branch.as_deref().filter(|_| current.is_empty()) else { return Ok(current) };
        let commit_of = |name: &str| {
            host.probe(git.with(["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")]))
                .map(|found| found.stdout)
        };
        let is_there =
            commit_of(&format!("refs/heads/{wanted}"))?.is_empty() && commit_of(wanted)? == commit_of("HEAD")?;
        Ok(if is_there { wanted.to_owned() } else { current })
    }
}

impl State for Cloned {
    /// With the current branch, if there is a repository.
    type Facts = (Tool, PathInfo, Condition, Option<String>);
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        self.origin.target.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let (git, target) = (self.origin.git(host)?, host.inspect(&self.origin.target)?);
        let condition = self.origin.condition(host, &git, &target)?;
        if let Some(obstacle) = self.origin.obstacle(condition) {
            fail!("{obstacle}");
        }
        if condition == Condition::Repository {
            let current = self.current(host, &within(&git, &target))?;
            return Ok((git, target, condition, Some(current)));
        }
        if self.branch.is_none() && lacks_default_branch(&self.origin.references(host, &git)?) {
            fail!("the default branch of {} does not exist\nhint: name one with `branch`", shown(&self.origin.name));
        }
        Ok((git, target, condition, None))
    }

    fn plan(&self, (git, target, condition, current): Self::Facts) -> Result<Plan> {
        let mut plan = self.origin.plan(if current.is_some() { "switched" } else { "cloned" });
        match (current.as_deref(), self.branch.as_deref()) {
            (None, branch) => {
                self.origin.plan_clone(
                    &mut plan,
                    &target,
                    condition,
                    git.with(["clone"]).option("--branch", branch),
                )?;
            }
            (Some(current), Some(branch)) if current != branch => {
                plan.add(
                    within(&git, &target).with(["checkout", branch, "--"]),
                    map! {"branch" => map! {"old" => current, "new" => branch}},
                );
            }
            _ => {}
        }
        Ok(plan)
    }
}

arguments! {
    /// Makes an empty repository. What the folder already holds is kept.
    struct Present {
        /// The folder.
        name: AbsolutePath,
        /// Make it without a work tree.
        bare: bool = true,
        /// Accept a folder that is not empty for a bare repository.
        force: bool,
        /// A folder of templates.
        template: Option<AbsolutePath>,
        /// Where git keeps its own files.
        separate_git_dir: Option<AbsolutePath>,
        /// Who else may write to it, as for `git init --shared`.
        shared: Option<Word>,
        /// Who runs git, and so owns the files.
        user: Option<Word>,
    }
}

impl State for Present {
    type Facts = Option<(Tool, PathInfo)>;
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let path_info = host.inspect(&self.name)?;
        if is_repository(host, &path_info) {
            return Ok(None);
        }
        if self.bare && !self.force && is_occupied(host, &path_info)? {
            fail!("{} is neither empty nor a repository\nhint: `force` makes one there anyway", self.name);
        }
        Ok(Some((git(host, self.user.as_ref())?, path_info)))
    }

    fn plan(&self, facts: Self::Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Repository {}", self.name), "made");
        if let Some((git, path_info)) = facts {
            let command = git.with(["init"]).arg_if(self.bare, "--bare").option("--template", self.template.as_ref());
            let command = command
                .option("--separate-git-dir", self.separate_git_dir.as_ref())
                .args(self.shared.as_ref().map(|who| format!("--shared={}", who.to_lowercase())));
            make_room(&mut plan, &path_info, &command)?;
            plan.add(command.arg(path_info.path.as_os_str()), map! {"new" => self.name.to_string()});
        }
        Ok(plan)
    }
}
