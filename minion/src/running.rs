//! The jobs that are running on this host, found from the journals and tickets that their processes keep locked.

use std::collections::BTreeMap;
use std::path::Path;

use brine_api::{Error, Result, RunningJob};
use rustix::process::{Pid, kill_process};

use crate::job::KILL_SIGNAL;
use crate::journal::{JournalReader, Journals};
use crate::queue::Ticket;

/// Oldest first, and without the job of this process.
pub(crate) fn jobs(data_dir: &Path) -> Vec<RunningJob> {
    let journals = Journals::new(data_dir);
    let of_workers = journals.active().into_iter().map(|jid| (jid.to_string(), journals.path(&jid)));
    let of_calls = journals.calls().into_iter().map(|jid| (jid.to_string(), journals.call_path(&jid)));
    let running = |(jid, path): (String, std::path::PathBuf)| {
        let reader = JournalReader::open(&path).ok().filter(JournalReader::worker_is_alive)?;
        let header = reader.header.filter(|header| header.worker != std::process::id())?;
        Some((header.worker, RunningJob { jid, function: header.function, pid: header.worker }))
    };
    let by_process: BTreeMap<_, _> =
        Ticket::all(data_dir).chain(of_calls).chain(of_workers).filter_map(running).collect();
    let mut jobs: Vec<RunningJob> = by_process.into_values().collect();
    jobs.sort_by(|first, second| first.jid.cmp(&second.jid));
    jobs
}

/// Ends the job as `master jobs kill` would.
pub(crate) fn kill(job: &RunningJob) -> Result<()> {
    let pid = i32::try_from(job.pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH);
    pid.and_then(|pid| kill_process(pid, KILL_SIGNAL))
        .map_err(|cause| Error::new(format!("cannot kill job {}: {cause}", job.jid)))
}
