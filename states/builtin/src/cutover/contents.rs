//! Works out the content that a state would write or run, where a dry run does not show it.

use brine_api::{Context, Error, Result};
use brine_host::own_files;
use brine_proto::{Arguments, Map, Value, map};

use super::diffs;
use super::dry_runs::{own_dry_run, salts_dry_run};
use super::state::{Outcome, State};

/// The arguments of `file.managed` that decide its content.
const OF_CONTENT: &str = "source source_hash source_hash_name skip_verify template context defaults saltenv \
                          contents contents_pillar contents_grains contents_delimiter contents_newline";
const GUARDS: &str = "unless onlyif creates onchanges onchanges_any onfail onfail_any onfail_all";

/// Whether the state makes its content from the host's data.
fn computes_content(state: &State) -> bool {
    match state.function.as_str() {
        "file.managed" => ["template", "contents_pillar", "contents_grains"].iter().any(|name| state.has(name)),
        "file.blockreplace" => state.has("source"),
        "cmd.script" | "cmd.wait_script" => state.has("template"),
        _ => false,
    }
}

/// A dry run has no diff for a new file, for a state that is held back, for a script, or under `show_changes: False`.
fn hides_content(pair: &[State; 2]) -> bool {
    let has_diff = |state: &State| state.changes.get("diff").and_then(Value::as_str).is_some_and(diffs::is_unified);
    let has_checked = |state: &State| {
        state.outcome == Outcome::Unchanged
            && state.function.starts_with("file.")
            && !state.was_held_back()
            && !GUARDS.split(' ').any(|name| state.has(name))
    };
    pair.iter().all(computes_content) && !pair.iter().all(has_diff) && !pair.iter().all(has_checked)
}

/// A `file.managed` that would write the state's content to `path`.
fn as_managed_file(State { low, function, .. }: &State, path: &str) -> Map {
    let mut given = map! {"name" => path, "saltenv" => low.get("__env__").cloned()};
    match function.as_str() {
        "file.managed" => {}
        "file.blockreplace" => drop(given.insert("template", "jinja")),
        _ => drop(given.insert("source", low.get("name").cloned())),
    }
    given.extend(OF_CONTENT.split_whitespace().filter_map(|name| Some((name, low.get(name)?.clone()))));
    // The template must not see the stand-in's path.
    let mut defaults = map! {"name" => low.get("name").cloned()};
    defaults.extend(low.get("defaults").and_then(Value::as_map).cloned().unwrap_or_default());
    given.insert("defaults", defaults);
    let listed = given.into_iter().map(|argument| Value::from(Map::from_iter([argument])));
    map! {"file" => listed.chain(["managed".into()]).collect::<Value>()}
}

/// Fills in [`State::content`], by one more dry run under each program. `named` are the arguments of the comparison.
pub(super) fn add(context: &Context, mut named: Map, pairs: &mut [[State; 2]]) -> Result<()> {
    let mut pairs: Vec<_> = pairs.iter_mut().filter(|pair| hides_content(pair)).collect();
    if pairs.is_empty() {
        return Ok(());
    }
    let data_dir = &context.job.settings.data_dir;
    let folder =
        own_files::temporary_folder(data_dir, "compare-").map_err(|error| Error::cannot("write", data_dir, error))?;
    let empty = folder.path().join("empty");
    own_files::replace(&empty, b"").map_err(|error| Error::cannot("write", &empty, error))?;
    let (empty, id) = (empty.to_string_lossy().into_owned(), |number: usize| format!("content-{number}"));
    named.remove("exclude");
    let [theirs, ours] = [0, 1].map(|side| {
        let declarations = pairs.iter().enumerate().map(|(at, pair)| (id(at), as_managed_file(&pair[side], &empty)));
        Arguments { positional: vec![declarations.collect::<Map>().into()], named: named.clone() }
    });
    let returns = [salts_dry_run(context, "state.high", &theirs)?.returned, own_dry_run(context, "state.high", ours)?];
    for (number, pair) in pairs.iter_mut().enumerate() {
        let key = format!("file_|-{}_|-{empty}_|-managed", id(number));
        for (state, returned) in pair.iter_mut().zip(&returns) {
            let diff = returned.get(&key).and_then(|state| state.get("changes")?.get("diff"));
            state.content = Some(diff.map(Value::to_string).unwrap_or_default());
        }
    }
    Ok(())
}
