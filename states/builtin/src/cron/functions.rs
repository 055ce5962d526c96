//! The `cron` functions.

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, State, apply_state};
use brine_proto::{Map, Value, map};

use super::{Absent, Crontab, DISABLED, EnvAbsent, EnvPresent, HEADING, IDENTIFIER, Job, Present, variable_name};

const LIST: &str = "A user's own lines as `pre`, and the managed `crons`, `special` jobs and `env` variables.";
const REMOVE: &str = "Removes a job. Returns `removed` or `absent`.";

pub(super) const FUNCTIONS: &[Function] = &[
    reads("cron.raw_cron", "user", "A user's crontab, as text.", |context, call| Ok(read(context, call)?.text.into())),
    reads("cron.list_tab", "user", LIST, list),
    reads("cron.ls", "user", "The same as `cron.list_tab`.", list),
    reads("cron.get_entry", "user, identifier=None, cmd=None", "One managed job, or `False`.", |context, call| {
        let (tab, identifier, command) =
            (read(context, call)?, call.optional_text("identifier")?, call.optional_text("cmd")?);
        let is_wanted = |job: &Job| match &identifier {
            Some(_) => job.identifier == identifier,
            None => Some(&job.command) == command.as_ref(),
        };
        Ok(tab.jobs().into_iter().find(is_wanted).map_or(false.into(), |job| describe(&tab, &job).into()))
    }),
    acts(
        "cron.set_job",
        "user, minute, hour, daymonth, month, dayweek, cmd, commented=False, comment=None, identifier=None",
        "Does what `cron.present` does. Returns `new`, `updated` or `present`.",
        set::<Present>,
    ),
    acts(
        "cron.set_special",
        "user, special, cmd, commented=False, comment=None, identifier=None",
        "The same for a job such as `@daily`.",
        set::<Present>,
    ),
    acts("cron.rm_job", "user, cmd, *, identifier=None", REMOVE, remove::<Absent>),
    acts("cron.rm", "user, cmd, *, identifier=None", "The same as `cron.rm_job`.", remove::<Absent>),
    acts("cron.rm_special", "user, cmd, *, identifier=None", "The same as `cron.rm_job`.", remove::<Absent>),
    acts(
        "cron.set_env",
        "user, name, value=None",
        "Sets a variable. Returns `new`, `updated` or `present`.",
        set::<EnvPresent>,
    ),
    acts("cron.rm_env", "user, name", "Removes a variable. Returns `removed` or `absent`.", remove::<EnvAbsent>),
];

fn read(context: &Context, call: &Call) -> Result<Crontab> {
    Crontab::read(&ReadHandle::new(context), &call.text("user")?)
}

fn variables(tab: &Crontab) -> Vec<Map> {
    let variable =
        |(_, line): (usize, &str)| Some(map! {"name" => variable_name(line)?, "value" => line.split_once('=')?.1});
    tab.managed().filter_map(variable).collect()
}

fn describe(tab: &Crontab, job: &Job) -> Map {
    let mut lines: Vec<&str> = job.lines.clone().filter_map(|index| tab.lines.get(index)).collect();
    let is_commented = lines.pop().is_some_and(|line| line.starts_with(DISABLED));
    let comment = lines.iter().filter_map(|line| line.trim_start_matches(['#', ' ']).split(IDENTIFIER).next());
    let comment = (!lines.is_empty()).then(|| comment.map(str::trim_end).collect::<Vec<_>>().join("\n"));
    let fields =
        if job.schedule.len() == 1 { &["spec"][..] } else { &["minute", "hour", "daymonth", "month", "dayweek"] };
    let mut described: Map = fields.iter().copied().zip(&job.schedule).collect();
    described.extend(map! {"identifier" => job.identifier.clone(), "cmd" => &job.command, "comment" => comment, "commented" => is_commented});
    described
}

fn list(context: &Context, call: &Call) -> Result<Value> {
    let tab = read(context, call)?;
    let (special, timed): (Vec<_>, Vec<_>) =
        tab.jobs().iter().map(|job| describe(&tab, job)).partition(|job| job.contains_key("spec"));
    let own: Value = tab.lines.iter().take_while(|line| *line != HEADING).collect();
    Ok(map! {"pre" => own, "crons" => timed, "special" => special, "env" => variables(&tab)}.into())
}

fn set<S: State>(context: &Context, call: &Call) -> Result<Value> {
    let entries = || read(context, call).map(|tab| tab.jobs().len() + variables(&tab).len());
    let before = entries()?;
    if apply_state::<S>(context, call, &call.renamed(&[("cmd", "name")]))?.is_empty() {
        return Ok("present".into());
    }
    Ok(if entries()? > before { "new" } else { "updated" }.into())
}

fn remove<S: State>(context: &Context, call: &Call) -> Result<Value> {
    let changes = apply_state::<S>(context, call, &call.renamed(&[("cmd", "name")]))?;
    Ok(if changes.is_empty() { "absent" } else { "removed" }.into())
}
