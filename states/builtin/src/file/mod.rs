//! Files, folders and links.

mod accumulated;
mod backup;
mod block;
mod comment;
mod copy;
mod directory;
mod find;
mod functions;
pub(crate) mod ini;
mod install;
mod keyvalue;
mod line;
mod managed;
mod patch;
mod presence;
mod recurse;
mod replace;
mod selection;
mod serialize;
mod source_folders;
mod symlink;
mod text;
mod transfer;
mod watched;

use brine_api::state::Documented;
use brine_api::{Declared, Subject};

pub(crate) use copy::Copy;
pub(crate) use directory::Directory;
pub(crate) use find::{paths_or_itself, paths_within};
pub(crate) use managed::Managed;
pub(crate) use presence::Touch;
pub(crate) use replace::Replace;
pub(crate) use selection::refuse_foreign_hard_link;

pub(crate) use self::transfer::write_with_folders;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES, ini::STATES],
    functions: &[functions::FUNCTIONS, transfer::FUNCTIONS],
    traits: &[
        ("file", brine_api::Traits { may_download: brine_api::source::has_web_source, ..watched::TRAITS }),
        ("ini", watched::TRAITS),
    ],
};

const STATES: &[&dyn Documented] = &[
    &Declared::<Managed>::new(
        "file.managed",
        "name: /etc/app.conf, source: 'salt://app/app.conf', template: jinja, user: root, mode: '0640'",
    )
    .by_position("source source_hash source_hash_name keep_source user group"),
    &Declared::<Directory>::new("file.directory", "name: /srv/app, user: app, recurse: [user], makedirs: True")
        .by_position("user group recurse max_depth dir_mode file_mode"),
    &Declared::<recurse::Recurse>::new("file.recurse", "name: /srv/www, source: 'salt://site', clean: True")
        .by_position("source keep_source clean require user group"),
    &Declared::<presence::Absent>::new("file.absent", "name: /etc/nginx/sites-enabled/default"),
    &Declared::<symlink::Symlink>::new("file.symlink", "name: /srv/app/current, target: releases/42")
        .by_position("target force backupname makedirs user group"),
    &Declared::<Copy>::new("file.copy", "name: /etc/app.conf, source: /usr/share/app/app.conf")
        .by_position("source force makedirs preserve user group"),
    &Declared::<copy::Rename>::new("file.rename", "name: /etc/app/app.conf, source: /etc/app.conf, makedirs: True")
        .by_position("source force makedirs"),
    &Declared::<Touch>::new("file.touch", "name: /srv/app/restart.txt").by_position("atime mtime makedirs"),
    &Declared::<presence::Exists>::new("file.exists", "name: /etc/ssl/private/site.key"),
    &Declared::<presence::Missing>::new("file.missing", "name: /etc/nologin"),
    &Declared::<text::Append>::new("file.append", "name: /etc/motd, text: Managed by Brine")
        .by_position("text makedirs source source_hash template sources"),
    &Declared::<text::Prepend>::new("file.prepend", "name: /etc/app.conf, text: '# Do not edit', header: True")
        .by_position("text makedirs source source_hash template sources"),
    &Declared::<Replace>::new(
        "file.replace",
        "name: /etc/app.conf, pattern: '^port=.*', repl: port=8080, append_if_not_found: True",
    )
    .by_position("pattern repl count flags bufsize append_if_not_found"),
    &Declared::<line::EditLine>::new(
        "file.line",
        "name: /etc/app.conf, mode: ensure, after: ^listen, content: backlog 512",
    )
    .by_position("content match mode location before after"),
    &Declared::<block::BlockReplace>::new(
        "file.blockreplace",
        "name: /etc/hosts, content: 10.0.0.5 db, append_if_not_found: True",
    )
    .by_position("marker_start marker_end source source_hash template sources"),
    &Declared::<comment::Comment>::new("file.comment", "name: /etc/fstab, regex: ^/swapfile")
        .by_position("regex char backup ignore_missing"),
    &Declared::<comment::Uncomment>::new("file.uncomment", "name: /etc/locale.gen, regex: en_GB.UTF-8")
        .by_position("regex char backup"),
    &Declared::<keyvalue::KeyValue>::new(
        "file.keyvalue",
        "name: /etc/ssh/sshd_config, key: PermitRootLogin, value: 'no', separator: ' ', uncomment: '# '",
    )
    .by_position("key value key_values separator append_if_not_found prepend_if_not_found"),
    &Declared::<serialize::Serialize>::new(
        "file.serialize",
        "name: /etc/app.json, serializer: json, dataset: {port: 8080}",
    )
    .by_position("dataset dataset_pillar user group mode backup"),
    &Declared::<patch::Patch>::new("file.patch", "name: /opt/app, source: 'salt://app/fix.patch', strip: 1")
        .by_position("source source_hash source_hash_name skip_verify template context"),
    &Declared::<accumulated::Accumulated>::new(
        "file.accumulated",
        "name: backends, filename: /etc/pool.conf, text: web1",
    )
    .by_position("filename text"),
];
