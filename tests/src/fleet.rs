use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::{Background, Reply, Scratch, postgres, signal, wait_for, wait_until};

/// The master's name among a fleet's daemons, and its folder.
pub const MASTER: &str = "master";
/// Below the ports that the kernel hands out, so that nothing takes it while a master restarts.
const PORT: u16 = 14507;
/// Most tests write a tree and run it at once, and would spend their time waiting for it to be quiet.
const QUICK_SNAPSHOTS: &str = "snapshot_quiet: 20ms\n";

/// A master that serves `states/` and `pillar/`, and its minions. Each daemon has a folder of its name with its
/// configuration and its `data`. A minion's grain `host_dir` names `ID/host`.
pub struct Fleet {
    daemons: Mutex<BTreeMap<String, Background>>,
    scratch: Scratch,
    pub address: SocketAddr,
}

impl Deref for Fleet {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Fleet {
    /// A master with these minions accepted and connected.
    pub fn of(minions: &[&str]) -> Self {
        Self::configured("", minions)
    }

    /// The same, with more settings for the master.
    pub fn configured(settings: &str, minions: &[&str]) -> Self {
        Self::unstarted().started(settings, minions)
    }

    /// For what only holds of a master with a store of its own.
    pub fn on_sqlite(minions: &[&str]) -> Self {
        Self::with_store(None).started("", minions)
    }

    fn started(self, settings: &str, minions: &[&str]) -> Self {
        self.configure(MASTER, settings).start(MASTER);
        for minion in minions {
            self.add_minion(minion, "");
        }
        minions.iter().for_each(|minion| self.await_connected(minion, true));
        self
    }

    pub fn unstarted() -> Self {
        Self::with_store(postgres::shared_store())
    }

    fn with_store(url: Option<String>) -> Self {
        // Each fleet has a loopback address of its own.
        static FLEETS: AtomicUsize = AtomicUsize::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, (FLEETS.fetch_add(1, Ordering::Relaxed) % 254 + 1) as u8, high, low);
        let fleet = Self { daemons: Mutex::default(), scratch: Scratch::new(), address: (ip, PORT).into() };
        let roots = "file_roots: {base: [../states]}\npillar_roots: {base: [../pillar]}";
        let store = url.map(|url| format!("store: {url}\n")).unwrap_or_default();
        fleet.write(
            "master/master.yaml",
            &format!(
                "interface: {ip}\nport: {PORT}\ndata_dir: data\nauto_accept: yes\n{QUICK_SNAPSHOTS}{roots}\n{store}"
            ),
        );
        fleet
    }

    /// Sets a daemon's extra settings, as YAML, for its next start.
    pub fn configure(&self, daemon: &str, settings: &str) -> &Self {
        self.write(&format!("{daemon}/{}.d/test.yaml", program(daemon)), settings);
        self
    }

    /// Writes a minion's configuration.
    pub fn define_minion(&self, id: &str, settings: &str) -> &Self {
        let config =
            format!("id: {id}\nmaster: {}\ndata_dir: data\ngrains: {{host_dir: '@ROOT@/{id}/host'}}\n", self.address);
        self.write(&format!("{id}/minion.yaml"), &config);
        std::fs::create_dir_all(self.path(&format!("{id}/host"))).unwrap();
        self.configure(id, settings)
    }

    /// Starts a new minion, without waiting for it.
    pub fn add_minion(&self, id: &str, settings: &str) {
        self.define_minion(id, settings).start(id);
    }

    /// Starts a new minion and waits until it is connected.
    pub fn join(&self, id: &str, settings: &str) {
        self.add_minion(id, settings);
        self.await_connected(id, true);
    }

    /// For the master, this waits until it answers.
    pub fn start(&self, daemon: &str) {
        self.start_as(daemon, self.command(program(daemon), daemon, &["serve"]));
        if program(daemon) == MASTER {
            self.await_master(daemon);
        }
    }

    pub fn await_master(&self, daemon: &str) {
        wait_until("the master to answer", || {
            let ended = self.daemons.lock().unwrap().get_mut(daemon).is_some_and(Background::has_ended);
            assert!(!ended, "{daemon} ended");
            self.at(daemon, &["minions"]).code == Some(0)
        });
    }

