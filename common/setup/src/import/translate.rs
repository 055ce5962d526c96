//! What each of Salt's settings becomes.

use std::path::Path;

use brine_config::{MasterConfig, MinionConfig};
use brine_proto::{Map, Value, glob, map};
use brine_salt::SaltConfig;

use super::reasons::{is_among, is_salts, left_out};
use super::survey::Survey;
use super::survey::Verdict::{self, Attention, Native, NotNeeded, ThroughSalt, WillNotRun};
use super::{API_FILE, Import, to_yaml};
use crate::program::Program;

/// The settings that mean the same in Brine as in Salt. In Salt's file, a name that only Brine knows is the operator's
/// own key.
const SAME: &str = "age_key_file allow_undefined auto_accept decrypt_pillar* default_top env_order ext_pillar* failhard file_client \
                    extension_modules fileserver_backend gitfs_* git_pillar_* vault \
                    file_roots gpg_* grains id interface jinja_* mine_functions no_proxy nodegroups peer peer_run pillar_* \
                    pillarenv* presence_events proxy_host proxy_password proxy_port proxy_username renderer saltenv \
                    state_aggregate state_top* file_ignore_glob file_recv file_recv_max_size \
                    publisher_acl reactor roster_defaults ssh_minion_opts top_file_merging_strategy";

/// A minion acts on these by itself, so they are carried over only to one on standby.
const ACTING: &str = "schedule beacons startup_states sls_list";
const OF_LOGINS: &str =
    "ssh_user ssh_port ssh_passwd ssh_priv ssh_priv_passwd ssh_sudo ssh_sudo_user ssh_timeout ssh_identities_only";
const OF_THE_API: &str = "rest_cherrypy external_auth netapi_enable_clients token_expire";

/// An import in the making, which knows where each setting was written.
struct Imported<'a> {
    salt: &'a SaltConfig,
    settings: Map,
    survey: Survey,
}

impl Imported<'_> {
    fn note(&mut self, verdict: Verdict, key: &str, remedy: impl Into<String>) {
        self.survey.add(verdict, key, remedy, self.salt.place_of(key));
    }

    fn carry(&mut self, program: Program, key: &str, value: &Value, is_on_standby: bool) {
        let is_set = |name| self.salt.settings.get(name).is_some_and(Value::is_truthy);
        match carried(program, key, value) {
            // The newer name wins, as it does in Salt.
            _ if (key == "environment" && is_set("saltenv")) || (key == "keep_jobs" && is_set("keep_jobs_seconds")) => {
            }
            _ if is_among(OF_LOGINS, key) || key == "roster_file" => {}
            _ if key == "publisher_acl" && is_set("publisher_acl_blacklist") => {}
            _ if key == "user" && self.salt.restrictions().contains(&key) && program == Program::Minion => {
                self.note(
                    WillNotRun,
                    key,
                    "Brine's minion runs as root, so `cutover.to_brine` refuses this host without `force=True`",
                );
            }
            Some(Ok(_)) if is_among(ACTING, key) && !is_on_standby => {
                self.note(
                    Attention,
                    key,
                    "it would act as soon as Brine starts; `master enrol` carries it over on standby",
                );
            }
            Some(Ok((name, value))) => drop(self.settings.insert(name, value)),
            Some(Err(reason)) => self.note(WillNotRun, key, reason),
            None if is_salts(key) => {
                let (verdict, reason) = left_out(key, value);
                self.note(verdict, key, reason);
            }
            None => self.settings.merge(map! {"options" => map! {key => value.clone()}}),
        }
    }

    fn without_open_webhooks(&mut self, mut api: Value) -> Value {
        if let Value::Map(options) = &mut api
            && options.remove("webhook_disable_auth").is_some_and(|open| open.is_truthy())
        {
            self.note(WillNotRun, "rest_cherrypy", "a webhook needs a token, or must prove that it has `webhook_secret`; `webhook_disable_auth` is left out");
        }
        api
    }
}

