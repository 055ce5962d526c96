//! `module.run` and `module.wait`: execution functions as states.

use brine_api::arguments::{Argument, Others};
use brine_api::state::Documented;
use brine_api::{
    Change, Declared, Error, Offline, OnWatch, Plan, Reach, ReadHandle, Registry, Report, Resource, Result, State,
    Subject, WriteHandle, arguments, fail,
};
use brine_host::Effect;
use brine_proto::{Arguments, Map, Value, map};

pub(crate) const SUBJECT: Subject =
    Subject { states: &[STATES], traits: &[("module", brine_api::Traits::ACTS_EVERY_TIME)], ..Subject::EMPTY };

const STATES: &[&dyn Documented] = &[
    &Declared::<Run>::new("module.run", "name: reload-units, service.systemctl_reload: []"),
    &Declared::<OnWatch<Run>>::new("module.wait", "name: service.restart, m_name: nginx"),
    &Declared::<OnWatch<Run>>::new("module.watch", "name: service.restart, m_name: nginx"),
];

arguments! {
    /// Calls execution functions, on every run. It fails if one returns `False`, or a mapping with `result: False`
    /// or a non-zero `retcode`.
    ///
    /// A dry run checks the names and the arguments, and calls nothing.
    struct Run {
        /// The function, in the older syntax.
        name: String,
        /// Each function by name, with a list of its arguments. In the older syntax, the arguments themselves, with
        /// `m_name`, `m_names`, `m_fun`, `m_state` and `m_saltenv` for those that a state uses, and `kwargs` for more.
        others: Others,
    }
}

struct Invocation {
    /// Where its return value is reported.
    key: String,
    function: String,
    arguments: Arguments,
    /// Whether the function is known to change nothing.
    is_harmless: bool,
}

fn signals_failure(value: &Value) -> bool {
    value.as_map().is_some_and(|map| {
        map.get("result") == Some(&false.into())
            || map.get("retcode").is_some_and(Value::is_truthy)
            || map.values().any(signals_failure)
    })
}

impl Invocation {
    fn new(registry: &Registry, key: &str, function: &str, arguments: Arguments) -> Self {
        let is_harmless = registry.function(function).is_some_and(|known| known.reach < Reach::Acts);
        Self { key: key.to_owned(), function: function.to_owned(), arguments, is_harmless }
    }
}

/// `cmd.run:second` calls `cmd.run` again.
fn function_of(key: &str) -> &str {
    key.split(':').next().unwrap_or(key)
}

fn called_functions(arguments: &Map) -> Vec<&str> {
    let keyed: Vec<_> = arguments.keys().filter_map(Value::as_str).filter(|key| key.contains('.')).collect();
    let names = if keyed.is_empty() { Vec::from_iter(arguments.get("name").and_then(Value::as_str)) } else { keyed };
    names.into_iter().map(function_of).collect()
}

impl Change for Invocation {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let mut context = host.context.with_fresh_tally();
        context.called_directly = false;
        let returned = context.call(&self.function, self.arguments.clone());
        host.context.host.add_cpu_time(context.host.cpu_time());
        let returned = returned?;
        if returned == false.into() {
            fail!("`{}` returned False", self.function);
        }
        // A run that does not compile returns only a list of errors.
        let failed = signals_failure(&returned) || (self.function.starts_with("state.") && context.has_failed());
        report.changes.insert(&self.key, returned);
        if failed {
            fail!("`{}` reported a failure", self.function)
        }
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        if self.is_harmless { Effect::None } else { Effect::Unknown }
    }
}

impl Run {
    fn keyed(registry: &Registry, key: &str, given: &Value) -> Invocation {
        let mut arguments = Arguments::default();
        for argument in given.one_or_many() {
            match argument {
                Value::Map(named) => arguments.named.extend(named.clone()),
                other => arguments.positional.push(other.clone()),
            }
        }
        Invocation::new(registry, key, function_of(key), arguments)
    }