    /// `master ARGUMENTS` at one of several masters, which are `master`, `master2` and so on.
    #[track_caller]
    pub fn at(&self, master: &str, arguments: &[&str]) -> Reply {
        Background::start(self.command(MASTER, master, arguments)).finish()
    }

    pub fn start_as(&self, daemon: &str, command: std::process::Command) {
        self.daemons.lock().unwrap().insert(daemon.to_owned(), Background::start(command));
    }

    /// Sends a daemon the signal, and waits for it to end.
    pub fn stop(&self, daemon: &str, with: &str) -> Reply {
        let running = self.daemons.lock().unwrap().remove(daemon).expect("the daemon runs");
        signal(running.pid(), with);
        running.finish()
    }

    /// Everything in the master's store, as text to search.
    pub fn stored(&self) -> String {
        match self.read("master/master.yaml").lines().find_map(|line| line.strip_prefix("store: ")) {
            Some(url) => postgres::contents(url),
            None => self.read("master/data/store.sqlite") + &self.read("master/data/store.sqlite-wal"),
        }
    }

    pub fn pid(&self, daemon: &str) -> u32 {
        self.daemons.lock().unwrap()[daemon].pid()
    }

    pub fn log(&self, daemon: &str) -> String {
        self.daemons.lock().unwrap()[daemon].stderr_so_far()
    }

    #[track_caller]
    pub fn await_log(&self, daemon: &str, text: &str) {
        wait_until(&format!("{daemon} to log {text:?}"), || self.log(daemon).contains(text));
    }

    /// `master ARGUMENTS`, still running.
    pub fn start_master_command(&self, arguments: &[&str]) -> Background {
        Background::start(self.command("master", MASTER, arguments))
    }

    #[track_caller]
    pub fn master(&self, arguments: &[&str]) -> Reply {
        self.start_master_command(arguments).finish()
    }

    /// `master run --out json ARGUMENTS`
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Reply {
        self.master(&[&["run", "--out", "json"], arguments].concat())
    }

    /// `master run --async ARGUMENTS`, and the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: &[&str]) -> String {
        self.run(&[&["--async"], arguments].concat()).exits(0).json()["jid"].as_str().unwrap().to_owned()
    }

    /// `master jobs wait --out json JID`
    #[track_caller]
    pub fn wait(&self, jid: &str) -> Reply {
        self.master(&["jobs", "wait", jid, "--out", "json"])
    }

    /// A minion's entry in `master jobs show`.
    #[track_caller]
    pub fn show(&self, jid: &str, minion: &str) -> Value {
        self.master(&["jobs", "show", jid, "--out", "json"]).exits(0).json()["minions"][minion].take()
    }

    /// Waits until that entry is as wanted, and returns it.
    #[track_caller]
    pub fn await_entry(&self, jid: &str, minion: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{minion} to show {what}"), || Some(self.show(jid, minion)).filter(&wanted))
    }

    #[track_caller]
    pub fn await_status(&self, jid: &str, minion: &str, status: &str) -> Value {
        self.await_entry(jid, minion, status, |entry| entry["status"] == status)
    }

    #[track_caller]
    pub fn await_connected(&self, minion: &str, connected: bool) {
        let state = || self.master(&["minions", "--out", "json"]).json()[minion]["connected"] == true;
        wait_until(&format!("{minion} to have connected: {connected}"), || state() == connected);
    }

    /// `minion call --out json ARGUMENTS` as that minion.
    #[track_caller]
    pub fn call(&self, minion: &str, arguments: &[&str]) -> Reply {
        Background::start(self.command("minion", minion, &[&["call", "--out", "json"], arguments].concat())).finish()
    }
}

fn program(daemon: &str) -> &'static str {
    if daemon.trim_end_matches(char::is_numeric) == MASTER { "master" } else { "minion" }
}

#[allow(clippy::print_stderr, reason = "the test runner shows it with the failure")]
impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (name, daemon) in self.daemons.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner) {
                eprintln!("--- log of {name}\n{:.6000}", daemon.stderr_so_far());
            }
        }
    }
}
