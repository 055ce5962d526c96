//! The `schedule.*`, `beacons.*` and `drift.*` functions.

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, DaemonRequest, Result, fail};
use brine_proto::{Map, Value, map};
use brine_render::yaml;

use super::definitions::Kind::{Beacons, Schedule};
use super::definitions::{Definitions, Kind, Stored};
use super::states::{Edit, Wanted, definition};

const NAMED: &str = "name, **kwargs";
const WITH_DATA: &str = "name, beacon_data, **kwargs";
const SAVES: &str = "Succeeds, since every change is kept at once.";

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "schedule.list",
        "show_all=False, show_disabled=True, where=None, return_yaml=True, offline=False",
        "The minion's scheduled jobs, each with its source. It fails if one is invalid, and says why.",
        |context, call| list(context, call, Schedule),
    ),
    reads(
        "schedule.is_enabled",
        "name=None",
        "The job's options, or nothing if there is no such job. Without a name, whether the schedule runs.",
        is_enabled,
    ),
    acts("schedule.add", NAMED, "Adds a job to the minion's schedule.", |context, call| {
        put(context, call, Schedule, true)
    }),
    acts(
        "schedule.modify",
        NAMED,
        "Replaces a scheduled job. Without `function`, it keeps the one that it has.",
        |context, call| put(context, call, Schedule, false),
    ),
    acts("schedule.delete", NAMED, "Removes a job that was added.", |context, call| {
        edit(context, call, Schedule, Wanted::Absent)
    }),
    acts("schedule.purge", "**kwargs", "Removes all jobs that were added.", |context, call| {
        purge(context, call, Schedule)
    }),
    acts("schedule.enable_job", NAMED, "Lets a scheduled job run again.", |context, call| {
        edit(context, call, Schedule, Wanted::Enabled(true))
    }),
    acts("schedule.disable_job", NAMED, "Keeps a scheduled job from running.", |context, call| {
        edit(context, call, Schedule, Wanted::Enabled(false))
    }),
    acts("schedule.enable", "**kwargs", "Lets the schedule run again.", |context, call| {
        switch_all(context, call, Schedule, true)
    }),
    acts("schedule.disable", "**kwargs", "Keeps all scheduled jobs from running.", |context, call| {
        switch_all(context, call, Schedule, false)
    }),
    acts("schedule.run_job", "name, force=False", "Starts a scheduled job now. A disabled one needs `force`.", run_job),
    acts("schedule.save", "**kwargs", SAVES, |_, _| Ok(done("Nothing needs saving", Map::new()))),
    acts("schedule.reload", "", "Has the daemon read the schedule and the pillar again.", |context, _| {
        context.job.services.ask_daemon(DaemonRequest::RefreshPillar).map(|_| done("Reloading", Map::new()))
    }),
    reads(
        "beacons.list",
        "return_yaml=True, include_pillar=True, include_opts=True, **kwargs",
        "The minion's beacons.",
        |context, call| list(context, call, Beacons),
    ),
    reads("beacons.list_available", "return_yaml=True, **kwargs", "The built-in beacons.", |_, call| {
        Ok(as_asked(call, Beacons, super::BUILT_IN_BEACONS.into_iter().collect()))
    }),
    acts("beacons.add", WITH_DATA, "Adds a beacon.", |context, call| put(context, call, Beacons, true)),
    acts("beacons.modify", WITH_DATA, "Replaces a beacon.", |context, call| put(context, call, Beacons, false)),
    acts("beacons.delete", NAMED, "Removes a beacon that was added.", |context, call| {
        edit(context, call, Beacons, Wanted::Absent)
    }),
    acts("beacons.reset", "**kwargs", "Removes all beacons that were added.", |context, call| {
        purge(context, call, Beacons)
    }),
    acts("beacons.enable_beacon", NAMED, "Lets a beacon run again.", |context, call| {
        edit(context, call, Beacons, Wanted::Enabled(true))
    }),
    acts("beacons.disable_beacon", NAMED, "Keeps a beacon from running.", |context, call| {
        edit(context, call, Beacons, Wanted::Enabled(false))
    }),
    acts("beacons.enable", "**kwargs", "Lets the beacons run again.", |context, call| {
        switch_all(context, call, Beacons, true)
    }),
    acts("beacons.disable", "**kwargs", "Keeps all beacons from running.", |context, call| {
        switch_all(context, call, Beacons, false)
    }),
    acts("beacons.save", "**kwargs", SAVES, |_, _| Ok(done("Nothing needs saving", Map::new()))),
    reads(
        "drift.status",
        "",
        "How many states of the last highstate the minion watches, and which of them no longer hold.",
        |context, _| context.job.services.ask_daemon(DaemonRequest::DescribeDrift),
    ),
];

fn done(comment: impl Into<Value>, changes: Map) -> Value {
    map! {"result" => true, "comment" => comment.into(), "changes" => changes}.into()
}

