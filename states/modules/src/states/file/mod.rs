//! Files, folders and links.

mod accumulated;
mod block;
mod comment;
mod copy;
mod directory;
mod install;
mod keyvalue;
mod line;
mod managed;
mod presence;
mod recurse;
mod replace;
mod selection;
mod serialize;
mod source_folders;
mod symlink;
mod text;

use brine_proto::Value;
use brine_render::python_regex::{Flags, Regex, RegexError};
pub(crate) use copy::Copy;
pub(crate) use directory::Directory;
pub(crate) use managed::Managed;
pub(crate) use presence::Touch;
pub(crate) use replace::Replace;
pub(crate) use selection::refuse_foreign_hard_link;

use crate::typed::{Argument, Declared, Documented};
use crate::{Error, Result};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Managed>::new(
        "file.managed",
        "name: /etc/app.conf, source: 'salt://app/app.conf', template: jinja, user: root, mode: '0640'",
    ),
    &Declared::<Directory>::new("file.directory", "name: /srv/app, user: app, recurse: [user], makedirs: True"),
    &Declared::<recurse::Recurse>::new("file.recurse", "name: /srv/www, source: 'salt://site', clean: True"),
    &Declared::<presence::Absent>::new("file.absent", "name: /etc/nginx/sites-enabled/default"),
    &Declared::<symlink::Symlink>::new("file.symlink", "name: /srv/app/current, target: releases/42"),
    &Declared::<Copy>::new("file.copy", "name: /etc/app.conf, source: /usr/share/app/app.conf"),
    &Declared::<copy::Rename>::new("file.rename", "name: /etc/app/app.conf, source: /etc/app.conf, makedirs: True"),
    &Declared::<Touch>::new("file.touch", "name: /srv/app/restart.txt"),
    &Declared::<presence::Exists>::new("file.exists", "name: /etc/ssl/private/site.key"),
    &Declared::<presence::Missing>::new("file.missing", "name: /etc/nologin"),
    &Declared::<text::Append>::new("file.append", "name: /etc/motd, text: Managed by Brine"),
    &Declared::<text::Prepend>::new("file.prepend", "name: /etc/app.conf, text: '# Do not edit', header: True"),
    &Declared::<Replace>::new(
        "file.replace",
        "name: /etc/app.conf, pattern: '^port=.*', repl: port=8080, append_if_not_found: True",
    ),
    &Declared::<line::EditLine>::new(
        "file.line",
        "name: /etc/app.conf, mode: ensure, after: ^listen, content: backlog 512",
    ),
    &Declared::<block::BlockReplace>::new(
        "file.blockreplace",
        "name: /etc/hosts, content: 10.0.0.5 db, append_if_not_found: True",
    ),
    &Declared::<comment::Comment>::new("file.comment", "name: /etc/fstab, regex: ^/swapfile"),
    &Declared::<comment::Uncomment>::new("file.uncomment", "name: /etc/locale.gen, regex: en_GB.UTF-8"),
    &Declared::<keyvalue::KeyValue>::new(
        "file.keyvalue",
        "name: /etc/ssh/sshd_config, key: PermitRootLogin, value: 'no', separator: ' ', uncomment: '# '",
    ),
    &Declared::<serialize::Serialize>::new(
        "file.serialize",
        "name: /etc/app.json, serializer: json, dataset: {port: 8080}",
    ),
    &Declared::<accumulated::Accumulated>::new(
        "file.accumulated",
        "name: backends, filename: /etc/pool.conf, text: web1",
    ),
];

impl From<RegexError> for Error {
    fn from(error: RegexError) -> Self {
        Self::new(error.0)
    }
}

impl Argument for Regex {
    fn kind() -> String {
        "regular expression".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Self::new(&String::parse(value)?, Flags::default()).map_err(|cause| format!("is wrong: {cause}"))
    }
}

/// The suffix of the copy that an edit leaves, or `False` for no copy.
struct BackupSuffix(Option<String>);

impl Argument for BackupSuffix {
    fn kind() -> String {
        "suffix, or `False`".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Ok(Self(match value {
            Value::Bool(true) => Some(".bak".into()),
            value if value.is_truthy() => Some(String::parse(value)?),
            _ => None,
        }))
    }

    fn nothing() -> Option<Self> {
        Some(Self(None))
    }
}
