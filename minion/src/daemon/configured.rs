//! The configuration that the daemon runs under.

use brine_config::{LogLevel, MinionConfig};
use brine_console::Failure;

use crate::settings::{Settings, proxy_of};

pub(super) struct Configured {
    pub(super) config: MinionConfig,
    pub(super) settings: Settings,
}

impl Configured {
    /// `level` comes from the command line, and overrides the file's.
    pub(super) fn new(mut config: MinionConfig, level: Option<LogLevel>) -> Result<Self, Failure> {
        config.masters()?;
        config.log_level = level.or(config.log_level);
        Ok(Self { settings: Settings::new(&config, "salt-minion")?, config })
    }

    pub(super) fn read_again(&self, level: Option<LogLevel>) -> Result<Self, Failure> {
        let new = Self::new(MinionConfig::load(Some(&self.config.folder))?, level)?;
        if new.config.data_dir != self.config.data_dir {
            return Err(Failure::usage("a change of `data_dir` needs a restart"));
        }
        Ok(new)
    }

    /// For the processes that the daemon starts.
    pub(super) fn log_level(&self) -> String {
        self.config.log_level.map_or_else(|| "info".to_owned(), |level| level.0.to_string())
    }

    pub(super) fn has_same_session(&self, other: &Self) -> bool {
        self.settings.id == other.settings.id
            && self.config.master == other.config.master
            && self.config.master_finger == other.config.master_finger
            && self.config.transport == other.config.transport
            && proxy_of(&self.config) == proxy_of(&other.config)
    }
}
