//! The `user` and `group` functions.

use std::collections::BTreeSet;

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, apply_state, fail, run_state};
use brine_host::accounts::{find_group, find_user, group_name};
use brine_proto::{Map, Value, map};

use super::{group, user};

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "user.info",
        "name",
        "A user's numbers, groups, home and shell; empty if there is no such user.",
        |_, call| Ok(user_info(call)?.into()),
    ),
    reads("user.list_groups", "name", "The groups that a user is in.", |_, call| {
        Ok(user_info(call)?.remove("groups").unwrap_or(Value::List(Vec::new())))
    }),
    reads("user.primary_group", "name", "The name of a user's primary group.", |context, call| {
        Ok(group_name(ReadHandle::new(context).user(&call.text("name")?)?.gid.as_raw()).into())
    }),
    reads("user.list_users", "", "The name of every user.", |context, _| {
        Ok(names(context, "passwd")?.into_iter().collect::<BTreeSet<_>>().into_iter().collect())
    }),
    reads("user.getent", "refresh=False", "What `user.info` gives, for every user.", |context, _| {
        let users = names(context, "passwd")?.into_iter().filter_map(|name| find_user(&name).transpose());
        users.map(|user| user::describe(&user?)).collect()
    }),
    reads("group.getent", "refresh=False", "What `group.info` gives, for every group.", |context, _| {
        let groups = names(context, "group")?.into_iter().filter_map(|name| find_group(&name).transpose());
        groups.map(|group| Ok(group::describe(&group?))).collect()
    }),
    acts("user.chshell", "name, shell", "Changes a user's shell.", |context, call| {
        change_user(context, call, call.named.clone())
    }),
    acts("user.chfullname", "name, fullname", "Changes a user's full name.", |context, call| {
        change_user(context, call, call.named.clone())
    }),
    acts(
        "user.chhome",
        "name, home, persist=False",
        "Changes a user's home, and with `persist` moves it.",
        |context, call| change_user(context, call, call.renamed(&[("persist", "persist_home")])),
    ),
    acts("user.chuid", "name, uid", "Changes a user's number.", |context, call| {
        change_user(context, call, map! {"uid" => call.text("uid")?, "allow_uid_change" => true})
    }),
    acts("user.chgid", "name, gid", "Changes a user's primary group.", |context, call| {
        change_user(context, call, map! {"gid" => call.text("gid")?, "allow_gid_change" => true})
    }),
    acts(
        "user.chgroups",
        "name, groups, append=False",
        "Sets a user's other groups, or adds to them.",
        |context, call| {
            let groups = call.parsed::<Vec<String>>("groups")?;
            change_user(context, call, map! {"groups" => groups, "remove_groups" => !call.parsed::<bool>("append")?})
        },
    ),
    acts(
        "user.add",
        "name, uid=None, gid=None, groups=None, home=None, shell=None, **kwargs",
        "Makes a user. It takes the arguments of `user.present`.",
        |context, call| {
            if find_user(&call.text("name")?)?.is_some() {
                fail!("the user {} exists", call.value("name"));
            }
            run_state::<user::Present>(context, call)
        },
    ),
    acts(
        "user.delete",
        "name, remove=False, force=False",
        "Removes a user, and with `remove` the home folder.",
        |context, call| {
            let mut arguments = call.named.clone();
            let purge = arguments.remove("remove");
            arguments.insert("purge", purge);
            apply_state::<user::Absent>(context, call, &arguments).map(|_| true.into())
        },
    ),
    reads("group.info", "name", "A group's number and members; empty if there is no such group.", |_, call| {
        Ok(find_group(&call.text("name")?)?.as_ref().map(group::describe).unwrap_or_default().into())
    }),
    acts("group.add", "name, gid=None, system=False, non_unique=False", "Makes a group.", |context, call| {
        if find_group(&call.text("name")?)?.is_some() {
            fail!("the group {} exists", call.value("name"));
        }
        run_state::<group::Present>(context, call)
    }),
    acts("group.delete", "name", "Removes a group.", run_state::<group::Absent>),
    acts("group.adduser", "name, username", "Adds a user to a group.", |context, call| {
        membership(context, call, "addusers")
    }),
    acts("group.deluser", "name, username", "Takes a user out of a group.", |context, call| {
        membership(context, call, "delusers")
    }),
];

/// The names in one of the name service's databases.
fn names(context: &Context, database: &str) -> Result<Vec<String>> {
    let host = ReadHandle::new(context);
    let listing = host.query(host.tool("getent")?.with([database]))?;
    Ok(listing.lines().filter_map(|line| line.split(':').next()).map(str::to_owned).collect())
}

/// Does what `user.present` does with `arguments`, for the call's user, who must exist.
pub(super) fn change_user(context: &Context, call: &Call, mut arguments: Map) -> Result<Value> {
    arguments.extend(map! {"name" => context.host.user(&call.text("name")?)?.name, "createhome" => false});
    apply_state::<user::Present>(context, call, &arguments).map(|_| true.into())
}

fn user_info(call: &Call) -> Result<Map> {
    Ok(find_user(&call.text("name")?)?.as_ref().map(user::describe).transpose()?.unwrap_or_default())
}

fn membership(context: &Context, call: &Call, argument: &str) -> Result<Value> {
    ReadHandle::new(context).gid(&call.text("name")?)?;
    let arguments = map! {"name" => call.text("name")?, argument => call.text("username")?};
    apply_state::<group::Present>(context, call, &arguments).map(|_| true.into())
}
