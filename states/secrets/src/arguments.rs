//! The secrets among the arguments of a call.

use brine_proto::job::{HIDDEN, RUNNER_PREFIX};
use brine_proto::target::{self, TargetKind};
use brine_proto::{Arguments, Map, Value};

use crate::Secrets;
use crate::data::{Scope, Search, is_key, scalar_bytes};
use crate::index::Origin;
use crate::keys::{SecretKeys, is_among, words};
use crate::redactor::merged;
use crate::text::Style;

/// Salt's functions that take a secret by position, with that position, where their names do not say so.
const SECRET_POSITIONS: [(&str, usize); 12] = [
    ("htpasswd.useradd", 2),
    ("influxdb.create_user", 1),
    ("match.pillar", 0),
    ("match.pillar_pcre", 0),
    ("mongodb.user_create", 1),
    ("mysql.user_create", 2),
    ("mysql.user_exists", 2),
    ("mysql.user_chpass", 2),
    ("rabbitmq.add_user", 1),
    ("sdb.set", 1),
    ("webutil.useradd", 2),
    ("webutil.verify", 2),
];

/// The scope of each positional argument.
fn positional_scopes(function: &str, own: Option<&str>, arguments: &Arguments, keys: &SecretKeys) -> Vec<Scope> {
    let (name, given) = (function.rsplit('.').next().unwrap_or_default(), &arguments.positional);
    let parameters = own.unwrap_or_default().split(',');
    let parameters: Vec<&str> =
        parameters.map(|parameter| parameter.split('=').next().unwrap_or_default().trim()).collect();
    let targets_pillar =
        arguments.named.get("tgt_type").and_then(Value::as_str).is_some_and(|kind| kind.starts_with("pillar"));
    let listed = SECRET_POSITIONS.iter().find(|(known, _)| *known == function).map(|(_, position)| *position);
    let listed = listed.or(targets_pillar.then_some(0));
    let sets = |word: &String| word.starts_with("set");
    let is_secret = |position: usize| match listed {
        Some(listed) => position == listed,
        None if parameters.get(position).is_some_and(|parameter| keys.is_secret(parameter)) => true,
        // `shadow.set_password NAME SECRET`, but `shadow.gen_password SECRET`.
        None if own.is_none() && keys.is_secret(name) => position > 0 || name.starts_with("gen"),
        // `grains.setval db_password SECRET`.
        None => {
            let key = position.checked_sub(1).and_then(|before| given[before].as_str());
            words(name).iter().any(sets) && key.is_some_and(|key| is_key(key) && keys.is_secret(key))
        }
    };
    (0..given.len()).map(|position| if is_secret(position) { Scope::Secret } else { Scope::Open }).collect()
}

/// A runner may be given a target, and the arguments of a job. That job shows them, without their secrets.
fn hide_passed_on(runner: &str, Arguments { positional, named }: &mut Arguments) {
    let by_pillar = |kind: &Value| kind.as_str().is_some_and(|kind| kind.starts_with("pillar"));
    let is_by_pillar = named.get("tgt_type").into_iter().chain(positional.iter().skip(1)).any(by_pillar);
    let kind = if is_by_pillar { TargetKind::Pillar } else { TargetKind::Compound };
    if let Some(Value::Str(text)) = named.get_mut("tgt").or(positional.first_mut()) {
        *text = target::shown(kind, text);
    }
    if runner.starts_with("salt.") {
        let passed_on =
            named.entries_mut().iter_mut().filter(|(name, _)| matches!(name.as_str(), Some("arg" | "kwarg")));
        passed_on.map(|(_, value)| value).chain(positional.iter_mut().skip(2)).for_each(|value| *value = HIDDEN.into());
    }
}

/// A cloud's credentials have names such as `id` and `key`, and a driver of the tree may choose any others.
fn hide_cloud_settings(Arguments { positional, named }: &mut Arguments) {
    const SHOWN: &str = "fun func image instance instances location map_pillar max_parallel name names path prof profile \
                         provider query_type size test";
    let others = named.entries_mut().iter_mut().filter(|(name, _)| !is_among(&name.to_string(), SHOWN));
    let mappings = positional.iter_mut().filter(|value| value.as_map().is_some());
    others
        .map(|(_, value)| value)
        .chain(mappings)
        .filter(|value| value.is_truthy())
        .for_each(|value| *value = HIDDEN.into());
}

