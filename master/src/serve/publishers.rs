//! Who is at the other end of the local socket, and what `publisher_acl` lets them do.

use std::ffi::CString;
use std::time::Duration;

use brine_config::{Allowance, MasterConfig};
use brine_console::Failure;
use brine_core::fleet::scope_of;
use brine_master_api::{Caller, ErrorKind, Refusal, Scope};
use brine_proto::target::{Target, TargetKind};
use brine_proto::text::one_line;
use brine_transport::blocking;
use nix::unistd::{Group, Uid, User, getgrouplist};

/// A directory service may hang.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
const GROUP_SUFFIX: char = '%';

/// Finds a mistake in the access lists before anyone depends on it.
pub(super) fn validate(config: &MasterConfig) -> Result<(), Failure> {
    let auth = &config.external_auth;
    let lists = auth.pam.iter().chain(auth.file.as_ref().map(|file| &file.users)).map(|list| ("external_auth", list));
    for (setting, list) in lists.chain([("publisher_acl", &config.publisher_acl)]) {
        for (who, allowances) in list {
            for grant in scope_of(allowances).grants.unwrap_or_default() {
                Target::parse(TargetKind::Compound, &grant.target, &config.nodegroups)
                    .map_err(|error| Failure::usage(format!("the `{setting}` of {who} is invalid: {error}")))?;
            }
        }
    }
    Ok(())
}

/// Root and the master's own user may do everything, since they could read its keys anyway.
pub(super) fn is_owner(uid: u32) -> bool {
    uid == 0 || uid == Uid::effective().as_raw()
}

/// This reads only the local password file, so that a directory service that hangs cannot keep root out.
fn local_name(uid: u32) -> String {
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = users.lines().find(|line| line.split(':').nth(2) == Some(&uid.to_string()));
    entry.and_then(|line| line.split(':').next()).map_or_else(|| uid.to_string(), str::to_owned)
}

/// Returns the user's name, and then every other key of the list that means this user.
fn aliases(uid: u32) -> Vec<String> {
    let Ok(Some(user)) = User::from_uid(uid.into()) else { return vec![uid.to_string()] };
    let groups = CString::new(user.name.as_str()).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
    let groups = groups.into_iter().flatten().filter_map(|gid| Group::from_gid(gid).ok().flatten());
    [user.name, uid.to_string()]
        .into_iter()
        .chain(groups.map(|group| format!("{}{GROUP_SUFFIX}", group.name)))
        .collect()
}

/// Notes whom `sudo` says that an owner is acting for. An owner could claim anything, so nothing depends on it.
pub(super) fn acting_for(caller: &mut Caller, sudo_user: Option<String>) {
    if let Some(user) = sudo_user.filter(|user| caller.scope == Scope::EVERYTHING && *user != caller.name) {
        caller.name = format!("sudo_{}", one_line(&user, 64));
    }
}

pub(super) async fn caller(config: &MasterConfig, uid: u32) -> Result<Caller, Refusal> {
    if is_owner(uid) {
        return Ok(Caller::unlimited(&local_name(uid)));
    }
    let mut names = tokio::time::timeout(LOOKUP_TIMEOUT, blocking(move || aliases(uid)))
        .await
        .map_err(|_| Refusal::unable(format!("looking up the user {uid} took too long")))?;
    let permits: Vec<Allowance> =
        names.iter().filter_map(|name| config.publisher_acl.get(name)).flatten().cloned().collect();
    let name = names.swap_remove(0);
    if permits.is_empty() {
        return Err(ErrorKind::Forbidden.refuse(format!(
            "{name} may not give orders: only root and the master's own user may, and those in its `publisher_acl`"
        )));
    }
    Ok(Caller { name, scope: scope_of(&permits) })
}