fn list(context: &Context, call: &Call, kind: Kind) -> Result<Value> {
    let (all, mut listed) = (Definitions::of_job(context, kind)?, Map::new());
    let wanted = call.optional_text("where")?;
    for (name, definition, source) in &all.entries {
        let is_of_pillar = *source == "the pillar";
        let is_wanted = call.flag(if is_of_pillar { "include_pillar" } else { "include_opts" }, true)
            && wanted.as_ref().is_none_or(|wanted| (wanted == "pillar") == is_of_pillar)
            && (all.is_enabled(name) || call.flag("show_disabled", true));
        let mut added = map! {"enabled" => all.is_enabled(name), "source" => *source};
        let checked = if kind == Schedule { all.entry(name).map(drop) } else { kind.validate(name, definition) };
        if let Err(error) = checked {
            added.insert("error", error.to_string());
            context.mark_failed();
        }
        let shown = match definition {
            Value::Map(options) => Value::Map(options.clone().into_iter().chain(added).collect()),
            other => other.one_or_many().iter().cloned().chain([added.into()]).collect(),
        };
        listed.extend(is_wanted.then_some((name, shown)));
    }
    listed.extend((!all.are_enabled()).then_some(("enabled", false)));
    Ok(as_asked(call, kind, listed.into()))
}

fn as_asked(call: &Call, kind: Kind, listed: Value) -> Value {
    if !call.flag("return_yaml", true) {
        return listed;
    }
    yaml::dump(&map! {kind.key() => listed}.into(), &yaml::DumpOptions::default()).into()
}

fn is_enabled(context: &Context, call: &Call) -> Result<Value> {
    let all = Definitions::of_job(context, Schedule)?;
    let Some(name) = call.optional_text("name")? else { return Ok(all.are_enabled().into()) };
    let Some((Value::Map(options), _)) = all.find(&name) else { return Ok(Map::new().into()) };
    Ok(Value::Map(
        options.clone().into_iter().chain(map! {"name" => &name, "enabled" => all.is_enabled(&name)}).collect(),
    ))
}

fn put(context: &Context, call: &Call, kind: Kind, is_new: bool) -> Result<Value> {
    let (name, noun) = (call.text("name")?, kind.noun());
    let (all, mut options) = (Definitions::of_job(context, kind)?, call.named.clone());
    if let Some(function) =
        all.find(&name).and_then(|(old, _)| old.get("function")).filter(|_| call.get("function").is_none())
    {
        options.insert("function", function.clone());
    }
    match (all.find(&name).is_some(), is_new) {
        (true, true) => fail!("there is a {noun} `{name}` already\nhint: `{}.modify` replaces it", kind.key()),
        (false, false) => fail!("there is no {noun} `{name}`"),
        _ => {}
    }
    let given = call.get("beacon_data").cloned().unwrap_or_else(|| definition(kind, options));
    edit(context, call, kind, Wanted::Present(given))
}

fn edit(context: &Context, call: &Call, kind: Kind, wanted: Wanted) -> Result<Value> {
    let edit = Edit { kind, name: call.text("name")?, wanted };
    let subject = format!("The {} {}", kind.noun(), edit.name);
    Ok(match edit.needed(context)? {
        None => done(format!("{subject} is as it should be"), Map::new()),
        Some(word) if call.flag("test", false) => done(format!("{subject} would be {word}"), Map::new()),
        Some(word) => edit.make(context).map(|()| done(format!("{subject} was {word}"), map! {&edit.name => word}))?,
    })
}

fn edit_all(context: &Context, call: &Call, kind: Kind, word: &str, edit: impl FnOnce(&mut Stored)) -> Result<Value> {
    if call.flag("test", false) {
        return Ok(done(format!("Each {} would be {word}", kind.noun()), Map::new()));
    }
    Stored::edit(context, kind, edit).map(|()| done(format!("Each {} is {word}", kind.noun()), Map::new()))
}

fn purge(context: &Context, call: &Call, kind: Kind) -> Result<Value> {
    edit_all(context, call, kind, "removed, if a state or a function added it", |Stored { entries, switches }| {
        for (name, _) in std::mem::take(entries) {
            switches.remove(&name.to_string());
        }
    })
}

fn switch_all(context: &Context, call: &Call, kind: Kind, on: bool) -> Result<Value> {
    let word = if on { "enabled, unless it was disabled by name" } else { "disabled" };
    edit_all(context, call, kind, word, |stored| drop(stored.switches.insert("enabled", on)))
}

fn run_job(context: &Context, call: &Call) -> Result<Value> {
    let (name, all) = (call.text("name")?, Definitions::of_job(context, Schedule)?);
    all.entry(&name)?;
    if !all.is_enabled(&name) && !call.flag("force", false) {
        fail!("the scheduled job `{name}` is disabled\nhint: `force=True` starts it anyway");
    }
    let comment = format!("The scheduled job {name} is starting");
    context.job.services.ask_daemon(DaemonRequest::RunScheduled(name)).map(|_| done(comment, Map::new()))
}
