//! Carries out a lowstate, and gives its return the shape that Salt's client of that name does.

use std::sync::Arc;
use std::time::Duration;

use brine_core::jobs::SubmitOptions;
use brine_master_api::runners::Runner;
use brine_master_api::{Caller, ErrorKind, JobRef, Returned, Start, Submission};
use brine_proto::job::MinionRecord;
use brine_proto::{Arguments, JobId, Map, MinionId, Value, map};

use super::SaltApi;
use super::lowstate::{Action, Lowstate};
use crate::errors::Answer;
use crate::server::run_to_completion;

const LOOK_INTERVAL: Duration = Duration::from_secs(3600);

impl SaltApi {
    /// `local_batch` gives one item for each minion, and every other client gives one in all.
    pub(super) async fn carry_out(
        self: &Arc<Self>,
        caller: &Caller,
        Lowstate { client, action, full_return }: Lowstate,
    ) -> Answer<Vec<Value>> {
        let returns = match action {
            Action::Job(job) => self.local(caller, client, job, full_return).await?,
            Action::Runner { function, arguments } if client.ends_with("_async") => {
                let (jid, _) = self.start(caller, Start::Runner { function, arguments }).await?;
                map! {"tag" => format!("salt/run/{jid}"), "jid" => jid.as_str()}
            }
            Action::Runner { function, arguments } => {
                let Returned { value, succeeded } = self.runner(caller, &function, arguments).await?;
                if client == "runner" && !full_return {
                    return Ok(vec![value]);
                }
                let jid = JobId::after(None, jiff::Timestamp::now());
                let tag = if client == "wheel" { format!("salt/wheel/{jid}") } else { format!("salt/run/{jid}/ret") };
                let mut data = map! {"fun" => format!("{client}.{function}"), "jid" => jid.as_str(), "tag" => &tag, "user" => &caller.name};
                data.extend(map! {"return" => value, "success" => succeeded});
                map! {"tag" => tag, "data" => data}
            }
        };
        Ok(if client == "local_batch" {
            returns.into_iter().map(|one| Map::from_iter([one]).into()).collect()
        } else {
            vec![returns.into()]
        })
    }

    pub(super) async fn runner(
        self: &Arc<Self>,
        caller: &Caller,
        function: &str,
        arguments: Arguments,
    ) -> Answer<Returned> {
        let (api, caller, name) = (self.clone(), caller.clone(), function.to_owned());
        let mut returned =
            run_to_completion(async move { Ok(api.service.runners.run(&caller, &name, arguments).await?) }).await?;
        if let (Some("key.list_all"), Value::Map(keys)) =
            (Runner::named(function).map(Runner::name), &mut returned.value)
        {
            keys.insert("local", Vec::<Value>::new());
        }
        Ok(returned)
    }

    async fn start(self: &Arc<Self>, caller: &Caller, start: Start) -> Answer<(JobId, Vec<MinionId>)> {
        let (api, caller) = (self.clone(), caller.clone());
        let job = run_to_completion(async move {
            Ok(api.service.submitter.start_once(&caller, start, None, SubmitOptions::default()).await?)
        })
        .await?;
        Ok((job.jid, job.minions))
    }

    /// A target that matches nothing is no error for Salt's clients, and gives an empty mapping.
    async fn local(self: &Arc<Self>, caller: &Caller, client: &str, job: Submission, full_return: bool) -> Answer<Map> {
        let target = job.target.clone();
        let (jid, minions) = match self.start(caller, Start::Job(job)).await {
            Err(problem)
                if problem.kind == Some(ErrorKind::Invalid)
                    && self
                        .service
                        .inventory
                        .minions(caller, Some(target))
                        .await
                        .is_ok_and(|found| found.is_empty()) =>
            {
                return Ok(Map::new());
            }
            started => started?,
        };
        if client == "local_async" {
            return Ok(
                map! {"jid" => jid.as_str(), "minions" => minions.iter().map(MinionId::as_str).collect::<Value>()},
            );
        }
        let (jobs, _kept) = (&self.service.jobs, self.service.jobs.watchers.keep(&jid));
        while !jobs.records.await_end(&jid, &minions, LOOK_INTERVAL).await {}
        let _slot = self.whole_jobs.acquire().await;
        let (spec, minions) = jobs.find(caller, JobRef::Id(jid.clone())).await?;
        let returned = |record: &MinionRecord| match record.return_for_salt(&jid) {
            value if full_return => {
                map! {"ret" => value, "retcode" => record.retcode_for_salt(), "jid" => jid.as_str()}.into()
            }
            value => value,
        };
        Ok(jobs
            .records
            .whole(spec, &minions)
            .await?
            .minions
            .iter()
            .map(|(minion, record)| (minion.as_str(), returned(record)))
            .collect())
    }
}
