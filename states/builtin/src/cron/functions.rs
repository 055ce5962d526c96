//! The `cron` functions.

use brine_api::arguments::Line;
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, State, WriteHandle, apply_state};
use brine_proto::{Map, Value, map};

use super::{Crontab, DISABLED, EnvAbsent, EnvPresent, HEADING, IDENTIFIER, Job, Present, identifier, variable_name};

const LIST: &str = "A user's own lines as `pre`, and the managed `crons`, `special` jobs and `env` variables.";
const TIMED_JOB: &str = "user, cmd, minute=None, hour=None, daymonth=None, month=None, dayweek=None, identifier=None";
const TIME_FIELDS: [&str; 5] = ["minute", "hour", "daymonth", "month", "dayweek"];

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
    acts(
        "cron.rm_job",
        TIMED_JOB,
        "Removes one job that has a schedule of five fields: the first with this command or `identifier`, and with \
         the fields that are given. Returns `removed` or `absent`.",
        remove_timed,
    ),
    acts("cron.rm", TIMED_JOB, "The same as `cron.rm_job`.", remove_timed),
    acts(
        "cron.rm_special",
        "user, cmd, special=None, identifier=None",
        "The same for a job such as `@daily`.",
        |context, call| remove_job(context, call, &["special"]),
    ),
    acts(
        "cron.set_env",
        "user, name, value=None",
        "Sets a variable. Returns `new`, `updated` or `present`.",
        set::<EnvPresent>,
    ),
    acts("cron.rm_env", "user, name", "Removes a variable. Returns `removed` or `absent`.", remove_variable),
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
    let fields = if job.schedule.len() == 1 { &["spec"][..] } else { &TIME_FIELDS };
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

fn remove_variable(context: &Context, call: &Call) -> Result<Value> {
    let changes = apply_state::<EnvAbsent>(context, call, &call.named)?;
    Ok(if changes.is_empty() { "absent" } else { "removed" }.into())
}

fn remove_timed(context: &Context, call: &Call) -> Result<Value> {
    remove_job(context, call, &TIME_FIELDS)
}

/// `fields` are the arguments that give the schedule, and so they also say which kind of job is meant.
fn remove_job(context: &Context, call: &Call, fields: &[&str]) -> Result<Value> {
    let (host, command) = (WriteHandle::new(context), call.text("cmd")?);
    let (command, given) = (command.trim(), call.parsed::<Option<Line>>("identifier")?);
    let wanted = fields.iter().map(|field| call.optional_text(field)).collect::<Result<Vec<_>>>()?;
    let fits = |(wanted, found): (&Option<String>, &String)| {
        wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(found) || (wanted == "random" && found != "*"))
    };
    let is_wanted = |job: &Job| job.schedule.len() == wanted.len() && wanted.iter().zip(&job.schedule).all(fits);
    let Some(mut tab) = Crontab::read_if_any(&host, &call.text("user")?)? else { return Ok("absent".into()) };
    let Some(job) = tab.matching(identifier(given.as_ref(), command), command).into_iter().find(is_wanted) else {
        return Ok("absent".into());
    };
    tab.lines.remove(job.lines);
    tab.plan(Map::new()).carry_out(&host).map(|_| "removed".into())
}
