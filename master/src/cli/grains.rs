//! `master grains`.

use brine_config::MasterConfig;
use brine_console::{Failure, Format, OutputOptions, print, print_data};
use brine_master_api::local::{Request, Response};
use brine_master_api::{GrainChanges, TargetExpression, views};
use brine_proto::job::Exit;
use brine_proto::target::TargetKind;
use brine_proto::text::{count, one_line};
use brine_proto::{Map, Value, map};
use clap::Subcommand;

use super::client::{Client, unexpected};
use super::keys::confirm;

const LONGEST_VALUE: usize = 200;

#[derive(Subcommand)]
pub(super) enum GrainsCommand {
    /// List how minions' grains differ from those that their pillar is approved under
    List {
        /// A glob on minion ids
        #[arg(default_value = "*")]
        glob: String,
    },
    /// Print the stored grains as JSON, for `master check --grains` and `master diff --grains`
    Export {
        /// A glob on minion ids
        #[arg(default_value = "*")]
        glob: String,
    },
    /// Let minions' changed grains select new secrets
    #[command(after_help = "Example:\n  master grains approve db3")]
    Approve {
        /// A glob on minion ids
        glob: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

fn export(config: &MasterConfig, glob: &str) -> Result<Exit, Failure> {
    let request = Request::Grains(TargetExpression { kind: TargetKind::Glob, text: glob.to_owned() });
    let Response::Grains(minions) = Client::ask(config, &request)? else { return Err(unexpected()) };
    print_data(Format::Json, &minions.into_iter().map(|(id, grains)| (id.to_string(), grains)).collect::<Map>().into());
    Ok(Exit::Success)
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, command: &GrainsCommand) -> Result<Exit, Failure> {
    let (glob, approval) = match command {
        GrainsCommand::Export { glob } => return export(config, glob),
        GrainsCommand::List { glob } => (glob, None),
        GrainsCommand::Approve { glob, yes } => (glob, Some(*yes)),
    };
    let Response::GrainChanges(all) = Client::ask(config, &Request::GrainChanges(glob.clone()))? else {
        return Err(unexpected());
    };
    let text: String = all.iter().map(describe).collect();
    let (data, text) = match approval {
        None => (Value::of(&views::grain_changes(&all)), text),
        Some(yes) => {
            if !all.is_empty() && !yes {
                confirm(&format!("{text}The grains of {} will be approved.", count(all.len(), "minion")))?;
            }
            Client::ask(config, &Request::ApproveGrains(all.iter().map(|it| (it.minion.clone(), it.hash)).collect()))?;
            let ids: Vec<String> = all.iter().map(|changes| changes.minion.to_string()).collect();
            let done = format!("The grains of {} are approved.\n", count(ids.len(), "minion"));
            (map! {"approved" => ids}.into(), if yes { text + &done } else { done })
        }
    };
    match () {
        () if output.format.is_data() => print_data(output.format, &data),
        () if all.is_empty() => print("Every matching minion has the grains that its pillar is approved under.\n"),
        () => print(&text),
    }
    Ok(Exit::Success)
}

fn describe(changes: &GrainChanges) -> String {
    let shown = |value: &Option<Value>| {
        value.as_ref().map_or("(none)".to_owned(), |it| one_line(&it.to_string(), LONGEST_VALUE))
    };
    let mut text = format!("{}{}\n", changes.minion, if changes.is_refused { " (its pillar was refused)" } else { "" });
    for (name, old, new) in &changes.changed {
        text += &format!("  {}: {} -> {}\n", one_line(name, LONGEST_VALUE), shown(old), shown(new));
    }
    for (name, value) in changes.arguments.iter().flatten() {
        text += &format!("  with {name}={}\n", shown(&Some(value.clone())));
    }
    text
}
