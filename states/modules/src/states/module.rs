//! Execution functions as states.

use brine_proto::{Arguments, Map, Value, map};

use crate::function::{self, Reach};
use crate::host::{Host, Writer};
use crate::state::Resource;
use crate::typed::{Argument, Change, Declared, Documented, Effect, Others, Plan, Report, State, arguments};
use crate::{Error, Result, extensions, fail};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Run>::new("module.run", "name: reload-units, service.systemctl_reload: []"),
    &Declared::<super::OnWatch<Run>>::new("module.wait", "name: service.restart, m_name: nginx"),
    &Declared::<super::OnWatch<Run>>::new("module.watch", "name: service.restart, m_name: nginx"),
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
}

fn signals_failure(value: &Value) -> bool {
    value.as_map().is_some_and(|map| {
        map.get("result") == Some(&false.into())
            || map.get("retcode").is_some_and(Value::is_truthy)
            || map.values().any(signals_failure)
    })
}

impl Change for Invocation {
    fn apply(&self, host: &Writer, report: &mut Report) -> Result<()> {
        let mut context = host.context.with_fresh_tally();
        context.called_directly = false;
        let returned = context.call(&self.function, self.arguments.clone());
        host.context.add_cpu_time(context.cpu_time());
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
        if function::find(&self.function).is_some_and(|known| known.reach < Reach::Acts) {
            Effect::None
        } else {
            Effect::Unknown
        }
    }
}

impl Run {
    fn keyed(key: &str, given: &Value) -> Invocation {
        let mut arguments = Arguments::default();
        for argument in given.one_or_many() {
            match argument {
                Value::Map(named) => arguments.named.extend(named.clone()),
                other => arguments.positional.push(other.clone()),
            }
        }
        // `cmd.run:second` calls the same function again.
        Invocation { key: key.to_owned(), function: key.split(':').next().unwrap_or(key).to_owned(), arguments }
    }

    fn older_syntax(&self) -> Result<Invocation> {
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
        let parameters: Vec<_> = function::find(&self.name).map_or("", |known| known.parameters).split(", ").collect();
        let variadic = parameters.iter().position(|parameter| parameter.rfind('*') == Some(0));
        let mut positional = Vec::new();
        if let Some((index, rest)) = variadic.and_then(|index| Some((index, named.remove(&parameters[index][1..])?))) {
            let leading = parameters[..index].iter().map(|parameter| parameter.split('=').next().unwrap_or(parameter));
            positional.extend(leading.map(|name| named.remove(name).unwrap_or_default()));
            positional.extend_from_slice(rest.one_or_many());
        }
        Ok(Invocation { key: "ret".into(), function: self.name.clone(), arguments: Arguments { positional, named } })
    }

    fn invocations(&self) -> Result<Vec<Invocation>> {
        let keyed = self
            .others
            .0
            .iter()
            .filter_map(|(key, given)| Some(Self::keyed(key.as_str().filter(|key| key.contains('.'))?, given)));
        let mut invocations: Vec<_> = keyed.collect();
        if invocations.is_empty() {
            invocations.push(self.older_syntax()?);
        }
        Ok(invocations)
    }
}

impl State for Run {
    type Facts = Vec<Invocation>;
    const REACTS: bool = true;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.others.0.contains_key("returner") {
            fail!("Brine does not support the argument `returner` of `module.run`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        let resource = |invocation: Invocation| match invocation.function.split_once('.')?.0 {
            "pkg" => Some(Resource::PackageManager),
            "user" | "group" => Some(Resource::UserDatabase),
            _ => None,
        };
        let all: std::collections::BTreeSet<_> =
            self.invocations().into_iter().flatten().filter_map(resource).collect();
        all.into_iter().collect()
    }

    fn check(&self, host: &Host) -> Result<Vec<Invocation>> {
        let mut invocations = self.invocations()?;
        for Invocation { function: name, arguments, .. } in &mut invocations {
            function::require(host.context, name)?;
            if name == "cmd.run" && !arguments.named.contains_key("python_shell") {
                arguments.named.insert("python_shell", false);
            }
            if !extensions::might_replace_function(host.context, name) {
                function::find(name).map(|known| known.bind(arguments.clone())).transpose()?;
            }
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
