//! Reads the steps of a rendered reaction file, and refuses one in which the event's text decides too much.

use std::time::Duration;

use brine_api::hints::closest_hint;
use brine_master_api::runners::Runner;
use brine_master_api::{Submission, TargetExpression};
use brine_proto::job::Share;
use brine_proto::text::one_line;
use brine_proto::{Arguments, Map, Value, duration, target};
use brine_render::untrusted::Placeholders;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::guards::{check_call, refuse_event_text};

/// The runner that renders a file whose Python starts jobs by itself.
pub const RUN_FILE: &str = "reactor.run";
const MAX_STEPS: usize = 1000;
/// A minion that is changing masters, or whose master has restarted, is back within this time.
const OFFLINE_TTL: Duration = Duration::from_secs(60);
const JOB_OPTIONS: [&str; 9] =
    ["tgt", "tgt_type", "expr_form", "time_limit", "offline_ttl", "batch", "canary", "max_failures", "subset"];
const INERT_OPTIONS: [&str; 4] = ["name", "timeout", "metadata", "queue"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    pub action: Action,
    /// The secrets in its arguments that the template has read.
    pub secrets: Vec<ByteBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Job(Submission),
    Runner { name: String, arguments: Arguments },
}

struct Reader<'a> {
    placeholders: &'a Placeholders,
    /// Whether the event's text may choose minions.
    may_target: bool,
}

type Read<T> = Result<T, String>;

/// A mapping, or a list of mappings, as one mapping.
fn merged(written: &Value, what: &str) -> Read<Map> {
    let mut all = Map::new();
    for item in written.one_or_many().iter().filter(|item| !item.is_null()) {
        all.extend(item.as_map().ok_or_else(|| format!("each of {what} must be written as `name: value`"))?.clone());
    }
    refuse_event_text(all.keys(), &format!("the name of one of {what}")).map(|()| all)
}

/// `local: [test.ping, ...]` is `local.test.ping: [...]`.
fn with_whole_name((start, options): (Value, Value)) -> (Value, Value) {
    match options.as_list().and_then(|items| items.iter().position(|item| item.as_str().is_some())) {
        Some(at) if !start.to_string().contains('.') => {
            let mut options = options.one_or_many().to_vec();
            (format!("{start}.{}", options.remove(at)).into(), options.into())
        }
        _ => (start, options),
    }
}

/// `may_target` says whether the event's text may be a target.
pub fn read_steps(rendered: &Value, placeholders: &Placeholders, may_target: bool) -> Read<Vec<Step>> {
    let (reader, mut steps) = (Reader { placeholders, may_target }, Vec::new());
    let Some(declared) = rendered.as_map() else {
        return if rendered.is_truthy() {
            Err(format!("it gives {}, not steps", rendered.kind()))
        } else {
            Ok(Vec::new())
        };
    };
    for (id, body) in declared {
        let id = one_line(&placeholders.fill_in_text(&id.to_string()), 200);
        let functions = body.as_map().cloned().unwrap_or_else(|| Map::from_iter([(body.clone(), Value::Null)]));
        for (function, options) in functions.into_iter().map(with_whole_name) {
            let (order, action) =
                reader.step(&function, &options).map_err(|cause| format!("the step `{id}`: {cause}"))?;
            steps.push((order, Step { id: id.clone(), action, secrets: Vec::new() }));
        }
        if steps.len() > MAX_STEPS {
            return Err(format!("it has more than {MAX_STEPS} steps"));
        }
    }
    steps.sort_by_key(|(order, _)| *order);
    Ok(steps.into_iter().map(|(_, step)| step).collect())
}

