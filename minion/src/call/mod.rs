//! `minion call`: runs a function in this process, with the master's files and pillar or with local ones.

mod link;
mod record;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_config::{MinionConfig, Parsed};
use brine_console::{Failure, OutputOptions, ReturnPrinter, describe_activity, note, parse_call, print_aside};
use brine_proto::job::{Ending, Exit, HIDDEN, JobRecord, JobSpec, MinionRecord, Rollout, phase};
use brine_proto::target::TargetKind;
use brine_proto::wire::{Call, Recording};
use brine_proto::{Arguments, JobId, MinionId, duration};
use brine_run::Queueing;
use brine_transport::DataDir;
use clap::Args;
use parking_lot::Mutex;

use self::link::OwnLink;
use self::record::Record;
pub(crate) use self::record::without_secrets;
use crate::clock::Moment;
use crate::job::{self, Assignment, Monitor, Signals, Source, WaitLimit};
use crate::journal::Header;
use crate::queue::Ticket;
use crate::relay;
use crate::settings::Settings;

/// The operator is told of a wait that has lasted this long.
const NOTABLE_WAIT: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  minion call state.apply test=True                  with the master's files and pillar
  minion call --local state.sls nginx                with this host's file_roots and pillar_roots
  minion call --local --file-root . state.apply      with the tree in this folder
  minion call --local grains.items --out json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CallArguments {
    /// Such as state.apply, state.sls, cmd.run or grains.items
    function: String,

    /// The function's arguments, each read as YAML
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// Use no master
    #[arg(long)]
    local: bool,

    /// Use this folder as the base environment's files; implies --local. May be repeated
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,

    /// Use this folder as the base environment's pillar; implies --local. May be repeated
    #[arg(long, value_name = "DIR")]
    pillar_root: Vec<PathBuf>,

    /// Act as the minion with this id
    #[arg(long)]
    id: Option<MinionId>,

    /// End the call after this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    time_limit: Option<Duration>,

    /// Show command output as it comes, on standard error
    #[arg(long)]
    follow: bool,

    /// Explain afterwards where the time went
    #[arg(long)]
    profile: bool,

    /// Accepted for scripts written for Salt: a failure always gives a non-zero exit
    #[arg(long, hide = true)]
    retcode_passthrough: bool,

    /// The daemon's own refresh of the mine, which is no job
    #[arg(long, hide = true)]
    upkeep: bool,
}

/// `timeout` limits each wait, for the master or for another state run, and not the work itself.
pub(crate) fn call(
    mut config: MinionConfig,
    output: &OutputOptions,
    timeout: Option<Duration>,
    mut call: CallArguments,
) -> Result<Exit, Failure> {
    let received = Moment::now();
    let local = call.local || config.is_masterless() || !call.file_root.is_empty() || !call.pillar_root.is_empty();
    brine_config::replace_base_root(&mut config.file_roots, std::mem::take(&mut call.file_root))?;
    brine_config::replace_base_root(&mut config.pillar_roots, std::mem::take(&mut call.pillar_root))?;
    config.id = call.id.take().map(Parsed).or(config.id);
    if local {
        config.use_own_data_dir_unless_root();
    }
    let mut settings = Settings::new(&config, "salt-call")?;
    let (arguments, mut jid) = (parse_call(&call.arguments), JobId::after(None, jiff::Timestamp::now()));
    let wait_limit = timeout.map(|timeout| Arc::new(WaitLimit { timeout, was_reached: AtomicBool::new(false) }));
    let (link, source, recording) = if local {
        let MinionConfig { file_roots, pillar_roots, ext_pillar, .. } = config.clone();
        (None, Source::Local { file_roots, pillar_roots, ext_pillar }, None)
    } else {
        let claim = call.claim(&arguments);
        let limit = timeout.into_iter().chain(call.time_limit.filter(|limit| !limit.is_zero())).min();
        let (link, opening) = OwnLink::open(&config, settings.id.clone(), claim.as_ref(), limit)?;
        settings = settings.following(opening.tree);
        let recorded =
            if let Some(Recording::Job(recorded)) = &opening.recording { Some(recorded.clone()) } else { None };
        jid = recorded.clone().unwrap_or(jid);
        let source = Source::Master {
            dial: link.dial(),
            jid: recorded,
            snapshot: opening.snapshot,
            wait_limit: wait_limit.clone(),
        };
        (Some(link), source, claim.zip(opening.recording))
    };
    let signals = Signals::catch();
    let sent = link.as_ref().zip(recording).and_then(|(link, (claim, recording))| {
        Record::begin(link, &settings.data_dir, claim, recording, received, &signals).map(Arc::new)
    });

    let made = DataDir::create(&settings.data_dir);
    let queued = brine_run::queueing(&call.function, &arguments) != Queueing::Bypass;
    let header = Header::new(call.function.clone(), std::process::id(), received);
    let queued =
        queued.then(|| made.and_then(|()| Ticket::for_this_process(&settings.data_dir, &jid, &header))).transpose();
    let (ticket, _held) = queued
        .map_err(|error| Failure::usage(format!("cannot join the queue in {}: {error}", settings.data_dir.display())))?
        .unzip();
    let (spec, id) = (own_spec(&jid, &call.function, &arguments, &settings.id), settings.id.clone());
    // These functions exist to show values. `pillar.get` and the like mask secrets themselves unless told not to.
    let reveals = call.function.starts_with("pillar.") || (local && call.function.starts_with("state.show_"));
    let assignment = Assignment {
        jid,
        reveals,
        can_reboot: false,
        function: call.function.clone(),
        arguments,
        secrets: Vec::new(),
        settings,
        detected: None,
        time_limit: call.time_limit,
        ticket,
        parent_job: job::parent_job(),
        queue_timeout: timeout,
        drift: None,
        is_reaction: false,
    };

    let record = Arc::new(Mutex::new(MinionRecord::default()));
    let monitor = Arc::new(Monitor::new(move || received.elapsed(), call.follow, {
        let (record, sent) = (record.clone(), sent.clone());
        move |event| {
            sent.iter().for_each(|sent| sent.event(event.clone()));
            record.lock().apply(event)
        }
    }));
    let on_terminal = std::io::stderr().is_terminal();
    let mut printer = WaitPrinter { monitor: &monitor, sent: sent.as_deref(), last_subject: None, on_terminal };
    let ending = job::run(assignment, source, &monitor, &signals, || printer.tick());
    printer.tick();
    match &sent {
        Some(sent) if reveals => sent.end(&concealed(&monitor, &ending)),
        Some(sent) => sent.end(&ending),
        None => {}
    }

    let mut record = std::mem::take(&mut *record.lock());
    record.end(ending);
    let exit = call.show(output, JobRecord { spec, minions: vec![(id, record)] });
    let gave_up = wait_limit.is_some_and(|limit| limit.was_reached.load(Ordering::Relaxed));
    if let Some(sent) = sent {
        let is_alone = || relay::socket(&config.data_dir).connect().is_err();
        let limit = if gave_up { Some(Duration::ZERO) } else { timeout };
        sent.await_confirmation(limit, || timeout.is_none() && signals.cause().is_none() && is_alone());
    }
    if let Some(link) = link {
        link.close();
    }
    exit.map(|exit| if gave_up && exit != Exit::Success { Exit::Unreachable } else { exit })
}

