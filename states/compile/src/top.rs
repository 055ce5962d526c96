//! Top files: reading them, merging those of several environments, and matching their targets.

use std::collections::HashSet;

use brine_proto::target::{Target, TargetKind};
use brine_proto::{Diagnostic, Location, Map, Value};
use indexmap::IndexMap;

use crate::compiler::SlsFile;
use crate::plain::plain_yaml;
use crate::{Compiler, Matches};

/// One target of a top file, with the list under it.
#[derive(Clone)]
pub(crate) struct Rule {
    /// The environment whose top file it is written in.
    home: String,
    /// The environment that it stands under.
    pub(crate) saltenv: String,
    pub(crate) expression: String,
    pub(crate) items: Vec<Value>,
    pub(crate) location: Location,
}

impl Rule {
    pub(crate) fn setting(&self, name: &str) -> Option<&Value> {
        self.items.iter().rev().find_map(|item| item.get(name))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let is_name = |item: &&Value| matches!(item, Value::Str(_) | Value::Int(_));
        self.items.iter().filter(is_name).map(Value::to_string)
    }

    /// As in Salt, a malformed target matches nothing, so that one dead entry does not stop a whole fleet.
    pub(crate) fn target(&self, compiler: &Compiler<'_>) -> Option<Target> {
        let kind = self.setting("match").map_or(Ok(TargetKind::Compound), |kind| kind.to_string().parse());
        let target = kind.and_then(|kind| Target::parse(kind, &self.expression, compiler.nodegroups));
        target.inspect_err(|error| self.warn(compiler, error)).ok()
    }

    fn warn(&self, compiler: &Compiler<'_>, error: &dyn std::fmt::Display) {
        let warning = Diagnostic::warning(format!("the target `{}` matches nothing: {error}", self.expression));
        compiler.progress.warning(warning.at(self.location.clone()));
    }

    pub(crate) fn matches(&self, compiler: &Compiler<'_>) -> bool {
        let decide =
            |target: Target| target.decide(compiler.candidate()).inspect_err(|error| self.warn(compiler, error));
        self.target(compiler).map(decide) == Some(Ok(true))
    }
}

/// The rules of each environment's top file and of the files that it includes, in written order.
pub(crate) fn read_rules(compiler: &Compiler<'_>, environments: &[String]) -> Result<Vec<Rule>, Vec<Diagnostic>> {
    let Reader { rules, errors, .. } = read(compiler, environments);
    if errors.is_empty() { Ok(rules) } else { Err(errors) }
}

fn read<'a>(compiler: &'a Compiler<'a>, environments: &[String]) -> Reader<'a> {
    let path = compiler.option("state_top").map_or("top.sls".to_owned(), Value::to_string);
    let mut reader = Reader { compiler, rules: Vec::new(), errors: Vec::new() };
    for saltenv in environments {
        if let Err(error) = reader.environment(saltenv, path.trim_start_matches("salt://")) {
            reader.errors.push(error);
        }
    }
    reader
}

struct Reader<'a> {
    compiler: &'a Compiler<'a>,
    rules: Vec<Rule>,
    errors: Vec<Diagnostic>,
}

impl Reader<'_> {
    fn environment(&mut self, saltenv: &str, path: &str) -> Result<(), Diagnostic> {
        let Some(top) = self.compiler.read(saltenv, path)? else { return Ok(()) };
        let mut seen = HashSet::new();
        for (pattern, location) in self.file(&top, saltenv) {
            for sls in self.compiler.expand(saltenv, &pattern)?.into_iter().filter(|sls| seen.insert(sls.clone())) {
                if let Some(file) = self.compiler.find_sls(saltenv, &sls)? {
                    self.file(&file, saltenv);
                } else {
                    let missing = Diagnostic::warning(format!("the top file includes `{sls}`, which does not exist"));
                    self.compiler.progress.warning(missing.at(location.clone()));
                }
            }
        }
        Ok(())
    }

    /// Returns what the file includes.
    fn file(&mut self, file: &SlsFile, home: &str) -> Vec<(String, Location)> {
        let mut includes = Vec::new();
        let mut has_rendered = true;
        let document = match self.compiler.render_file(file, home, "", &Map::new()) {
            Ok(document) => document,
            Err(errors) => {
                self.errors.extend(errors);
                // Only `master check` goes on after an error.
                let content = format!("#!yaml\n{}", plain_yaml(&String::from_utf8_lossy(&file.content)));
                let plain = SlsFile { path: file.path.clone(), content: content.into_bytes() };
                let Ok(document) = self.compiler.render_file(&plain, home, "", &Map::new()) else { return includes };
                has_rendered = false;
                document
            }
        };
        let mut refuse = |message: String, mark| {
            let error = Diagnostic::error(message).at(document.locate(mark));
            self.errors.extend(
                has_rendered.then(|| file.quote(error.with_hint("a top file reads `base: {'web*': [nginx]}`"))),
            );
        };
        if document.value.is_truthy() && document.value.as_map().is_none() {
            refuse(format!("the top file is {}, not a mapping of environments", document.value.kind()), &document.mark);
        }
        for (index, (saltenv, targets)) in document.value.as_map().into_iter().flatten().enumerate() {
            let (saltenv, mark) = (saltenv.to_string(), document.mark.child(index));
            if saltenv == "include" {
                includes.extend(targets.one_or_many().iter().map(|name| (name.to_string(), document.locate(mark))));
                continue;
            }
            if targets.is_truthy() && targets.as_map().is_none() {
                refuse(format!("the environment `{saltenv}` holds {}, not a mapping of targets", targets.kind()), mark);
            }
            for (index, (expression, items)) in targets.as_map().into_iter().flatten().enumerate() {
                if items.as_map().is_some() {
                    refuse(
                        format!("the target `{expression}` holds a mapping, not a list of SLS names"),
                        mark.child(index),
                    );
                }
                self.rules.push(Rule {
                    home: home.to_owned(),
                    saltenv: saltenv.clone(),
                    expression: expression.to_string(),
                    items: items.one_or_many().to_vec(),
                    location: document.locate(mark.child(index)),
                });
            }
        }
        includes
    }
}

