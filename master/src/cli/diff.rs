//! `master diff`.

use brine_config::MasterConfig;
use brine_console::{Color, Failure, OutputOptions, print, print_view};
use brine_core::diff::{Differ, Groups, MinionDiff};
use brine_core::process::RenderSettings;
use brine_core::trees::{LocalTrees, SideName};
use brine_proto::job::Exit;
use clap::{ArgGroup, Args};

use super::offline::{OfflineFlags, for_each_minion};
use crate::refusals::startup_failure;
use crate::registry::REGISTRY;

const EXAMPLES: &str = "\
Examples:
  master diff --from base --to dev             two environments
  master diff 'web*' --to git:feature          as if that branch were served as base
  master diff --to ~/salt                      a folder or a checkout, with what is not committed
  master diff --grains fleet.json --file-root salt --pillar-root pillar --from origin/main --to . --markdown

A side is an environment, a folder, or a git revision. Write git:NAME for a branch that is also an environment.
It exits 0 unless the new side does not compile or a state would now fail.";

#[derive(Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("new").args(["to", "to_pillar"]).required(true).multiple(true)))]
pub(super) struct DiffArguments {
    /// The old version
    #[arg(long, value_name = "SIDE", default_value = "base")]
    from: String,

    /// The new version
    #[arg(long, value_name = "SIDE")]
    to: Option<String>,

    /// Take the old version's pillar from here instead
    #[arg(long, value_name = "SIDE")]
    from_pillar: Option<String>,

    /// Take the new version's pillar from here instead
    #[arg(long, value_name = "SIDE")]
    to_pillar: Option<String>,

    /// Write Markdown, for a pull request
    #[arg(long)]
    markdown: bool,

    #[command(flatten)]
    offline: OfflineFlags,
}

pub(super) fn run(mut config: MasterConfig, output: &OutputOptions, arguments: DiffArguments) -> Result<Exit, Failure> {
    let DiffArguments { from, to, from_pillar, to_pillar, markdown, offline } = arguments;
    offline.replace_roots(&mut config)?;
    let minions = offline.minions(&config)?;
    let to = SideName { tree: to.unwrap_or_else(|| from.clone()), pillar: to_pillar };
    let trees = LocalTrees::take(&config).map_err(startup_failure)?;
    let sides = trees.sides(&config, &[SideName { tree: from, pillar: from_pillar }, to]).map_err(startup_failure)?;
    let labels = sides.each_ref().map(|side| side.label.clone());
    let sides = sides.map(|side| {
        let opened = trees.open(side.snapshot);
        (side, opened)
    });
    let differ = Differ::new(
        RenderSettings::of(&config),
        &REGISTRY,
        sides,
        &offline.keys(&config),
        offline.assumed_salt(&config),
    );
    let mut groups = Groups::default();
    for_each_minion(
        minions,
        move |id, grains| grains.map_or_else(MinionDiff::without_grains, |grains| differ.diff(id, &grains)),
        |id, diff| groups.add(&id, diff),
    )?;
    let diff = groups.finish(labels, trees.warnings.clone());
    if markdown {
        print(&diff.markdown());
    } else if output.format.is_data() {
        print_view(output.format, &diff);
    } else {
        print(&diff.text(|line| match line.chars().next() {
            Some('+') => output.paint().apply(Color::Green, line),
            Some('-') => output.paint().apply(Color::Red, line),
            Some('!') => output.paint().apply(Color::Yellow, line),
            _ => line.to_owned(),
        }));
    }
    Ok(if diff.count_errors() == 0 { Exit::Success } else { Exit::Failure })
}
