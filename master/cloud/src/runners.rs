//! The `cloud.*` runners. Those that create or destroy machines become a run of states, one for each machine.

use brine_api::cloud::{Blueprint, Goal, machine_name};
use brine_api::{Call, Context, Result, bind, fail};
use brine_master_api::runners::Runner;
use brine_proto::{Arguments, Map, MinionId, Value, map};

use crate::Clouds;
use crate::map::{self, Entry};
use crate::query::Fields;
use crate::settings::{Settings, is_among};

/// Providers throttle an account that asks for many more at once.
const MAX_PARALLEL: u32 = 50;
/// What `**kwargs` holds beside a machine's settings.
const PARAMETERS: &str = "instances max_parallel names opts prof profile provider test vm_overrides";

/// What is left to do for a runner.
pub enum Task {
    /// These are the arguments of `state.high`.
    States(Arguments),
    Done(Value),
}

/// The machines that a call names, as a list or with commas between them.
fn names(call: &Call) -> Result<Vec<MinionId>> {
    let mut names = Vec::new();
    for parameter in ["instances", "instance", "names"] {
        for item in call.parsed::<Vec<String>>(parameter)? {
            for name in item.split(',').map(str::trim).filter(|name| !name.is_empty()) {
                let name = machine_name(name)?;
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
    }
    Ok(names)
}

/// A misspelt `test=Ture` must be neither a dry run nor a real one.
fn is_dry(call: &Call) -> Result<bool> {
    call.parsed("test")
}

fn overrides(call: &Call) -> Result<Map> {
    let mut settings: Map = call.parsed("vm_overrides")?;
    if call.function != "cloud.map_run" {
        settings.merge(call.named.clone().into_iter().filter(|(key, _)| !is_among(key, PARAMETERS)).collect());
    }
    Ok(settings)
}

/// Does something for each machine, whose entry then has either its result or its `Error`.
fn for_each(context: &Context, names: &[MinionId], work: impl Fn(&MinionId) -> Result<Map>) -> Map {
    let failed = |error: brine_api::Error| {
        context.mark_failed();
        map! {"Error" => error.to_string()}
    };
    names.iter().map(|name| (name.as_str(), work(name).unwrap_or_else(failed))).collect()
}

impl Clouds {
    pub fn run(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Task> {
        let Some(runner) = Runner::named(name) else { fail!("there is no runner `{name}`") };
        let call = &bind(runner.name(), runner.parameters, arguments)?;
        let provider = call.optional_text("provider")?;
        let (provider, verb) = (provider.as_deref(), name.trim_start_matches("cloud."));
        let returned = match verb {
            "create" | "profile" | "map_run" => return self.plan_creation(call, self.entries(context, call)?),
            "destroy" => {
                let destroy = |name: MinionId| {
                    (
                        format!("destroy {name}"),
                        map! {"cloud.absent" => vec![map! {"name" => name.as_str()}, map! {"parallel" => true}]},
                    )
                };
                return run_states(call, self.chosen(context, call)?.into_iter().map(destroy).collect());
            }
            "forget" => {
                let is_dry = is_dry(call)?;
                for_each(context, &self.chosen(context, call)?, |name| self.forget(name, is_dry))
            }
            "action" => {
                let (action, is_dry) = (call.text("func")?, is_dry(call)?);
                if !["reboot", "show_instance", "start", "stop"].contains(&action.as_str()) {
                    fail!("there is no action `{action}`\nhint: the actions are reboot, show_instance, start and stop");
                }
                for_each(context, &self.chosen(context, call)?, |name| {
                    self.act(context, &action, name, provider, is_dry)
                })
            }
            "list_providers" => self.list_providers(context)?,
            "list_profiles" => self.list_profiles(context, provider)?,
            "list_images" | "list_locations" | "list_sizes" => {
                self.catalog(context, provider, verb.trim_start_matches("list_"))?
            }
            _ => self.query(context, provider, self.map_of(context, call)?.as_deref(), &self.fields(context, call)?)?,
        };
        Ok(Task::Done(returned.into()))
    }

    fn fields(&self, context: &Context, call: &Call) -> Result<Fields> {
        match (call.function, call.optional_text("query_type")?.as_deref()) {
            ("cloud.full_query", _) | (_, Some("list_nodes_full")) => Ok(Fields::All),
            ("cloud.select_query", _) | (_, Some("list_nodes_select")) => {
                let selected: Vec<String> = Settings(self.config(context)?.globals.clone()).list("query.selection")?;
                if selected.is_empty() {
                    fail!("the file `cloud` lists no fields under `query.selection`");
                }
                Ok(Fields::Selected(selected))
            }
            (_, None | Some("list_nodes" | "list_nodes_min")) => Ok(Fields::Usual),
            (_, Some(other)) => {
                fail!("`query_type` must be list_nodes, list_nodes_full or list_nodes_select, not `{other}`")
            }
        }
    }

    /// The call's map, cut down to the machines that it names, if it names any.
    fn map_of(&self, context: &Context, call: &Call) -> Result<Option<Vec<Entry>>> {
        let Some(mut entries) = map::of_call(context, call, self.config(context)?)? else { return Ok(None) };
        let names = names(call)?;
        if let Some(stray) = names.iter().find(|name| entries.iter().all(|entry| entry.name != **name)) {
            fail!("{stray} is not in the map");
        }
        if !names.is_empty() {
            entries.retain(|entry| names.contains(&entry.name));
            entries.iter_mut().for_each(|entry| entry.requires.retain(|required| names.contains(required)));
        }
        Ok(Some(entries))
    }

    /// The machines of the call's map, or else those that it names.
    fn chosen(&self, context: &Context, call: &Call) -> Result<Vec<MinionId>> {
        match self.map_of(context, call)? {
            Some(entries) => Ok(entries.into_iter().map(|entry| entry.name).collect()),
            None if names(call)?.is_empty() => fail!("`{}` needs the names of machines", call.function),
            None => names(call),
        }
    }

    /// Each blueprint is resolved here, so that a misspelt profile stops the run before it has created anything.
    fn entries(&self, context: &Context, call: &Call) -> Result<Vec<Entry>> {
        let settings = overrides(call)?;
        let entries = if call.function == "cloud.map_run" {
            let Some(mut entries) = self.map_of(context, call)? else {
                fail!("`cloud.map_run` needs `path`, `map_data` or `map_pillar`")
            };
            entries.iter_mut().for_each(|entry| entry.blueprint.settings.merge(settings.clone()));
            entries
        } else {
            let profile = call.optional_text("prof")?.or(call.optional_text("profile")?);
            if call.function == "cloud.profile" && profile.is_none() {
                fail!("`cloud.profile` needs the name of a profile");
            }
            let (names, blueprint) =
                (names(call)?, Blueprint { provider: call.optional_text("provider")?, profile, settings });
            if names.is_empty() {
                fail!("`{}` needs the names of machines", call.function);
            }
            names.into_iter().map(|name| Entry { name, blueprint: blueprint.clone(), requires: Vec::new() }).collect()
        };
        for entry in &entries {
            self.config(context)?.resolve(&entry.blueprint)?;
        }
        Ok(entries)
    }

    fn plan_creation(&self, call: &Call, entries: Vec<Entry>) -> Result<Task> {
        let (mut states, id) = (Map::new(), |name: &MinionId| format!("create {name}"));
        for Entry { name, blueprint, requires } in entries {
            let requires: Vec<_> = requires.iter().map(|required| map! {"cloud" => id(required)}).collect();
            let arguments = vec![
                map! {"name" => name.as_str()},
                map! {"profile" => "planned"},
                map! {"parallel" => true},
                map! {"require" => requires},
            ];
            states.insert(id(&name), map! {"cloud.profile" => arguments});
            self.planned.lock().insert(name, Goal::Present(blueprint));
        }
        run_states(call, states)
    }
}

fn run_states(call: &Call, states: Map) -> Result<Task> {
    if states.is_empty() {
        return Ok(Task::Done(states.into()));
    }
    let limit = call.parsed::<Option<u32>>("max_parallel")?.unwrap_or(MAX_PARALLEL);
    Ok(Task::States(Arguments::positional([states]).with("test", is_dry(call)?).with("max_parallel", limit)))
}
