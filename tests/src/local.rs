use std::ops::Deref;

use serde_json::json;

use crate::{Background, Reply, Scratch};

/// A masterless minion with its tree in `states/` and `pillar/`. The grain `host_dir` names `host/`.
pub struct Local(Scratch);

impl Deref for Local {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Local {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let scratch = Scratch::new();
        for folder in ["states", "pillar", "host"] {
            std::fs::create_dir(scratch.path(folder)).unwrap();
        }
        let config = json!({
            "id": "web1.example.com",
            "salt_python": false,
            "data_dir": "@ROOT@/config/data",
            "file_roots": {"base": ["@ROOT@/states"]},
            "pillar_roots": {"base": ["@ROOT@/pillar"]},
            "grains": {"host_dir": "@ROOT@/host", "roles": ["web", "cache"], "site": {"dc": "ams", "rack": 7}},
        });
        scratch.write("config/minion.yaml", &config.to_string());
        Self(scratch)
    }

    /// Adds settings, as YAML.
    pub fn configure(&self, settings: &str) -> &Self {
        self.write("config/minion.d/test.yaml", settings);
        self
    }

    /// `minion call --local ARGUMENTS`, still running.
    pub fn start(&self, arguments: &[&str]) -> Background {
        Background::start(self.command("minion", "config", &[&["call", "--local"], arguments].concat()))
    }

    /// `minion call --local --out json ARGUMENTS`. The return is under `local`.
    #[track_caller]
    pub fn call(&self, arguments: &[&str]) -> Reply {
        self.start(&[&["--out", "json"], arguments].concat()).finish()
    }

    /// Writes `app.sls` and applies it.
    #[track_caller]
    pub fn apply(&self, sls: &str) -> Reply {
        self.write("states/app.sls", sls);
        self.call(&["state.apply", "app"])
    }
}
