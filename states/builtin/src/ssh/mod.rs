//! OpenSSH's lists of keys.

mod authorized;
mod known_hosts;

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_api::state::Documented;
use brine_api::text::TextFile;
use brine_api::{Declared, Error, Plan, ReadHandle, Result, Subject};
use brine_host::files::{Action, Attributes};
use brine_host::system;
use brine_proto::Map;
use nix::unistd::User;

pub(crate) const SUBJECT: Subject = Subject { states: &[STATES], ..Subject::EMPTY };

const STATES: &[&dyn Documented] = &[
    &Declared::<authorized::Present>::new("ssh_auth.present", "name: ann, user: deploy, source: 'salt://keys/ann.pub'")
        .by_position("user enc comment source options config"),
    &Declared::<authorized::Absent>::new("ssh_auth.absent", "name: bob, user: deploy, source: 'salt://keys/bob.pub'")
        .by_position("user enc comment source options config"),
    &Declared::<authorized::Manage>::new("ssh_auth.manage", "name: team, user: deploy, source: 'salt://keys/team.pub'")
        .by_position("ssh_keys user enc comment source options"),
    &Declared::<known_hosts::Present>::new(
        "ssh_known_hosts.present",
        "name: git.example.com, user: deploy, fingerprint: 'SHA256:+DiY3wvvV6TuJJhbpZisF/zLDA0zPMSvHdkr4UvCOqU'",
    )
    .by_position("user fingerprint key port enc config"),
    &Declared::<known_hosts::Absent>::new("ssh_known_hosts.absent", "name: old.example.com, user: deploy")
        .by_position("user config"),
];

/// The bytes of a public key, and the type that they start with.
fn decode_key(text: &str) -> Result<(Vec<u8>, String)> {
    let decoded = STANDARD.decode(text).ok().and_then(|blob| {
        let (length, rest) = blob.split_first_chunk()?;
        let kind = str::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?).ok()?.to_owned();
        kind.bytes().all(|byte| byte.is_ascii_graphic()).then_some((blob, kind))
    });
    decoded.ok_or_else(|| Error::new(format!("{text:?} is not a public key")))
}

/// A list of keys, and whose it is.
struct KeyFile {
    file: TextFile,
    owner: Option<User>,
}

impl KeyFile {
    /// A relative `path` lies in the owner's home.
    fn read(host: &ReadHandle, owner: Option<User>, path: &str) -> Result<Self> {
        let path = owner.as_ref().map_or(Path::new("/"), |user| &user.dir).join(path);
        Ok(Self { file: host.text_file(path)?, owner })
    }

    fn plan(&self, mut plan: Plan, text: &str, mode: u32, changes: Map) -> Result<Plan> {
        if text == self.file.text {
            return Ok(plan);
        }
        let (uid, gid) = self.owner.as_ref().map(|user| (user.uid.as_raw(), user.gid.as_raw())).unzip();
        for folder in &self.file.path_info.missing_parents {
            // A folder outside the home may be shared, and must not become one user's.
            let home =
                self.owner.as_ref().map(|user| system::canonicalize(&user.dir).unwrap_or_else(|_| user.dir.clone()));
            let is_private = home.is_some_and(|home| folder.starts_with(home));
            let attributes = if is_private {
                Attributes { uid, gid, mode: Some(0o700) }
            } else {
                Attributes::PUBLIC.for_parents(None)
            };
            plan.add(folder.change(Action::MakeFolder(attributes)), Map::new());
        }
        Ok(plan.with(self.file.write(text, Attributes { uid, gid, mode: Some(mode) })?, changes))
    }
}
