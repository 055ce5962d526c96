//! Puts jobs through a fleet while killing its processes, cutting its links, editing its trees and retrying its
//! failures, and events through its reactor while killing its masters. Then it counts what went wrong.
#![allow(clippy::print_stdout, reason = "it is a report")]

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use brine_tests::reactor_faults::{self, Tally};
use brine_tests::{Background, Fleet, LossyLink, MASTER, signal};
use clap::Parser;
use serde_json::Value;

/// Each step logs itself, with the versions of its SLS file and of the pillar. The long sleep becomes an orphan if the command is cut off and nothing cleans up.
const STEP: &str = "echo $BRINE_JOB STEP VERSIONS >> LOG; sleep 900 & sleep 0.02; kill $!; wait; echo done";
const JOBS_IN_FLIGHT: usize = 40;
const STALL: Duration = Duration::from_secs(300);

#[derive(Parser)]
struct Plan {
    /// Each runs on every minion
    #[arg(long, default_value_t = 1000)]
    jobs: usize,
    #[arg(long, default_value_t = 10)]
    minions: usize,
    /// The share of packets lost, each way
    #[arg(long, default_value_t = 0.2)]
    loss: f64,
    /// Connect over TCP. Instead of losing packets, a link then breaks a connection a twentieth as often
    #[arg(long)]
    tcp: bool,
    /// Fixes the faults and the job after which each strikes; the timing within the fleet is still its own
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Each must set off one reaction. With BRINE_TEST_POSTGRES, three masters share the reactor
    #[arg(long, default_value_t = 10_000)]
    events: usize,
    /// How often the master that runs the reactor is killed meanwhile
    #[arg(long, default_value_t = 20)]
    kills: usize,
}

struct Run {
    fleet: Fleet,
    minions: Vec<String>,
    links: Vec<LossyLink>,
    /// When each cut link heals.
    cuts: BTreeMap<usize, Instant>,
    faults: BTreeMap<&'static str, usize>,
    /// The jobs whose workers were killed, or whose daemon was killed while it might have been starting them.
    struck: HashSet<(String, String)>,
    /// The jobs that are told to fail at their end, so that there are always some to retry.
    failing: HashSet<String>,
    /// For each job that has been retried, the jobs that this started.
    retries: BTreeMap<String, Vec<String>>,
}

/// Writes a version of the trees as a checkout does: one file after another, and each empty for a moment.
fn edit_trees(fleet: &Fleet, version: usize) {
    let step = |number: &str, ending: &str| {
        let command = STEP.replace("STEP", number).replace("LOG", "{{ grains.host_dir }}/{{ pillar.log }}");
        let command = command.replace("VERSIONS", &format!("{version} {{{{ pillar.version }}}}")) + ending;
        format!("step{number}:\n  cmd.run:\n    - name: {}\n", Value::from(command))
    };
    let files = [
        ("states/first.sls", step("1", "")),
        ("pillar/log.sls", format!("log: log\nversion: {version}\n")),
        ("states/job.sls", "include: [first]\n".to_owned() + &step("2", "; {{ pillar.get('ending', 'true') }}")),
    ];
    for (path, text) in files {
        fleet.write(path, "");
        std::thread::sleep(Duration::from_millis(10));
        fleet.write(path, &text);
    }
}

fn has_status(job: &Value, statuses: &[&str]) -> bool {
    statuses.iter().any(|status| job["statuses"][status].is_u64())
}

fn is_open(job: &Value) -> bool {
    has_status(job, &["queued", "running", "offline", "lost"])
}

fn main() -> ExitCode {
    let plan = Plan::parse();
    let random = || fastrand::Rng::with_seed(plan.seed);
    let parts = [plan.jobs == 0 || run_jobs(&plan, random()), plan.events == 0 || run_reactor(&plan, random())];
    ExitCode::from(u8::from(parts.contains(&false)))
}

/// Whether all went well.
fn run_reactor(plan: &Plan, mut random: fastrand::Rng) -> bool {
    let started = Instant::now();
    let Tally { masters, kills, jobs, missed, doubled } = reactor_faults::run(plan.events, plan.kills, &mut random);
    println!("{} events, {masters} masters, {kills} kills, seed {}, {:.0?}", plan.events, plan.seed, started.elapsed());
    println!("reactions: {jobs}\nmissed reactions: {missed}\ndouble reactions: {doubled}");
    jobs == plan.events && missed + doubled == 0
}

