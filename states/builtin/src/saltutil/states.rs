//! The states with which a Salt tree copies its own modules to a minion.

use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Result, State, arguments};

macro_rules! syncs {
    ($($kind:ident)*) => {
        &[$(&Declared::<Synced>::new(concat!("saltutil.sync_", stringify!($kind)), "name: sync")),*]
    };
}

pub(super) const STATES: &[&dyn Documented] = syncs!(
    all beacons clouds engines executors grains log_handlers matchers modules output outputters pillar proxymodules
    renderers resources returners sdb serializers states thorium tops utils wrapper
);

arguments! {
    /// Does nothing, since a run has its tree's extensions from the start.
    struct Synced {
        /// Any name.
        name: String,
    }
}

impl State for Synced {
    type Facts = ();
    const INERT: &[&str] = &["refresh", "extmod_whitelist", "extmod_blacklist", "clean_pillar_cache"];

    fn check(&self, _: &ReadHandle) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        Ok(Plan::nothing(format!("{}: there is nothing to sync", self.name)))
    }
}
