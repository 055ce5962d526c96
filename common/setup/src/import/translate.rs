//! What each of Salt's settings becomes.

use std::path::Path;

use brine_config::{MasterConfig, MinionConfig};
use brine_proto::{Map, Value, glob, map};

use super::to_yaml;
use crate::account::MASTER_USER;
use crate::program::Program;

/// The settings that mean the same in Brine as in Salt. In Salt's file, a name that only Brine knows is the operator's
/// own key.
const SAME: &str = "age_key_file allow_undefined auto_accept decrypt_pillar* default_top env_order ext_pillar* failhard file_client \
                    extension_modules fileserver_backend gitfs_* git_pillar_* vault \
                    file_roots gpg_* grains id interface jinja_* mine_functions no_proxy nodegroups peer peer_run pillar_* \
                    pillarenv* presence_events proxy_host proxy_password proxy_port proxy_username renderer saltenv \
                    state_top* top_file_merging_strategy";

/// Why a setting is left out, by the globs that its name matches.
const REASONS: [(&str, &str); 14] = [
    ("master_finger master_sign* verify_master* *pki_dir keysize", "Brine has keys of its own; see `minion join`"),
    (
        "publish_port ret_port master_port *zmq* tcp_* transport ipv6",
        "Brine uses one UDP port, 4507 unless `port` is set",
    ),
    ("cachedir sock_dir pidfile root_dir", "everything that Brine writes is in `data_dir`"),
    ("log_* *_logfile", "Brine logs to standard error, and so to the journal"),
    ("user", "the systemd unit chooses the user"),
    (
        "gitfs_* git_pillar* fileserver_backend s3.* svnfs_* hgfs_*",
        "Brine reads folders, and its master also reads git",
    ),
    ("master_tops", "Brine has no external tops"),
    ("extension_modules *_dirs", "put a tree's own code in `_modules`, `_pillar` and the like in `file_roots`"),
    ("autosign_* autoreject_* open_mode", "admit minions with `master key token`"),
    (
        "publisher_acl* external_auth rest_* netapi_*",
        "write rights anew: `publisher_acl` takes globs, and the API has tokens",
    ),
    ("state_output state_verbose timeout", "it is a flag of the command line"),
    (
        "reactor beacons startup_states sls_list",
        "it would act as soon as Brine starts; copy it as it is when Salt no longer manages the hosts",
    ),
    ("schedule", "it would act as soon as Brine starts; copy a minion's as it is, and write a master's anew"),
    ("gpg_decrypt_must_succeed", "a value that does not decrypt always stops the run"),
];

#[derive(Default)]
pub(super) struct Imported {
    pub(super) settings: Map,
    pub(super) left_out: Vec<(String, String)>,
    pub(super) remarks: Vec<String>,
}

fn is_among(globs: &str, key: &str) -> bool {
    globs.split_whitespace().any(|pattern| glob::matches(pattern, key))
}

pub(super) fn translate(program: Program, mut salt: Map, file: &Path) -> Imported {
    let mut imported = Imported::default();
    salt.entries_mut().retain(|_, value| !value.is_null());
    let is_masterless = salt.get("file_client").is_some_and(|client| client.as_str() == Some("local"));
    if program == Program::Minion && !salt.contains_key("master") && !is_masterless {
        salt.insert("master", "salt");
    }
    for (key, value) in &salt {
        let key = key.to_string();
        match carried(program, &key, value) {
            // The newer name wins, as it does in Salt.
            Ok((name, _)) if key == "environment" && salt.contains_key(name) => {}
            Ok(_) if key == "keep_jobs" && salt.contains_key("keep_jobs_seconds") => {}
            Err(_)
                if program == Program::Master && value.get("driver").is_some_and(|it| it.as_str() == Some("vault")) =>
            {
                imported.settings.merge(map! {"options" => map! {key => value.clone()}});
            }
            Ok((name, value)) => drop(imported.settings.insert(name, value)),
            Err(reason) => imported.left_out.push((key, reason)),
        }
    }
    keep_known_backends(&mut imported);
    keep_known_pillar_sources(program, &mut imported);
    keep_whole_proxy_settings(&mut imported);
    for key in ["file_roots", "pillar_roots"] {
        let environments = imported.settings.get(key).and_then(Value::as_map).into_iter().flatten();
        let words = environments.flat_map(|(name, roots)| roots.one_or_many().iter().chain([name]));
        for word in words.map(Value::to_string).filter(|word| word.contains("/__env__") || glob::is_pattern(word)) {
            imported.remarks.push(format!("`{word}` in `{key}` is taken literally; list what it stands for"));
        }
    }
    let default_keys = file.with_file_name("gpgkeys");
    if default_keys.is_dir() && !imported.settings.contains_key("gpg_keydir") {
        imported.settings.insert("gpg_keydir", default_keys.to_string_lossy().into_owned());
    }
    if let Some(keys) = imported.settings.get("gpg_keydir").filter(|_| program == Program::Master) {
        imported.remarks.push(format!(
            "the service needs {keys} to belong to the user {MASTER_USER}; then run `master install-service`"
        ));
    }
    imported
}

