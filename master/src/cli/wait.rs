//! Waits for a job and prints each minion as it ends. The job is the master's: nothing here can affect it.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, ReturnPrinter, note, warn};
use brine_master_api::local::{Request, Response};
use brine_master_api::{JobRef, WatchOptions};
use brine_proto::job::{Exit, Status};
use brine_proto::text::count;
use brine_proto::{JobId, duration};
use clap::Args;
use parking_lot::Mutex;
use signal_hook::consts::SIGINT;

use super::client::{Client, ClientError, unexpected};
use super::deadline;
use super::progress::LiveView;

/// How long a master that has gone away is waited for.
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);
/// How long after Ctrl-C the master may take to say where the minions stand.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(super) struct WaitFlags {
    /// Show command output as it comes, on standard error
    #[arg(long)]
    follow: bool,

    /// Explain afterwards where the time went
    #[arg(long)]
    profile: bool,

    /// Print a dry run minion by minion, instead of once for all that would change alike
    #[arg(long)]
    ungrouped: bool,

    /// Print nothing until all minions have ended, and then print them in the order of their ids
    #[arg(short = 's', long = "static")]
    is_static: bool,

    /// End with the counts of the minions that returned, did not return and failed
    #[arg(long)]
    summary: bool,

    /// Call out a state that has been silent for this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION", default_value = "10s")]
    quiet_after: Duration,
}

impl WaitFlags {
    pub(super) fn for_salt(is_static: bool, summary: bool) -> Self {
        Self { follow: false, profile: false, ungrouped: true, is_static, summary, quiet_after: Duration::MAX }
    }

    pub(super) fn options(&self, await_offline: bool) -> WatchOptions {
        WatchOptions { follow: self.follow, await_offline, timeout: deadline::time_left() }
    }
}

pub(super) struct Waiter<'a> {
    config: &'a MasterConfig,
    output: &'a OutputOptions,
    flags: &'a WaitFlags,
    await_offline: bool,
}

/// Ctrl-C closes this side of the connection, upon which the daemon sends what it has and ends.
#[derive(Default)]
pub(super) struct Interrupt {
    /// What the operator is then told of the job.
    advice: Mutex<String>,
    pressed: AtomicBool,
    connection: Mutex<Option<UnixStream>>,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(
        config: &'a MasterConfig,
        output: &'a OutputOptions,
        flags: &'a WaitFlags,
        await_offline: bool,
    ) -> Self {
        Self { config, output, flags, await_offline }
    }

    pub(super) fn options(&self) -> WatchOptions {
        self.flags.options(self.await_offline)
    }

    /// `client` has asked to watch a job, whose id may be `known` already.
    pub(super) fn wait(
        &self,
        mut client: Client,
        known: Option<JobId>,
        interrupt: &Interrupt,
    ) -> Result<Exit, Failure> {
        let (spec, minions) = match (client.receive(), known) {
            (Ok(Response::Job { spec, minions }), _) => (spec, minions),
            (Ok(_), _) => return Err(unexpected()),
            (Err(error), Some(jid)) => return Err(gave_up(error, &jid)),
            (Err(error), None) => return Err(error.into()),
        };
        let jid = spec.jid.clone();
        *interrupt.advice.lock() = how_to_reattach(&jid);
        let mut printer = ReturnPrinter::new(self.output, &spec, minions);
        if self.flags.is_static {
            printer.hold();
        }
        if self.flags.summary {
            printer.summarize();
        }
        if spec.is_dry() && !self.flags.ungrouped {
            printer.group_alike();
        }
        let mut view = LiveView::new(jid.clone(), minions, self.flags.quiet_after);
        // Scripts often read both streams of Salt's commands, which say nothing while they wait.
        if self.output.salt.is_some() || self.output.format == brine_console::Format::Quiet {
            view.keep_to_terminal();
        }
        let streamed = loop {
            *interrupt.connection.lock() = client.stream().try_clone().ok();
            match stream(&mut client, &mut printer, &mut view) {
                Err(ClientError::Disconnected) => match self.reattach(&jid, &mut view) {
                    Ok(reattached) => client = reattached,
                    Err(failure) => break Err(failure),
                },
                streamed => break streamed.map_err(|error| gave_up(error, &jid)),
            }
        };
        view.clear();
        let statuses: Vec<Status> = printer.statuses().values().copied().collect();
        let exit = printer.finish();
        streamed?;
        let was_cut_short = statuses.contains(&Status::Skipped);
        let unfinished = statuses.iter().filter(|status| status.is_active()).count();
        if unfinished > 0 && !interrupt.pressed.load(Ordering::Relaxed) {
            note(&format!("Stopped waiting for {}. {}", count(unfinished, "minion"), how_to_reattach(&jid)));
        } else if minions > 1 && self.output.format == brine_console::Format::Highstate {
            note(&format!("Job {jid}: {}", brine_console::describe_counts(&Status::tally(statuses))));
        }
        if was_cut_short && !spec.over_ssh {
            note(&format!("The rollout stopped early. To run it on the rest: master jobs retry {jid}"));
        }
        if self.flags.profile {
            super::profile::after_run(self.config, self.output, jid)?;
        }
        Ok(exit)
    }

