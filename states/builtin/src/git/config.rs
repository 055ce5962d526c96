use brine_api::arguments::{AbsolutePath, Fields, Word};
use brine_api::{Call, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::program::Tool;
use brine_proto::{Map, Value, map};

use super::{INERT, git, within};

arguments! {
    struct Scope {
        /// The repository.
        repo: Option<AbsolutePath>,
        /// Mean the user's own configuration instead.
        global: bool,
        /// Who runs git.
        user: Option<Word>,
    }
}

/// `git config` for the scope, and the keys and values that it has.
type Facts = (Tool, Vec<(String, String)>);

impl Scope {
    fn resources(&self) -> Vec<Resource> {
        self.repo.as_ref().map_or_else(|| vec![Resource::Named("git's configuration".into())], AbsolutePath::resources)
    }

    fn check(&self, host: &ReadHandle, query: &[&str]) -> Result<Facts> {
        let git = git(host, self.user.as_ref())?;
        let config = match &self.repo {
            _ if self.global => git.map(|command| command.args(["config", "--global"])),
            Some(repo) => {
                let path_info = host.inspect(repo)?;
                path_info.existing()?;
                within(&git, &path_info).map(|command| command.args(["config", "--local"]))
            }
            None => fail!("one of `repo` and `global` must be given"),
        };
        let output = host.probe(config.with(["--null"]).args(query))?;
        if !output.succeeded() && !output.stderr.is_empty() {
            fail!("cannot read git's configuration: {}", output.stderr_text().trim());
        }
        let text = output.stdout_text();
        let pair = |entry: &str| {
            if query[0] == "--get-all" {
                (String::new(), entry.into())
            } else {
                entry.split_once('\n').map_or((entry.into(), String::new()), |(key, value)| (key.into(), value.into()))
            }
        };
        Ok((config, text.split_terminator('\0').map(pair).collect()))
    }
}

/// The arguments of a function's call, under the names that the states give them.
pub(super) fn state_arguments(call: &Call) -> Result<Map> {
    if call.parsed::<Option<AbsolutePath>>("cwd")?.is_none() && !call.parsed::<bool>("global")? {
        fail!("`{}` needs `cwd` or `global=True`", call.function);
    }
    Ok(call.renamed(&[("key", "name"), ("cwd", "repo")]))
}

/// The values of the `key` that a function's call names.
pub(super) fn values(host: &ReadHandle, call: &Call) -> Result<Vec<String>> {
    let scope = Scope::from_named(call.function, &state_arguments(call)?)?;
    let (_, found) = scope.check(host, &["--get-all", &call.parsed::<Word>("key")?])?;
    Ok(found.into_iter().map(|(_, value)| value).collect())
}

arguments! {
    /// Sets a key of git's configuration.
    pub(super) struct Set {
        /// The key.
        name: Word,
        /// Its value.
        value: Option<String>,
        /// Its values, for a key that has several.
        multivar: Vec<String>,
        scope: Scope,
    }
}

impl State for Set {
    type Facts = Facts;
    const INERT: &[&str] = INERT;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.value.is_some() != self.multivar.is_empty() {
            fail!("one of `value` and `multivar` must be given");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        self.scope.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        self.scope.check(host, &["--get-all", &self.name])
    }

    fn plan(&self, (config, found): Facts) -> Result<Plan> {
        let (old, new): (Vec<_>, Vec<_>) =
            (found.iter().map(|(_, value)| value).collect(), self.value.iter().chain(&self.multivar).collect());
        let mut plan = Plan::new(format_args!("Git's {}", self.name), "set");
        for (index, value) in new.iter().enumerate().filter(|_| old != new) {
            let changes = if index == 0 {
                map! {&*self.name => map! {"old" => old.clone(), "new" => new.clone()}}
            } else {
                Map::new()
            };
            plan.add(
                config.with([if index == 0 { "--replace-all" } else { "--add" }, "--", &self.name, value]),
                changes,
            );
        }
        Ok(plan)
    }
}

arguments! {
    /// Removes keys from git's configuration.
    pub(super) struct Unset {
        /// A regular expression for the whole key.
        name: Word,
        /// Remove only the values that match.
        value_regex: Option<String>,
        /// Allow removing several values of one key.
        all: bool,
        scope: Scope,
    }
}

impl State for Unset {
    type Facts = Facts;
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        self.scope.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let whole = format!("^{}$", self.name.trim_start_matches('^').trim_end_matches('$'));
        self.scope.check(
            host,
            &["--get-regexp", "--", &whole].into_iter().chain(self.value_regex.as_deref()).collect::<Vec<_>>(),
        )
    }

    fn plan(&self, (config, mut found): Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Git's {}", self.name), "removed");
        found.sort();
        for values in found.chunk_by(|ours, theirs| ours.0 == theirs.0) {
            let key = &values[0].0;
            if values.len() > 1 && !self.all {
                fail!("{key} has several values\nhint: `all` removes them all");
            }
            let changes = map! {key => values.iter().map(|(_, value)| value).collect::<Value>()};
            plan.add(config.with(["--unset-all", "--", key]).args(&self.value_regex), changes);
        }
        Ok(plan)
    }
}
