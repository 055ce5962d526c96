//! `minion call`: runs a function in this process, with the master's files and pillar or with local ones.

use std::io::IsTerminal;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brine_config::{MasterAddress, MinionConfig, Parsed};
use brine_console::{Failure, OutputOptions, ReturnPrinter, describe_activity, note, parse_call, print_aside};
use brine_proto::job::{Exit, JobRecord, JobSpec, MinionRecord, Rollout, phase};
use brine_proto::target::TargetKind;
use brine_proto::wire::{Reply, Request, TreeSettings};
use brine_proto::{Arguments, JobId, MinionId, duration};
use brine_run::Queueing;
use brine_transport::DataDir;
use clap::Args;
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::clock::Moment;
use crate::job::{self, Assignment, Dial, Monitor, Signals, Source};
use crate::queue::Ticket;
use crate::relay::Relay;
use crate::settings::Settings;
use crate::uplink::{Backoff, Credentials, Purpose, Session, Uplink, UplinkError, ask};

/// When something that has gone on for this long is mentioned.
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

    /// Prints the return in place of `--out`.
    #[arg(skip)]
    pub(crate) printer: Option<fn(&MinionRecord)>,
}

pub(crate) fn call(mut config: MinionConfig, output: &OutputOptions, call: CallArguments) -> Result<Exit, Failure> {
    let received = Moment::now();
    let local = call.local || config.is_masterless() || !call.file_root.is_empty() || !call.pillar_root.is_empty();
    brine_config::replace_base_root(&mut config.file_roots, call.file_root)?;
    brine_config::replace_base_root(&mut config.pillar_roots, call.pillar_root)?;
    config.id = call.id.map(Parsed).or(config.id);
    if local {
        config.use_own_data_dir_unless_root();
    }
    let settings = Settings::new(&config, "salt-call")?;
    let (link, source, settings) = if local {
        let source = Source::Local {
            file_roots: config.file_roots.clone(),
            pillar_roots: config.pillar_roots.clone(),
            ext_pillar: config.ext_pillar.clone(),
        };
        (None, source, settings)
    } else {
        let (link, source, tree) = OwnLink::open(&config, settings.id.clone())?;
        (Some(link), source, settings.following(tree))
    };

    let jid = JobId::after(None, jiff::Timestamp::now());
    let arguments = parse_call(&call.arguments);
    let made = DataDir::create(&settings.data_dir);
    let queued = brine_run::queueing(&call.function, &arguments) != Queueing::Bypass;
    let place = queued.then(|| made.and_then(|()| Ticket::for_this_process(&settings.data_dir, &jid))).transpose();
    let (ticket, _held) = place
        .map_err(|error| Failure::usage(format!("cannot join the queue in {}: {error}", settings.data_dir.display())))?
        .unzip();
    let (spec, id) = (own_spec(&jid, &call.function, &arguments, &settings.id), settings.id.clone());
    let assignment = Assignment {
        jid: jid.clone(),
        // Showing values is what these are for. `pillar.get` and its like mask them by themselves unless told not to.
        reveals: call.function.starts_with("pillar.") || (local && call.function.starts_with("state.show_")),
        function: call.function,
        arguments,
        secrets: Vec::new(),
        settings,
        detected: None,
        time_limit: call.time_limit,
        ticket,
        parent_job: job::parent_job(),
    };

    let record = Arc::new(Mutex::new(MinionRecord::default()));
    let monitor = Arc::new(Monitor::new(move || received.elapsed(), call.follow, {
        let record = record.clone();
        move |event| record.lock().apply(event)
    }));
    let mut narrator = Narrator { monitor: &monitor, last_subject: None, on_terminal: std::io::stderr().is_terminal() };
    let ending = job::run(assignment, source, &monitor, &Signals::catch(), || narrator.tick());
    narrator.tick();
    if let Some(link) = link {
        link.close();
    }

    let mut record = std::mem::take(&mut *record.lock());
    record.end(ending);
    if let Some(print) = call.printer {
        record.warnings.iter().for_each(|warning| brine_console::warn(warning));
        print(&record);
        return Ok(Exit::of([record.status]));
    }
    let mut printer = ReturnPrinter::new(output, jid, 1);
    printer.minion("local", &record);
    let exit = printer.finish();
    if call.profile {
        let mut job = JobRecord { spec, minions: vec![(id, record)] };
        brine_profile::complete(&mut job);
        let text =
            brine_profile::text::render(&brine_profile::Profile::new(&job), &brine_profile::text::Options::default());
        print_aside(output.format, &text.map_err(Failure::usage)?);
    }
    Ok(exit)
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
        by_minion: false,
        rollout: Rollout::default(),
        parent: None,
        retry_of: None,
        excused: Vec::new(),
    }
}