/// A branch has the top file of the branch that it was made from. So when a job asks for it by name, and the file says
/// nothing under that name, what it says under `base` applies.
pub(crate) fn adopt_base_rules(compiler: &Compiler<'_>, rules: &mut [Rule], environment: &str) {
    let is_from_git = compiler.render.tree().is_from_git(environment).unwrap_or(false);
    if is_from_git && rules.iter().all(|rule| rule.saltenv != environment) {
        rules
            .iter_mut()
            .filter(|rule| rule.saltenv == "base")
            .for_each(|rule| environment.clone_into(&mut rule.saltenv));
    }
}

/// Groups rules by environment. A repeated target keeps its first place, and `combine` decides what it holds.
pub(crate) fn group(rules: impl IntoIterator<Item = Rule>, combine: fn(&mut Rule, Rule)) -> Vec<Vec<Rule>> {
    let mut grouped: IndexMap<String, IndexMap<String, Rule>> = IndexMap::new();
    for rule in rules {
        let targets = grouped.entry(rule.saltenv.clone()).or_default();
        match targets.get_mut(&rule.expression) {
            Some(earlier) => combine(earlier, rule),
            None => drop(targets.insert(rule.expression.clone(), rule)),
        }
    }
    grouped.into_values().map(|targets| targets.into_values().collect()).collect()
}

pub(crate) fn last_wins(earlier: &mut Rule, later: Rule) {
    *earlier = later;
}

pub(crate) fn state_matches(
    compiler: &Compiler<'_>,
    saltenv: Option<&str>,
    past_errors: bool,
) -> Result<Matches, Vec<Diagnostic>> {
    let all = compiler.environments().map_err(|error| vec![error])?;
    let only = saltenv.map(str::to_owned).or_else(|| compiler.option("state_top_saltenv").map(Value::to_string));
    let sources = only.map_or_else(|| all.clone(), |only| vec![only]);
    let mut rules = if past_errors { read(compiler, &sources).rules } else { read_rules(compiler, &sources)? };
    saltenv.inspect(|saltenv| adopt_base_rules(compiler, &mut rules, saltenv));
    let rules = merge_environments(compiler, rules, &sources)?;
    let mut matches = Matches::new();
    for rule in rules.iter().flatten().filter(|rule| saltenv.is_none_or(|saltenv| rule.saltenv == saltenv)) {
        collect(compiler, rule, &all, &mut matches);
    }
    Ok(matches)
}

fn merge_environments(
    compiler: &Compiler<'_>,
    mut rules: Vec<Rule>,
    sources: &[String],
) -> Result<Vec<Vec<Rule>>, Vec<Diagnostic>> {
    let text = |name, default: &str| compiler.option(name).map_or(default.to_owned(), Value::to_string);
    match text("top_file_merging_strategy", "merge").as_str() {
        "merge" => {
            let in_base: HashSet<String> =
                rules.iter().filter(|rule| rule.home == "base").map(|rule| rule.saltenv.clone()).collect();
            rules.retain(|rule| rule.home == "base" || (rule.home == rule.saltenv && !in_base.contains(&rule.saltenv)));
            rules.sort_by_key(|rule| rule.home != "base");
            Ok(group(rules, last_wins))
        }
        "same" => {
            let fallback = text("default_top", "base");
            let chosen = sources.iter().flat_map(|saltenv| {
                let home = if rules.iter().any(|rule| rule.home == *saltenv) { saltenv } else { &fallback };
                rules.iter().filter(move |rule| rule.home == *home && rule.saltenv == *saltenv).cloned()
            });
            Ok(group(chosen, last_wins))
        }
        "merge_all" => {
            Ok(group(rules, |earlier, later| brine_render::merge::append_new(&mut earlier.items, later.items)))
        }
        other => Err(vec![
            Diagnostic::error(format!("`{other}` is not a `top_file_merging_strategy`"))
                .with_hint("the strategies are `merge`, `same` and `merge_all`"),
        ]),
    }
}

fn collect(compiler: &Compiler<'_>, rule: &Rule, environments: &[String], matches: &mut Matches) {
    if !rule.matches(compiler) {
        return;
    }
    matches.entry(rule.saltenv.clone()).or_default();
    for item in &rule.items {
        match item {
            Value::Map(settings) => {
                for (expression, items) in settings.get("subfilter").and_then(Value::as_map).into_iter().flatten() {
                    let items = items.one_or_many().to_vec();
                    let narrower = Rule { expression: expression.to_string(), items, ..rule.clone() };
                    collect(compiler, &narrower, environments, matches);
                }
                for saltenv in environments {
                    if let Some(sls) = settings.get(saltenv) {
                        matches.entry(saltenv.clone()).or_default().push(sls.to_string());
                    }
                }
            }
            Value::Null => {}
            sls => matches[&rule.saltenv].push(sls.to_string()),
        }
    }
}
