//! `minion join`: enrols this host with a token, and saves where its master is.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use brine_builtin::grains::persisted;
use brine_config::{DEFAULT_DIR, MasterAddress, MinionConfig, Parsed};
use brine_console::{Failure, note, print};
use brine_pki::JoinToken;
use brine_proto::job::Exit;
use brine_proto::{Map, MinionId};
use clap::Args;

use crate::uplink::{self, Purpose, Session, UplinkError};

const DROP_IN: &str = "minion.d/join.yaml";
const UNIT: &str = "brine-minion.service";
const LONGEST_TOKEN: u64 = 4096;

const EXAMPLES: &str = "\
Examples:
  minion join master.example.com --token brine-join-1.…
  minion join m1.example.com m2.example.com --token brine-join-1.…
  minion join master.example.com --id web1 --token - < token.txt";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct JoinArguments {
    /// HOST or HOST:PORT, of each master that shares the store
    #[arg(required = true, value_name = "MASTER")]
    pub(crate) masters: Vec<MasterAddress>,

    /// What `master key token` printed, or - to read it from standard input
    #[arg(long, env = "BRINE_JOIN_TOKEN", hide_env_values = true)]
    pub(crate) token: String,

    /// Join under this id, and keep it; without it, the configured id or the host's name
    #[arg(long)]
    pub(crate) id: Option<MinionId>,

    /// Do not enable and start the installed systemd service
    #[arg(long)]
    pub(crate) no_start: bool,
}

pub(crate) fn join(config: MinionConfig, arguments: JoinArguments) -> Result<(), Failure> {
    let may_start = !arguments.no_start && config.folder == Path::new(DEFAULT_DIR);
    enrol_and_save(config, arguments)?;
    if !may_start || !systemctl(&["cat", UNIT]) {
        note("Start `minion serve` now, or reload it if it runs.");
    } else if systemctl(&["enable", UNIT]) && systemctl(&["restart", UNIT]) {
        print(&format!("{UNIT} is enabled and running.\n"));
    } else {
        return Err(Failure::new(Exit::Failure, format!("{UNIT} did not start\nhint: see `journalctl -u {UNIT}`")));
    }
    Ok(())
}

/// Nothing is installed on a host that cannot join.
pub(crate) fn adopt(
    config: MinionConfig,
    arguments: JoinArguments,
    command_line: &clap::Command,
) -> Result<(), Failure> {
    if !rustix::process::geteuid().is_root() {
        return Err(Failure::usage("only root can install the minion\nhint: pass --sudo"));
    } else if systemctl(&["cat", UNIT]) {
        return join(config, arguments);
    }
    let folder = config.folder.clone();
    enrol_and_save(config, arguments)?;
    brine_setup::InstallService::default().minion(&MinionConfig::load(Some(&folder))?, command_line)
}

pub(crate) fn is_service_running() -> bool {
    systemctl(&["is-active", UNIT])
}

pub(crate) fn enrol_and_save(mut config: MinionConfig, arguments: JoinArguments) -> Result<(), Failure> {
    let JoinArguments { masters, token, id: chosen_id, .. } = arguments;
    let token = read_token(token)?;
    let folder = &config.folder.clone();
    let path = folder.join(DROP_IN);
    let unwritable = |error: std::io::Error| Failure::usage(format!("cannot write {}: {error}", path.display()));
    // The folder is checked before the token is spent.
    let drop_ins = path.parent().unwrap_or(folder);
    let mut file = std::fs::create_dir_all(drop_ins)
        .and_then(|()| tempfile::NamedTempFile::new_in(drop_ins))
        .map_err(unwritable)?;

    let earlier_id =
        config.id.clone().filter(|_| std::fs::read_to_string(&path).is_ok_and(|text| text.contains("\nid: ")));
    let kept_id = chosen_id.or(earlier_id.map(|Parsed(id)| id));
    config.id = kept_id.clone().map(Parsed).or(config.id);
    config.master_finger = Some(Parsed(token.master));
    let id = config.minion_id()?;
    let fixed_grains = enrol(&config, &masters, id.clone(), token.secret)?;
    if !fixed_grains.is_empty() {
        let mut stored = persisted::load(&config.data_dir).map_err(Failure::usage)?;
        stored.grains.extend(fixed_grains);
        persisted::store(&config.data_dir, stored).map_err(Failure::usage)?;
    }

    let id_line = kept_id.map(|id| format!("id: '{id}'\n")).unwrap_or_default();
    let names: Vec<String> = masters.iter().map(ToString::to_string).collect();
    let (master, quoted) = (names.join(", "), format!("'{}'", names.join("', '")));
    let setting = if masters.len() == 1 { quoted } else { format!("[{quoted}]") };
    let text = format!("# Written by `minion join`.\nmaster: {setting}\nmaster_finger: '{}'\n{id_line}", token.master);
    file.write_all(text.as_bytes())
        .and_then(|()| file.as_file().set_permissions(std::fs::Permissions::from_mode(0o644)))
        .and_then(|()| file.as_file().sync_all())
        .and_then(|()| Ok(file.persist(&path)?))
        .map_err(unwritable)?;
    let saved = MinionConfig::load(Some(folder))?;
    if saved.master.0 != masters || saved.master_finger != config.master_finger || saved.minion_id()? != id {
        return Err(Failure::usage(format!(
            "{id} has joined, but a later file in {} overrides `master`, `master_finger` or `id`\nhint: remove those lines from it",
            drop_ins.display()
        )));
    }
    print(&format!("{id} has joined {master}. The address and the master's pin are in {}.\n", path.display()));
    Ok(())
}

fn read_token(mut text: String) -> Result<JoinToken, Failure> {
    if text == "-" {
        text.clear();
        let read = std::io::stdin().take(LONGEST_TOKEN).read_to_string(&mut text);
        read.map_err(|error| Failure::usage(format!("cannot read the token: {error}")))?;
    }
    text.parse().map_err(Failure::usage)
}

/// Enrols with any one of the masters, and returns the grains that the token gives this host.
fn enrol(config: &MinionConfig, masters: &[MasterAddress], id: MinionId, secret: String) -> Result<Map, Failure> {
    let credentials = crate::daemon::credentials(config, id)?;
    let is_standby = brine_api::standby::is_on(&config.data_dir);
    let enrolled = crate::run_exchange(async {
        let ((master, _), dialed) = uplink::reach(masters, &credentials, None).await?;
        let admitted = async {
            let mut session = Session::over(dialed, &credentials, Purpose::Join { secret, is_standby }).await?;
            session.admission(|| Err(UplinkError::Refused("it did not take the token".to_owned()))).await?;
            Ok(session.fixed_grains.clone())
        };
        admitted.await.map_err(|error| vec![(master, error)])
    });
    enrolled?.map_err(|failures| {
        let lines: Vec<_> = failures.iter().map(|(master, error)| format!("cannot join {master}: {error}")).collect();
        Failure::new(Exit::Unreachable, lines.join("\n"))
    })
}

fn systemctl(arguments: &[&str]) -> bool {
    Command::new("systemctl").args(arguments).output().is_ok_and(|output| output.status.success())
}