    fn reattach(&self, jid: &JobId, view: &mut LiveView) -> Result<Client, Failure> {
        view.clear();
        warn("the master has gone away; the job goes on, and this command waits for the master to return");
        let timeout = self.options().timeout.map_or(RESTART_TIMEOUT, |left| left.min(RESTART_TIMEOUT));
        let gone_since = Instant::now();
        while gone_since.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(100));
            let request = Request::Watch { job: JobRef::Id(jid.clone()), options: self.options(), minions: None };
            if let Ok(client) = Client::send(self.config, &request) {
                return Ok(client);
            }
        }
        Err(Failure::new(Exit::Unreachable, format!("the master has not come back. {}", how_to_reattach(jid))))
    }
}

fn stream(client: &mut Client, printer: &mut ReturnPrinter, view: &mut LiveView) -> Result<(), ClientError> {
    loop {
        match client.receive()? {
            Response::Job { .. } => {}
            Response::Progress(progress) => view.show(&progress),
            Response::Ended(records) => {
                view.clear();
                records.iter().for_each(|(minion, record)| printer.minion(minion.as_str(), record));
            }
            Response::Output(minion, output) => {
                view.clear();
                let source = brine_proto::text::one_line(&output.source, 40);
                output.text.lines().for_each(|line| note(&format!("{minion} [{source}] {line}")));
            }
            Response::OutputSkipped(pieces) => warn(&format!("{pieces} pieces of output came too fast to show")),
            Response::Done => return Ok(()),
            _ => return Err(ClientError::Failed(unexpected())),
        }
    }
}

fn gave_up(error: ClientError, jid: &JobId) -> Failure {
    let cause = match error {
        ClientError::Failed(failure) => return failure,
        ClientError::Silent(silence) => format!("the master has not answered for {silence}"),
        ClientError::Disconnected => "the master has gone away".to_owned(),
    };
    Failure::new(Exit::Unreachable, format!("{cause}. {}", how_to_reattach(jid)))
}

fn how_to_reattach(jid: &JobId) -> String {
    format!("The job goes on.\n  Wait for it:  master jobs wait {jid}\n  End it:       master jobs kill {jid}")
}

impl Interrupt {
    pub(super) fn install(advice: String) -> Arc<Self> {
        let interrupt = Arc::new(Self { advice: Mutex::new(advice), ..Self::default() });
        if let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT]) {
            let interrupt = interrupt.clone();
            std::thread::spawn(move || {
                signals.forever().next();
                interrupt.pressed.store(true, Ordering::Relaxed);
                LiveView::silence();
                note(&format!("\nStopped waiting. {}", interrupt.advice.lock()));
                if interrupt.connection.lock().as_ref().is_some_and(|stream| stream.shutdown(Shutdown::Write).is_ok()) {
                    std::thread::sleep(INTERRUPT_TIMEOUT);
                }
                std::process::exit(Exit::Incomplete as i32);
            });
        }
        interrupt
    }
}
