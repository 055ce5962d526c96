//! `master key`.

use std::fmt::Write;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, note, print, print_data, print_view};
use brine_core::fleet::master_key;
use brine_master_api::local::{Request, Response};
use brine_master_api::{KeyInfo, views};
use brine_pki::KeyState;
use brine_proto::job::Exit;
use brine_proto::text::count;
use brine_proto::{glob, map};
use clap::{Args, Subcommand};

use super::client::{Client, unexpected};
use crate::refusals::startup_failure;

#[derive(Subcommand)]
pub(super) enum KeyCommand {
    /// List the minions' keys by state
    List,
    /// Let minions with pending keys in
    #[command(after_help = "Example:\n  master key accept 'web*'")]
    Accept {
        #[command(flatten)]
        selection: Selection,
        /// Also accept keys that were rejected
        #[arg(long)]
        include_rejected: bool,
    },
    /// Refuse keys, and cut their connections
    Reject {
        #[command(flatten)]
        selection: Selection,
        /// Let a glob with wildcards take accepted keys too
        #[arg(long)]
        include_accepted: bool,
    },
    /// Forget keys, and cut their connections; a minion that still runs will offer its key again
    Delete {
        #[command(flatten)]
        selection: Selection,
        /// Only the denied keys, which were offered for an id that already had one
        #[arg(long)]
        denied: bool,
    },
    /// Print a token with which new minions can join
    Token(super::join_tokens::TokenArguments),
    /// Replace the master's key, or those of minions; nothing has to be enrolled again
    #[command(after_help = "Examples:\n  master key rotate\n  master key rotate 'web*'")]
    Rotate {
        /// A glob on minion ids; without it, the master's own key
        glob: Option<String>,
        /// Accepted as by the other commands; this one never asks
        #[arg(short, long, hide = true)]
        yes: bool,
    },
    /// Print the master's fingerprint, for `master_finger`; or those of minions' keys
    Fingerprint {
        /// A glob on minion ids
        glob: Option<String>,
    },
}

#[derive(Args)]
pub(super) struct Selection {
    /// A glob on minion ids
    glob: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, command: KeyCommand) -> Result<Exit, Failure> {
    use KeyState::{Accepted, Denied, Pending, Rejected};
    match command {
        KeyCommand::List => list(output, &matching(config, "*")?),
        KeyCommand::Accept { selection, include_rejected } => {
            let from: &[KeyState] = if include_rejected { &[Pending, Rejected] } else { &[Pending] };
            change(config, output, &selection, from, Some(Accepted))?;
        }
        KeyCommand::Reject { selection, include_accepted } => {
            // `reject '*'` is how strangers are cleared away, and must not cut off the fleet.
            let all = include_accepted || !glob::is_pattern(&selection.glob);
            change(config, output, &selection, if all { &[Pending, Accepted] } else { &[Pending] }, Some(Rejected))?;
        }
        KeyCommand::Delete { selection, denied } => {
            change(config, output, &selection, if denied { &[Denied] } else { &KeyState::ALL }, None)?;
        }
        KeyCommand::Token(arguments) => super::join_tokens::execute(config, output, arguments)?,
        KeyCommand::Rotate { glob, .. } => rotate(config, output, glob)?,
        KeyCommand::Fingerprint { glob: None } => {
            print_fingerprint(output, &master_key::load(config).map_err(startup_failure)?.fingerprint().to_string());
        }
        KeyCommand::Fingerprint { glob: Some(glob) } => fingerprints(output, &glob, &matching(config, &glob)?)?,
    }
    Ok(Exit::Success)
}

fn print_fingerprint(output: &OutputOptions, fingerprint: &str) {
    if output.format.is_data() {
        print_data(output.format, &map! {"fingerprint" => fingerprint}.into());
    } else {
        print(&format!("{fingerprint}\n"));
    }
}

