//! The `state.*` functions.

use std::sync::Arc;

use brine_api::{Call, Context, PillarRequest, Result, bind, fail, templating};
use brine_compile::{Compiler, Graph, HighData, Matches};
use brine_proto::job::{COMPARE_SALT, REPAIR, StateResult, calls, phase, states_value};
use brine_proto::{Arguments, Diagnostic, Map, Value};

use crate::drift::{Baseline, FinishedRun};
use crate::driver::run_graph;
use crate::pending::PendingReactions;
use crate::reporter::Collector;
use crate::sources::{Compiled, Reported, compiler, one_error};
use crate::{Reporter, RunSettings, in_phase, preflight};

/// What any of these functions may be given by name.
const COMMON: &str = "test=None, pillar=None, saltenv=None, pillarenv=None, exclude=None, failhard=None, queue=True, \
                      concurrent=False, parallel=None, max_parallel=None, sync_mods=None";

/// How deep state runs may start each other.
const MAX_NESTING: usize = 8;

struct StateFunction {
    name: &'static str,
    parameters: &'static str,
    /// Whether it runs states, rather than showing them.
    applies: bool,
    doc: &'static str,
    compile: fn(&Request<'_>) -> Compiled<Product>,
}

const FUNCTIONS: &[StateFunction] = &[
    StateFunction {
        name: "state.apply",
        parameters: "mods=None",
        applies: true,
        doc: "Runs the SLS files in `mods`, separated by commas, or without it those that the top file assigns.",
        compile: |request| request.graph(),
    },
    StateFunction {
        name: "state.highstate",
        parameters: "",
        applies: true,
        doc: "Runs the SLS files that the top file assigns.",
        compile: |request| request.graph(),
    },
    StateFunction {
        name: "state.sls",
        parameters: "mods",
        applies: true,
        doc: "Runs the SLS files in `mods`, separated by commas.",
        compile: |request| request.graph(),
    },
    StateFunction {
        name: "state.test",
        parameters: "mods=None",
        applies: true,
        doc: "The same as `state.apply` with `test=True`.",
        compile: |request| request.graph(),
    },
    StateFunction {
        name: "state.sls_id",
        parameters: "id_, mods",
        applies: true,
        doc: "Runs the states with one ID from the SLS files in `mods`, and their requisites.",
        compile: |request| {
            let (id, mods) = (request.call.value("id_").to_string(), request.call.value("mods"));
            let graph = request.compiler.graph(&request.matches()?, request.call.value("exclude"))?.only_id(&id);
            graph.map(Product::Graph).ok_or_else(|| one_error(format!("no state has the ID `{id}` in `{mods}`")))
        },
    },
    StateFunction {
        name: "state.single",
        parameters: "fun, name, **kwargs",
        applies: true,
        doc: "Runs one state function, such as `pkg.installed`, with the given arguments.",
        compile: |request| {
            let mut arguments = request.call.named.clone();
            arguments
                .entries_mut()
                .retain(|name, _| name.as_str().is_none_or(|name| name != "fun" && !is_common(name)));
            let high = HighData::single(&request.call.value("fun").to_string(), arguments, request.saltenv());
            high.map_err(|error| vec![error])?.into_graph().map(Product::Graph)
        },
    },
    StateFunction {
        name: "state.high",
        parameters: "data",
        applies: true,
        doc: "Runs states that are given as a mapping, such as `{vim: {pkg: [installed]}}`.",
        compile: |request| {
            let Request { compiler, call, .. } = request;
            let data = call.value("data").as_map().ok_or_else(|| one_error(call.wrong_type("data", "a mapping")))?;
            compiler.graph_of_data(request.saltenv(), data.clone(), call.value("exclude")).map(Product::Graph)
        },
    },
    StateFunction {
        name: "state.show_top",
        parameters: "",
        applies: false,
        doc: "Shows the SLS files that the top file assigns, by environment.",
        compile: |request| Ok(Product::Value(request.matches()?.into_iter().collect::<Map>().into())),
    },
    StateFunction {
        name: "state.show_sls",
        parameters: "mods",
        applies: false,
        doc: "Shows the SLS files in `mods` as rendered data.",
        compile: |request| Ok(Product::Value(request.high_data()?.to_value())),
    },
    StateFunction {
        name: "state.show_highstate",
        parameters: "",
        applies: false,
        doc: "Shows the SLS files that the top file assigns as rendered data.",
        compile: |request| Ok(Product::Value(request.high_data()?.to_value())),
    },
    StateFunction {
        name: "state.show_low_sls",
        parameters: "mods",
        applies: false,
        doc: "Shows the states of the SLS files in `mods`, one by one in run order.",
        compile: |request| request.high_data()?.into_low_data().map(Product::Value),
    },
    StateFunction {
        name: "state.show_lowstate",
        parameters: "",
        applies: false,
        doc: "Shows the states that the top file assigns, one by one in run order.",
        compile: |request| request.high_data()?.into_low_data().map(Product::Value),
    },
    StateFunction {
        name: "state.show_states",
        parameters: "",
        applies: false,
        doc: "Lists the SLS files that the top file assigns, and those that they include.",
        compile: |request| Ok(Product::Value(request.high_data()?.sls_names().collect())),
    },
];

fn is_common(name: &str) -> bool {
    COMMON.split(", ").any(|parameter| parameter.split_once('=').is_some_and(|(common, _)| common == name))
}

fn find(name: &str) -> Option<&'static StateFunction> {
    FUNCTIONS.iter().find(|function| function.name == name)
}

