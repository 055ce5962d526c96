//! The environment of a job's commands.

use std::collections::BTreeMap;

use brine_api::function::{Function, acts, reads};
use brine_api::state::Documented;
use brine_api::{
    Call, Change, Context, Declared, Plan, ReadHandle, Report, Result, State, WriteHandle, apply_state, arguments, fail,
};
use brine_host::Effect;
use brine_host::process::set_job_variable;
use brine_proto::{Value, map};
use parking_lot::Mutex;

pub(super) const STATES: &[&dyn Documented] =
    &[&Declared::<SetEnv>::new("environ.setenv", "name: proxy, value: {https_proxy: 'http://proxy:3128'}")
        .by_position("value false_unsets clear_all update_minion permanent")];

pub(super) const FUNCTIONS: &[Function] = &[
    reads("environ.get", "key, default=''", "An environment variable of the job.", |context, call| {
        Ok(variable(context, call, &call.text("key")?))
    }),
    reads("environ.item", "keys, default=''", "The named variables.", |context, call| {
        let names = call.parsed::<Vec<String>>("keys")?;
        Ok(Value::Map(names.iter().map(|name| (name, variable(context, call, name))).collect()))
    }),
    reads("environ.items", "", "All the variables.", |context, _| {
        Ok(Value::Map(context.shared::<Current>().0.lock().iter().collect()))
    }),
    reads(
        "environ.has_value",
        "key, value=None",
        "Whether a variable is set, and has `value` if that is given.",
        |context, call| {
            let (found, wanted) =
                (context.shared::<Current>().0.lock().get(&call.text("key")?).cloned(), call.optional_text("value")?);
            Ok((found.is_some() && (wanted.is_none() || found == wanted)).into())
        },
    ),
    acts(
        "environ.setval",
        "key, val, false_unsets=False, permanent=False",
        "Sets a variable for the rest of the job.",
        |context, call| {
            let mut arguments = call.renamed(&[("key", "name"), ("val", "value")]);
            arguments.remove("permanent");
            apply_state::<SetEnv>(context, call, &arguments)?;
            Ok(context.shared::<Current>().0.lock().get(&call.text("key")?).into())
        },
    ),
];

fn variable(context: &Context, call: &Call, name: &str) -> Value {
    context.shared::<Current>().0.lock().get(name).map_or_else(|| crate::data::lookup::default_of(call), Value::from)
}

type Environment = BTreeMap<String, String>;

/// What the job's commands inherit.
struct Current(Mutex<Environment>);

impl Default for Current {
    fn default() -> Self {
        let pairs = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.display().to_string())));
        Self(Mutex::new(pairs.collect()))
    }
}

struct Set(String, Option<String>);

impl Change for Set {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        set_job_variable(host, &self.0, self.1.as_deref());
        let current = host.context.shared::<Current>();
        match &self.1 {
            Some(value) => current.0.lock().insert(self.0.clone(), value.clone()),
            None => current.0.lock().remove(&self.0),
        };
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

arguments! {
    /// Sets environment variables for the commands that the rest of the run starts. Every run starts afresh, so it
    /// reports a change each time.
    struct SetEnv {
        /// The variable, if `value` is not a mapping.
        name: String,
        /// Its value, or a mapping of variables. `False` empties a variable.
        value: Value,
        /// Let `False` remove a variable instead.
        false_unsets: bool,
        /// Treat every variable that is not named as `False`.
        clear_all: bool,
    }
}

impl State for SetEnv {
    type Facts = Environment;
    const LACKS: &[&str] = &["update_minion"];
    const INERT: &[&str] = &["permanent"];

    fn check(&self, host: &ReadHandle) -> Result<Environment> {
        Ok(host.context.shared::<Current>().0.lock().clone())
    }

    fn plan(&self, current: Environment) -> Result<Plan> {
        let mut wanted: brine_proto::Map =
            current.keys().filter(|_| self.clear_all).map(|name| (name, false)).collect();
        wanted.extend(self.value.as_map().cloned().unwrap_or_else(|| map! {&self.name => self.value.clone()}));
        let mut plan = Plan::new("The environment", "updated");
        for (name, value) in wanted {
            let value = match value {
                Value::Bool(false) => (!self.false_unsets).then(String::new),
                Value::Str(_) | Value::Int(_) | Value::Float(_) => Some(value.to_string()),
                other => fail!("the value of {name} must be text or False, not {}", other.kind()),
            };
            let name = name.to_string();
            if name.is_empty() || name.contains(['=', '\0']) || value.as_ref().is_some_and(|value| value.contains('\0'))
            {
                fail!("{name:?} cannot be an environment variable");
            }
            if current.get(&name) != value.as_ref() {
                let changes = map! {&name => value.clone()};
                plan.add(Set(name, value), changes);
            }
        }
        Ok(plan)
    }
}
