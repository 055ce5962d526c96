//! Which event tags a minion may use. Reactor rules go by tags, so a minion must not speak in another's name.

use crate::MinionId;

/// Only the master makes events whose tags begin so.
const MASTERS: [&str; 13] = [
    "brine/",
    "salt/auth/",
    "salt/cloud/",
    "salt/cluster/",
    "salt/fileserver/",
    "salt/job/",
    "salt/key/",
    "salt/netapi/",
    "salt/presence/",
    "salt/run/",
    "salt/runner/",
    "salt/state_result/",
    "salt/wheel/",
];

pub const BEACON: &str = "salt/beacon/";
pub const WEBHOOK: &str = "salt/netapi/hook";
pub const PRESENT: &str = "salt/presence/present";

pub fn may_send(minion: &MinionId, tag: &str) -> bool {
    let tag = format!("{tag}/");
    let is_own = |rest: &str| rest.split('/').next() == Some(minion.as_str());
    match (tag.strip_prefix(BEACON), tag.strip_prefix("salt/minion/")) {
        (Some(rest), _) => is_own(rest),
        // The `*` of `salt/minion/*/start` matches slashes too.
        (_, Some(rest)) => is_own(rest) && !rest.ends_with("/start/"),
        _ => !MASTERS.iter().any(|start| tag.starts_with(start)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minion_has_its_own_names_and_none_of_the_masters() {
        let web1 = "web1".parse().unwrap();
        for tag in ["myco/deploy", "salt/custom", "salt/authors", "salt/beacon/web1/load/", "salt/minion/web1/ready"] {
            assert!(may_send(&web1, tag), "{tag}");
        }
        let forged = "salt/auth salt/key salt/job/1/ret/web1 salt/beacon/web10/load/ salt/beacon salt/minion/web1/start \
                      salt/minion/web1/x/start salt/minion/db1/ready salt/netapi/hook/x brine/drift/web1";
        for tag in forged.split(' ') {
            assert!(!may_send(&web1, tag), "{tag}");
        }
    }
}
