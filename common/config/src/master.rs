use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::target::{Nodegroups, Target, TargetKind};
use brine_proto::wire::{DEFAULT_PORT, TreeSettings};
use brine_proto::{Map, Value};
use brine_tree::Roots;

use crate::git::is_git;
use crate::load::{DropIns, load, settings, template_opts, written_map, written_maps};
use crate::{
    Concealed, ConfigError, Flag, Git, Http, LogLevel, Parsed, Permit, ReactorRule, Returner, Schedule, Size, Span,
    Vault, anchor_paths, base_root,
};

settings! {
    /// `master.yaml`. docs/configuration.md describes each setting.
    MasterConfig {
        interface: Parsed<IpAddr> = Parsed(Ipv4Addr::UNSPECIFIED.into()),
        port: u16 = DEFAULT_PORT,
        data_dir: PathBuf = "/var/lib/brine/master".into(),
        store: Option<Concealed> = None,
        file_roots: Roots = base_root("/srv/salt") => merged,
        pillar_roots: Roots = base_root("/srv/pillar") => merged,
        file_ignore_glob: Vec<String> = Vec::new(),
        snapshot_quiet: Span = Span(Duration::from_millis(500)),
        snapshot_timeout: Span = Span(Duration::from_secs(20)),
        auto_accept: Flag = Flag(false),
        max_pending_keys: usize = 20_000,
        keep_pending_keys: Span = Span(Duration::from_secs(86_400)),
        publisher_acl: crate::Allowances = BTreeMap::new() => merged,
        keep_audit: Span = Span(Duration::from_secs(365 * 86_400)),
        nodegroups: Nodegroups = Nodegroups::new() => merged,
        renderer: String = "jinja|yaml".to_owned(),
        failhard: Flag = Flag(false),
        pillar_commands: Flag = Flag(false),
        ext_pillar: Vec<Map> = Vec::new(),
        ext_pillar_first: Flag = Flag(false),
        python: String = "python3".to_owned(),
        salt_python: crate::SaltPython = crate::SaltPython(Some(brine_proto::DEFAULT_SALT_PYTHON.into())),
        pillar_timeout: Span = Span(Duration::from_secs(60)),
        time_limit: Option<Span> = None,
        lost_after: Span = Span(Duration::from_secs(30)),
        file_recv: Flag = Flag(false),
        file_recv_max_size: u64 = 100,
        file_recv_quota: Size = Size(1 << 30),
        keep_jobs: Span = Span(Duration::from_secs(30 * 86_400)),
        max_store_size: Size = Size(4 << 30),
        schedule: BTreeMap<String, Schedule> = BTreeMap::new() => merged,
        highstate_on_join: Flag = Flag(false),
        reactor: Vec<ReactorRule> = Vec::new(),
        reactor_max_chain: usize = 10,
        reactor_max_repeats: u32 = 300,
        reactor_max_events: u32 = 10_000,
        presence_events: Flag = Flag(false),
        webhook_secret: Option<Concealed> = None,
        peer: BTreeMap<String, Vec<Permit>> = BTreeMap::new() => merged,
        peer_run: BTreeMap<String, Vec<String>> = BTreeMap::new() => merged,
        returners: Vec<Returner> = Vec::new(),
        http: Option<Http> = None,
        rest_cherrypy: Option<crate::RestCherrypy> = None,
        external_auth: crate::ExternalAuth = crate::ExternalAuth::default(),
        netapi_enable_clients: Option<Vec<String>> = None,
        token_expire: Span = Span(Duration::from_secs(12 * 3600)),
        log_level: Option<LogLevel> = None,
        git_timeout: Span = Span(Duration::from_secs(120)),
        git_webhook_secret: Option<Concealed> = None,
        extension_modules: Option<PathBuf> = None,
        roster_file: PathBuf = "roster".into(),
        roster_defaults: Map = Map::new(),
        ssh_minion_opts: Map = Map::new(),
        minion_binaries: Vec<PathBuf> = Vec::new(),
        cloud_dir: PathBuf = ".".into(),
        options: Map = Map::new(),
    }
    accepts [
        fileserver_backend gitfs_base gitfs_disable_saltenv_mapping gitfs_fallback gitfs_insecure_auth gitfs_known_hosts
        gitfs_mountpoint gitfs_passphrase gitfs_password gitfs_privkey gitfs_provider gitfs_pubkey gitfs_ref_types
        gitfs_refspecs gitfs_remotes gitfs_root gitfs_saltenv gitfs_saltenv_blacklist gitfs_saltenv_whitelist
        gitfs_ssl_verify gitfs_update_interval gitfs_user gitfs_global_lock
        git_pillar_base git_pillar_branch git_pillar_env git_pillar_fallback git_pillar_includes git_pillar_insecure_auth
        git_pillar_known_hosts git_pillar_passphrase git_pillar_password git_pillar_privkey git_pillar_provider
        git_pillar_pubkey git_pillar_refspecs git_pillar_root git_pillar_ssl_verify git_pillar_update_interval
        git_pillar_user git_pillar_global_lock git_pillar_verify_config
        vault
    ]
    derives {
        git: Git,
        vault_server: Option<Vault>,
    }
}

