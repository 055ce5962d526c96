//! The beacons that say whether something runs: `service` and `ps`.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use brine_api::{Context, Result, fail};
use brine_builtin::schedule::Beacon;
use brine_proto::{Arguments, Map, Value, map};

use super::{Look, allow_only, as_mapping, main_option};

/// The kernel cuts a process's name to this many bytes.
const NAME_BYTES: usize = 15;

struct Service {
    name: String,
    only_changes: bool,
    emits_first: bool,
    delay: Duration,
    /// It is reported only while it runs, or only while it does not.
    only_while: Option<bool>,
    /// A file that the service removes when it stops cleanly.
    pid_file: Option<String>,
    last: Option<bool>,
    /// When it changed, if that is yet to be sent.
    changed_at: Option<Instant>,
}

impl Service {
    fn new(name: String, options: &Map) -> Result<Self> {
        let known =
            ["onchangeonly", "emitatstartup", "delay", "uncleanshutdown", "oncleanshutdown", "is_running_state"];
        allow_only(options.keys().map(Value::to_string), &known)?;
        let delay = options
            .get("delay")
            .map_or(Some(0.0), Value::as_number)
            .and_then(|it| Duration::try_from_secs_f64(it).ok());
        let Some(delay) = delay else { fail!("`delay` must be a number of seconds") };
        Ok(Self {
            name,
            only_changes: options.get("onchangeonly").is_some_and(Value::is_truthy),
            emits_first: options.get("emitatstartup").is_none_or(Value::is_truthy),
            delay,
            only_while: options.get("is_running_state").map(Value::is_truthy),
            pid_file: options.get("uncleanshutdown").map(Value::to_string),
            last: None,
            changed_at: None,
        })
    }

    fn look(&mut self, context: &Context) -> Result<Option<Map>> {
        let is_running = context.call("service.status", Arguments::positional([&self.name]))?.is_truthy();
        if self.last.replace(is_running).map_or(self.emits_first, |last| last != is_running) {
            self.changed_at = Some(Instant::now());
        }
        let is_due = self.changed_at.take_if(|at| at.elapsed() >= self.delay).is_some() || !self.only_changes;
        let mut status = map! {"running" => is_running};
        status.extend(
            self.pid_file.as_ref().filter(|_| !is_running).map(|file| ("uncleanshutdown", Path::new(file).exists())),
        );
        let is_due = is_due && self.only_while.is_none_or(|wanted| wanted == is_running);
        Ok(is_due.then(|| map! {&self.name => status, "service_name" => &self.name, "tag" => &self.name}))
    }
}

pub(super) fn of_services(beacon: &Beacon) -> Result<Look> {
    let mut services = Vec::new();
    for (name, options) in as_mapping(main_option(beacon, &["services"])?, "`services`")? {
        services.push(Service::new(name.to_string(), &as_mapping(&options, "a service's options")?)?);
    }
    Ok(Box::new(move |context| services.iter_mut().filter_map(|service| service.look(context).transpose()).collect()))
}

fn name_of(process: &Path) -> Option<String> {
    let stat = std::fs::read(process.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, _) = stat.split_once('(')?.1.rsplit_once(") ").filter(|(_, rest)| !rest.starts_with('Z'))?;
    let whole = (name.len() >= NAME_BYTES).then(|| std::fs::read_to_string(process.join("cmdline")).ok()).flatten();
    let whole = whole.as_deref().and_then(|line| line.split('\0').next()?.rsplit('/').next());
    Some(whole.filter(|whole| whole.starts_with(name)).unwrap_or(name).to_owned())
}

pub(super) fn of_processes(beacon: &Beacon) -> Result<Look> {
    let mut wanted = Vec::new();
    for (name, when) in as_mapping(main_option(beacon, &["processes"])?, "`processes`")? {
        match when.as_str() {
            Some("running") => wanted.push((name.to_string(), true)),
            Some("stopped") => wanted.push((name.to_string(), false)),
            _ => fail!("`{name}` must be `running` or `stopped`"),
        }
    }
    Ok(Box::new(move |_| {
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let processes = processes.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
        let names: HashSet<String> = processes.filter_map(|entry| name_of(&entry.path())).collect();
        let found = wanted.iter().filter(|(name, runs)| names.contains(name) == *runs);
        Ok(found.map(|(name, runs)| map! {name => if *runs { "Running" } else { "Stopped" }}).collect())
    }))
}