/// The name and documentation of each function.
pub fn documented_functions() -> Vec<(&'static str, &'static str)> {
    FUNCTIONS.iter().map(|function| (function.name, function.doc)).collect()
}

/// How a call queues with other state runs on the minion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queueing {
    /// The call does not join the queue.
    Bypass,
    Wait,
    /// The call fails rather than wait.
    Refuse,
}

pub fn queueing(function: &str, arguments: &Arguments) -> Queueing {
    let each = calls(function, arguments).into_iter().map(|(function, own)| queueing_of_call(function, &own));
    each.max().unwrap_or(Queueing::Bypass)
}

fn queueing_of_call(function: &str, arguments: &Arguments) -> Queueing {
    let flag = |name| crate::lifecycle::switch(arguments.named.get(name));
    match find(function) {
        None if [REPAIR, COMPARE_SALT].contains(&function) || function.starts_with("cutover.to_") => Queueing::Wait,
        Some(function) if function.applies && flag("concurrent") != Some(true) => {
            if flag("queue") == Some(false) {
                Queueing::Refuse
            } else {
                Queueing::Wait
            }
        }
        _ => Queueing::Bypass,
    }
}

pub struct Returned {
    pub succeeded: bool,
    /// `None` where states ran, whose results have gone to the reporter.
    pub value: Option<Value>,
    pub run: Option<FinishedRun>,
}

/// `None` if there is no such function here.
pub fn call(
    context: &Context,
    defaults: &RunSettings,
    reporter: &dyn Reporter,
    function: &str,
    arguments: Arguments,
) -> Option<Returned> {
    let returned = try_call(context, defaults, reporter, find(function)?, arguments);
    Some(returned.unwrap_or_else(|errors| Returned {
        succeeded: false,
        value: Some(errors.iter().map(Diagnostic::to_string).collect()),
        run: None,
    }))
}

/// A call from within a job, such as by `module.run`. It shares the job's place in the queue.
pub fn call_nested(
    context: &Context,
    defaults: &RunSettings,
    function: &str,
    arguments: Arguments,
) -> Option<Result<Value>> {
    find(function)?;
    let mut inner = context.clone();
    inner.nesting += 1;
    if inner.nesting > MAX_NESTING {
        return Some(Err(brine_api::Error::new(format!("`state.*` calls are nested more than {MAX_NESTING} deep"))));
    }
    let defaults = RunSettings { test: context.opts.get("test").is_some_and(Value::is_truthy), ..defaults.clone() };
    let collector = Collector::new();
    let returned = call(&inner, &defaults, &collector, function, arguments)?;
    if !returned.succeeded {
        context.mark_failed();
    }
    Some(Ok(returned.value.unwrap_or_else(|| states_value(&*collector.states.lock()))))
}

enum Product {
    Graph(Graph),
    Value(Value),
    /// The top file gives this minion nothing.
    NoMatch,
}

struct Request<'a> {
    context: &'a Context,
    call: &'a Call,
    settings: &'a RunSettings,
    compiler: Compiler<'a>,
}

