//! `salt-key`.

use brine_config::MasterConfig;
use brine_console::salt::{Outputter, SaltOptions, VERSION};
use brine_console::{Failure, print};
use brine_core::fleet::master_key;
use brine_master_api::KeyInfo;
use brine_master_api::local::Request;
use brine_pki::KeyState::{self, Accepted, Denied, Pending, Rejected};
use brine_proto::job::Exit;
use brine_proto::{Map, Value, glob, map};
use clap::{ArgGroup, Parser};

use crate::cli::client::Client;
use crate::refusals::startup_failure;

/// Each state with Salt's name for it, its heading, and the words that `-l` takes for it, in the order of Salt's JSON.
const STATES: [(KeyState, &str, &str, &[&str]); 4] = [
    (Pending, "minions_pre", "Unaccepted", &["pre", "un"]),
    (Rejected, "minions_rejected", "Rejected", &["rej"]),
    (Accepted, "minions", "Accepted", &["acc"]),
    (Denied, "minions_denied", "Denied", &["den"]),
];
const LOCAL: &str = "local";
const MASTER_KEY: &str = "master.pub";

/// Brine's `master key`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = "salt-key", version = VERSION, args_override_self = true, infer_long_args = true)]
#[command(mut_arg("log_level", |flag| flag.short(None)), group(ArgGroup::new("action")))]
pub(super) struct SaltKey {
    /// List the keys in one state: accepted, unaccepted, rejected, denied or all
    #[arg(short, long, group = "action", value_name = "STATE")]
    list: Option<String>,
    #[arg(short = 'L', long = "list-all", group = "action")]
    _list_all: bool,
    #[arg(short, long, group = "action", value_name = "GLOB")]
    accept: Option<String>,
    #[arg(short = 'A', long, group = "action")]
    accept_all: bool,
    #[arg(short, long, group = "action", value_name = "GLOB")]
    reject: Option<String>,
    #[arg(short = 'R', long, group = "action")]
    reject_all: bool,
    #[arg(short, long, group = "action", value_name = "GLOB")]
    delete: Option<String>,
    #[arg(short = 'D', long, group = "action")]
    delete_all: bool,
    #[arg(short, long, group = "action", value_name = "GLOB")]
    finger: Option<String>,
    #[arg(short = 'F', long, group = "action")]
    finger_all: bool,
    /// Both of the next two
    #[arg(long)]
    include_all: bool,
    /// Also accept rejected keys
    #[arg(long)]
    include_rejected: bool,
    /// Also reject accepted keys
    #[arg(long)]
    include_accepted: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Print nothing
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    options: SaltOptions,
}

/// What `describe` makes of the keys in each state that has any.
fn by_state(keys: &[KeyInfo], describe: fn(&[&KeyInfo]) -> Value) -> Map {
    let groups = STATES
        .iter()
        .map(|(state, name, ..)| (*name, keys.iter().filter(|key| key.state == *state).collect::<Vec<_>>()));
    groups.filter(|(_, keys)| !keys.is_empty()).map(|(name, keys)| (name, describe(&keys))).collect()
}

fn ids(keys: &[&KeyInfo]) -> Value {
    keys.iter().map(|key| key.id.as_str()).collect()
}

/// `patterns` has globs with commas between them.
fn is_matched(patterns: &str, name: &str) -> bool {
    patterns.split(',').any(|pattern| glob::matches(pattern, name))
}

impl SaltKey {
    pub(super) fn execute(self) -> Result<Exit, Failure> {
        let (config, _) = super::begin(&self.options)?;
        let chosen = |glob: &Option<String>, all: bool| glob.clone().or(all.then(|| "*".to_owned()));
        let also = |state, flag: bool| {
            [Pending].into_iter().chain((flag || self.include_all).then_some(state)).collect::<Vec<_>>()
        };
        if let Some(glob) = chosen(&self.accept, self.accept_all) {
            self.change(&config, &glob, &also(Rejected, self.include_rejected), Some(Accepted))
        } else if let Some(glob) = chosen(&self.reject, self.reject_all) {
            self.change(&config, &glob, &also(Accepted, self.include_accepted), Some(Rejected))
        } else if let Some(glob) = chosen(&self.delete, self.delete_all) {
            self.change(&config, &glob, &KeyState::ALL, None)
        } else if let Some(glob) = chosen(&self.finger, self.finger_all) {
            self.fingerprints(&config, &glob)
        } else {
            self.list(&config, self.list.as_deref().unwrap_or("all"))
        }
    }

