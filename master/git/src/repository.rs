//! Reads a repository with git's plumbing, which runs no hooks and no filters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brine_host::http::Proxy;
use brine_host::process::{Command, Ending, Output};
use brine_host::{Error, Host, HostSettings, Observer, Result, fail};

const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// A listing or a batch of files that is longer than this is refused.
pub(crate) const MAX_OUTPUT_BYTES: usize = 320 << 20;
/// A hook sets these for its own repository, and may be what runs `master diff`.
const NOT_INHERITED: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

struct Unobserved;

impl Observer for Unobserved {}

#[derive(Clone)]
pub struct Repository {
    /// The bare repository, or a checkout's `.git`.
    pub(crate) folder: PathBuf,
    host: Host,
}

/// The commit of each name.
#[derive(Default)]
pub struct References {
    pub branches: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
}

impl Repository {
    /// The folder need not exist yet.
    pub fn at(folder: PathBuf) -> Self {
        let settings =
            HostSettings { data_dir: folder.clone(), max_output_bytes: MAX_OUTPUT_BYTES, proxy: Proxy::default() };
        Self { folder, host: Host::new(settings, Arc::new(Unobserved)) }
    }

    /// The checkout that `path` lies in: its repository, and its top folder.
    pub fn around(path: &Path) -> Option<(Self, PathBuf)> {
        let top = path.canonicalize().ok()?.ancestors().find(|folder| folder.join(".git").exists())?.to_owned();
        Some((Self::at(top.join(".git")), top))
    }

    /// The paths below a folder of a checkout that no commit of it has: what git ignores, and submodules.
    pub fn not_in_commits(folder: &Path) -> Result<Vec<String>> {
        let Some((repository, top)) = Self::around(folder) else { return Ok(Vec::new()) };
        // The checkout's configuration could name a program to ask for changes.
        let command = repository.command(&["core.fsmonitor=false".to_owned()]).arg("--work-tree").arg(top);
        let command = Command { cwd: Some(folder.to_owned()), ..command.args(["ls-files", "-z"]) };
        let ignored =
            repository.run(&command.clone().args(["--others", "--ignored", "--exclude-standard", "--directory"]))?;
        let [ignored, tracked] =
            [ignored, repository.run(&command.arg("--stage"))?].map(|list| String::from_utf8_lossy(&list).into_owned());
        let submodules = tracked.split('\0').filter_map(|line| Some(line.strip_prefix("160000 ")?.split_once('\t')?.1));
        Ok(ignored.split_terminator('\0').chain(submodules).filter_map(brine_tree::normalize).collect())
    }

    pub fn exists(&self) -> bool {
        self.folder.is_file() || self.folder.join("HEAD").is_file()
    }

    /// `settings` are for `-c`.
    pub(crate) fn command(&self, settings: &[String]) -> Command {
        let mut command = Command::new("git").arg("--git-dir").arg(&self.folder).arg("--no-replace-objects");
        command.env.extend(NOT_INHERITED.map(|name| (name.into(), None)));
        (command.timeout, command.umask, command.cwd) = (Some(READ_TIMEOUT), Some(0o077), Some("/".into()));
        command
            .args(settings.iter().flat_map(|setting| ["-c", setting]))
            .env("LC_ALL", "C")
            .env("GIT_TERMINAL_PROMPT", "0")
    }

    /// Runs a command to its end, whatever its exit status.
    pub(crate) fn attempt(&self, command: &Command) -> Result<Output> {
        let output = command.run(&self.host).map_err(|error| Error::new(format!("cannot run git: {error}")))?;
        match (output.ending, command.timeout) {
            (Ending::TimedOut, Some(limit)) => {
                fail!("git did not finish within {}", brine_proto::duration::describe(limit))
            }
            _ if output.truncated => fail!("git's answer is larger than {} MiB", MAX_OUTPUT_BYTES >> 20),
            _ => Ok(output),
        }
    }

    pub(crate) fn run(&self, command: &Command) -> Result<Vec<u8>> {
        let output = self.attempt(command)?;
        if output.succeeded() { Ok(output.stdout) } else { Err(Error::new(complaint(&output))) }
    }

    /// A partial clone would otherwise fetch what it lacks, by whatever means its own configuration names.
    pub(crate) fn read(&self, arguments: &[&str], input: String) -> Result<Vec<u8>> {
        let command = self.command(&["protocol.allow=never".to_owned()]).env("GIT_NO_LAZY_FETCH", "1");
        self.run(&Command { stdin: input.into(), ..command.args(arguments) })
    }

    fn read_text(&self, arguments: &[&str], input: String) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(arguments, input)?).into_owned())
    }

    /// The branches and tags that were fetched. A tag of anything but a commit is left out.
    pub fn references(&self) -> Result<References> {
        let names =
            self.read_text(&["for-each-ref", "--format=%(refname)", "refs/remotes", "refs/tags"], String::new())?;
        let (names, mut references) = (names.lines().collect::<Vec<_>>(), References::default());
        for (name, commit) in names.iter().zip(self.commits(&names)?) {
            let (list, name) = match name.strip_prefix("refs/tags/") {
                Some(tag) => (&mut references.tags, tag),
                None => (&mut references.branches, name.splitn(4, '/').last().unwrap_or_default()),
            };
            list.extend(commit.filter(|_| name != "HEAD").map(|commit| (name.to_owned(), commit)));
        }
        Ok(references)
    }

    /// The commit that each revision names, if any.
    pub fn commits(&self, revisions: &[&str]) -> Result<Vec<Option<String>>> {
        let asked = revisions.iter().map(|revision| format!("{}^{{commit}}", revision.replace(char::is_control, " ")));
        self.objects(asked, "commit")
    }

    /// Whether a commit has the folder.
    pub fn have_folder<'a>(&self, commits: impl IntoIterator<Item = &'a str>, folder: &str) -> Result<Vec<bool>> {
        let names = commits.into_iter().map(|commit| format!("{commit}:{folder}"));
        if folder.is_empty() {
            return Ok(names.map(|_| true).collect());
        }
        Ok(self.objects(names, "tree")?.iter().map(Option::is_some).collect())
    }

    fn objects(&self, names: impl IntoIterator<Item = String>, kind: &str) -> Result<Vec<Option<String>>> {
        let input = names.into_iter().map(|name| name + "\n").collect();
        let answers = self.read_text(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], input)?;
        Ok(answers.lines().map(|answer| Some(answer.strip_suffix(kind)?.trim_end().to_owned())).collect())
    }

    /// Whether the two are copies of one repository: either has a commit that the other has a name for.
    pub fn is_related_to(&self, other: &Self) -> Result<bool> {
        for (one, other) in [(self, other), (other, self)] {
            let tips = one.read_text(&["rev-parse", "--all"], String::new())?;
            if other.commits(&tips.lines().collect::<Vec<_>>())?.iter().any(Option::is_some) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What git said, on one line and without its general advice.
pub(crate) fn complaint(output: &Output) -> String {
    let text = output.stderr_text();
    let is_advice = |line: &&str| {
        ["Please make sure", "and the repository exists", "@@@", "hint:"].iter().any(|start| line.starts_with(start))
    };
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty() && !is_advice(line)).collect();
    match lines.join(" ") {
        nothing if nothing.is_empty() => format!("git ended with the status {}", output.retcode()),
        said => brine_proto::text::one_line(&said, 900),
    }
}