impl Request<'_> {
    fn saltenv(&self) -> &str {
        self.settings.saltenv.as_deref().unwrap_or("base")
    }

    fn matches(&self) -> Compiled<Matches> {
        let Some(mods) = self.call.get("mods") else {
            if self.call.given("mods").is_some() {
                return Err(one_error("no SLS is named"));
            }
            let matches = self.compiler.top(self.settings.saltenv.as_deref())?;
            let used = matches.iter().filter(|(_, names)| !names.is_empty()).map(|(saltenv, _)| saltenv.as_str());
            brine_extensions::use_environments(self.context, used);
            return Ok(matches);
        };
        let listed: Vec<String> = mods.one_or_many().iter().map(Value::to_string).collect();
        let names = listed.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty());
        let names: Vec<String> = names.map(str::to_owned).collect();
        // An empty shell variable must not turn `state.apply "$x"` into a highstate.
        if names.is_empty() {
            Err(one_error("no SLS is named"))
        } else {
            Ok([(self.saltenv().to_owned(), names)].into())
        }
    }

    fn high_data(&self) -> Compiled<HighData> {
        self.compiler.high_data(&self.matches()?, self.call.value("exclude"))
    }

    fn graph(&self) -> Compiled<Product> {
        let matches = self.matches()?;
        let disabled = match self.call.get("mods") {
            None => preflight::disabled(self.context, "the run", "highstate"),
            Some(_) => matches.values().flatten().find_map(|sls| preflight::disabled(self.context, "the SLS", sls)),
        };
        if let Some(cause) = disabled {
            return Err(one_error(cause));
        }
        if matches.values().all(Vec::is_empty) {
            return Ok(Product::NoMatch);
        }
        self.compiler.graph(&matches, self.call.value("exclude")).map(Product::Graph)
    }
}

