//! `minion doctor`: takes the steps of connecting one by one, and says which fails and what to do about it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_config::{MasterAddress, MinionConfig};
use brine_console::{Failure, OutputOptions, print, print_data};
use brine_pki::{MasterPin, MinionKey};
use brine_proto::job::Exit;
use brine_proto::map;
use brine_proto::text::printable;
use brine_proto::wire::{Reply, Request, Transport};
use brine_transport::LocalSocket;

use crate::job::{Dial, ask_once};
use crate::relay;
use crate::uplink::{Credentials, Purpose, Route, Session, UplinkError, ask, handshake, reach};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

struct Findings<'a> {
    output: &'a OutputOptions,
    data: Vec<brine_proto::Map>,
    healthy: bool,
}

impl Findings<'_> {
    /// Returns `Some` if the step passed.
    fn add(&mut self, step: &str, finding: Result<String, String>) -> Option<()> {
        let passed = finding.is_ok();
        let (Ok(detail) | Err(detail)) = finding;
        if !self.output.format.is_data() {
            print(&format!("{:4}  {step:8} {}\n", if passed { "ok" } else { "FAIL" }, printable(&detail)));
        }
        self.data.push(map! {"step" => step, "ok" => passed, "detail" => detail});
        self.healthy &= passed;
        passed.then_some(())
    }
}

pub(crate) fn doctor(config: &MinionConfig, output: &OutputOptions) -> Result<Exit, Failure> {
    let masters = config.masters()?;
    let (id, key) = (config.minion_id()?, MinionKey { folder: config.data_dir.join("pki") });
    let mut findings = Findings { output, data: Vec::new(), healthy: true };
    let identity =
        key.stored().map_err(|error| error.to_string()).and_then(|stored| stored.ok_or_else(|| no_key(config)));
    let has_key =
        findings.add("identity", identity.map(|key| format!("{id} has the key {}", key.fingerprint()))).is_some();
    // This creates no key for a host that has none. It tests the network with a throwaway key, which no master stores.
    let scratch = (!has_key).then(tempfile::tempdir).transpose().map_err(Failure::usage)?;
    let credentials = Arc::new(match &scratch {
        None => Credentials { id, key, pin: config.master_pin(), route: Route::of(config) },
        Some(scratch) => {
            let pin = MasterPin { path: scratch.path().join("pin"), ..config.master_pin() };
            Credentials { id, key: MinionKey { folder: scratch.path().to_owned() }, pin, route: Route::of(config) }
        }
    });
    let daemon = relay::socket(&config.data_dir);
    let serving = daemon.connect().is_ok();
    for master in masters {
        crate::run_exchange(examine(&mut findings, master, &credentials, has_key, &daemon))?;
    }
    let idle = "it is not running; start `minion serve`, or `systemctl start brine-minion`";
    if has_key {
        findings.add("daemon", if serving { Ok("it is running".to_owned()) } else { Err(idle.to_owned()) });
    }
    if output.format.is_data() {
        print_data(output.format, &map! {"ok" => findings.healthy, "steps" => findings.data}.into());
    }
    Ok(if findings.healthy { Exit::Success } else { Exit::Failure })
}

fn no_key(config: &MinionConfig) -> String {
    format!(
        "there is no key in the data_dir {}. On a new host, `minion join` or `minion serve` makes one. If the folder was \
         deleted, restore it; or restart the minion, and have its new key replace the old one on the master",
        config.data_dir.display()
    )
}

/// Asks the master over the daemon's own connection.
fn daemons_address(daemon: &LocalSocket) -> Option<String> {
    let daemon = daemon.clone();
    let dial: Dial = Arc::new(move || daemon.connect());
    let Ok(Reply::Presence { daemon, .. }) = ask_once(&dial, &Request::Presence, ANSWER_TIMEOUT) else { return None };
    daemon
}

async fn examine(
    findings: &mut Findings<'_>,
    master: &MasterAddress,
    credentials: &Arc<Credentials>,
    has_key: bool,
    daemon: &LocalSocket,
) -> Option<()> {
    let (id, serving) = (&credentials.id, daemon.connect().is_ok());
    let name = match handshake::resolve(master).await {
        Ok(found) => {
            Ok(format!("{master} is at {}", found.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ")))
        }
        Err(_) if credentials.route.may_use_proxy() => {
            Ok(format!("this host cannot resolve {master}, so the proxy must"))
        }
        Err(error) => Err(format!("{error}; check `master` and this host's DNS")),
    };
    findings.add("name", name)?;

    let reached = reach(std::slice::from_ref(master), credentials, None).await;
    let reached = reached.map_err(|mut failures| failures.swap_remove(0).1);
    if let Err(UplinkError::Unreachable(cause)) = reached {
        let remark = "which this command cannot do; its service may have a proxy in its environment";
        let by_daemon = daemons_address(daemon).map(|own| format!("the daemon is connected from {own}, {remark}"));
        return findings.add("network", by_daemon.ok_or(cause));
    }
    let way = match &reached {
        Ok((_, dialed)) if dialed.transport == Transport::Udp => " over UDP",
        Ok(_) if credentials.route.only.is_some() => " over TCP",
        Ok(_) => " over TCP, since UDP does not get through",
        Err(_) => "",
    };
    findings.add("network", Ok(format!("the master answers{way}")));
    let opened = match reached {
        Ok(_) if !has_key => return None,
        Ok((_, dialed)) => Session::over(dialed, credentials, Purpose::Ask).await,
        Err(error) => Err(error),
    };
    let mut session = match opened {
        Ok(session) => session,
        Err(error) => return findings.add("pin", Err(error.to_string())),
    };
    let pinned = credentials.pin.expected().ok().flatten().map(|pin| pin.to_string()).unwrap_or_default();
    findings.add("pin", Ok(format!("the master has the pinned key {pinned}")));

    let pending = || Err(UplinkError::Refused(format!("it is pending; on the master, run `master key accept {id}`")));
    let admitted = session.admission(pending).await;
    findings.add("key", admitted.map(|_| "it is accepted".to_owned()).map_err(|error| error.to_string()))?;

    let remedy = "on the copy, delete data_dir/pki/minion.key and give it an id of its own";
    let finding = match ask(&session.connection, &Request::Presence).await {
        Ok(Reply::Presence { daemon: Some(first), clone: Some(second) }) => {
            Err(format!("duplicate id: the hosts at {first} and {second} both use {id} and its key; {remedy}"))
        }
        Ok(Reply::Presence { daemon: Some(other), .. }) if !serving => Err(format!(
            "duplicate id: a daemon at {other} is connected as {id} with this key. Unless this host's has only just died, {remedy}"
        )),
        Ok(Reply::Presence { daemon: Some(own), .. }) => Ok(format!("the daemon is connected from {own}")),
        Ok(Reply::Presence { .. }) if serving => {
            Err("the daemon is not connected; if its configuration has changed, reload it".to_owned())
        }
        Ok(Reply::Presence { .. }) => Ok(format!("no other host uses {id}")),
        _ => Err("the master went away".to_owned()),
    };
    findings.add("session", finding)
}
