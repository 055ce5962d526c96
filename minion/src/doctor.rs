//! `minion doctor`: takes the steps of connecting one by one, and says which fails and what to do about it.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_config::{MasterAddress, MinionConfig};
use brine_console::{Failure, OutputOptions, print, print_data, printable};
use brine_proto::job::Exit;
use brine_proto::map;
use brine_proto::wire::{Reply, Request};

use crate::relay;
use crate::uplink::{Credentials, Purpose, Session, UplinkError, ask, handshake};

const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);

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
    let credentials = crate::daemon::credentials(config, config.minion_id()?)?;
    let mut findings = Findings { output, data: Vec::new(), healthy: true };
    findings
        .add("identity", Ok(format!("{} has the key {}", credentials.id, crate::daemon::fingerprint(&credentials)?)));
    let serving = relay::socket(&config.data_dir).connect().is_ok();
    for master in masters {
        crate::briefly(examine(&mut findings, master, &credentials, serving))?;
    }
    let idle = "it is not running; start `minion serve`, or `systemctl start brine-minion`";
    findings.add("daemon", if serving { Ok("it is running".to_owned()) } else { Err(idle.to_owned()) });
    if output.format.is_data() {
        print_data(output.format, &map! {"ok" => findings.healthy, "steps" => findings.data}.into());
    }
    Ok(if findings.healthy { Exit::Success } else { Exit::Failure })
}

async fn examine(
    findings: &mut Findings<'_>,
    master: &MasterAddress,
    credentials: &Arc<Credentials>,
    serving: bool,
) -> Option<()> {
    let id = &credentials.id;
    let addresses = match handshake::resolve(master).await {
        Ok(addresses) => addresses,
        Err(error) => return findings.add("name", Err(format!("{error}; check `master` and this host's DNS"))),
    };
    let listed = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ");
    findings.add("name", Ok(format!("{master} is at {listed}")));

    let opened = Session::open(master, credentials, Purpose::Ask).await;
    if let Err(UplinkError::Unreachable(cause)) = &opened {
        return findings.add("network", Err(explain_silence(&addresses, cause)));
    }
    findings.add("network", Ok("the master answers over UDP".to_owned()));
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

/// A host that is up and has nothing on the port says so; a firewall that drops packets says nothing.
fn explain_silence(addresses: &[SocketAddr], cause: &str) -> String {
    let explain = |address: &SocketAddr| match knock(*address).map_err(|error| (error.kind(), error)) {
        Err((ErrorKind::ConnectionRefused, _)) => {
            format!("nothing listens on UDP {address}, or a firewall rejects it; start the master, or check its `port`")
        }
        Err((ErrorKind::WouldBlock | ErrorKind::TimedOut, _)) => format!(
            "no answer from UDP {address}: it is blocked, or the host is down; a firewall must let UDP through both ways"
        ),
        Err((_, error)) => format!("cannot send to UDP {address}: {error}"),
        Ok(()) => format!("something answers on UDP {address}, but not as a master: {cause}"),
    };
    addresses.iter().map(explain).collect::<Vec<_>>().join("; ")
}

fn knock(address: SocketAddr) -> std::io::Result<()> {
    let socket = brine_transport::quic::client_socket(address)?;
    socket.connect(address)?;
    socket.set_read_timeout(Some(REFUSAL_PATIENCE))?;
    socket.send(&[0])?;
    socket.recv(&mut [0]).map(drop)
}