/// Compiles a highstate that has run before, in which the states with these keys succeeded. It runs nothing.
pub fn compile_baseline(context: &Context, defaults: &RunSettings, succeeded: Vec<u64>) -> Result<Baseline> {
    let (function, arguments) = (&FUNCTIONS[0], Arguments::default().with("test", true));
    match compile(context, defaults, &Collector::new(), function, arguments) {
        Ok((_, settings, context, Product::Graph(graph))) => Baseline::new(&context, &settings, graph, succeeded),
        Ok(_) => fail!("the top file no longer gives this minion any state"),
        Err(errors) => fail!("{}", errors.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n")),
    }
}

/// Returns the settings and the context of the run too.
fn compile(
    context: &Context,
    defaults: &RunSettings,
    reporter: &dyn Reporter,
    function: &StateFunction,
    arguments: Arguments,
) -> Compiled<(Call, RunSettings, Context, Product)> {
    let call = bind(function.name, &format!("{}, *, {COMMON}", function.parameters), arguments).map_err(one_error)?;
    let settings = run_settings(context, &call, defaults).map_err(one_error)?;
    if function.applies && !settings.test {
        brine_api::standby::refuse(&context.job.settings.data_dir, "applies no state").map_err(one_error)?;
    }
    let context = run_context(context, &call, &settings).map_err(one_error)?;
    brine_extensions::use_environments(&context, [context.saltenv.as_str()]);
    let pillar = in_phase(reporter, phase::PILLAR, || context.pillar()).map_err(one_error)?;
    // A call on the host itself is how a frozen host is repaired.
    let is_job = context.opts.get("__cli").and_then(Value::as_str) == Some("salt-minion");
    let is_frozen =
        || [&*pillar, &*context.grains()].iter().any(|data| brine_api::blackout::forbids(data, function.name));
    if function.applies && !settings.test && is_job && is_frozen() {
        return Err(one_error(brine_api::Error::new(
            "this minion is in blackout mode\nhint: set `minion_blackout` to False in its pillar or grains",
        )));
    }
    let product = in_phase(reporter, phase::COMPILE, || {
        let render = templating::render_context(&context).map_err(one_error)?;
        let progress = Reported { context: &context, reporter };
        (function.compile)(&Request {
            context: &context,
            call: &call,
            settings: &settings,
            compiler: compiler(&context, &render, &progress),
        })
    })?;
    Ok((call, settings, context, product))
}

fn try_call(
    outer: &Context,
    defaults: &RunSettings,
    reporter: &dyn Reporter,
    function: &StateFunction,
    arguments: Arguments,
) -> Compiled<Returned> {
    let (call, settings, context, product) = compile(outer, defaults, reporter, function, arguments)?;
    // One run's pillar overrides must choose neither the mine's functions nor its values.
    let own_pillar = ["pillar", "pillarenv", "saltenv"]
        .iter()
        .any(|name| !call.value(name).is_null())
        .then(|| outer.with_pillar_request(PillarRequest::new(defaults.pillarenv.clone(), Map::new())));
    Ok(match product {
        Product::Value(value) => Returned { succeeded: true, value: Some(value), run: None },
        Product::NoMatch => {
            reporter.planned(1);
            reporter.state_ended(no_match(&context.job.settings.minion_id), 0);
            Returned { succeeded: false, value: None, run: None }
        }
        Product::Graph(graph) => {
            graph.warnings.iter().for_each(|warning| context.warn(&warning.to_string()));
            let is_real = !settings.test;
            if is_real && context.job.settings.strict {
                in_phase(reporter, phase::COMPILE, || preflight::require_functions(&context, &graph))?;
            }
            let pending = PendingReactions::load(&context).map_err(one_error)?;
            let ran = in_phase(reporter, phase::STATES, || {
                let ran = run_graph(graph, context.clone(), settings, pending, reporter);
                brine_extensions::warn_of_broken_files(&context);
                if is_real {
                    refresh_mine(own_pillar.as_ref().unwrap_or(&context));
                }
                ran
            });
            let is_highstate = ["state.apply", "state.highstate"].contains(&function.name)
                && call.given("mods").is_none()
                && ["pillar", "exclude"].iter().all(|name| !call.value(name).is_truthy());
            let (succeeded, run) = ran.map(|(succeeded, run)| (succeeded, FinishedRun { run, is_highstate })).unzip();
            Returned { succeeded: succeeded == Some(true), value: None, run }
        }
    })
}

/// A run may have changed what the mine says of this minion, and the next step of a deployment may read that.
fn refresh_mine(context: &Context) {
    let has_master = context.opts.get("file_client").and_then(Value::as_str) == Some("remote");
    if has_master
        && context.nesting == 0
        && context.check_running().is_ok()
        && brine_api::events::has_mine_functions(context)
        && let Err(error) = context.call("mine.update", Arguments::default())
    {
        context.warn(&error.to_string());
    }
}

/// Salt reports this as a failed state with these names, and scripts look for it.
fn no_match(minion: &str) -> StateResult {
    StateResult {
        module: "no".to_owned(),
        id: "states".to_owned(),
        name: "states".to_owned(),
        function: "None".to_owned(),
        result: Some(false),
        comment: format!("There is no top file, or no entry in it matches {minion}"),
        ..StateResult::default()
    }
}

fn run_settings(context: &Context, call: &Call, defaults: &RunSettings) -> Result<RunSettings> {
    // A misspelt `test=Ture` must be neither a dry run nor a real one.
    let flag = |name: &str| match call.get(name) {
        None => Ok(None),
        Some(value @ (Value::Bool(_) | Value::Int(0 | 1))) => Ok(Some(value.is_truthy())),
        Some(_) => Err(call.wrong_type(name, "True or False")),
    };
    let auto_parallel = match call.get("parallel") {
        None | Some(Value::Bool(false)) => false,
        Some(value) if value.as_str() == Some("auto") => true,
        Some(other) => fail!("`parallel` of a run can only be `auto`, not `{other}`"),
    };
    let max_parallel = match call.get("max_parallel") {
        None => defaults.max_parallel,
        Some(&Value::Int(limit)) if limit > 0 => limit as usize,
        Some(other) => fail!("`max_parallel` must be a positive number, not `{other}`"),
    };
    flag("queue").and(flag("concurrent"))?;
    let follows_saltenv = context.opts.get("pillarenv_from_saltenv").is_some_and(Value::is_truthy);
    let followed = call.optional_text("saltenv")?.filter(|_| follows_saltenv);
    Ok(RunSettings {
        test: call.function == "state.test" || flag("test")?.unwrap_or(false) || defaults.test,
        failhard: flag("failhard")?.unwrap_or(defaults.failhard),
        state_timeout: defaults.state_timeout,
        max_parallel,
        auto_parallel,
        saltenv: call.optional_text("saltenv")?.or_else(|| defaults.saltenv.clone()),
        pillarenv: call.optional_text("pillarenv")?.or(followed).or_else(|| defaults.pillarenv.clone()),
    })
}

fn run_context(outer: &Context, call: &Call, settings: &RunSettings) -> Result<Context> {
    let overrides = match call.get("pillar") {
        None => Map::new(),
        Some(Value::Map(overrides)) => overrides.clone(),
        Some(_) => return Err(call.wrong_type("pillar", "a mapping such as '{\"key\": \"value\"}'")),
    };
    Ok(in_run(&outer.with_pillar_request(PillarRequest::new(settings.pillarenv.clone(), overrides)), settings))
}

/// The context with the run's environments and its `test`.
pub(crate) fn in_run(outer: &Context, settings: &RunSettings) -> Context {
    let mut context = outer.clone();
    let mut opts = outer.opts.as_map().cloned().unwrap_or_default();
    opts.insert("test", settings.test);
    opts.extend([("saltenv", settings.saltenv.clone()), ("pillarenv", settings.pillarenv.clone())]);
    context.opts = Arc::new(opts.into());
    context.saltenv = settings.saltenv.clone().unwrap_or_else(|| "base".to_owned());
    context.called_directly = false;
    context
}
