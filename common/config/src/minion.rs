use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_pki::{Fingerprint, MasterPin};
use brine_proto::target::Nodegroups;
use brine_proto::wire::{MAX_EVENT_BYTES, Transport};
use brine_proto::{Map, MinionId};
use brine_tree::Roots;

use crate::load::{DropIns, from_map, load, settings, template_opts, written_map, written_maps};
use crate::{ConfigError, Flag, LogLevel, MasterAddress, OneOrMany, Parsed, Size, Span, anchor_paths, base_root};

settings! {
    /// `minion.yaml`. docs/configuration.md describes each setting.
    MinionConfig {
        id: Option<Parsed<MinionId>> = None,
        master: OneOrMany<MasterAddress> = OneOrMany(Vec::new()),
        master_finger: Option<Parsed<Fingerprint>> = None,
        transport: TransportChoice = TransportChoice::Auto,
        data_dir: PathBuf = "/var/lib/brine/minion".into(),
        grains: Map = Map::new(),
        renderer: String = "jinja|yaml".to_owned(),
        file_client: FileClient = FileClient::Remote,
        file_roots: Roots = base_root("/srv/salt") => merged,
        pillar_roots: Roots = base_root("/srv/pillar") => merged,
        ext_pillar: Vec<Map> = Vec::new(),
        ext_pillar_first: Flag = Flag(false),
        python: String = "python3".to_owned(),
        salt_python: crate::SaltPython = crate::SaltPython(Some(brine_proto::DEFAULT_SALT_PYTHON.into())),
        salt_config_dir: PathBuf = "/etc/salt".into(),
        nodegroups: Nodegroups = Nodegroups::new() => merged,
        saltenv: Option<String> = None,
        pillarenv: Option<String> = None,
        failhard: Flag = Flag(false),
        strict: Flag = Flag(false),
        max_parallel: std::num::NonZeroUsize = const { std::num::NonZeroUsize::new(256).unwrap() },
        time_limit: Option<Span> = None,
        state_timeout: Option<Span> = None,
        max_output_size: Size = Size(4 << 20),
        keep_jobs: Span = Span(Duration::from_secs(7 * 86_400)),
        max_journal_size: Size = Size(64 << 20),
        mine_functions: Map = Map::new(),
        mine_interval: Option<Span> = None,
        schedule: Map = Map::new(),
        beacons: Map = Map::new(),
        startup_states: String = String::new(),
        sls_list: OneOrMany<String> = OneOrMany(Vec::new()),
        startup_splay: Option<Span> = None,
        drift: DriftMode = DriftMode::Report,
        proxy_host: Option<String> = None,
        proxy_port: Option<u16> = None,
        proxy_username: Option<String> = None,
        proxy_password: Option<String> = None,
        no_proxy: OneOrMany<String> = OneOrMany(Vec::new()),
        log_level: Option<LogLevel> = None,
        options: Map = Map::new(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransportChoice {
    Auto,
    Udp,
    Tcp,
}

impl TransportChoice {
    /// The one transport that may be used, unless the minion chooses.
    pub fn only(self) -> Option<Transport> {
        match self {
            Self::Auto => None,
            Self::Udp => Some(Transport::Udp),
            Self::Tcp => Some(Transport::Tcp),
        }
    }
}

/// Where `minion call` gets its files and pillar without `--local`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileClient {
    Remote,
    Local,
}

/// What the minion does when a state of its last highstate no longer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DriftMode {
    #[default]
    Report,
    Repair,
    /// Programs that write YAML turn `off` into `false`.
    #[serde(alias = "false", alias = "False")]
    Off,
}

/// An event must have room for both of a command's streams and the rest of the result.
const LARGEST_OUTPUT: u64 = (MAX_EVENT_BYTES as u64 - (4 << 20)) / 2;

impl MinionConfig {
    pub fn load(folder: Option<&Path>) -> Result<Self, ConfigError> {
        let (config, folder) = load::<Self>(folder, "minion", DropIns::All)?;
        Self::complete(config, folder)
    }

    /// The settings that a roster gives a host. A key that is no setting is the operator's own.
    pub fn over_ssh(written: Map, id: &MinionId, data_dir: &Path) -> Result<Self, ConfigError> {
        let (mut written, own): (Map, Map) =
            written.into_iter().partition(|(key, _)| key.as_str().is_some_and(|key| Self::NAMES.contains(&key)));
        written.merge(brine_proto::map! {"options" => own, "id" => id.as_str(), "data_dir" => data_dir.to_string_lossy().into_owned()});
        let config =
            from_map(written).map_err(|cause| ConfigError(format!("its `minion_opts` are invalid: {cause}")))?;
        Self::complete(config, crate::DEFAULT_DIR.into())
    }

    fn complete(mut config: Self, folder: PathBuf) -> Result<Self, ConfigError> {
        anchor_paths(&folder, &mut config.data_dir, [&mut config.file_roots, &mut config.pillar_roots]);
        if !config.salt_config_dir.is_absolute() {
            return Err(ConfigError("`salt_config_dir` must be an absolute path".to_owned()));
        }
        config.folder = folder;
        config.grains = written_map(&config.written, "grains");
        config.ext_pillar = written_maps(&config.written, "ext_pillar");
        (config.schedule, config.beacons) =
            (written_map(&config.written, "schedule"), written_map(&config.written, "beacons"));
        match (config.startup_states.as_str(), config.sls_list.0.is_empty()) {
            ("" | "highstate", _) | ("sls", false) => {}
            ("sls", true) => return Err(ConfigError("`startup_states: sls` needs `sls_list`".to_owned())),
            (other, _) => return Err(ConfigError(format!("`startup_states` is `highstate` or `sls`, not `{other}`"))),
        }
        if config.max_output_size.0 > LARGEST_OUTPUT {
            return Err(ConfigError(format!("`max_output_size` can be at most {} MiB", LARGEST_OUTPUT >> 20)));
        }
        for text in [&mut config.proxy_host, &mut config.proxy_username, &mut config.proxy_password] {
            text.take_if(|text| text.is_empty());
        }
        config.proxy_port.take_if(|port| *port == 0);
        if config.proxy_host.is_some() != config.proxy_port.is_some() {
            return Err(ConfigError("`proxy_host` and `proxy_port` go together".to_owned()));
        }
        if config.proxy_password.is_some() && config.proxy_username.is_none() {
            return Err(ConfigError("`proxy_password` needs `proxy_username`".to_owned()));
        }
        Ok(config)
    }

    /// The configured id, else the host's name.
    pub fn minion_id(&self) -> Result<MinionId, ConfigError> {
        if let Some(Parsed(id)) = &self.id {
            return Ok(id.clone());
        }
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        host_name.parse().map_err(|error| ConfigError(format!("{error}\nhint: set `id` in minion.yaml")))
    }

    /// Lets an ordinary user make local calls without any configuration, since the default folder is root's.
    pub fn use_own_data_dir_unless_root(&mut self) {
        if let Some(own) = crate::own_data_dir(&self.written, "minion") {
            self.data_dir = own;
        }
    }

    pub fn is_masterless(&self) -> bool {
        self.file_client == FileClient::Local
    }

    /// The keys that the files set, at the top level or under `options`.
    pub fn written_keys(&self) -> Vec<String> {
        self.written.keys().chain(written_map(&self.written, "options").keys()).map(ToString::to_string).collect()
    }

    pub fn masters(&self) -> Result<&[MasterAddress], ConfigError> {
        if self.master.0.is_empty() {
            let file = self.folder.join("minion.yaml");
            return Err(ConfigError(format!(
                "no master is configured\nhint: put `master: HOST` in {}, or use `minion call --local`",
                file.display()
            )));
        }
        Ok(&self.master.0)
    }

    pub fn master_pin(&self) -> MasterPin {
        MasterPin { configured: self.master_finger.map(|Parsed(pin)| pin), path: self.data_dir.join("pki/master.pin") }
    }

    /// What templates see as `opts`.
    pub fn opts(&self, id: &MinionId) -> Map {
        let mut opts =
            template_opts(&self.written, &self.folder, &self.data_dir, [&self.file_roots, &self.pillar_roots]);
        opts.extend([("__role", "minion"), ("id", id.as_str()), ("renderer", self.renderer.as_str())]);
        opts.extend([("saltenv", self.saltenv.clone()), ("pillarenv", self.pillarenv.clone())]);
        opts
    }
}
