//! `master enrol`: writes the Salt state that installs Brine on the minions of a Salt master.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_config::{MasterAddress, MasterConfig};
use brine_console::{Failure, print, warn};
use brine_master_api::local::{Request, Response};
use brine_pki::KeyState;
use brine_proto::job::Exit;
use brine_proto::text::count;
use brine_proto::{Map, MinionId, Value, duration, glob};
use brine_salt::SaltConfig;
use brine_ssh::Binaries;
use clap::Args;

use super::client::{Client, unexpected};

const NAME: &str = "brine-enrol";
const STATE: &str = include_str!("../../../packaging/salt/enrol.sls");

const EXAMPLES: &str = "\
Run this on the Salt master. Example:
  master enrol brine.example.com
  salt '*' state.apply brine-enrol";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct EnrolArguments {
    /// HOST or HOST:PORT, at which the minions reach each master that shares the store
    #[arg(required = true, value_name = "MASTER")]
    masters: Vec<MasterAddress>,

    /// Only for the Salt minions whose ids match this
    #[arg(long, value_name = "GLOB", default_value = "*")]
    id: String,

    /// How long the tokens are good for
    #[arg(long, value_parser = duration::parse, value_name = "DURATION", default_value = "1d")]
    ttl: Duration,

    /// The folder of the Salt master's configuration
    #[arg(long, value_name = "DIR", default_value = brine_salt::DEFAULT_DIR)]
    salt_config_dir: PathBuf,

    /// A folder that Salt serves [default: the first of its `base` file roots]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,

    /// The program to install; repeat it for each architecture [default: `minion` beside this program, and `minion_binaries`]
    #[arg(long, value_name = "FILE")]
    minion_binary: Vec<PathBuf>,
}

fn cannot(action: &str, path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot {action} {}: {cause}", path.display()))
}

fn served_folder(salt: &SaltConfig) -> Result<PathBuf, Failure> {
    if salt.settings.get("fileserver_backend").is_some_and(|backends| !backends.one_or_many().contains(&"roots".into()))
    {
        return Err(Failure::usage(
            "this Salt serves no folder\nhint: add `roots` to its `fileserver_backend`, or name a checkout with --into",
        ));
    }
    let roots =
        salt.settings.get("file_roots").and_then(|roots| roots.get("base")).map(Value::one_or_many).unwrap_or_default();
    Ok(roots.first().map_or("/srv/salt".to_owned(), Value::to_string).into())
}

/// Salt's own user must be able to read what root writes, whatever root's umask is.
fn place(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<(), Failure> {
    let open_up = |()| fs::set_permissions(path, fs::Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o644 }));
    make(path).and_then(open_up).map_err(|error| cannot("write", path, error))
}

fn sealed_token(
    config: &MasterConfig,
    id: &MinionId,
    key: &Path,
    lifetime: Duration,
) -> Result<Result<String, String>, Failure> {
    // A key that cannot be used must not cost a token.
    if let Err(cause) = brine_salt::seal(key, "") {
        return Ok(Err(cause));
    }
    let request = Request::CreateJoinToken { ids: id.to_string(), uses: 1, lifetime, grains: Map::new() };
    let Response::NewToken { secret, .. } = Client::ask(config, &request)? else { return Err(unexpected()) };
    Ok(brine_salt::seal(key, &secret))
}

pub(super) fn run(config: &MasterConfig, arguments: EnrolArguments) -> Result<Exit, Failure> {
    let EnrolArguments { masters, id: pattern, ttl, salt_config_dir, into, minion_binary } = arguments;
    let salt = SaltConfig::read(&salt_config_dir.join("master")).map_err(Failure::usage)?;
    let mut keys = salt.accepted_keys().map_err(Failure::usage)?;
    keys.retain(|(id, _)| glob::matches(&pattern, id));
    if keys.is_empty() {
        return Err(Failure::usage(format!("Salt has accepted no minion that matches `{pattern}`")));
    }
    let Binaries(binaries) =
        Binaries::find(config.minion_binaries.iter().chain(&minion_binary)).map_err(Failure::usage)?;
    let known = super::keys::matching(config, "*")?.into_iter().filter(|key| key.state == KeyState::Accepted);
    let joined: BTreeSet<MinionId> = known.map(|key| key.id).collect();

    let root = into.map_or_else(|| served_folder(&salt), Ok)?;
    let folder = root.join(NAME);
    let heading = STATE.lines().next().unwrap_or_default();
    if folder.exists() && !fs::read_to_string(folder.join("init.sls")).is_ok_and(|text| text.starts_with(heading)) {
        return Err(cannot("replace", &folder, "`master enrol` did not write it"));
    }
    place(&folder, |path| if path.is_dir() { Ok(()) } else { fs::create_dir(path) })?;
    let addresses =
        masters.iter().map(|master| brine_host::program::quote(&master.to_string())).collect::<Vec<_>>().join(" ");
    let addresses = brine_render::json::dump(&addresses.into(), &brine_render::json::DumpOptions::default());
    place(&folder.join("init.sls"), |path| fs::write(path, STATE.replace("@MASTERS@", &addresses)))?;
    place(&folder.join("tokens"), |path| fs::create_dir_all(path))?;
    for (architecture, binary) in binaries {
        place(&folder.join(format!("minion-{architecture}")), |path| fs::copy(binary, path).map(drop))?;
    }

    let (mut made, mut skipped) = (0, 0);
    for (name, key) in &keys {
        let token = match name.parse::<MinionId>() {
            Ok(id) if joined.contains(&id) => Ok(String::new()),
            Ok(id) => sealed_token(config, &id, key, ttl)?.inspect(|_| made += 1),
            Err(error) => Err(error.to_string()),
        };
        match token {
            Ok(token) => place(&folder.join("tokens").join(name), |path| fs::write(path, token))?,
            Err(cause) => {
                warn(&format!("{name} gets no token: {cause}"));
                skipped += 1;
            }
        }
    }
    let earlier = Some(keys.len() - made - skipped)
        .filter(|earlier| *earlier > 0)
        .map(|earlier| format!(", and none for {earlier} that joined earlier"));
    print(&format!(
        "Wrote {} with a token for {}{}.\nInstall Brine on standby with: salt {} state.apply {NAME}\n",
        folder.display(),
        count(made, "minion"),
        earlier.unwrap_or_default(),
        brine_host::program::quote(&pattern),
    ));
    Ok(if skipped > 0 { Exit::Failure } else { Exit::Success })
}
