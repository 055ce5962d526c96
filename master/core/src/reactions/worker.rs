//! The process that renders reaction files. It is confined as one that renders pillar is.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use brine_api::{Context, Registry, Result, templating};
use brine_master_api::runners::Runner;
use brine_proto::{Arguments, Diagnostic, Map, MinionId, Value, map};
use brine_render::Origin;
use brine_render::untrusted::Placeholders;
use brine_tree::{Snapshot, Tree};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::steps::{Action, RUN_FILE, Step, read_steps};
use crate::events::TaggedEvent;
use crate::pillar::render::{self, Sources};
use crate::pillar::{RenderRequest, Setup};
use crate::process::{Daemon, Role};

pub(super) const RENDER_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_LIFE: Duration = Duration::from_secs(300);

pub struct ReactionWorker {
    pub registry: &'static Registry,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub(super) file: String,
    /// The content of a file that is not in the tree.
    pub(super) source: Option<ByteBuf>,
    pub(super) event: TaggedEvent,
    pub(super) snapshot: Snapshot,
}

impl Role for ReactionWorker {
    const NAME: &str = "brine-reactor";
    type Setup = Setup;
    type Order = Task;
    type Question = RenderRequest;
    type Report = Result<Vec<Step>, String>;

    fn prepare(setup: &Setup) -> Result<()> {
        setup.confine(c"brine-reactor")
    }

    fn work(self, setup: Setup, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Task>) {
        let mut last: Option<(Snapshot, Arc<dyn Tree>)> = None;
        while let Ok(task) = orders.recv_timeout(IDLE_LIFE) {
            last.take_if(|(known, _)| *known != task.snapshot);
            let (_, states) = last.get_or_insert_with(|| (task.snapshot, setup.open(task.snapshot, daemon)[0].clone()));
            let sources = Sources { pillar: states.clone(), states: states.clone(), keys: daemon.clone() };
            let mut context = render::context(&setup.settings, self.registry, &MinionId::master(), Map::new(), sources);
            context.host.deadline = Some(Instant::now() + RENDER_TIMEOUT);
            let steps = steps_of(&context, task).map_err(|cause| context.job.secrets.redact(&cause));
            drop(context);
            if daemon.report(steps).is_err() {
                return;
            }
        }
    }
}

/// The environment and the path of a file in the tree.
fn place_in_tree(file: &str) -> Option<(&str, &str)> {
    let address = file.strip_prefix("salt://")?;
    Some(address.split_once("?saltenv=").map_or(("base", address), |(path, saltenv)| (saltenv, path)))
}

fn read(context: &Context, file: &str, source: Option<Vec<u8>>) -> Result<Vec<u8>, String> {
    let Some((saltenv, path)) = place_in_tree(file) else { return Ok(source.unwrap_or_default()) };
    let found = context.job.tree.read(saltenv, path).map_err(|error| error.to_string())?;
    found.ok_or_else(|| format!("it is not in the environment `{saltenv}`"))
}

/// `source` is the content of a file that is not in the tree.
pub fn render_file(
    context: &Context,
    (file, source): (&str, Option<Vec<u8>>),
    variables: &Map,
    trusted: Vec<String>,
) -> Result<(Value, Placeholders), String> {
    render_source(context, file, &read(context, file, source)?, variables, trusted)
}

fn render_source(
    context: &Context,
    file: &str,
    source: &[u8],
    variables: &Map,
    trusted: Vec<String>,
) -> Result<(Value, Placeholders), String> {
    let (saltenv, path) = place_in_tree(file).unwrap_or(("base", file));
    let render = templating::render_context(context).map_err(|error| error.to_string())?;
    let rendered = render.render_untrusted(source, Origin { saltenv, path, sls: "" }, variables, trusted);
    rendered.map_err(|errors| errors.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
}

/// Rendering may be repeated after a crash, and `reactor.show` renders too. So a file that acts runs as a job instead.
fn starts_jobs_itself(source: &[u8]) -> bool {
    let text = String::from_utf8_lossy(source);
    let is_import = |line: &str| ["import ", "from "].iter().any(|word| line.trim_start().starts_with(word));
    text.trim_start_matches('\u{feff}').starts_with("#!py")
        && text.lines().any(|line| {
            is_import(line) && line.contains("salt") && (line.contains("client") || line.contains("runner"))
        })
}

fn check_runner(context: &Context, name: &str) -> Result<(), String> {
    if Runner::named(name).is_some() || name == "salt.cmd" {
        return Ok(());
    }
    let found = brine_extensions::find_runner(context, name).map_err(|error| error.to_string())?;
    found.map_err(|reasons| format!("there is no runner `{name}`{reasons}"))
}

fn steps_of(context: &Context, Task { file, source, event, .. }: Task) -> Result<Vec<Step>, String> {
    let source = read(context, &file, source.map(ByteBuf::into_vec))?;
    let variables = map! {"tag" => event.tag, "data" => event.data};
    if starts_jobs_itself(&source) {
        let arguments = Arguments { positional: vec![file.into()], named: variables };
        let action = Action::Runner { name: RUN_FILE.to_owned(), arguments };
        return Ok(vec![Step { id: "run".to_owned(), action, secrets: Vec::new() }]);
    }
    let (rendered, placeholders) = render_source(context, &file, &source, &variables, event.trusted)?;
    let mut steps = read_steps(&rendered, &placeholders, !event.is_from_minion)?;
    for Step { id, action, secrets } in &mut steps {
        if let Action::Runner { name, .. } = action {
            check_runner(context, name).map_err(|cause| format!("the step `{id}`: {cause}"))?;
        }
        let (Action::Runner { arguments, .. } | Action::Job(brine_master_api::Submission { arguments, .. })) = action;
        *secrets = context.job.secrets.within_call(arguments).into_iter().map(Into::into).collect();
    }
    Ok(steps)
}