/// Whether all went well.
fn run_jobs(plan: &Plan, mut random: fastrand::Rng) -> bool {
    let (mut run, started) = (Run::start(plan), Instant::now());
    let mut jids = BTreeSet::new();
    for number in 0..plan.jobs {
        if number % 10 == 0 {
            run.await_open_jobs(JOBS_IN_FLIGHT);
        }
        if number % 10 == 9 {
            run.retry_failures();
        }
        let command = STEP.replace("STEP", "1").replace("LOG", "{{ grains.host_dir }}/log");
        let command = command.replace("VERSIONS", "{{ pillar.version }}");
        let (kind, is_edited, delay) = (random.u8(..10), random.u8(..5) == 0, random.u64(..40));
        let call: &[&str] = match kind {
            0 => &["state.apply", "job", "pillar={ending: 'false'}"],
            1..5 => &["state.apply", "job"],
            _ => &["cmd.run", &command, "template=jinja"],
        };
        let jid = std::thread::scope(|scope| {
            if is_edited {
                scope.spawn(|| edit_trees(&run.fleet, number + 1));
                std::thread::sleep(Duration::from_millis(delay));
            }
            run.fleet.submit(&[&["*", "--offline-ttl", "2h"], call].concat())
        });
        *run.faults.entry("trees edited").or_default() += usize::from(is_edited);
        run.failing.extend((kind == 0).then(|| jid.clone()));
        jids.insert(jid);
        if random.u8(..8) == 0 {
            run.strike(&mut random);
        }
    }
    run.await_open_jobs(0);
    run.retry_failures();
    run.await_open_jobs(0);
    jids.extend(run.retries.values().flatten().cloned());

    let (statuses, lost, doubled) = run.audit(&jids);
    let doubled = doubled + run.retries.values().filter(|started| started.len() != 1).count();
    let mixed = run.mixed_runs();
    let orphans = run.orphans();
    println!(
        "{} jobs on {} minions, {}, seed {}, {:.0?}",
        plan.jobs,
        plan.minions,
        if plan.tcp { "over TCP".to_owned() } else { format!("{}% packet loss", plan.loss * 100.0) },
        plan.seed,
        started.elapsed()
    );
    println!("faults: {:?}\nresults: {statuses:?}", run.faults);
    println!("jobs retried: {}", run.retries.len());
    println!("lost results: {lost}\ndouble executions: {doubled}\nmixed runs: {mixed}\norphan processes: {orphans}");
    lost + doubled + mixed + orphans == 0
}

impl Run {
    fn start(plan: &Plan) -> Self {
        let fleet = Fleet::configured("lost_after: 3s\nsnapshot_quiet: 500ms", &[]);
        fleet.write("pillar/top.sls", "base: {'*': [log]}\n");
        edit_trees(&fleet, 0);
        let minions: Vec<String> = (0..plan.minions).map(|number| format!("m{number}")).collect();
        let links: Vec<_> = (0..plan.minions as u64)
            .map(|number| match plan.seed + number {
                seed if plan.tcp => LossyLink::with_tcp(fleet.address, plan.loss / 20.0, seed),
                seed => LossyLink::to(fleet.address, plan.loss, Duration::ZERO, seed),
            })
            .collect();
        for (minion, link) in minions.iter().zip(&links) {
            fleet.add_minion(
                minion,
                &format!("master: {}\ntransport: {}", link.address, if plan.tcp { "tcp" } else { "auto" }),
            );
        }
        minions.iter().for_each(|minion| fleet.await_connected(minion, true));
        let (cuts, faults, struck, failing, retries) = Default::default();
        Self { fleet, minions, links, cuts, faults, struck, failing, retries }
    }

    fn jobs(&self) -> Vec<Value> {
        let jobs = self.fleet.master(&["jobs", "list", "--limit", "100000", "--out", "json"]).exits(0).json();
        serde_json::from_value(jobs).unwrap()
    }

    /// Retries each job that has ended badly, twice at once. One of the two must be refused.
    fn retry_failures(&mut self) {
        for job in self.jobs().iter().filter(|job| !is_open(job) && has_status(job, &["failed", "interrupted"])) {
            let jid = job["jid"].as_str().unwrap();
            if self.retries.iter().any(|(first, started)| first == jid || started.iter().any(|retry| retry == jid)) {
                continue;
            }
            let both =
                [(); 2].map(|()| self.fleet.start_master_command(&["jobs", "retry", jid, "--async", "--out", "json"]));
            let accepted = both.map(Background::finish).into_iter().filter(|reply| reply.code == Some(0));
            let started: Vec<String> = accepted.map(|reply| reply.json()["jid"].as_str().unwrap().to_owned()).collect();
            if self.failing.contains(jid) {
                self.failing.extend(started.iter().cloned());
            }
            self.retries.insert(jid.to_owned(), started);
        }
    }

