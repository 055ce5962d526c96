//! Puts jobs through a fleet while killing its processes and cutting its links, then counts what went wrong.
#![allow(clippy::print_stdout, reason = "it is a report")]

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use brine_tests::{Fleet, LossyLink, MASTER, signal};
use clap::Parser;
use serde_json::Value;

/// Each step logs itself. The long sleep becomes an orphan if the command is cut off and nothing cleans up.
const STEP: &str = "echo $BRINE_JOB STEP >> LOG; sleep 900 & sleep 0.02; kill $!; wait; echo done";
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
    /// Fixes the faults and the job after which each strikes; the timing within the fleet is still its own
    #[arg(long, default_value_t = 1)]
    seed: u64,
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
}

fn main() -> ExitCode {
    let (plan, started) = (Plan::parse(), Instant::now());
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let mut run = Run::start(&plan);
    let mut jids = BTreeSet::new();
    for number in 0..plan.jobs {
        if number % 10 == 0 {
            run.await_open_jobs(JOBS_IN_FLIGHT);
        }
        let command = STEP.replace("STEP", "1").replace("LOG", "{{ grains.host_dir }}/log");
        let call: &[&str] =
            if random.bool() { &["state.apply", "job"] } else { &["cmd.run", &command, "template=jinja"] };
        jids.insert(run.fleet.submit(&[&["*", "--offline-ttl", "2h"], call].concat()));
        if random.u8(..8) == 0 {
            run.strike(&mut random);
        }
    }
    run.await_open_jobs(0);

    let (statuses, lost, doubled) = run.audit(&jids);
    let orphans = run.orphans();
    println!(
        "{} jobs on {} minions, {}% packet loss, seed {}, {:.0?}",
        plan.jobs,
        plan.minions,
        plan.loss * 100.0,
        plan.seed,
        started.elapsed()
    );
    println!("faults: {:?}\nresults: {statuses:?}", run.faults);
    println!("lost results: {lost}\ndouble executions: {doubled}\norphan processes: {orphans}");
    ExitCode::from(u8::from(lost + doubled + orphans > 0))
}

impl Run {
    fn start(plan: &Plan) -> Self {
        let fleet = Fleet::configured("lost_after: 3s", &[]);
        let step = |number: &str| {
            let command = STEP.replace("STEP", number).replace("LOG", "{{ grains.host_dir }}/{{ pillar.log }}");
            format!("step{number}:\n  cmd.run:\n    - name: {}\n", Value::from(command))
        };
        fleet.write("states/job.sls", &(step("1") + &step("2")));
        fleet.write("pillar/top.sls", "base: {'*': [log]}\n").write("pillar/log.sls", "log: log\n");
        let minions: Vec<String> = (0..plan.minions).map(|number| format!("m{number}")).collect();
        let links: Vec<_> = (0..plan.minions as u64)
            .map(|number| LossyLink::to(fleet.address, plan.loss, Duration::ZERO, plan.seed + number))
            .collect();
        for (minion, link) in minions.iter().zip(&links) {
            fleet.add_minion(minion, &format!("master: {}", link.address));
        }
        minions.iter().for_each(|minion| fleet.await_connected(minion, true));
        Self { fleet, minions, links, cuts: BTreeMap::new(), faults: BTreeMap::new(), struck: HashSet::new() }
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
            let jobs = self.fleet.master(&["jobs", "list", "--limit", "100000", "--out", "json"]).exits(0).json();
            let is_open = |job: &&Value| {
                ["queued", "running", "offline", "lost"].iter().any(|status| job["statuses"][status].is_u64())
            };
            if jobs.as_array().unwrap().iter().filter(is_open).count() <= at_most {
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
            for (minion, log) in self.minions.iter().zip(&logs) {
                let (entry, begun) = (&job["minions"][minion], log.matches(jid.as_str()).count());
                let reported =
                    entry["return"].as_object().map_or(usize::from(entry["return"] == "done"), serde_json::Map::len);
                let status = entry["status"].as_str().unwrap_or("missing");
                let accounted_for = match status {
                    "succeeded" => begun == steps && reported == steps,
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