pub(super) fn translate(program: Program, salt: &SaltConfig, is_on_standby: bool) -> Import {
    let mut imported = Imported { salt, settings: Map::new(), survey: Survey::default() };
    let mut written = salt.settings.clone();
    written.entries_mut().retain(|_, value| !value.is_null());
    let is_masterless = written.get("file_client").is_some_and(|client| client.as_str() == Some("local"));
    if program == Program::Minion && !written.contains_key("master") && !is_masterless {
        written.insert("master", "salt");
    }
    for (key, value) in written {
        let value = if key.as_str() == Some("rest_cherrypy") { imported.without_open_webhooks(value) } else { value };
        imported.carry(program, &key.to_string(), &value, is_on_standby);
    }
    if program == Program::Master {
        carry_roster(&mut imported);
        carry_cloud_files(&mut imported);
    }
    keep_known_backends(&mut imported);
    note_salts_pillar_sources(program, &mut imported);
    keep_whole_proxy_settings(&mut imported);
    if imported.settings.get("startup_states").and_then(Value::as_str) == Some("top") {
        imported.settings.remove("startup_states");
        imported.note(WillNotRun, "startup_states", "Brine has `highstate` and `sls`, but not `top`");
    }
    for key in ["file_roots", "pillar_roots"] {
        let environments = imported.settings.get(key).and_then(Value::as_map).into_iter().flatten();
        let words: Vec<_> = environments
            .flat_map(|(name, roots)| roots.one_or_many().iter().chain([name]))
            .map(Value::to_string)
            .collect();
        for word in words.iter().filter(|word| word.contains("/__env__") || glob::is_pattern(word)) {
            imported.note(Attention, key, format!("`{word}` in `{key}` is taken literally; list what it stands for"));
        }
    }
    let default_keys = salt.file.with_file_name("gpgkeys");
    if salt.exists() && default_keys.is_dir() && !imported.settings.contains_key("gpg_keydir") {
        imported.settings.insert("gpg_keydir", default_keys.to_string_lossy().into_owned());
    }
    if let Some(keys) = imported.settings.get("gpg_keydir").filter(|_| program == Program::Master) {
        let remedy = format!(
            "the service needs its own copy: `cp -a {keys} /etc/brine/gpgkeys`, remove this setting, and run `master install-service`"
        );
        imported.note(Attention, "gpg_keydir", remedy);
    }
    let api: Map = OF_THE_API.split(' ').filter_map(|key| Some((key, imported.settings.remove(key)?))).collect();
    if api.contains_key("rest_cherrypy") {
        let remedy = format!(
            "salt-api has the port, so --write saves these settings as {API_FILE}; stop salt-api, take `.disabled` off the name, and run `master install-service`"
        );
        imported.note(Attention, "rest_cherrypy", remedy);
    }
    let own = imported
        .settings
        .get("options")
        .and_then(Value::as_map)
        .into_iter()
        .flat_map(Map::keys)
        .map(|key| (key.to_string(), "under `options`, for `config.get`"));
    let carried: Vec<_> = imported
        .settings
        .keys()
        .chain(api.keys())
        .map(|key| (key.to_string(), ""))
        .filter(|(key, _)| key != "options")
        .chain(own)
        .collect();
    carried.into_iter().for_each(|(key, remark)| imported.note(Native, &key, remark));
    Import { program, source: salt.file.clone(), settings: imported.settings, api, survey: imported.survey }
}

/// Salt's settings for logins become defaults of the roster, which stays where it is.
fn carry_roster(Imported { salt, settings, .. }: &mut Imported<'_>) {
    let roster = salt.roster_file();
    if !roster.exists() && !roster.with_added_extension("d").exists() {
        return;
    }
    settings.insert("roster_file", std::path::absolute(&roster).unwrap_or(roster).to_string_lossy().into_owned());
    let mut defaults = map! {"user" => "root"};
    let key = salt.path("pki_dir", "/etc/salt/pki/master").join("ssh/salt-ssh.rsa");
    defaults.extend(key.exists().then(|| ("priv", key.to_string_lossy().into_owned())));
    let written =
        OF_LOGINS.split(' ').filter_map(|name| Some((name.strip_prefix("ssh_")?, salt.settings.get(name)?.clone())));
    defaults.extend(written);
    defaults.extend(settings.get("roster_defaults").and_then(Value::as_map).cloned().unwrap_or_default());
    settings.insert("roster_defaults", defaults);
}

/// The cloud files stay where they are.
fn carry_cloud_files(Imported { salt, settings, .. }: &mut Imported<'_>) {
    let has_files = |name| salt.file.with_file_name(name).read_dir().is_ok_and(|mut files| files.next().is_some());
    let main = salt.file.with_file_name("cloud.providers");
    if let Some(folder) = std::path::absolute(&main).ok().as_deref().and_then(Path::parent)
        && (main.is_file() || has_files("cloud.providers.d") || has_files("cloud.profiles.d"))
    {
        settings.insert("cloud_dir", folder.to_string_lossy().into_owned());
    }
}

