//! Local groups, through the shadow tools.

use std::collections::BTreeSet;

use brine_api::arguments::{Line, Word};
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts::find_group;
use brine_host::program::Tool;
use brine_proto::{Map, map};
use nix::unistd::Group;

use super::user::names;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("group.present", "name: docker, system: True, addusers: [deploy]")
        .by_position("gid system addusers delusers members non_unique"),
    &Declared::<Absent>::new("group.absent", "name: games").by_position("local"),
];

/// What `group.info` returns.
pub(crate) fn describe(group: &Group) -> Map {
    map! {"name" => &group.name, "passwd" => "x", "gid" => group.gid.as_raw(), "members" => group.mem.clone()}
}

arguments! {
    /// Makes a group, or corrects one.
    pub(crate) struct Present {
        /// The group.
        name: Word,
        /// Its number.
        gid: Option<u32>,
        /// Accept a `gid` that another group has.
        non_unique: bool,
        /// Give a new group a system number.
        system: bool,
        /// Its members, and no others.
        members: Option<Vec<Line>>,
        /// Users who must be members.
        addusers: Vec<Line>,
        /// Users who must not be.
        delusers: Vec<Line>,
    }
}

pub(crate) struct Facts {
    group: Option<Group>,
    /// `groupadd` or `groupmod`.
    editor: Tool,
    gpasswd: Tool,
}

impl State for Present {
    type Facts = Facts;
    const LACKS: &[&str] = &["local"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.name.contains([':', ',']) || self.name.bytes().all(|byte| byte.is_ascii_digit()) {
            fail!("{:?} cannot be the name of a group", &*self.name);
        }
        if self.members.as_ref().is_some_and(|members| !members.is_empty())
            && !(self.addusers.is_empty() && self.delusers.is_empty())
        {
            fail!("`members` cannot be combined with `addusers` or `delusers`");
        }
        if let Some(name) = names(&self.addusers).intersection(&names(&self.delusers)).next() {
            fail!("{name} is in both `addusers` and `delusers`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::UserDatabase]
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let group = find_group(&self.name)?;
        for name in names(self.members.as_deref().unwrap_or_default()).union(&names(&self.addusers)) {
            if !group.as_ref().is_some_and(|group| group.mem.contains(name)) {
                host.user(name)?;
            }
        }
        if let Some(gid) =
            self.gid.filter(|gid| !self.non_unique && group.as_ref().is_none_or(|group| group.gid.as_raw() != *gid))
            && let Some(other) = find_group(&gid.to_string())?
        {
            fail!("the group {} already has the number {gid}\nhint: `non_unique` allows that", other.name);
        }
        Ok(Facts {
            editor: host.tool(if group.is_some() { "groupmod" } else { "groupadd" })?,
            gpasswd: host.tool("gpasswd")?,
            group,
        })
    }

    fn plan(&self, Facts { group, editor, gpasswd }: Facts) -> Result<Plan> {
        let mut plan =
            Plan::new(format_args!("Group {}", self.name), if group.is_some() { "updated" } else { "created" });
        let command = editor
            .with::<&str>([])
            .option("--gid", self.gid)
            .arg_if(self.gid.is_some() && self.non_unique, "--non-unique");
        let mut changes: Map = self.gid.map(|gid| ("gid", gid)).into_iter().collect();
        match &group {
            None => {
                changes.insert("name", &*self.name);
                plan.add(command.arg_if(self.system, "--system").args(["--", &self.name]), changes);
            }
            Some(group) if self.gid.is_some_and(|gid| gid != group.gid.as_raw()) => {
                plan.add(command.args(["--", &self.name]), changes);
            }
            Some(_) => {}
        }
        let current: BTreeSet<_> = group.into_iter().flat_map(|group| group.mem).collect();
        let (added, removed) = (names(&self.addusers), names(&self.delusers));
        if let Some(members) = self.members.as_deref().map(names).filter(|_| added.is_empty() && removed.is_empty()) {
            if members != current {
                let members: Vec<_> = members.into_iter().collect();
                plan.add(
                    gpasswd.with(["--members", &members.join(","), "--", &self.name]),
                    map! {"members" => members},
                );
            }
            return Ok(plan);
        }
        for name in added.difference(&current) {
            plan.add(gpasswd.with(["--add", name, "--", &self.name]), map! {"addusers" => vec![name]});
        }
        for name in removed.intersection(&current) {
            plan.add(gpasswd.with(["--delete", name, "--", &self.name]), map! {"delusers" => vec![name]});
        }
        Ok(plan)
    }
}

arguments! {
    /// Removes a group.
    pub(crate) struct Absent {
        /// The group.
        name: Word,
    }
}

impl State for Absent {
    type Facts = Option<Tool>;
    const LACKS: &[&str] = &["local"];

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::UserDatabase]
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Tool>> {
        find_group(&self.name)?.filter(|group| group.name == *self.name).map(|_| host.tool("groupdel")).transpose()
    }

    fn plan(&self, groupdel: Option<Tool>) -> Result<Plan> {
        let Some(groupdel) = groupdel else { return Ok(Plan::nothing(format!("Group {} is not present", self.name))) };
        Ok(Plan::new(format_args!("Group {}", self.name), "removed")
            .with(groupdel.with(["--", &self.name]), map! {&*self.name => ""}))
    }
}
