//! The `vault` source: the secrets at a path, which may depend on the minion's id and pillar.

use brine_api::{Error, Result, fail};
use brine_proto::{Arguments, Map, Value, map};
use brine_render::merge::Merge;

use super::Source;

pub(super) const READ_SECRET: &str = "vault.read_secret";
/// Lists in the pillar multiply the paths.
const MAX_PATHS: usize = 256;

pub(super) fn fetch(source: &Source<'_>) -> Result<Map> {
    let options = source.options(&["path", "nesting_key", "merge_strategy", "merge_lists", "conf"])?;
    let Some(written) = options.get::<String>("path")?.or(options.get("conf")?) else { fail!("it needs a `path`") };
    let pattern = written.split_whitespace().find_map(|word| word.strip_prefix("path=")).unwrap_or(&written);
    let strategy = options.get::<String>("merge_strategy")?.map(|name| name.parse()).transpose().map_err(Error::new)?;
    let merge = Merge {
        strategy: strategy.unwrap_or(source.merge.strategy),
        lists: options.get("merge_lists")?.unwrap_or(source.merge.lists),
    };
    let nesting_key = options.get::<String>("nesting_key")?;
    let nested = |data: Map| nesting_key.as_ref().map_or_else(|| data.clone(), |key| map! {key => data.clone()});
    let (context, mut added) = (source.job.context, Map::new());
    for path in expand(pattern, &context.job.settings.minion_id, &source.so_far.clone().into())? {
        let arguments = Arguments { positional: vec![(&path).into()], named: map! {"default" => Value::Null} };
        if let Value::Map(secret) = context.call_built_in(READ_SECRET, arguments, "")? {
            source.note(&format!("{path} in Vault"), &nested(secret.clone()));
            merge.apply(&mut added, secret);
        }
    }
    Ok(nested(added))
}

/// Fills in `{minion}` and `{pillar[a][b]}`. A list gives a path for each item, and a missing key gives none.
fn expand(pattern: &str, minion: &str, pillar: &Value) -> Result<Vec<String>> {
    let Some((before, rest)) = pattern.split_once('{') else { return Ok(vec![pattern.to_owned()]) };
    let Some((field, after)) = rest.split_once('}') else { fail!("its path has a `{{` that is not closed") };
    let fillings = match field.strip_prefix("pillar[").and_then(|keys| keys.strip_suffix(']')) {
        Some(keys) => match pillar.traverse(keys, "][") {
            Some(Value::Map(entries)) => entries.keys().map(Value::to_string).collect(),
            found => found.into_iter().flat_map(Value::one_or_many).map(Value::to_string).collect(),
        },
        None if field == "minion" => vec![minion.to_owned()],
        None => fail!("its path may hold `{{minion}}` and `{{pillar[KEY]}}`, but not `{{{field}}}`"),
    };
    let ends = expand(after, minion, pillar)?;
    if fillings.len() * ends.len() > MAX_PATHS {
        fail!("its path stands for more than {MAX_PATHS} secrets");
    }
    Ok(fillings.iter().flat_map(|filling| ends.iter().map(move |end| format!("{before}{filling}{end}"))).collect())
}
