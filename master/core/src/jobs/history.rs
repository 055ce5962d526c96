//! Finds what jobs have changed on hosts, in the results that the store keeps.

use std::path::Path;
use std::sync::Arc;

use brine_api::{Reach, Registry};
use brine_master_api::{Caller, ChangeFilter, HostChange, JobChanges, JobFilter, Refusal};
use brine_proto::job::{JobSpec, MinionRecord, StateResult, calls, is_dry};
use brine_proto::{Map, MinionId, Value, glob};
use brine_store::Store;

use super::lookup::Jobs;
use super::records::MINIONS_PER_READ;

const JOBS_PER_READ: u32 = 64;
/// The functions of these modules act on the master or on other jobs, and not on the host.
const NOT_ON_THE_HOST: [&str; 5] = ["event", "mine", "publish", "saltutil", "test"];

pub struct History {
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) registry: &'static Registry,
}

fn is_within(pattern: &str, path: &str) -> bool {
    let pattern = Some(pattern.trim_end_matches('/')).filter(|pattern| !pattern.is_empty()).unwrap_or("/");
    path.starts_with('/')
        && Path::new(path).ancestors().filter_map(Path::to_str).any(|path| glob::matches(pattern, path))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "'\"<>;=".contains(c))
}

/// Whether a function that was given `text` may have changed the path. Removing a folder changes each path in it.
fn concerns(pattern: &str, function: &str, text: &str) -> bool {
    let removes = ["file.absent", "file.remove", "file.rmdir"].contains(&function);
    is_within(pattern, text)
        || words(text).any(|word| is_within(pattern, word))
        || (removes && text.starts_with('/') && Path::new(pattern).starts_with(text))
}

/// A state of a folder lists its files among its changes, as keys or as values.
fn names_path(pattern: &str, value: &Value) -> bool {
    match value {
        Value::Map(entries) => entries.keys().chain(entries.values()).any(|value| names_path(pattern, value)),
        Value::List(items) => items.iter().any(|item| names_path(pattern, item)),
        scalar => scalar.as_str().is_some_and(|text| !text.contains('\n') && is_within(pattern, text)),
    }
}

fn is_wanted(filter: &ChangeFilter, state: &StateResult) -> bool {
    let has_path = |path: &String| {
        concerns(path, &state.full_function(), &state.name)
            || names_path(path, &state.changes.clone().unwrap_or_default().into())
    };
    let is_named = |pattern: &String| {
        [&state.id, &state.sls, &state.full_function()].iter().any(|name| glob::matches(pattern, name))
    };
    state.result.is_some()
        && state.has_changes()
        && filter.path.iter().all(has_path)
        && filter.state.iter().all(is_named)
}

impl History {
    /// The newest job comes first. A job's changes are never split by the limit.
    pub async fn changes(&self, caller: &Caller, filter: ChangeFilter) -> Result<Vec<JobChanges>, Refusal> {
        let access = &self.jobs.access;
        let mut within = None;
        if let Some(target) = &filter.target {
            // A host whose key has been deleted still has a history.
            let mut seen = self.jobs.database.read(Store::all_targets).await?;
            seen.extend(access.keys.accepted());
            seen.sort();
            seen.dedup();
            let reach = access.reach(caller, &seen).await?;
            seen.retain(|minion| reach.sees(minion));
            let matched = access.search(caller, target, seen).await?;
            if matched.is_empty() {
                return Err(Refusal::invalid(format!("no minion matches `{}`", target.shown())));
            }
            within = Some(matched);
        }
        let (user, before) = (filter.user.clone(), filter.before.clone());
        let mut search = JobFilter {
            within,
            user,
            before,
            since_us: filter.since_us,
            may_have_changed: true,
            limit: JOBS_PER_READ,
            ..JobFilter::default()
        };
        let (mut found, mut count) = (Vec::new(), 0);
        loop {
            let jobs = self.jobs.list(caller, search.clone()).await?;
            let Some(last) = jobs.last() else { return Ok(found) };
            search.before = Some(last.spec.jid.clone());
            for spec in jobs.into_iter().map(|job| job.spec).filter(|spec| !spec.is_orchestration()) {
                let changes = self.changes_of(caller, &spec, search.within.as_deref(), &filter).await?;
                count += changes.len();
                found.extend((!changes.is_empty()).then_some(JobChanges { spec, changes }));
                if count >= filter.limit as usize {
                    return Ok(found);
                }
            }
        }
    }

    /// Whether the job calls a function that acts on the host, and that the filter does not rule out.
    fn has_acting_function(&self, spec: &JobSpec, filter: &ChangeFilter) -> bool {
        calls(&spec.function, &spec.arguments).iter().any(|(name, arguments)| {
            let module = name.split('.').next().unwrap_or_default();
            let acts = self.registry.function(name).map_or(module != "state", |function| function.reach == Reach::Acts);
            let texts = || arguments.positional.iter().chain(arguments.named.values()).filter_map(Value::as_str);
            // The files of `salt-cp` are named relative to its destination.
            let files = arguments.positional.first().and_then(Value::as_map).filter(|_| *name == "cp.recv");
            let copied =
                || files.into_iter().flat_map(Map::keys).zip(std::iter::repeat(texts().next().unwrap_or_default()));
            let has_path = |path: &String| {
                texts().any(|text| concerns(path, name, text))
                    || copied()
                        .any(|(file, folder)| is_within(path, &format!("{}/{file}", folder.trim_end_matches('/'))))
            };
            acts && !NOT_ON_THE_HOST.contains(&module)
                && !is_dry(name, arguments)
                && filter.state.iter().all(|pattern| glob::matches(pattern, name))
                && filter.path.iter().all(has_path)
        })
    }

    async fn changes_of(
        &self,
        caller: &Caller,
        spec: &JobSpec,
        within: Option<&[MinionId]>,
        filter: &ChangeFilter,
    ) -> Result<Vec<HostChange>, Refusal> {
        let (acts, applies) = (self.has_acting_function(spec, filter), spec.applies_states());
        if !acts && !applies {
            return Ok(Vec::new());
        }
        let jid = spec.jid.clone();
        let mut minions = self.jobs.database.read(move |store| store.started_on(&jid, !acts)).await?;
        minions.retain(|minion| within.is_none_or(|within| within.binary_search(minion).is_ok()));
        let reach = self.jobs.access.reach(caller, &minions).await?;
        minions.retain(|minion| reach.covers(&spec.function, minion));
        let mut changes = Vec::new();
        for batch in minions.chunks(MINIONS_PER_READ) {
            for (minion, MinionRecord { mut states, transit, status, .. }) in
                self.jobs.records.read(&spec.jid, batch.to_vec()).await?
            {
                let received_us = spec.created_us.saturating_add_unsigned(transit.delivery_us);
                states.retain(|state| applies && is_wanted(filter, state));
                for state in states.into_iter().map(Some).chain(acts.then_some(None)) {
                    let at_us =
                        received_us.saturating_add_unsigned(state.as_ref().map_or(0, |state| state.timing.ended_us()));
                    let has_failed = state.as_ref().map_or(status.is_failure(), StateResult::has_failed);
                    changes.push(HostChange { minion: minion.clone(), at_us, has_failed, state });
                }
            }
        }
        changes.sort_by_key(|change| std::cmp::Reverse(change.at_us));
        Ok(changes)
    }
}
