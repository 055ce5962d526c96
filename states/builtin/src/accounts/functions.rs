//! The `user` and `group` functions.

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, apply_state, fail, run_state};
use brine_host::accounts::{find_group, find_user, group_name};
use brine_proto::{Map, Value};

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
        let host = ReadHandle::new(context);
        let listing = host.query(host.tool("getent")?.with(["passwd"]))?;
        Ok(listing
            .lines()
            .filter_map(|line| line.split(':').next())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect())
    }),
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

fn user_info(call: &Call) -> Result<Map> {
    Ok(find_user(&call.text("name")?)?.as_ref().map(user::describe).transpose()?.unwrap_or_default())
}

fn membership(context: &Context, call: &Call, argument: &str) -> Result<Value> {
    ReadHandle::new(context).gid(&call.text("name")?)?;
    let arguments = brine_proto::map! {"name" => call.text("name")?, argument => call.text("username")?};
    apply_state::<group::Present>(context, call, &arguments).map(|_| true.into())
}
