//! Whether this minion matches a target.

use std::sync::Arc;

use brine_api::function::{Function, computes};
use brine_api::{Call, Context, Error, Result, fail};
use brine_proto::Value;
use brine_proto::target::{Candidate, Target, TargetKind};

use super::lookup::{mapping, merge_over};

const BY_ID: &str = "tgt, minion_id=None";
const BY_DATA: &str = "tgt, delimiter=':'";

pub(super) const FUNCTIONS: &[Function] = &[
    computes("match.glob", BY_ID, "Whether the minion's id matches a glob.", by_own_name),
    computes("match.pcre", BY_ID, "Whether the minion's id matches a regular expression.", by_own_name),
    computes("match.list", BY_ID, "Whether the minion's id is in a list.", by_own_name),
    computes(
        "match.compound",
        "tgt, minion_id=None, grains=None, pillar=None",
        "Whether the minion matches a compound target. The other arguments take the place of its own.",
        by_own_name,
    ),
    computes("match.grain", BY_DATA, "Whether a grain matches `key:glob`.", by_own_name),
    computes("match.grain_pcre", BY_DATA, "Whether a grain matches `key:regex`.", by_own_name),
    computes("match.pillar", BY_DATA, "Whether the pillar matches `key:glob`.", by_own_name),
    computes("match.pillar_pcre", BY_DATA, "Whether the pillar matches `key:regex`.", by_own_name),
    computes("match.ipcidr", "tgt", "Whether the minion has an address in a subnet.", by_own_name),
    computes(
        "match.filter_by",
        "lookup, tgt_type='compound', minion_id=None, merge=None, merge_lists=False, default='default'",
        "The entry of a table whose key is the first target that the minion matches.",
        |context, call| {
            let table = mapping(call, "lookup")?;
            for (target, entry) in table {
                if matches(context, call, kind(call)?, target)? {
                    return merge_over(entry.clone(), call.value("merge"), call);
                }
            }
            Ok(table.entries().get(call.given("default").unwrap_or(&"default".into())).cloned().unwrap_or_default())
        },
    ),
    computes(
        "match.search_by",
        "lookup, tgt_type='compound', minion_id=None",
        "The keys of a table under which a target matches.",
        |context, call| {
            let mut keys = Vec::new();
            for (key, targets) in mapping(call, "lookup")? {
                for target in targets.one_or_many() {
                    keys.extend(matches(context, call, kind(call)?, target)?.then(|| key.clone()));
                }
            }
            Ok(Some(keys).filter(|keys| !keys.is_empty()).into())
        },
    ),
    computes(
        "match.ifelse",
        "*args, tgt_type='compound', minion_id=None, merge=None, merge_lists=False",
        "Of pairs of a target and a value, the first value whose target matches; else the last argument.",
        |context, call| {
            let (pairs, [otherwise]) = call.rest.as_chunks::<2>() else {
                fail!("`ifelse` needs an odd number of arguments")
            };
            for [target, value] in pairs {
                if target.as_bool().map_or_else(|| matches(context, call, kind(call)?, target), Ok)? {
                    return merge_over(value.clone(), call.value("merge"), call);
                }
            }
            Ok(otherwise.clone())
        },
    ),
];

fn parse_kind(name: &str) -> Result<TargetKind> {
    name.parse::<TargetKind>().map_err(|error| Error::new(error.to_string()))
}

fn kind(call: &Call) -> Result<TargetKind> {
    parse_kind(call.get("tgt_type").and_then(Value::as_str).unwrap_or("compound"))
}

fn by_own_name(context: &Context, call: &Call) -> Result<Value> {
    matches(context, call, parse_kind(call.function.trim_start_matches("match."))?, call.value("tgt")).map(Value::Bool)
}

fn matches(context: &Context, call: &Call, kind: TargetKind, target: &Value) -> Result<bool> {
    let words: Vec<String> = target.one_or_many().iter().map(Value::to_string).collect();
    let (kind, expression) = match (call.optional_text("delimiter")?.filter(|delimiter| delimiter != ":"), kind) {
        // Only a compound target has a syntax for another delimiter.
        (Some(delimiter), kind) => {
            let letters = [(TargetKind::Grain, 'G'), (TargetKind::GrainPcre, 'P'), (TargetKind::Pillar, 'I')];
            let letter = letters.iter().find(|(known, _)| *known == kind).map_or('J', |(_, letter)| *letter);
            (TargetKind::Compound, format!("{letter}{delimiter}@{target}"))
        }
        (None, kind) => (kind, words.join(" ")),
    };
    let target = match Target::parse(kind, &expression, &context.job.settings.nodegroups) {
        Ok(target) => target,
        Err(error) => {
            context.warn(&format!("in `{}`, `{expression}` matches nothing: {error}", call.function));
            return Ok(false);
        }
    };
    let pillar = if target.reads_pillar() && call.get("pillar").is_none() { context.pillar()? } else { Arc::default() };
    let id = call.optional_text("minion_id")?.unwrap_or_else(|| context.job.settings.minion_id.clone());
    let grains = context.grains();
    let (grains, pillar) = (call.get("grains").unwrap_or(&grains), call.get("pillar").unwrap_or(&pillar));
    Ok(target.matches(Candidate { id: &id, grains, pillar }))
}