/// Drops a proxy setting whose partner is missing. Salt ignores it, but Brine would refuse it.
fn keep_whole_proxy_settings(imported: &mut Imported<'_>) {
    for (key, needed) in
        [("proxy_host", "proxy_port"), ("proxy_port", "proxy_host"), ("proxy_password", "proxy_username")]
    {
        if !imported.settings.get(needed).is_some_and(Value::is_truthy) && imported.settings.remove(key).is_some() {
            imported.note(NotNeeded, key, format!("it has no effect without `{needed}`"));
        }
    }
}

/// Salt uses its remotes only if the backend is listed, whereas Brine's default has both.
fn keep_known_backends(imported: &mut Imported<'_>) {
    let written = imported.settings.remove("fileserver_backend");
    if written.is_none() && !imported.settings.contains_key("gitfs_remotes") {
        return;
    }
    let written = written.unwrap_or_else(|| "roots".into());
    let (known, others): (Vec<_>, Vec<_>) =
        written.one_or_many().iter().cloned().partition(|name| is_among("roots git gitfs", &name.to_string()));
    for name in others {
        imported.note(
            WillNotRun,
            "fileserver_backend",
            format!("Brine has no backend `{name}`; copy its files into a folder or into git"),
        );
    }
    imported.settings.insert("fileserver_backend", known);
}

/// A source that Brine lacks is kept, since a pillar without it would silently lack values.
fn note_salts_pillar_sources(program: Program, imported: &mut Imported<'_>) {
    let built_in = if program == Program::Master { "file_tree nodegroups git vault" } else { "file_tree nodegroups" };
    let Some(entries) = imported.settings.get("ext_pillar").cloned() else { return };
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
    let others: Vec<_> = sources
        .filter(|(name, _)| !(is_among(built_in, &name.to_string()) || is_in_the_tree(name) || may_be_in_git))
        .collect();
    for (name, _) in others {
        let remedy = format!(
            "`{name}` is neither built in nor in `_pillar`; without the Salt that `salt_python` names, every pillar fails"
        );
        imported.note(ThroughSalt, "ext_pillar", remedy);
    }
}

/// The setting's name and value in Brine, or why that value will not do. `None` if Brine has no such setting.
fn carried<'a>(program: Program, key: &'a str, value: &Value) -> Option<Result<(&'a str, Value), String>> {
    let (names, objection_to): (_, fn(&str) -> Option<String>) = match program {
        Program::Master => (MasterConfig::NAMES, MasterConfig::objection_to),
        Program::Minion => (MinionConfig::NAMES, MinionConfig::objection_to),
    };
    let (name, value) = match key {
        "master" => (key, hosts(value)),
        "environment" => ("saltenv", value.clone()),
        "id" => (key, value.to_string().into()),
        "keep_jobs" | "keep_jobs_seconds" if !value.is_truthy() => {
            return Some(Err("Brine needs a limit; set `keep_jobs`".to_owned()));
        }
        "keep_jobs" => (key, format!("{value}h").into()),
        "keep_jobs_seconds" => ("keep_jobs", format!("{value}s").into()),
        "mine_interval" => (key, format!("{value}m").into()),
        "log_level" if matches!(value.as_str(), Some("all" | "garbage")) => (key, "trace".into()),
        "log_level" if value.as_str() == Some("profile") => (key, "info".into()),
        "log_level" => (key, value.clone()),
        "renderer" if !is_supported_pipeline(&value.to_string()) => {
            return Some(Err(format!("Brine cannot take `{value}` as the default; name it in each file's first line")));
        }
        "schedule" if program == Program::Master => return None,
        "token_expire" => (key, format!("{value}s").into()),
        _ if [SAME, ACTING, OF_THE_API].iter().any(|globs| is_among(globs, key)) => (key, value.clone()),
        _ => ("", Value::Null),
    };
    if !names.contains(&name) {
        return None;
    }
    Some(match objection_to(&to_yaml(map! {name => value.clone()})) {
        Some(objection) => Err(objection.trim_start_matches(&format!("{name}: ")).to_owned()),
        None => Ok((name, value)),
    })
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