/// Says on standard error what a call is waiting for, once for each thing.
struct Narrator<'a> {
    monitor: &'a Monitor,
    last_subject: Option<String>,
    on_terminal: bool,
}

impl Narrator<'_> {
    fn tick(&mut self) {
        let (activity, output) = self.monitor.progress();
        for lines in output {
            lines
                .text
                .lines()
                .for_each(|line| note(&format!("[{}] {line}", brine_console::one_line(&lines.source, 40))));
        }
        let (subject, elapsed_ms) = match activity.running.first() {
            Some(running) => (running.id.clone(), running.elapsed_ms),
            None => (format!("{} {:?}", activity.phase, activity.detail), activity.phase_ms),
        };
        let patience = if self.on_terminal { NOTABLE_WAIT / 5 } else { NOTABLE_WAIT };
        let notable = (activity.phase == phase::QUEUE && activity.detail.is_some())
            || Duration::from_millis(elapsed_ms) >= patience;
        if notable && self.last_subject.as_ref() != Some(&subject) {
            note(&describe_activity(&activity, NOTABLE_WAIT));
            self.last_subject = Some(subject);
        }
    }
}

/// A session of this process's own, which takes no jobs and so does not disturb the daemon's.
struct OwnLink {
    runtime: Runtime,
    uplink: Uplink,
}

impl OwnLink {
    fn open(config: &MinionConfig, id: MinionId) -> Result<(Self, Source, TreeSettings), Failure> {
        let masters = config.masters()?.to_vec();
        let credentials = crate::daemon::credentials(config, id)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(Failure::usage)?;
        let unreachable =
            |cause: String| Failure::new(Exit::Unreachable, format!("{cause}\nhint: --local needs no master"));
        let session =
            runtime.block_on(first_to_admit(&masters, &credentials)).map_err(|error| unreachable(error.to_string()))?;
        let (snapshot, tree) = match runtime.block_on(ask(&session.connection, &Request::Snapshot)) {
            Ok(Reply::Snapshot { snapshot, tree }) => (snapshot, tree),
            Ok(Reply::Failed(cause)) => return Err(unreachable(cause)),
            _ => return Err(unreachable("the master went away".to_owned())),
        };
        let uplink = Uplink::default();
        uplink.set(Some(session.connection.clone()));
        runtime.spawn(stay_connected(session, masters, credentials, uplink.clone()));

        let (relay, handle) = (Relay::new(uplink.clone()), runtime.handle().clone());
        let dial: Dial = Arc::new(move || {
            let (ours, theirs) = UnixStream::pair()?;
            theirs.set_nonblocking(true)?;
            let _within_runtime = handle.enter();
            handle.spawn(relay.clone().carry(tokio::net::UnixStream::from_std(theirs)?));
            Ok(ours)
        });
        Ok((Self { runtime, uplink }, Source::Master { dial, jid: None, snapshot: Some(snapshot) }, tree))
    }

    fn close(self) {
        self.uplink.current().inspect(|connection| connection.close(0_u8.into(), b""));
        // Time for the goodbye to leave: the master counts a minion's connections.
        self.runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        self.runtime.shutdown_background();
    }
}

async fn first_to_admit(masters: &[MasterAddress], credentials: &Arc<Credentials>) -> Result<Session, UplinkError> {
    let pending = || {
        Err(UplinkError::Refused(format!("this minion's key is pending; run `master key accept {}`", credentials.id)))
    };
    let (mut untried, mut failures) = (masters.to_vec(), Vec::new());
    while !untried.is_empty() {
        let failed = match crate::uplink::reach(&untried, credentials, None).await {
            Ok(((master, _), dialed)) => {
                let admitted = async {
                    let mut session = Session::over(dialed, credentials, Purpose::Ask).await?;
                    session.admission(pending).await.map(|_| session)
                };
                match admitted.await {
                    Ok(session) => return Ok(session),
                    Err(error) => vec![(master, error)],
                }
            }
            Err(failed) => failed,
        };
        for (master, error) in failed {
            untried.retain(|other| *other != master);
            failures.push(format!("cannot use the master {master}: {error}"));
        }
    }
    Err(UplinkError::Unreachable(failures.join("\n")))
}

async fn stay_connected(
    mut session: Session,
    masters: Vec<MasterAddress>,
    credentials: Arc<Credentials>,
    uplink: Uplink,
) {
    loop {
        session.connection.closed().await;
        uplink.set(None);
        let mut backoff = Backoff::default();
        session = loop {
            match first_to_admit(&masters, &credentials).await {
                Ok(session) => break session,
                Err(error) => backoff.pause(&error).await,
            }
        };
        uplink.set(Some(session.connection.clone()));
    }
}