    fn say(&self, text: &str) {
        if !self.quiet {
            print(text);
        }
    }

    fn show(&self, mut groups: Map) {
        if self.options.output.out.is_some_and(|out| out != Outputter::Key) {
            return if self.quiet {
            } else {
                self.options.output.print(&groups.into(), Outputter::Key)
            };
        }
        groups.entries_mut().sort_by_cached_key(|name, _| name.to_string());
        for (name, keys) in &groups {
            let heading =
                STATES.iter().find(|(_, known, ..)| name.as_str() == Some(known)).map_or("Local", |state| state.2);
            let lines: Vec<String> = match keys.as_map() {
                Some(fingerprints) => {
                    fingerprints.iter().map(|(id, fingerprint)| format!("{id}:  {fingerprint}\n")).collect()
                }
                None => keys.one_or_many().iter().map(|id| format!("{id}\n")).collect(),
            };
            self.say(&format!("{heading} Keys:\n{}", lines.concat()));
        }
    }

    fn list(&self, config: &MasterConfig, word: &str) -> Result<Exit, Failure> {
        let mut found = by_state(&crate::cli::keys::matching(config, "*")?, ids);
        let meant =
            STATES.iter().filter(|(.., starts)| word == "all" || starts.iter().any(|start| word.starts_with(start)));
        let listed: Map =
            meant.map(|(_, name, ..)| (*name, found.remove(name).unwrap_or(Value::List(Vec::new())))).collect();
        if listed.is_empty() {
            return Err(Failure::usage("-l takes accepted, unaccepted, rejected, denied or all"));
        }
        self.show(listed);
        Ok(Exit::Success)
    }

    fn fingerprints(&self, config: &MasterConfig, patterns: &str) -> Result<Exit, Failure> {
        let mut keys = crate::cli::keys::matching(config, "*")?;
        keys.retain(|key| is_matched(patterns, key.id.as_str()));
        let mut found =
            by_state(&keys, |keys| Value::Map(keys.iter().map(|key| (key.id.as_str(), key.fingerprint())).collect()));
        if self.finger_all || patterns == MASTER_KEY {
            let key = brine_setup::with_files_of_service(&config.data_dir, || master_key::load(config))
                .map_err(startup_failure)?;
            found.insert(LOCAL, map! {MASTER_KEY => key.fingerprint().to_string()});
        }
        if found.is_empty() {
            return Err(Failure::usage(format!("no key matches `{patterns}`")));
        }
        self.show(found);
        Ok(Exit::Success)
    }

    fn change(
        &self,
        config: &MasterConfig,
        patterns: &str,
        from: &[KeyState],
        to: Option<KeyState>,
    ) -> Result<Exit, Failure> {
        let mut keys = crate::cli::keys::matching(config, "*")?;
        keys.retain(|key| is_matched(patterns, key.id.as_str()));
        // Asking again for what is already so is no mistake, and nor is asking for all when there are none.
        let is_fine = patterns == "*" || keys.iter().any(|key| Some(key.state) == to);
        keys.retain(|key| from.contains(&key.state));
        if keys.is_empty() {
            self.say(&format!("The key glob '{patterns}' does not match any unaccepted keys.\n"));
            return Ok(if is_fine { Exit::Success } else { Exit::Usage });
        }
        let done = to.map_or("deleted", KeyState::name);
        self.say(&format!("The following keys are going to be {done}:\n"));
        self.show(by_state(&keys, ids));
        if !self.yes {
            print(if to.is_some() { "Proceed? [n/Y] " } else { "Proceed? [N/y] " });
            // The end of the input is an empty text, and Enter alone is a line end.
            let answer = crate::cli::deadline::read_line().unwrap_or_default();
            if !(answer.trim().to_lowercase().starts_with('y') || (answer == "\n" && to.is_some())) {
                return Err(Failure::usage("nothing was changed\nhint: -y skips the question"));
            }
        }
        let lines: Vec<_> = keys.iter().map(|key| format!("Key for minion {} {done}.\n", key.id)).collect();
        Client::ask(config, &Request::SetKeys { keys, state: to })?;
        self.say(&lines.concat());
        Ok(Exit::Success)
    }
}
