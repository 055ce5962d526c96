//! Three masters on a PostgreSQL server of each test's own. `tests/postgres.sh` runs these.

mod database;
mod failures;
mod git;
mod reactions;
mod sharing;

use std::net::SocketAddr;
use std::ops::Deref;

use brine_tests::postgres::Server;
use brine_tests::{Fleet, MASTER, Reply, wait_until};
use serde_json::Value;

const MASTERS: [&str; 3] = [MASTER, "master2", "master3"];

/// Each master serves `states/` and `pillar/`, unless it is configured otherwise.
struct Cluster {
    fleet: Fleet,
    database: Server,
}

impl Deref for Cluster {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Cluster {
    /// The database runs. The masters have the same `pki`.
    fn unstarted(settings: &str) -> Self {
        let fleet = Fleet::unstarted();
        let cluster = Self { database: Server::new(fleet.address.ip()), fleet };
        cluster.database.start();
        for master in MASTERS {
            let (ip, port, store) = (cluster.address.ip(), cluster.address_of(master).port(), cluster.database.url());
            let roots = "file_roots: {base: [../states]}\npillar_roots: {base: [../pillar]}";
            let own =
                format!("interface: {ip}\nport: {port}\ndata_dir: data\nauto_accept: yes\nstore: {store}\n{roots}\n");
            cluster.write(&format!("{master}/master.yaml"), &own);
            cluster.configure(master, settings);
        }
        cluster.master(&["key", "fingerprint"]).exits(0);
        cluster.write("master/data/pki/master.secret", &format!("brine-secret-1 {}\n", "5a".repeat(32)));
        for (master, file) in
            MASTERS[1..].iter().flat_map(|master| ["master.key", "master.secret"].map(|file| (master, file)))
        {
            cluster.write(&format!("{master}/data/pki/{file}"), &cluster.read(&format!("master/data/pki/{file}")));
        }
        cluster
    }

    /// Each minion knows one master only, in turn.
    fn spread(settings: &str, minions: &[&str]) -> Self {
        let cluster = Self::unstarted(settings);
        MASTERS.iter().for_each(|master| cluster.start(master));
        for (minion, master) in minions.iter().zip(MASTERS.iter().cycle()) {
            cluster.add_minion(minion, &cluster.knowing(&[master]));
        }
        cluster.await_fleet(MASTER, minions);
        cluster
    }

    /// The minions know all the masters. These are at the first, and `others` have found a place among all three.
    fn led_by_first(settings: &str, minions: &[&str], others: &[&str]) -> Self {
        let cluster = Self::unstarted(settings);
        for (masters, minions) in [(&MASTERS[..1], minions), (&MASTERS[1..], others)] {
            masters.iter().for_each(|master| cluster.start(master));
            minions.iter().for_each(|minion| cluster.add_minion(minion, &cluster.knowing(&MASTERS)));
            cluster.await_fleet(MASTER, minions);
        }
        cluster
    }

    fn address_of(&self, master: &str) -> SocketAddr {
        let number = MASTERS.iter().position(|known| *known == master).unwrap() as u16;
        SocketAddr::new(self.address.ip(), self.address.port() + 10 * number)
    }

    /// A minion's setting.
    fn knowing(&self, masters: &[&str]) -> String {
        format!("master: {:?}\n", masters.iter().map(|master| self.address_of(master).to_string()).collect::<Vec<_>>())
    }

    #[track_caller]
    fn ask(&self, master: &str, arguments: &[&str]) -> Reply {
        self.at(master, &[arguments, &["--out", "json"]].concat())
    }

    /// The master that `asked` has the minion at.
    fn holder(&self, asked: &str, minion: &str) -> Option<&'static str> {
        let listed = self.ask(asked, &["minions"]);
        let name = if listed.code == Some(0) { listed.json()[minion]["master"].take() } else { Value::Null };
        MASTERS.into_iter().find(|master| name == self.address_of(master).to_string())
    }

    #[track_caller]
    fn await_fleet(&self, asked: &str, minions: &[&str]) {
        for minion in minions {
            wait_until(&format!("{minion} to connect"), || self.holder(asked, minion).is_some());
        }
    }

    /// The lines of the file `log`, sorted.
    fn logged(&self) -> String {
        let mut lines: Vec<String> = self.read("log").lines().map(str::to_owned).collect();
        lines.sort();
        lines.join(" ")
    }

    #[track_caller]
    fn await_logged(&self, lines: &str) {
        wait_until(&format!("{lines} to be logged"), || self.logged().len() >= lines.len());
        assert_eq!(self.logged(), lines);
    }

    /// Writes `NAME.sls`, which logs `NAME-ID`, and then waits for the file `go-NAME-ID` or `go`.
    fn write_gated(&self, name: &str) {
        let own = format!("{name}-{{{{ grains.id }}}}");
        let wait =
            format!("for i in $(seq 2400); do test -e @ROOT@/go -o -e @ROOT@/go-{own} && break; sleep 0.05; done");
        let steps = [("first", "true"), ("held", &format!("echo {own} >> @ROOT@/log; {wait}")), ("last", "true")];
        self.write(
            &format!("states/{name}.sls"),
            &steps.map(|(id, command)| crate::support::command(id, command, &[])).concat(),
        );
    }

    /// Waits for a job of [`Self::write_gated`], of which every result must be there once.
    #[track_caller]
    fn expect_whole(&self, asked: &str, jid: &str, minions: &[&str]) {
        let returns = self.ask(asked, &["jobs", "wait", jid]).exits(0).json();
        assert_eq!(crate::support::keys(&returns), minions);
        for minion in minions {
            assert_eq!(crate::support::summary(&returns[minion]), "first:true held:true last:true");
        }
    }
}

/// Starts it at the first master, and returns its id.
fn orchestrate(cluster: &Cluster, arguments: &[&str]) -> String {
    let started = cluster.ask(MASTER, &[&["orchestrate", "--async"], arguments].concat());
    started.exits(0).json()["jid"].as_str().unwrap().to_owned()
}