/// The ending to record for a call whose return is shown here with its secrets. It says only how the call ended.
fn concealed(monitor: &Monitor, ending: &Ending) -> Ending {
    let value = ending.value.as_ref().map(|_| HIDDEN.into());
    let Ending { status, error, elapsed_us, .. } = ending;
    monitor.redacted(Ending {
        status: *status,
        value,
        error: error.clone(),
        elapsed_us: *elapsed_us,
        ..Ending::default()
    })
}

impl CallArguments {
    /// The call as the master is to record it.
    fn claim(&self, arguments: &Arguments) -> Option<Call> {
        (!self.upkeep || self.function != "mine.update").then(|| Call {
            id: crate::request_id(),
            function: self.function.clone(),
            arguments: arguments.clone(),
            user: record::user(),
            time_limit_us: self.time_limit.map(duration::micros),
            has_ended: false,
            cause: None,
            parent: job::parent_job().and_then(|jid| jid.parse().ok()),
        })
    }

    fn show(&self, output: &OutputOptions, mut job: JobRecord) -> Result<Exit, Failure> {
        let (_, record) = &job.minions[0];
        let mut printer = ReturnPrinter::new(output, &job.spec, 1);
        printer.group_alike();
        printer.minion("local", record);
        let exit = printer.finish();
        if self.profile {
            brine_profile::complete(&mut job);
            let text = brine_profile::text::render(
                &brine_profile::Profile::new(&job),
                &brine_profile::text::Options::default(),
            );
            print_aside(output.format, &text.map_err(Failure::usage)?);
        }
        Ok(exit)
    }
}

fn own_spec(jid: &JobId, function: &str, arguments: &Arguments, id: &MinionId) -> JobSpec {
    JobSpec {
        jid: jid.clone(),
        function: function.to_owned(),
        arguments: Arguments::positional(arguments.positional.clone()),
        target: id.to_string(),
        target_kind: TargetKind::List,
        user: String::new(),
        created_us: jiff::Timestamp::now().as_microsecond(),
        time_limit_us: None,
        offline_ttl_us: None,
        snapshot: None,
        pillar_snapshot: None,
        remotes: Vec::new(),
        over_ssh: false,
        by_minion: false,
        is_excerpt: false,
        rollout: Rollout::default(),
        parent: None,
        retry_of: None,
        plan: None,
        cause: None,
        excused: Vec::new(),
    }
}

/// Says on standard error what a call is waiting for, once for each thing.
struct WaitPrinter<'a> {
    monitor: &'a Monitor,
    /// The call's record, which gets the same progress.
    sent: Option<&'a Record>,
    last_subject: Option<String>,
    on_terminal: bool,
}

impl WaitPrinter<'_> {
    fn tick(&mut self) {
        let (activity, output) = self.monitor.progress();
        self.sent.inspect(|sent| sent.show(&activity));
        for lines in output {
            lines
                .text
                .lines()
                .for_each(|line| note(&format!("[{}] {line}", brine_proto::text::one_line(&lines.source, 40))));
        }
        let (subject, elapsed_ms) = match activity.running.first() {
            Some(running) => (running.id.clone(), running.elapsed_ms),
            None => (format!("{} {:?}", activity.phase, activity.detail), activity.phase_ms),
        };
        let threshold = if self.on_terminal { NOTABLE_WAIT / 5 } else { NOTABLE_WAIT };
        let notable = (activity.phase == phase::QUEUE && activity.detail.is_some())
            || Duration::from_millis(elapsed_ms) >= threshold;
        if notable && self.last_subject.as_ref() != Some(&subject) {
            note(&describe_activity(&activity, NOTABLE_WAIT));
            self.last_subject = Some(subject);
        }
    }
}