impl MasterConfig {
    pub fn load(folder: Option<&Path>) -> Result<Self, ConfigError> {
        Self::load_with(folder, DropIns::All)
    }

    /// Loads only the drop-ins that this user may read, which is enough to find the daemon.
    pub fn load_readable(folder: Option<&Path>) -> Result<Self, ConfigError> {
        Self::load_with(folder, DropIns::Readable)
    }

    fn load_with(folder: Option<&Path>, wanted: DropIns) -> Result<Self, ConfigError> {
        let (mut config, folder) = load::<Self>(folder, "master", wanted)?;
        anchor_paths(&folder, &mut config.data_dir, [&mut config.file_roots, &mut config.pillar_roots]);
        config.extension_modules = config.extension_modules.map(|path| folder.join(path));
        for path in config.minion_binaries.iter_mut().chain([&mut config.roster_file, &mut config.cloud_dir]) {
            *path = folder.join(&*path).components().collect();
        }
        [config.roster_defaults, config.ssh_minion_opts] =
            ["roster_defaults", "ssh_minion_opts"].map(|key| written_map(&config.written, key));
        config.git = Git::read(&config.written, &folder).map_err(ConfigError)?;
        if config.git.replaces_folders {
            config.file_roots.clear();
        }
        let vault = config.written.get("vault").map(|section| Vault::read(section, &folder)).transpose();
        config.vault_server = vault.map_err(|fault| ConfigError(format!("`vault`: {fault}")))?;
        config.folder = folder;
        config.ext_pillar = written_maps(&config.written, "ext_pillar");
        // These can hold credentials, and the processes that render pillar are given `ext_pillar`.
        for (_, remotes) in config.ext_pillar.iter_mut().flat_map(Map::entries_mut).filter(|(name, _)| is_git(name)) {
            *remotes = Value::Null;
        }
        Ok(config)
    }