/// Drops a proxy setting whose partner is missing. Salt ignores it, but Brine would refuse it.
fn keep_whole_proxy_settings(imported: &mut Imported) {
    for (key, needed) in
        [("proxy_host", "proxy_port"), ("proxy_port", "proxy_host"), ("proxy_password", "proxy_username")]
    {
        if !imported.settings.get(needed).is_some_and(Value::is_truthy) && imported.settings.remove(key).is_some() {
            imported.left_out.push((key.to_owned(), format!("it has no effect without `{needed}`")));
        }
    }
}

/// Salt uses its remotes only if the backend is listed, whereas Brine's default has both.
fn keep_known_backends(imported: &mut Imported) {
    let written = imported.settings.remove("fileserver_backend");
    if written.is_none() && !imported.settings.contains_key("gitfs_remotes") {
        return;
    }
    let written = written.unwrap_or_else(|| "roots".into());
    let (known, others): (Vec<_>, Vec<_>) =
        written.one_or_many().iter().cloned().partition(|name| is_among("roots git gitfs", &name.to_string()));
    imported
        .left_out
        .extend(others.iter().map(|name| ("fileserver_backend".to_owned(), format!("Brine has no backend `{name}`"))));
    imported.settings.insert("fileserver_backend", known);
}

/// Drops the sources that Brine does not have, which would make every pillar fail.
fn keep_known_pillar_sources(program: Program, imported: &mut Imported) {
    let built_in = if program == Program::Master { "file_tree nodegroups git vault" } else { "file_tree nodegroups" };
    let Some(entries) = imported.settings.remove("ext_pillar") else { return };
    let default = "/srv/salt".into();
    let roots = imported.settings.get("file_roots").and_then(|roots| roots.get("base")).unwrap_or(&default);
    let is_in_the_tree = |name: &Value| {
        let folders = roots.one_or_many().iter().map(|root| Path::new(&root.to_string()).join("_pillar"));
        let modules =
            imported.settings.get("extension_modules").map(|folder| Path::new(&folder.to_string()).join("pillar"));
        folders
            .chain(modules)
            .flat_map(|folder| [format!("{name}.py"), name.to_string()].map(|file| folder.join(file)))
            .any(|path| path.exists())
    };
    // What a remote holds is not known before it is fetched.
    let may_be_in_git = imported.settings.contains_key("gitfs_remotes");
    let sources = entries.one_or_many().iter().filter_map(Value::as_map).flatten();
    let (own, others): (Vec<_>, Vec<_>) =
        sources.partition(|(name, _)| is_among(built_in, &name.to_string()) || is_in_the_tree(name) || may_be_in_git);
    for (name, _) in others {
        let reason = format!("`{name}` is not in the file roots' `_pillar`, and is not built in");
        imported.left_out.push(("ext_pillar".to_owned(), reason));
    }
    if !own.is_empty() {
        let own: Value = own.into_iter().map(|(name, settings)| map! {name.clone() => settings.clone()}).collect();
        imported.settings.insert("ext_pillar", own);
    }
}

/// The setting's name and value in Brine, or why it has none.
fn carried<'a>(program: Program, key: &'a str, value: &Value) -> Result<(&'a str, Value), String> {
    let (names, objection_to): (_, fn(&str) -> Option<String>) = match program {
        Program::Master => (MasterConfig::NAMES, MasterConfig::objection_to),
        Program::Minion => (MinionConfig::NAMES, MinionConfig::objection_to),
    };
    let (name, value) = match key {
        "master" => (key, hosts(value)),
        "environment" => ("saltenv", value.clone()),
        "id" => (key, value.to_string().into()),
        "keep_jobs" | "keep_jobs_seconds" if !value.is_truthy() => return Err("Brine needs a limit".to_owned()),
        "keep_jobs" => (key, format!("{value}h").into()),
        "keep_jobs_seconds" => ("keep_jobs", format!("{value}s").into()),
        "mine_interval" => (key, format!("{value}m").into()),
        "log_level" if matches!(value.as_str(), Some("all" | "garbage")) => (key, "trace".into()),
        "log_level" if value.as_str() == Some("profile") => (key, "info".into()),
        "log_level" => (key, value.clone()),
        "renderer" if !is_supported_pipeline(&value.to_string()) => return Err(format!("Brine cannot run `{value}`")),
        _ if is_among(SAME, key) => (key, value.clone()),
        _ => ("", Value::Null),
    };
    if !names.contains(&name) {
        let reason = REASONS.iter().find(|(globs, _)| is_among(globs, key)).map(|(_, reason)| *reason);
        return Err(reason.map_or_else(|| format!("Brine's {} has no such setting", program.name()), str::to_owned));
    }
    match objection_to(&to_yaml(map! {name => value.clone()})) {
        Some(objection) => Err(objection.trim_start_matches(&format!("{name}: ")).to_owned()),
        None => Ok((name, value)),
    }
}

/// The masters' names without their ports, since those are Salt's.
fn hosts(masters: &Value) -> Value {
    let host = |master: &Value| {
        let address = master.to_string().parse::<brine_config::MasterAddress>();
        address.map_or_else(|_| master.clone(), |address| address.host.into())
    };
    masters.as_list().map_or_else(|| host(masters), |list| list.iter().map(host).collect())
}

fn is_supported_pipeline(pipeline: &str) -> bool {
    pipeline.split(['|', '_']).all(|stage| ["jinja", "yaml", "json", "gpg", "py"].contains(&stage.trim()))
}
