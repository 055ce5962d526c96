//! Answers what a minion or an orchestration shares with others, or asks of them.

use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_master_api::{Caller, ErrorKind, Grant, Refusal, Scope, Start, Submission, TargetExpression};
use brine_proto::text::one_line;
use brine_proto::wire::{MAX_MINE_ANSWER_BYTES, PeerCall, Sharing};
use brine_proto::{Map, MinionId, frame, map};
use brine_render::python_regex::{Flags, Regex};

use crate::config::LiveConfig;
use crate::fleet::{Announcements, Mine, Origin};
use crate::jobs::{SubmitOptions, Submitter, delegation};
use crate::runners::Runners;

const LONGEST_PEER_WAIT: Duration = Duration::from_secs(3600);

pub struct Exchange {
    pub(crate) config: LiveConfig,
    pub(crate) mine: Arc<Mine>,
    pub(crate) announcements: Arc<Announcements>,
    pub(crate) submitter: Arc<Submitter>,
    pub(crate) runners: Arc<Runners>,
}

/// A pattern must match the whole text, so that `web1` lets in no `web10`.
fn whole(pattern: &str) -> Result<Regex, Refusal> {
    Regex::new(&format!(r"\A(?:{pattern})\Z"), Flags::default()).map_err(|error| {
        Refusal::invalid(format!("`{pattern}` in `peer` or `peer_run` is no regular expression: {error}"))
    })
}

fn matches(pattern: &str, text: &str) -> bool {
    whole(pattern).is_ok_and(|regex| regex.is_match(text).unwrap_or(false))
}

pub fn validate(config: &MasterConfig) -> Result<(), Refusal> {
    let functions = config.peer.values().flatten().flat_map(|permit| &permit.functions);
    let mut patterns =
        config.peer.keys().chain(config.peer_run.keys()).chain(config.peer_run.values().flatten()).chain(functions);
    patterns.try_for_each(|pattern| whole(pattern).map(drop))
}

impl Exchange {
    pub async fn share(&self, origin: &Origin, sharing: Sharing) -> Result<Map, Refusal> {
        let Self { mine, announcements, .. } = self;
        match sharing {
            Sharing::Lookup { target, kind, names } => {
                return mine.look_up(origin.minion.clone(), TargetExpression { kind, text: target }, names).await;
            }
            Sharing::Peer(call) => return Box::pin(self.call_peers(origin, *call)).await,
            Sharing::Publish { entries, clear } => mine.publish(origin, entries, &[], clear).await,
            Sharing::PublishFor { entries, clear, readers } => mine.publish(origin, entries, &readers, clear).await,
            Sharing::Withdraw { name } => mine.withdraw(origin, name).await,
            Sharing::Event { tag, data, of_state } => announcements.event(origin, tag, data, of_state).await,
            Sharing::Started => announcements.start(origin).await,
            Sharing::Drift(drift) => announcements.drift(origin, drift).await,
        }
        .map(|()| Map::new())
    }

    async fn call_peers(&self, origin: &Origin, call: PeerCall) -> Result<Map, Refusal> {
        let (PeerCall { target, function, arguments, timeout_us }, config) = (call, self.config.get());
        let (minion, name) = (origin.minion.as_str(), format!("minion:{}/publish", origin.minion));
        let refuse = |setting: &str| {
            let message =
                format!("the master's `{setting}` does not let {minion} ask for `{}`", one_line(&function, 60));
            Err(ErrorKind::Forbidden.refuse(message))
        };
        // A job that a reaction has led to stays in its chain.
        let job = origin.jid.as_ref().and_then(|jid| self.submitter.creator.dispatch.job_of(&origin.minion, jid));
        let cause = job.and_then(|job| job.spec.cause.clone()).filter(|cause| !cause.chain().is_empty());
        let options = SubmitOptions { cause, ..SubmitOptions::default() };
        let Some((kind, text)) = target else {
            let mut allowed =
                config.peer_run.iter().filter(|(ids, _)| matches(ids, minion)).flat_map(|(_, names)| names);
            // Through that runner, a minion could speak in the master's name.
            if function == "event.send" || !allowed.any(|pattern| matches(pattern, &function)) {
                return refuse("peer_run");
            }
            delegation::check_delegated(&function, &arguments)?;
            let returned = self.runners.run_with(&Caller::unlimited(&name), &function, arguments, options).await?;
            return Ok(map! {"return" => returned.value});
        };
        let permits = config.peer.iter().filter(|(ids, _)| matches(ids, minion)).flat_map(|(_, permits)| permits);
        let permits = permits.filter(|permit| permit.functions.iter().any(|pattern| matches(pattern, &function)));
        let grants: Vec<_> =
            permits.map(|permit| Grant { functions: vec![function.clone()], target: permit.target.clone() }).collect();
        if grants.is_empty() || function.starts_with("publish.") || function.contains(',') {
            return refuse("peer");
        }
        let caller = Caller { name, scope: Scope::of_grants(grants) };
        let start = Start::Job(Submission::plain(TargetExpression { kind, text }, &function, arguments));
        let key = origin.request.map(|request| frame::to_bytes(&request));
        let accepted = match self.submitter.start_once(&caller, start, key.as_deref(), options).await {
            Err(refusal) if refusal.message.starts_with("no minion matches") => return Ok(Map::new()),
            accepted => accepted?,
        };
        let timeout = Duration::from_micros(timeout_us).min(LONGEST_PEER_WAIT);
        self.returns_within(&accepted.jid, &accepted.minions, timeout).await
    }

    async fn returns_within(
        &self,
        jid: &brine_proto::JobId,
        minions: &[MinionId],
        timeout: Duration,
    ) -> Result<Map, Refusal> {
        let (records, mut returns, mut bytes) = (&self.submitter.jobs.records, Map::new(), 0);
        records.await_end(jid, minions, timeout).await;
        for batch in minions.chunks(64) {
            for (minion, record) in records.read(jid, batch.to_vec()).await? {
                let Some(returned) = record.returned().filter(|_| !record.status.is_active()) else { continue };
                bytes += frame::to_bytes(&returned).len();
                if bytes > MAX_MINE_ANSWER_BYTES {
                    return Err(Refusal::invalid(format!(
                        "the returns of job {jid} are over {} MiB",
                        MAX_MINE_ANSWER_BYTES >> 20
                    )));
                }
                returns.insert(minion.as_str(), returned);
            }
        }
        Ok(returns)
    }
}
