//! The process in which the daemon compiles a diff. It is confined as a process that renders pillar is.

use std::sync::{Arc, mpsc};

use brine_api::{Registry, Result};
use brine_proto::{Map, MinionId};

use super::minion::{Differ, MinionDiff};
use crate::pillar::{Keys, NoKeys, RenderRequest, Setup, WithRunners};
use crate::process::{Daemon, Role};
use crate::trees::Side;

pub struct DiffWorker {
    pub registry: &'static Registry,
}

impl Role for DiffWorker {
    const NAME: &str = "brine-diff";
    type Setup = (Setup, [Side; 2]);
    type Order = (MinionId, Map);
    type Question = RenderRequest;
    type Report = MinionDiff;

    fn prepare((setup, _): &Self::Setup) -> Result<()> {
        setup.confine(c"brine-diff")
    }

    /// Its confinement may keep it from reading what it writes anywhere else.
    fn temporary_folder((setup, _): &Self::Setup) -> Option<&std::path::Path> {
        Some(&setup.settings.data_dir)
    }

    fn work(self, (setup, sides): Self::Setup, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Self::Order>) {
        let sides = sides.map(|side| {
            let trees = setup.open(side.snapshot, daemon);
            (side, trees)
        });
        let keys: Arc<dyn Keys> = if setup.settings.is_trusted {
            daemon.clone()
        } else {
            Arc::new(WithRunners { secrets: Arc::new(NoKeys), runners: daemon.clone() })
        };
        let differ = Differ::new(setup.settings, self.registry, sides, &keys, None);
        for (minion, grains) in orders {
            if daemon.report(differ.diff(&minion, &grains)).is_err() {
                return;
            }
        }
    }
}