impl Secrets {
    /// Adds the secret-looking arguments of a call, and the secret-looking values in its `pillar=`.
    /// `parameters` are those of the built-in function of that name, if there is one.
    pub fn add_from_call(&self, function: &str, parameters: Option<&str>, arguments: &Arguments) {
        let keys = self.keys();
        let mut search = Search { keys: &keys, is_wary: false, found: &mut |secret| self.add_found(secret) };
        search.map(&arguments.named, Scope::Open);
        for (value, scope) in arguments.positional.iter().zip(positional_scopes(function, parameters, arguments, &keys))
        {
            search.value(value, scope);
        }
        // A word that a command assigns is a secret here, though in a pillar's text it might be prose.
        let writes_files = function.starts_with("file.") || arguments.named.contains_key("contents");
        let style = if writes_files { Style::File } else { Style::Prose };
        // A command may be given as a list of its words.
        for words in arguments.positional.iter().chain(arguments.named.values()).filter_map(Value::as_list) {
            self.add_from_text(words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ").as_bytes(), style);
        }
        let mut in_text = |text: &[u8]| self.add_from_text(text, style);
        let named = arguments.named.iter().filter(|(name, _)| name.as_str() != Some("pillar")).map(|(_, value)| value);
        arguments.positional.iter().chain(named).for_each(|value| brine_render::each_scalar(value, &mut in_text));
    }

    /// The arguments as they may be stored and shown.
    pub fn shown_call(&self, function: &str, parameters: Option<&str>, arguments: &Arguments) -> Arguments {
        let redactor = self.redactor();
        let mut shown = arguments.clone();
        shown.named.get_mut("pillar").into_iter().for_each(|pillar| *pillar = HIDDEN.into());
        if let Some(runner) = function.strip_prefix(RUNNER_PREFIX) {
            hide_passed_on(runner, &mut shown);
        }
        if function.trim_start_matches(RUNNER_PREFIX).starts_with("cloud.") {
            hide_cloud_settings(&mut shown);
        }
        // A copied file may be a key, and is too large for a list of jobs.
        if function == "cp.recv"
            && let Some(Value::Map(files)) = shown.positional.first_mut().or(shown.named.get_mut("files"))
        {
            files.entries_mut().values_mut().for_each(|content| *content = HIDDEN.into());
        }
        redactor.map(&mut shown.named, Style::Prose);
        for (value, scope) in
            shown.positional.iter_mut().zip(positional_scopes(function, parameters, arguments, &redactor.keys))
        {
            let is_known =
                value.as_str().is_some_and(|text| redactor.known.origin(text.as_bytes()) == Some(Origin::Declared));
            redactor.value_in(value, Style::Prose, if is_known { Scope::Secret } else { scope });
        }
        shown
    }

    /// The known secrets that these arguments hold, as they are and as they are spelled there. Whoever is given the
    /// arguments may be told of these.
    pub fn within_call(&self, arguments: &Arguments) -> Vec<Vec<u8>> {
        let all = brine_proto::map! {"" => arguments.positional.clone(), "named" => arguments.named.clone()};
        let (mut found, redactor) = (self.within(&all), self.redactor());
        each_key_and_scalar(&all, &mut |text| {
            found.extend(merged(redactor.known.whole(text)).into_iter().map(|place| text[place].to_vec()));
        });
        found.sort();
        found.dedup();
        found
    }
}

pub(crate) fn each_key_and_scalar(map: &Map, visit: &mut dyn FnMut(&[u8])) {
    fn below(value: &Value, visit: &mut dyn FnMut(&[u8])) {
        match value {
            Value::Map(map) => each_key_and_scalar(map, visit),
            Value::List(items) => items.iter().for_each(|item| below(item, visit)),
            scalar => scalar_bytes(scalar).into_iter().for_each(|text| visit(&text)),
        }
    }
    map.keys().chain(map.values()).for_each(|value| below(value, visit));
}