    /// Finds settings that contradict each other. Only a master that serves needs this check.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.http.iter().try_for_each(|http| http.validate("http"))?;
        self.rest_cherrypy.iter().try_for_each(|api| api.listener().validate("rest_cherrypy"))?;
        if self.rest_cherrypy.as_ref().is_some_and(crate::RestCherrypy::opens_webhooks) {
            let hint = "a webhook can prove that it has `webhook_secret` instead";
            return Err(ConfigError(format!("`webhook_disable_auth` would let anyone send events\nhint: {hint}")));
        }
        if self.token_expire.0 > Duration::from_secs(3650 * 86_400) {
            return Err(ConfigError("`token_expire` can be at most ten years".to_owned()));
        }
        for name in self.nodegroups.keys() {
            Target::parse(TargetKind::Nodegroup, name, &self.nodegroups)
                .map_err(|error| ConfigError(format!("the nodegroup `{name}` is invalid: {error}")))?;
        }
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let pillar_roots = self.pillar_roots.values().flatten().cloned().chain(self.file_tree_folders());
        let pillar_roots: Vec<PathBuf> = pillar_roots.map(|root| real(&root)).collect();
        match self.file_roots.values().flatten().find(|root| pillar_roots.contains(&real(root))) {
            Some(root) => Err(ConfigError(format!(
                "{} is in both `file_roots` and `pillar_roots` or `file_tree`, so every minion could read all pillar",
                root.display()
            ))),
            None => Ok(()),
        }
    }

    /// Where an ordinary user could keep a store, unless the configuration names its place. The default one is root's.
    pub fn own_data_dir(&self) -> Option<PathBuf> {
        crate::own_data_dir(&self.written, "master")
    }

    /// The files and folders that may hold a cloud's credentials.
    pub fn cloud_paths(&self) -> impl Iterator<Item = PathBuf> {
        let names = "cloud cloud.conf.d cloud.providers cloud.providers.d cloud.profiles cloud.profiles.d cloud.maps.d";
        names.split(' ').map(|name| self.cloud_dir.join(name))
    }

    /// The settings of each TCP port that the master serves.
    pub fn listeners(&self) -> Vec<Http> {
        self.http.iter().cloned().chain(self.rest_cherrypy.iter().map(crate::RestCherrypy::listener)).collect()
    }

    /// The folders that the `file_tree` pillar reads outside the pillar roots.
    pub fn file_tree_folders(&self) -> impl Iterator<Item = PathBuf> {
        let folders = self.ext_pillar.iter().filter_map(|source| source.get("file_tree")?.get("root_dir")?.as_str());
        folders.map(PathBuf::from).filter(|folder| folder.is_absolute())
    }

    pub fn pillarenv_follows_saltenv(&self) -> bool {
        self.written.get("pillarenv_from_saltenv").is_some_and(Value::is_truthy)
    }

    /// Whether the two configurations have written different values for a setting.
    pub fn differs_in(&self, key: &str, other: &Self) -> bool {
        self.written.get(key) != other.written.get(key)
    }

    /// The settings about the state tree that minions follow, unless their own configuration has them.
    pub fn tree_settings(&self) -> TreeSettings {
        let is_about_the_tree = |key: &str| {
            ["renderer", "failhard", "allow_undefined", "default_top", "env_order", "top_file_merging_strategy"]
                .contains(&key)
                || ["secret_keys", "state_aggregate"].contains(&key)
                || key.starts_with("jinja_")
                || key.starts_with("state_top")
        };
        let options = self.opts().into_iter().filter(|(key, _)| key.as_str().is_some_and(is_about_the_tree)).collect();
        TreeSettings { nodegroups: self.nodegroups.clone(), options }
    }

    /// What pillar templates see as `opts`.
    pub fn opts(&self) -> Map {
        let mut opts =
            template_opts(&self.written, &self.folder, &self.data_dir, [&self.file_roots, &self.pillar_roots]);
        // Returners can hold credentials, and pillar templates pass what they see on to minions.
        opts.remove("returners");
        opts.remove("schedule");
        opts.insert("conf_file", self.folder.join("master.yaml").to_string_lossy().into_owned());
        opts.remove("ext_pillar");
        opts.remove("store");
        opts.remove("roster_defaults");
        opts.remove("ssh_minion_opts");
        opts.remove("external_auth");
        opts.remove("vault");
        opts.remove("webhook_secret");
        let is_about_git =
            |key: &str| ["gitfs_", "git_pillar_", "git_webhook_"].iter().any(|start| key.starts_with(start));
        opts.entries_mut().retain(|key, _| !key.as_str().is_some_and(is_about_git));
        opts.extend([("__role", "master"), ("renderer", self.renderer.as_str())]);
        opts
    }
}
