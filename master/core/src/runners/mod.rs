//! The runners: functions that run on the master. [`brine_master_api::runners`] lists them.
//!
//! These run in the daemon. A runner of the tree is Python, and so runs as a job in a process of its own.

mod fleet;
mod jobs;
mod keys;
mod reactor;
mod trees;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use brine_api::{Call, bind};
use brine_master_api::runners::{Effect, RUNNERS, Runner};
use brine_master_api::{Caller, Refusal, Returned, Scope, TargetExpression};
use brine_proto::{Arguments, Map, Value, map, target};
use brine_secrets::Secrets;
use brine_store::tables::audit::AuditWrite;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::webhooks::{WebhookProof, WebhookSender};
use crate::config::LiveConfig;
use crate::database::Database;
use crate::events::{Feed, Tagger};
use crate::fleet::{Announcements, Inventory, KeyAdmin, Mine, Origin};
use crate::jobs::{SubmitOptions, Submitter, delegation};
use crate::pillar::PillarPool;
use crate::reactions::Planner;
use crate::trees::Trees;

pub struct Runners {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) trees: Arc<Trees>,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) key_admin: Arc<KeyAdmin>,
    pub(crate) mine: Arc<Mine>,
    pub(crate) announcements: Arc<Announcements>,
    pub(crate) submitter: Arc<Submitter>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) tagger: Arc<Tagger>,
    pub(crate) planner: Arc<Planner>,
}

/// A runner's return, with the secrets that it holds.
#[derive(Serialize, Deserialize)]
pub struct Unredacted {
    pub returned: Returned,
    /// `None` if it holds nothing of a pillar.
    pub secrets: Option<Vec<ByteBuf>>,
}

impl From<Value> for Unredacted {
    fn from(value: Value) -> Self {
        Returned { value, succeeded: true }.into()
    }
}

impl From<Returned> for Unredacted {
    fn from(returned: Returned) -> Self {
        Self { returned, secrets: None }
    }
}

impl Unredacted {
    pub fn note_secrets(&self, secrets: &Secrets, opts: &Value) {
        if let (Some(declared), Some(data)) = (&self.secrets, self.returned.value.as_map()) {
            declared.iter().for_each(|secret| secrets.add(secret));
            secrets.add_from_pillar(data, opts);
        }
    }
}

fn target_of(call: &Call) -> Result<TargetExpression, Refusal> {
    let everyone = "*".into();
    let (kind, text) =
        target::from_arguments(call.get("tgt").unwrap_or(&everyone), call.get("tgt_type")).map_err(Refusal::invalid)?;
    Ok(TargetExpression { kind, text })
}

fn text(call: &Call, name: &str) -> Result<String, Refusal> {
    call.text(name).map_err(Refusal::invalid)
}

/// The items of a list, or of a text with commas.
fn listed(value: &Value) -> Vec<String> {
    let items = value.one_or_many().iter().map(Value::to_string);
    items.flat_map(|item| item.split(',').map(|part| part.trim().to_owned()).collect::<Vec<_>>()).collect()
}

fn number(call: &Call, name: &str, default: u32) -> Result<u32, Refusal> {
    Ok(call.parsed::<Option<u32>>(name).map_err(Refusal::invalid)?.unwrap_or(default))
}

fn mapping(call: &Call, name: &str) -> Result<Map, Refusal> {
    Ok(call.parsed::<Option<Map>>(name).map_err(Refusal::invalid)?.unwrap_or_default())
}

impl Runners {
    pub async fn run(&self, caller: &Caller, name: &str, arguments: Arguments) -> Result<Returned, Refusal> {
        self.run_with(caller, name, arguments, SubmitOptions::default()).await
    }

    /// `options` go to any job that the runner starts.
    pub(crate) async fn run_with(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Arguments,
        options: SubmitOptions,
    ) -> Result<Returned, Refusal> {
        let caller = &delegation::runner_caller(caller, name, &arguments)?;
        let Some(runner) = Runner::named(name) else {
            let submitted = self.submitter.runner(caller, name, arguments, options).await?;
            return self.await_master(&submitted).await;
        };
        let mut ran = Box::pin(self.run_own(caller, runner, arguments, options)).await?;
        if ran.secrets.is_some() {
            let (secrets, opts) = (Secrets::default(), self.config.get().opts().into());
            secrets.configure(&opts);
            ran.note_secrets(&secrets, &opts);
            secrets.redactor().value(&mut ran.returned.value, brine_secrets::Style::Prose);
        }
        Ok(ran.returned)
    }

