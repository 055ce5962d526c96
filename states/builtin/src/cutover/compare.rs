//! `state.compare_salt`: finds where Salt's dry run and Brine's differ.

use std::collections::HashMap;

use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Error, Result, fail};
use brine_host::own_files;
use brine_proto::job::COMPARE_SALT;
use brine_proto::{Arguments, Map, Value, map};

use super::salt_run::{SaltRun, dry_run};
use super::state::{Outcome, State};
use super::{changes, deliberate, diffs, order, shown};

/// The arguments of `file.managed` that decide its content.
const OF_CONTENT: &str = "source source_hash source_hash_name skip_verify template context defaults saltenv \
                          contents contents_pillar contents_grains contents_delimiter contents_newline";

pub(super) const FUNCTIONS: &[Function] = &[acts(
    COMPARE_SALT,
    "mods=None, *, pillar=None, saltenv=None, pillarenv=None, exclude=None",
    "Makes a dry run of the highstate, or of the SLS files in `mods`, under the host's Salt and under Brine. It fails if \
     their states, arguments, order, results or changes differ, and lists each difference.",
    compare,
)];

/// The return of Brine's dry run. It runs one state at a time, so that the order is the same each time.
fn own_dry_run(context: &Context, function: &str, arguments: Arguments) -> Result<Value> {
    let arguments = arguments.with("test", true).with("max_parallel", 1);
    context.job.secrets.with_plain_diffs(|| context.with_own_failure_mark().call(function, arguments))
}

/// Whether both would write content that they have worked out themselves, and do not show.
fn hides_content(pair: &[State; 2]) -> bool {
    let has_diff = |state: &State| state.changes.get("diff").and_then(Value::as_str).is_some_and(diffs::is_unified);
    let [salt, _] = pair;
    salt.function == "file.managed"
        && pair.iter().all(|state| state.outcome == Outcome::WouldChange)
        && !pair.iter().all(has_diff)
        && ["newfile", "diff"].iter().any(|key| salt.changes.contains_key(key))
        && ["template", "contents_pillar", "contents_grains"].iter().any(|name| salt.has(name))
}

/// A dry run has no diff for a new file, nor under `show_changes: False`. So those states get one against an empty file.
fn add_missing_diffs(context: &Context, mut named: Map, pairs: &mut [[State; 2]]) -> Result<()> {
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
        let declaration = |(number, pair): (usize, &&mut [State; 2])| {
            let low = &pair[side].low;
            let mut given = map! {"name" => &empty, "saltenv" => low.get("__env__").cloned()};
            given.extend(OF_CONTENT.split_whitespace().filter_map(|name| Some((name, low.get(name)?.clone()))));
            let listed = given.into_iter().map(|argument| Value::from(Map::from_iter([argument])));
            (id(number), map! {"file" => listed.chain(["managed".into()]).collect::<Value>()})
        };
        let high: Map = pairs.iter().enumerate().map(declaration).collect();
        Arguments { positional: vec![high.into()], named: named.clone() }
    });
    let returns = [dry_run(context, "state.high", &theirs)?.returned, own_dry_run(context, "state.high", ours)?];
    for (number, pair) in pairs.iter_mut().enumerate() {
        let key = format!("file_|-{}_|-{empty}_|-managed", id(number));
        let changes = returns.each_ref().map(|returned| returned.get(&key).and_then(|state| state.get("changes")));
        for (state, changes) in pair.iter_mut().zip(changes) {
            state.changes.remove("diff");
            state.changes.extend(changes.and_then(|changes| changes.get("diff")).map(|diff| ("diff", diff.clone())));
        }
    }
    Ok(())
}

/// A state has at most one difference, since the first explains the others.
fn difference_of(context: &Context, pair: &[State; 2]) -> Option<Map> {
    let [salt, brine] = pair;
    let in_arguments = || {
        let parts = changes::differing_arguments(pair)?;
        Some(brine.difference("arguments", shown::contrast(context, pair, parts), None))
    };
    if salt.outcome != brine.outcome {
        let reason = deliberate::in_result(salt, brine);
        let results = || brine.difference("result", pair.each_ref().map(|state| shown::result(context, state)), reason);
        // A deliberate difference must not cover one that is not.
        return Some(reason.and_then(|_| in_arguments()).unwrap_or_else(results));
    }
    let in_changes = changes::differing(pair).map(|parts| shown::contrast(context, pair, parts));
    in_changes.map(|texts| brine.difference("changes", texts, None)).or_else(in_arguments)
}

fn differences(context: &Context, named: Map, [salt, brine]: [Vec<State>; 2], release: &str) -> Result<Vec<Map>> {
    let mut unpaired: HashMap<String, State> = brine.into_iter().map(|state| (state.key.clone(), state)).collect();
    let (mut pairs, mut lone, absent) = (Vec::new(), Vec::new(), || "has no such state".to_owned());
    for theirs in salt {
        match unpaired.remove(&theirs.key) {
            Some(ours) => pairs.push([theirs, ours]),
            None => lone.push(theirs.difference("states", [shown::result(context, &theirs), absent()], None)),
        }
    }
    let mut only_ours: Vec<_> = unpaired.into_values().collect();
    only_ours.sort_by_key(|state| state.run_number);
    lone.extend(only_ours.iter().map(|ours| ours.difference("states", [absent(), shown::result(context, ours)], None)));
    add_missing_diffs(context, named, &mut pairs)?;
    let in_pairs = pairs.iter().filter_map(|pair| difference_of(context, pair));
    Ok(in_pairs.chain(lone).chain(order::difference(&pairs, release)).collect())
}

fn compare(context: &Context, call: &Call) -> Result<Value> {
    let mut named = call.named.clone();
    named.entries_mut().retain(|_, value| !value.is_null());
    let arguments = Arguments { positional: named.remove("mods").into_iter().collect(), named: named.clone() };
    let SaltRun { release, returned, compiled } = dry_run(context, "state.apply", &arguments)?;
    let show = if arguments.positional.is_empty() { "state.show_lowstate" } else { "state.show_low_sls" };
    let ours =
        State::all(&own_dry_run(context, "state.apply", arguments.clone())?, &own_dry_run(context, show, arguments)?);
    let (compared, found) = match (State::all(&returned, &compiled), ours) {
        (Ok(salt), Ok(brine)) => (salt.len(), differences(context, named, [salt, brine], &release)?),
        (Err(salt), Err(brine)) => fail!("the states compile under neither program\nSalt: {salt}\nBrine: {brine}"),
        (salt, brine) => {
            let [salt, brine] = [salt, brine].map(|side| side.err().unwrap_or_else(|| "compiles".to_owned()));
            (0, vec![map! {"in" => "compilation", "salt" => salt, "brine" => brine, "deliberate" => Value::Null}])
        }
    };
    if !found.is_empty() {
        context.mark_failed();
    }
    Ok(map! {"salt" => release, "states" => compared, "differences" => found}.into())
}