impl Reader<'_> {
    fn step(&self, function: &Value, options: &Value) -> Read<(i64, Action)> {
        refuse_event_text([function], "a function's name")?;
        let mut options = merged(options, "its options")?;
        let order = match options.remove("order") {
            Some(Value::Int(order)) => order,
            Some(Value::Str(word)) if word == "first" => i64::MIN,
            Some(Value::Str(word)) if word == "last" => i64::MAX,
            None => i64::MAX - 1,
            Some(_) => return Err("`order` must be a number, `first` or `last`".to_owned()),
        };
        let arguments = self.take_arguments(&mut options)?;
        let action = match function.to_string().split_once('.') {
            Some(("local" | "cmd", name)) if name.contains('.') => Action::Job(self.job(name, &options, &arguments)?),
            Some(("runner" | "wheel", name)) if name.contains('.') => self.runner(name, options, arguments)?,
            _ => {
                let function = one_line(&function.to_string(), 60);
                return Err(format!(
                    "`{function}` is not `local.`, `runner.` or `wheel.` and a function, as in `local.state.apply`"
                ));
            }
        };
        Ok((order, action))
    }

    /// They are under `args`, or else under `arg` and `kwarg`.
    fn take_arguments(&self, options: &mut Map) -> Read<Arguments> {
        let [named, listed, more] = ["args", "arg", "kwarg"].map(|option| options.remove(option).unwrap_or_default());
        let mut arguments = Arguments::default();
        if !named.is_null() && (listed.is_truthy() || more.is_truthy()) {
            return Err("it has `args`, and so can have neither `arg` nor `kwarg`".to_owned());
        }
        // The event's text is still withheld here, so it cannot make a named argument out of another.
        listed.one_or_many().iter().for_each(|item| brine_render::add_argument(&mut arguments, item));
        arguments.named =
            arguments.named.iter().map(|(name, value)| (name.clone(), self.placeholders.unfold(value))).collect();
        arguments.named.extend(merged(&named, "its `args`")?.into_iter().chain(merged(&more, "its `kwarg`")?));
        refuse_event_text(arguments.named.keys(), "the name of an argument").map(|()| arguments)
    }

    fn refuse_as_target<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> Read<()> {
        if self.may_target { Ok(()) } else { refuse_event_text(values, "a target") }
    }

    fn filled_in(&self, arguments: &Arguments) -> Arguments {
        let fill_in = |value| self.placeholders.fill_in(value);
        Arguments {
            positional: arguments.positional.iter().map(fill_in).collect(),
            named: arguments.named.iter().map(|(name, value)| (name.clone(), fill_in(value))).collect(),
        }
    }

    fn job(&self, function: &str, options: &Map, arguments: &Arguments) -> Read<Submission> {
        let is_known = |name: &String| JOB_OPTIONS.contains(&name.as_str()) || INERT_OPTIONS.contains(&name.as_str());
        if let Some(name) = options.keys().map(Value::to_string).find(|name| !is_known(name)) {
            let hint = Some(closest_hint("option", &name, JOB_OPTIONS)).filter(|hint| !hint.is_empty());
            let hint = hint.unwrap_or_else(|| "\nhint: the function's own arguments go under `args`".to_owned());
            return Err(format!("Brine has no option `{}`{hint}", one_line(&name, 60)));
        }
        let Some(written) = options.get("tgt").filter(|target| !target.is_null()) else {
            return Err("it needs `tgt`".to_owned());
        };
        self.refuse_as_target(JOB_OPTIONS.iter().filter_map(|option| options.get(option)))?;
        check_call(self.placeholders, function, arguments)?;
        let option =
            |name| options.get(name).filter(|value| !value.is_null()).map(|value| self.placeholders.fill_in(value));
        let (kind, text) = target::from_arguments(
            &self.placeholders.fill_in(written),
            option("tgt_type").or(option("expr_form")).as_ref(),
        )?;
        let wrong = |name: &str, error: &dyn std::fmt::Display| format!("`{name}` is wrong: {error}");
        let span = |name| {
            option(name).map(|it| duration::parse(&it.to_string()).map_err(|error| wrong(name, &error))).transpose()
        };
        let share = |name| {
            option(name).map(|it| it.to_string().parse::<Share>().map_err(|error| wrong(name, &error))).transpose()
        };
        let mut job = Submission::plain(TargetExpression { kind, text }, function, self.filled_in(arguments));
        (job.time_limit, job.subset) = (span("time_limit")?, share("subset")?);
        job.offline_ttl = Some(span("offline_ttl")?.unwrap_or(OFFLINE_TTL)).filter(|ttl| !ttl.is_zero());
        (job.rollout.batch, job.rollout.canary, job.rollout.max_failures) =
            (share("batch")?, share("canary")?, share("max_failures")?);
        Ok(job)
    }

    /// A runner's arguments may also stand among the options.
    fn runner(&self, name: &str, options: Map, mut arguments: Arguments) -> Read<Action> {
        arguments.named.extend(options);
        if let Some(runner) = Runner::named(name) {
            let call = brine_api::bind(runner.name(), runner.parameters, arguments.clone())
                .map_err(|error| error.to_string())?;
            self.refuse_as_target(["tgt", "tgt_type", "match", "tag"].iter().filter_map(|name| call.get(name)))?;
            if name.starts_with("salt.") {
                refuse_event_text(
                    call.named.iter().filter(|(name, _)| name.as_str() != Some("tgt")).map(|(_, it)| it),
                    "an argument of `salt.execute`",
                )?;
            }
            refuse_event_text(
                ["mods", "saltenv", "pillarenv"].iter().filter_map(|name| call.get(name)).filter(|_| !self.may_target),
                "the name of an orchestration",
            )?;
        } else if name == "salt.cmd" || name == RUN_FILE {
            refuse_event_text(
                arguments.positional.iter().chain(arguments.named.values()),
                &format!("an argument of `{name}`"),
            )?;
        }
        Ok(Action::Runner { name: name.to_owned(), arguments: self.filled_in(&arguments) })
    }
}
