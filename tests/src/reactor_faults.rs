//! The reactor's part of the fault run: minions send numbered events while masters are killed, and each must react once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Fleet, MASTER, postgres, wait_for};

const MINIONS: [&str; 4] = ["m0", "m1", "m2", "m3"];
const REACTION: &str =
    "log: {local.cmd.run: [tgt: {{ data.id }}, arg: ['echo {{ data.data.n }} >> @ROOT@/{{ data.id }}/host/log']]}";
/// The reactions run on the minion that sends, which could otherwise have sent all its events before the first kill.
const EVENTS_PER_JOB: usize = 50;
const STALL: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Tally {
    pub masters: usize,
    pub kills: usize,
    pub jobs: usize,
    pub missed: usize,
    pub doubled: usize,
}

/// There are three masters if the fleet's store is PostgreSQL.
fn start() -> (Fleet, Vec<&'static str>) {
    let fleet = Fleet::unstarted();
    let masters = if std::env::var_os(postgres::SHARED_SERVER).is_some() {
        vec![MASTER, "master2", "master3"]
    } else {
        vec![MASTER]
    };
    fleet.write("states/react.sls", REACTION);
    fleet.write(
        "states/send.sls",
        "{% for n in pillar.numbers %}{% do salt['event.send']('numbered', {'n': n}) %}{% endfor %}\nsent: test.nop",
    );
    let mut addresses = Vec::new();
    for (master, port) in masters.iter().zip((fleet.address.port()..).step_by(10)) {
        for file in
            ["master.yaml", "data/pki/master.key", "data/pki/master.secret"].iter().filter(|_| *master != MASTER)
        {
            fleet.write(&format!("{master}/{file}"), &fleet.read(&format!("master/{file}")));
        }
        fleet.configure(master, &format!("port: {port}\nreactor: [numbered: salt://react.sls]")).start(master);
        addresses.push(format!("{}:{port}", fleet.address.ip()));
    }
    MINIONS.iter().for_each(|minion| fleet.join(minion, &format!("master: {addresses:?}")));
    (fleet, masters)
}

fn reactions(fleet: &Fleet) -> Vec<usize> {
    MINIONS
        .iter()
        .flat_map(|minion| fleet.read(&format!("{minion}/host/log")).lines().flat_map(str::parse).collect::<Vec<_>>())
        .collect()
}

/// Waits until there are this many reactions, unless none comes for a long time.
fn await_reactions(fleet: &Fleet, wanted: usize) {
    let (mut seen, mut since) = (0, Instant::now());
    while seen < wanted && since.elapsed() < STALL {
        std::thread::sleep(Duration::from_millis(20));
        let now = reactions(fleet).len();
        (seen, since) = (now, if now > seen { Instant::now() } else { since });
    }
}

/// The master that has the reactor's lease, if any has. A single master needs none.
fn reacting_master<'a>(fleet: &Fleet, masters: &[&'a str]) -> Option<&'a str> {
    if let [only] = masters {
        return Some(only);
    }
    let listed = fleet.master(&["masters", "--out", "json"]).json();
    let holder = listed.as_array()?.iter().find(|master| master["duties"].to_string().contains("\"reactor\""))?;
    let port: u16 = holder["name"].as_str()?.rsplit_once(':')?.1.parse().ok()?;
    masters.get(usize::from(port.checked_sub(fleet.address.port())? / 10)).copied()
}

pub fn run(events: usize, kills: usize, random: &mut fastrand::Rng) -> Tally {
    let ((fleet, masters), numbers) = (start(), (0..events).collect::<Vec<_>>());
    let (jobs, mut killed) = (events.div_ceil(EVENTS_PER_JOB), 0);
    for (job, (numbers, minion)) in numbers.chunks(EVENTS_PER_JOB).zip(MINIONS.iter().cycle()).enumerate() {
        fleet.submit(&[
            minion,
            "state.sls",
            "send",
            &format!("pillar={{numbers: {numbers:?}}}"),
            "--offline-ttl",
            "1h",
        ]);
        if (job + 1) * kills / jobs > killed {
            // Now events are being sent and reacted to.
            await_reactions(&fleet, job * EVENTS_PER_JOB + 1);
            std::thread::sleep(Duration::from_millis(random.u64(..50)));
            let victim = wait_for("a master to run the reactor", || reacting_master(&fleet, &masters));
            fleet.stop(victim, "KILL");
            fleet.start(victim);
            killed += 1;
        }
        await_reactions(&fleet, job.saturating_sub(MINIONS.len()) * EVENTS_PER_JOB);
    }
    await_reactions(&fleet, events);
    // A reaction that came twice would be on its way now.
    std::thread::sleep(Duration::from_secs(2));
    let mut counts = BTreeMap::<usize, usize>::new();
    reactions(&fleet).into_iter().for_each(|number| *counts.entry(number).or_default() += 1);
    let jobs =
        fleet.master(&["jobs", "list", "--user", "reactor", "--limit", "1000000", "--out", "json"]).exits(0).json();
    Tally {
        masters: masters.len(),
        kills: killed,
        jobs: Value::as_array(&jobs).map_or(0, Vec::len),
        missed: events - counts.len(),
        doubled: counts.values().map(|count| count - 1).sum(),
    }
}