    /// The jobs that, with their retries and on all minions together, saw more than one version.
    fn mixed_runs(&self) -> usize {
        let mut versions = BTreeMap::<String, BTreeSet<String>>::new();
        let logs: String = self.minions.iter().map(|minion| self.fleet.read(&format!("{minion}/host/log"))).collect();
        for words in logs.lines().map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>()) {
            let first = self.retries.iter().find(|(_, started)| started.contains(&words[0])).map(|(first, _)| first);
            versions.entry(first.unwrap_or(&words[0]).clone()).or_default().extend(words[2..].iter().cloned());
        }
        versions.retain(|_, seen| seen.len() != 1);
        versions.iter().inspect(|(jid, seen)| println!("job {jid} saw the versions {seen:?}")).count()
    }

    fn strike(&mut self, random: &mut fastrand::Rng) {
        let (victim, kind, length) = (random.usize(..self.minions.len()), random.u8(..10), random.u64(..20));
        let minion = self.minions[victim].clone();
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        let fault = match kind {
            0 => {
                self.fleet.stop(MASTER, "KILL");
                self.fleet.start(MASTER);
                "master killed"
            }
            1..=7 => {
                let (daemon, workers) = (kind <= 5, kind >= 4);
                if daemon {
                    self.fleet.stop(&minion, "KILL");
                }
                self.strike_jobs(&minion, workers);
                if daemon {
                    self.fleet.start(&minion);
                }
                if workers && daemon {
                    "minion and workers killed"
                } else if daemon {
                    "minion killed"
                } else {
                    "workers killed"
                }
            }
            _ => {
                self.links[victim].set_cut(true);
                self.cuts.insert(victim, Instant::now() + Duration::from_secs(length + 1));
                "partition"
            }
        };
        *self.faults.entry(fault).or_default() += 1;
    }

    /// Notes the jobs that this fault may rightly interrupt, and kills their workers if told to.
    fn strike_jobs(&mut self, minion: &str, kill_workers: bool) {
        let active = self.fleet.path(&format!("{minion}/data/journal/active"));
        for worker in self.fleet.processes_with("brine-worker").iter().filter(|_| kill_workers) {
            let journal = std::fs::read_link(format!("/proc/{}/fd/1", worker.pid)).unwrap_or_default();
            if let Ok(jid) = journal.strip_prefix(&active) {
                signal(worker.pid, "KILL");
                self.struck.insert((jid.display().to_string(), minion.to_owned()));
            }
        }
        // A daemon starts one job at a time, so it can have been caught with only the one that it journalled last.
        let journals = active.read_dir().into_iter().flatten().flatten();
        let newest = journals
            .max_by_key(|entry| (entry.metadata().and_then(|metadata| metadata.created()).ok(), entry.file_name()));
        self.struck.extend(newest.map(|entry| (entry.file_name().display().to_string(), minion.to_owned())));
    }

    fn await_open_jobs(&mut self, at_most: usize) {
        let started = Instant::now();
        while started.elapsed() < STALL {
            for (link, _) in self.cuts.extract_if(.., |_, heals| *heals <= Instant::now()) {
                self.links[link].set_cut(false);
            }
            if self.jobs().iter().filter(|job| is_open(job)).count() <= at_most {
                return;
            }
            std::thread::sleep(Duration::from_millis(300));
        }
    }

    /// Compares what the master has with what the hosts' own logs say was done.
    fn audit(&self, jids: &BTreeSet<String>) -> (BTreeMap<String, usize>, usize, usize) {
        let logs: Vec<String> =
            self.minions.iter().map(|minion| self.fleet.read(&format!("{minion}/host/log"))).collect();
        let doubled = logs.iter().map(|log| log.lines().count() - log.lines().collect::<HashSet<_>>().len()).sum();
        let (mut statuses, mut lost) = (BTreeMap::new(), 0);
        for jid in jids {
            let job = self.fleet.master(&["jobs", "show", jid, "--out", "json"]).exits(0).json();
            let steps = if job["function"] == "cmd.run" { 1 } else { 2 };
            let is_retry = self.retries.values().flatten().any(|retry| retry == jid);
            for (minion, log) in self.minions.iter().zip(&logs) {
                if is_retry && job["minions"].get(minion).is_none() && !log.contains(jid.as_str()) {
                    continue;
                }
                let (entry, begun) = (&job["minions"][minion], log.matches(jid.as_str()).count());
                let reported =
                    entry["return"].as_object().map_or(usize::from(entry["return"] == "done"), serde_json::Map::len);
                let status = entry["status"].as_str().unwrap_or("missing");
                let accounted_for = match status {
                    "succeeded" | "failed" => {
                        (status == "failed") == self.failing.contains(jid) && begun == steps && reported == steps
                    }
                    "interrupted" => self.struck.contains(&(jid.clone(), minion.clone())) && reported + 1 >= begun,
                    _ => false,
                };
                if !accounted_for {
                    println!("job {jid} on {minion} began {begun} steps, but the master has {entry}");
                    lost += 1;
                }
                *statuses.entry(status.to_owned()).or_default() += 1;
            }
        }
        (statuses, lost, doubled)
    }

    fn orphans(&self) -> usize {
        let strays = || self.fleet.processes().into_iter().filter(|process| !process.command_line.ends_with(" serve"));
        let started = Instant::now();
        while strays().count() > 0 && started.elapsed() < Duration::from_secs(10) {
            std::thread::sleep(Duration::from_millis(100));
        }
        strays().inspect(|process| println!("left behind: {process:?}")).count()
    }
}