    /// A pillar file or a reaction file may be rendered any number of times, so it may only read.
    pub(crate) fn offer_to_templates(self: &Arc<Self>, pool: &PillarPool) {
        let runners = Arc::downgrade(self);
        let _ = pool.call_runner.set(Box::new(move |name, arguments| {
            let found = runners.upgrade().zip(Runner::named(&name));
            Box::pin(async move {
                let Some((runners, runner)) = found else { return Ok(None) };
                let caller =
                    Caller { name: "a template".to_owned(), scope: Scope { read_only: true, ..Scope::EVERYTHING } };
                Ok(Some(runners.run_own(&caller, runner, arguments, SubmitOptions::default()).await?.returned))
            })
        }));
    }

    /// Only settings that hold no credentials are named here.
    fn config_values(&self) -> Value {
        let is_shown = |key: &str| {
            key.starts_with("saltgui_") || ["nodegroups", "reactor", "file_roots", "pillar_roots"].contains(&key)
        };
        Value::Map(self.config.get().opts().into_iter().filter(|(key, _)| key.as_str().is_some_and(is_shown)).collect())
    }

    pub async fn run_own(
        &self,
        caller: &Caller,
        runner: &Runner,
        arguments: Arguments,
        options: SubmitOptions,
    ) -> Result<Unredacted, Refusal> {
        let (name, what) = (runner.name(), format!("run {}", runner.name()));
        let call = &bind(name, runner.parameters, arguments).map_err(Refusal::invalid)?;
        match runner.effect {
            // These show a caller with grants only its own share of each job.
            Effect::Reads if name.starts_with("jobs.") && name != "jobs.active" => Ok(()),
            Effect::Reads => caller.must_see_all(&what),
            Effect::Acts if ["fileserver.update", "git_pillar.update"].contains(&name) => caller.must_be_granted(name),
            Effect::Renders | Effect::Acts => caller.must_be_unlimited(&what),
        }?;
        if runner.effect == Effect::Acts {
            self.database.write(AuditWrite::record(&caller.name, "runner called", name)).await?;
        }
        Ok(match name.split_once('.').unwrap_or_default() {
            ("cache", "clear_pillar") => Value::from(true).into(),
            ("cache", "pillar") | ("pillar", _) => self.pillars(caller, call).await?,
            ("cache", _) | ("mine", "get") => self.cache(caller, call).await?.into(),
            // These render the cloud's files and may run a driver, so they need a process of their own.
            ("cloud", _) => {
                let arguments = Arguments { positional: Vec::new(), named: call.named.clone() };
                let submitted = self.submitter.runner(caller, name, arguments, options).await?;
                let Returned { value, succeeded } = self.await_master(&submitted).await?;
                Returned { value: brine_master_api::machines::by_machine(value), succeeded }.into()
            }
            ("config", _) => self.config_values().into(),
            ("manage", _) => self.manage(caller, call).await?.into(),
            ("fileserver" | "git_pillar", _) => self.file_server(call).await?.into(),
            ("jobs", _) => self.describe_jobs(caller, call).await?.into(),
            ("key", _) => self.keys(caller, call).await?.into(),
            ("reactor", "show") => self.show_reactions(caller, call).await?,
            ("reactor", _) => self.describe_reactor(caller, call).await?.into(),
            ("state", "event") => self.next_events(call).await?.into(),
            ("state", _) => self.orchestrate(caller, call, options).await?.into(),
            ("salt" | "mine", _) => self.execute(caller, call, options).await?.into(),
            ("event", _) => {
                self.announcements
                    .event(&Origin::master(options.parent), text(call, "tag")?, mapping(call, "data")?, false)
                    .await?;
                Value::from(true).into()
            }
            ("test", "sleep") => {
                let seconds = call.parsed::<Option<Duration>>("s_time").map_err(Refusal::invalid)?;
                tokio::time::sleep(seconds.unwrap_or(Duration::from_secs(10))).await;
                Value::from(true).into()
            }
            ("test", _) => Value::from(map! {"args" => call.rest.clone(), "kwargs" => call.named.clone()}).into(),
            _ => {
                let documented =
                    RUNNERS.iter().flat_map(|runner| runner.names.split(' ').map(|name| (name, runner.doc)));
                Value::Map(documented.collect()).into()
            }
        })
    }
}
