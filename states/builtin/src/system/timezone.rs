//! The host's time zone.

use std::path::Path;

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::text::{Lines, TextFile};
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments};
use brine_host::accounts;
use brine_host::files::{Action, Attributes};
use brine_host::path::PathInfo;
use brine_proto::map;

pub(super) const STATES: &[&dyn Documented] =
    &[&Declared::<System>::new("timezone.system", "name: Europe/Amsterdam").by_position("utc")];

const LOCALTIME: &str = "/etc/localtime";
const ZONES: &str = "/usr/share/zoneinfo";

arguments! {
    /// Sets the time zone.
    struct System {
        /// The zone.
        name: Word,
        /// Whether the hardware clock is read as UTC. Brine records that in `/etc/adjtime`, and does not set the clock.
        utc: bool = true,
    }
}

struct Facts {
    localtime: PathInfo,
    is_linked: bool,
    /// Debian's second record of the zone.
    named: TextFile,
    adjtime: TextFile,
}

impl State for System {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::Path(LOCALTIME.into())]
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        if self.name.contains('.')
            || self.name.starts_with('/')
            || !host.inspect(&Path::new(ZONES).join(&*self.name))?.is_file()
        {
            return Err(accounts::no_such("time zone", &self.name));
        }
        let localtime = host.inspect_link(LOCALTIME.as_ref())?;
        let is_linked = localtime.is_link()
            && host.link_target(&localtime.path)?.ends_with(Path::new("zoneinfo").join(&*self.name));
        Ok(Facts {
            localtime,
            is_linked,
            named: host.text_file("/etc/timezone")?,
            adjtime: host.text_file("/etc/adjtime")?,
        })
    }

    fn plan(&self, Facts { localtime, is_linked, named, adjtime }: Facts) -> Result<Plan> {
        let (mut plan, changes) =
            (Plan::new(format_args!("Time zone {}", self.name), "set"), map! {"timezone" => &*self.name});
        if !is_linked {
            plan.add(
                localtime.path.change(Action::Link(Path::new(ZONES).join(&*self.name), Attributes::default())),
                changes.clone(),
            );
        }
        if named.exists() && named.text.trim() != &*self.name {
            plan.extend(named.plan_write(&format!("{}\n", self.name), Attributes::PUBLIC, changes)?);
        }
        if (adjtime.lines().get(2) != Some("LOCAL")) != self.utc {
            let mut lines = Some(adjtime.lines())
                .filter(|lines| lines.len() > 2)
                .unwrap_or_else(|| Lines::of("0.0 0 0.0\n0\nUTC\n"));
            lines.set(2, if self.utc { "UTC" } else { "LOCAL" });
            plan.extend(adjtime.plan_write(&lines.text(), Attributes::PUBLIC, map! {"utc" => self.utc})?);
        }
        Ok(plan)
    }
}
