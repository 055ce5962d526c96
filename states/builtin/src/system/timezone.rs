//! The host's time zone.

use std::path::Path;

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::text::{Lines, TextFile};
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments};
use brine_host::accounts;
use brine_host::content::Content;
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
    is_in_effect: bool,
    is_named: bool,
    /// Debian's second record of the zone.
    named: TextFile,
    adjtime: TextFile,
}

fn read(host: &ReadHandle, path: &Path) -> Result<Option<Vec<u8>>> {
    let found = Some(host.inspect(path)?).filter(PathInfo::is_file);
    found.map(|found| Ok(Content::Local(found.path).load()?.into_owned())).transpose()
}

/// Zones are compared by their rules, since one may have several names, as `UTC` and `Etc/UTC`.
fn rules_of(host: &ReadHandle, zone: &str) -> Result<Option<Vec<u8>>> {
    if zone.contains(['.', '\0']) || zone.starts_with('/') {
        Ok(None)
    } else {
        read(host, &Path::new(ZONES).join(zone))
    }
}

impl State for System {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::Path(LOCALTIME.into())]
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let Some(rules) = rules_of(host, &self.name)? else { return Err(accounts::no_such("time zone", &self.name)) };
        let named = host.text_file("/etc/timezone")?;
        Ok(Facts {
            localtime: host.inspect_link(LOCALTIME.as_ref())?,
            is_in_effect: read(host, LOCALTIME.as_ref())?.as_ref() == Some(&rules),
            is_named: !named.exists() || rules_of(host, named.text.trim())? == Some(rules),
            named,
            adjtime: host.text_file("/etc/adjtime")?,
        })
    }

    fn plan(&self, Facts { localtime, is_in_effect, is_named, named, adjtime }: Facts) -> Result<Plan> {
        let (mut plan, changes) =
            (Plan::new(format_args!("Time zone {}", self.name), "set"), map! {"timezone" => &*self.name});
        if !is_in_effect {
            plan.add(
                localtime.path.change(Action::Link(Path::new(ZONES).join(&*self.name), Attributes::default())),
                changes.clone(),
            );
        }
        if !is_named {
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
