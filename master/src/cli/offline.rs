//! What `master check` and `master diff` share. Both compile in this process, from the minions' grains.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_core::check::own_salt;
use brine_core::pillar::{Keys, NoKeys, OwnKeys, WithRunners};
use brine_extensions::SaltInventory;
use brine_master_api::local::{Request, Response};
use brine_proto::job::Exit;
use brine_proto::{Map, MinionId, Value};
use clap::Args;
use parking_lot::Mutex;

use super::client::{Client, unexpected};
use super::target::TargetFlags;

#[derive(Args)]
pub(super) struct OfflineFlags {
    /// Which minions; with --grains and one minion, the id to use instead of the `id` grain
    target: Option<String>,

    /// Take the minions from this YAML or JSON file of grains; needs no daemon. May be repeated
    #[arg(long, alias = "grains-file", value_name = "FILE")]
    grains: Vec<PathBuf>,

    /// Use this folder as the base environment's files. May be repeated
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,

    /// Use this folder as the base environment's pillar. May be repeated
    #[arg(long, value_name = "DIR")]
    pillar_root: Vec<PathBuf>,

    /// Use a placeholder for each encrypted value and each value from Vault, on a host without the keys
    #[arg(long)]
    no_decrypt: bool,

    #[command(flatten)]
    kind: TargetFlags,
}

/// A minion that has never connected has no grains.
pub(super) type Minions = Vec<(MinionId, Option<Map>)>;

impl OfflineFlags {
    pub(super) fn replace_roots(&self, config: &mut MasterConfig) -> Result<(), Failure> {
        brine_config::replace_base_root(&mut config.file_roots, self.file_root.clone())?;
        brine_config::replace_base_root(&mut config.pillar_roots, self.pillar_root.clone())?;
        config
            .git
            .leave_out(|mount| !if mount.pillar.is_some() { &self.pillar_root } else { &self.file_root }.is_empty());
        Ok(())
    }

    pub(super) fn keys(&self, config: &MasterConfig) -> Arc<dyn Keys> {
        let secrets: Arc<dyn Keys> = if self.no_decrypt { Arc::new(NoKeys) } else { Arc::new(OwnKeys::of(config)) };
        Arc::new(WithRunners { secrets, runners: Arc::new(super::runner::DaemonsRunners(config.clone())) })
    }

    /// Grains from a file may not say what Salt the minion has.
    pub(super) fn assumed_salt(&self, config: &MasterConfig) -> Option<SaltInventory> {
        (!self.grains.is_empty()).then(|| own_salt(config)).flatten()
    }

    pub(super) fn minions(&self, config: &MasterConfig) -> Result<Minions, Failure> {
        if !self.grains.is_empty() {
            let files = self.grains.iter().map(|path| self.read_grains(config, path));
            return Ok(files.collect::<Result<Vec<_>, _>>()?.concat());
        }
        let request = Request::Grains(self.kind.expression(self.target.clone().unwrap_or_else(|| "*".to_owned())));
        let with_hint = |failure: Failure| match failure.exit {
            Exit::Unreachable => {
                Failure { message: failure.message + "\nhint: with --grains FILE no master is needed", ..failure }
            }
            _ => failure,
        };
        let Response::Grains(minions) = Client::ask(config, &request).map_err(with_hint)? else {
            return Err(unexpected());
        };
        Ok(minions)
    }

    /// A file has one minion's grains, or maps the ids of several to theirs.
    fn read_grains(&self, config: &MasterConfig, path: &Path) -> Result<Minions, Failure> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot use the grains file {}: {cause}", path.display()))
        };
        let text = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
        // A fleet's grains can be more than YAML's limits allow.
        let value = brine_render::json::load(&text)
            .or_else(|_| brine_render::yaml::load(&text))
            .map_err(|error| unusable(&error))?;
        let grains = value.get("local").unwrap_or(&value).as_map().ok_or_else(|| unusable(&"it holds no mapping"))?;
        let is_minion = |grains: &Value| grains.is_null() || grains.get("id").is_some();
        if grains.values().all(Value::is_null) || !grains.values().all(is_minion) {
            let named = self.target.clone().or_else(|| grains.get("id").map(Value::to_string));
            let id = named.or_else(|| Some(path.file_stem()?.to_string_lossy().into_owned())).unwrap_or_default();
            return Ok(vec![(id.parse().map_err(|error| unusable(&error))?, Some(grains.clone()))]);
        }
        let target = self.kind.expression(self.target.clone().unwrap_or_else(|| "*".to_owned()));
        let target = brine_proto::target::Target::parse(target.kind, &target.text, &config.nodegroups)
            .map_err(Failure::usage)?;
        if target.reads_pillar() {
            return Err(Failure::usage("minions from a grains file cannot be chosen by their pillar"));
        }
        let mut minions = Minions::new();
        for (id, grains) in grains {
            let id: MinionId = id.to_string().parse().map_err(|error| unusable(&error))?;
            if target.matches(brine_proto::target::Candidate { id: id.as_str(), grains, pillar: &Value::Null }) {
                minions.push((id, grains.as_map().cloned()));
            }
        }
        if minions.is_empty() { Err(unusable(&"the target matches none of its minions")) } else { Ok(minions) }
    }
}

/// Runs `work` for each minion on all cores, and hands the results to `take` in no particular order.
pub(super) fn for_each_minion<T: Send + 'static>(
    minions: Minions,
    work: impl Fn(&MinionId, Option<Map>) -> T + Send + Sync + 'static,
    mut take: impl FnMut(MinionId, T),
) -> Result<(), Failure> {
    let (expected, shared, (sender, results)) = (minions.len(), Arc::new((work, Mutex::new(minions))), mpsc::channel());
    for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(expected) {
        let (shared, sender) = (shared.clone(), sender.clone());
        let worker = move || {
            while let Some((id, grains)) = { shared.1.lock().pop() } {
                let _ = sender.send((shared.0(&id, grains), id));
            }
        };
        brine_run::spawn_with_stack(worker).map_err(|error| Failure::new(Exit::Failure, error))?;
    }
    drop(sender);
    if results.into_iter().map(|(result, id)| take(id, result)).count() < expected {
        return Err(Failure::new(Exit::Failure, "compiling crashed; this is a bug in Brine"));
    }
    Ok(())
}