    fn older_syntax(&self, registry: &Registry) -> Result<Invocation> {
        let mut named = Map::new();
        for (key, value) in &self.others.0 {
            match key.to_string().as_str() {
                "kwargs" => {
                    named.extend(Map::parse(value).map_err(|complaint| Error::new(format!("`kwargs` {complaint}")))?);
                }
                key @ ("m_name" | "m_names" | "m_fun" | "m_state" | "m_saltenv") => {
                    drop(named.insert(&key[2..], value.clone()));
                }
                key if !key.starts_with("__") => drop(named.insert(key, value.clone())),
                _ => {}
            }
        }
        // What `*args` takes is given under that name, and can only follow the other arguments in their order.
        let parameters: Vec<_> = registry.parameters(&self.name).unwrap_or_default().split(", ").collect();
        let variadic = parameters.iter().position(|parameter| parameter.rfind('*') == Some(0));
        let mut positional = Vec::new();
        if let Some((index, rest)) = variadic.and_then(|index| Some((index, named.remove(&parameters[index][1..])?))) {
            let leading = parameters[..index].iter().map(|parameter| parameter.split('=').next().unwrap_or(parameter));
            positional.extend(leading.map(|name| named.remove(name).unwrap_or_default()));
            positional.extend_from_slice(rest.one_or_many());
        }
        Ok(Invocation::new(registry, "ret", &self.name, Arguments { positional, named }))
    }

    /// The arguments whose keys name functions.
    fn keyed_calls(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.others.0.iter().filter_map(|(key, given)| Some((key.as_str().filter(|key| key.contains('.'))?, given)))
    }

    fn function_names(&self) -> Vec<&str> {
        let keyed: Vec<_> = self.keyed_calls().map(|(key, _)| function_of(key)).collect();
        if keyed.is_empty() { vec![&self.name] } else { keyed }
    }

    fn invocations(&self, registry: &Registry) -> Result<Vec<Invocation>> {
        let mut invocations: Vec<_> =
            self.keyed_calls().map(|(key, given)| Self::keyed(registry, key, given)).collect();
        if invocations.is_empty() {
            invocations.push(self.older_syntax(registry)?);
        }
        Ok(invocations)
    }
}

impl State for Run {
    type Facts = Vec<Invocation>;
    const OFFLINE: Offline = Offline { called_functions, ..Offline::NONE };
    const REACTS: bool = true;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.others.0.contains_key("returner") {
            fail!("Brine does not support the argument `returner` of `module.run`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        let resource = |function: &str| match function.split_once('.')?.0 {
            "pkg" => Some(Resource::PackageManager),
            "user" | "group" | "shadow" => Some(Resource::UserDatabase),
            _ => None,
        };
        let all: std::collections::BTreeSet<_> = self.function_names().into_iter().filter_map(resource).collect();
        all.into_iter().collect()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        let check = |call: &Invocation| host.context.check_arguments(&call.function, &call.arguments);
        self.invocations(host.context.job.registry)
            .map_or_else(|error| vec![Err(error)], |calls| calls.iter().map(check).collect())
    }

    fn check(&self, host: &ReadHandle) -> Result<Vec<Invocation>> {
        let mut invocations = self.invocations(host.context.job.registry)?;
        for Invocation { function: name, arguments, .. } in &mut invocations {
            host.context.require_function(name)?;
            if name == "cmd.run" && !arguments.named.contains_key("python_shell") {
                arguments.named.insert("python_shell", false);
            }
            host.context.check_arguments(name, arguments)?;
        }
        Ok(invocations)
    }

    fn plan(&self, invocations: Vec<Invocation>) -> Result<Plan> {
        let names: Vec<_> = invocations.iter().map(|invocation| invocation.function.as_str()).collect();
        let plan = Plan::new(format_args!("Function {}", names.join(", ")), "executed").acting_every_time(true);
        Ok(invocations.into_iter().fold(plan, |plan, invocation| {
            let predicted = map! {&invocation.function => "would be called"};
            plan.with_self_reporting(invocation, predicted)
        }))
    }
}
