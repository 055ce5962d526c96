//! The arguments that say how the package manager is run.

use std::ops::Deref;
use std::time::Duration;

use brine_api::arguments::{Field, Fields, Parameter, Reader, Word};
use brine_api::{Result, arguments};
use brine_host::packages::Settings;
use brine_proto::{Map, Value};

arguments! {
    struct Given {
        /// apt: the release to prefer. dnf: the only repositories to use.
        fromrepo: Option<Word>,
        /// dnf: repositories to turn on.
        enablerepo: Vec<Word>,
        /// dnf: repositories to turn off.
        disablerepo: Vec<Word>,
        /// dnf: the excludes to ignore.
        disableexcludes: Option<Word>,
        /// dnf: settings, as `name=value`.
        setopt: Vec<Word>,
        /// Accept packages that are not signed.
        skip_verify: bool,
        /// Install recommended packages too.
        install_recommends: bool = true,
        /// apt: replace a changed configuration file with the package's.
        force_conf_new: bool,
        /// apt: do not refresh lists that are younger than this.
        cache_valid_time: Option<Duration>,
        /// Environment variables for the package manager.
        env: Map,
        /// How long to wait for another program's lock.
        lock_timeout: Duration = 600,
    }
}

/// [`Settings`], parsed from a state's or a function's arguments.
pub(crate) struct ManagerOptions(Settings);

impl Fields for ManagerOptions {
    const DOC: &'static str = Given::DOC;
}

impl Field for ManagerOptions {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self> {
        let given = Given::take(reader, name, default)?;
        let texts = |words: &[Word]| words.iter().map(Word::to_string).collect();
        Ok(Self(Settings {
            fromrepo: given.fromrepo.as_ref().map(Word::to_string),
            enablerepo: texts(&given.enablerepo),
            disablerepo: texts(&given.disablerepo),
            disableexcludes: given.disableexcludes.as_ref().map(Word::to_string),
            setopt: texts(&given.setopt),
            skip_verify: given.skip_verify,
            install_recommends: given.install_recommends,
            force_conf_new: given.force_conf_new,
            cache_valid_time: given.cache_valid_time,
            env: given.env,
            lock_timeout: given.lock_timeout,
            is_joint: false,
        }))
    }

    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>) {
        Given::describe(name, doc, default, into);
    }
}

impl Deref for ManagerOptions {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.0
    }
}