fn rotate(config: &MasterConfig, output: &OutputOptions, glob: Option<String>) -> Result<(), Failure> {
    match Client::ask(config, &glob.map_or(Request::RotateMasterKey, Request::RotateKeys))? {
        Response::Fingerprint(fingerprint) => {
            note("The master has a new key. Minions follow it by themselves, offline ones when they return.");
            print_fingerprint(output, &fingerprint);
        }
        Response::Rotating(ids) if output.format.is_data() => {
            print_data(
                output.format,
                &map! {"rotating" => ids.iter().map(ToString::to_string).collect::<Vec<_>>()}.into(),
            );
        }
        Response::Rotating(ids) => {
            print(&format!(
                "{} will make a new key now, or on connecting. `master audit` shows each.\n",
                count(ids.len(), "minion")
            ));
        }
        _ => return Err(unexpected()),
    }
    Ok(())
}

pub(super) fn matching(config: &MasterConfig, pattern: &str) -> Result<Vec<KeyInfo>, Failure> {
    let Response::Keys(mut keys) = Client::ask(config, &Request::Keys)? else { return Err(unexpected()) };
    keys.retain(|key| glob::matches(pattern, key.id.as_str()));
    Ok(keys)
}

fn list(output: &OutputOptions, keys: &[KeyInfo]) {
    let ids = |state| keys.iter().filter(move |key| key.state == state).map(|key| key.id.as_str());
    if output.format.is_data() {
        return print_view(output.format, &views::Keys::from(keys));
    }
    let mut text = String::new();
    for state in KeyState::ALL {
        let (initial, rest) = state.name().split_at(1);
        let _ = writeln!(text, "{}{rest} keys:", initial.to_uppercase());
        text.extend(ids(state).flat_map(|id| ["  ", id, "\n"]));
    }
    print(&text);
}

fn describe(keys: &[KeyInfo]) -> String {
    let line = |key: &KeyInfo| format!("{}  {:8}  {}", key.fingerprint(), key.state.name(), key.id);
    keys.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn fingerprints(output: &OutputOptions, glob: &str, keys: &[KeyInfo]) -> Result<(), Failure> {
    if keys.is_empty() {
        return Err(Failure::usage(format!("no key matches `{glob}`")));
    }
    if output.format.is_data() {
        print_view(output.format, &keys.iter().map(views::Key::from).collect::<Vec<_>>());
    } else {
        print(&(describe(keys) + "\n"));
    }
    Ok(())
}

pub(super) fn confirm(plan: &str) -> Result<(), Failure> {
    note(&format!("{plan} Go on? [y/N]"));
    let answer = super::deadline::read_line().unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::usage("nothing was changed\nhint: -y skips the question")),
    }
}

fn change(
    config: &MasterConfig,
    output: &OutputOptions,
    selection: &Selection,
    from: &[KeyState],
    to: Option<KeyState>,
) -> Result<(), Failure> {
    let done = to.map_or("deleted", KeyState::name);
    let (keys, others): (Vec<_>, Vec<_>) =
        matching(config, &selection.glob)?.into_iter().partition(|key| from.contains(&key.state));
    // Asking again for what is already so is no mistake.
    if keys.is_empty() && !others.iter().any(|key| Some(key.state) == to) {
        let found =
            if others.is_empty() { String::new() } else { format!("; it matches only these:\n{}", describe(&others)) };
        let spared = to == Some(KeyState::Rejected) && others.iter().any(|key| key.state == KeyState::Accepted);
        let hint = if spared { "\nhint: --include-accepted takes accepted keys too" } else { "" };
        return Err(Failure::usage(format!("`{}` matches no key that can be {done}{found}{hint}", selection.glob)));
    }
    if !keys.is_empty() && !selection.yes {
        confirm(&format!("{}\n{} will be {done}.", describe(&keys), count(keys.len(), "key")))?;
    }
    let ids: Vec<String> = keys.iter().map(|key| key.id.to_string()).collect();
    let lines: Vec<_> =
        keys.iter().map(|key| format!("The {} key of {} is {done}.\n", key.state.name(), key.id)).collect();
    Client::ask(config, &Request::SetKeys { keys, state: to })?;
    if output.format.is_data() {
        print_data(output.format, &map! {done => ids}.into());
    } else if ids.is_empty() {
        print(&format!("The matching keys are {done} already.\n"));
    } else {
        print(&lines.concat());
    }
    Ok(())
}
