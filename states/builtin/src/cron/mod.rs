//! Users' crontabs. They are read and written with `crontab`, in the layout that Salt uses, so that a host which Salt
//! managed keeps its entries.

mod functions;

use std::ops::Range;

use brine_api::arguments::{Line, Word};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::state::Documented;
use brine_api::text::Lines;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, Subject, arguments, fail};
use brine_host::accounts;
use brine_host::program::Tool;
use brine_proto::{Map, map};
use brine_secrets::{Secrets, unified_diff};

pub(crate) const SUBJECT: Subject = Subject { states: &[STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new(
        "cron.present",
        "name: /usr/local/bin/backup, identifier: backup, minute: random, hour: 3",
    )
    .by_position("user minute hour daymonth month dayweek"),
    &Declared::<Absent>::new("cron.absent", "name: /usr/local/bin/backup, identifier: backup")
        .by_position("user identifier special"),
    &Declared::<EnvPresent>::new("cron.env_present", "name: MAILTO, value: ops@example.com").by_position("value user"),
    &Declared::<EnvAbsent>::new("cron.env_absent", "name: MAILTO").by_position("user"),
    &Declared::<File>::new("cron.file", "name: 'salt://cron/app.tab', user: app")
        .by_position("source_hash source_hash_name user template context replace"),
];

const HEADING: &str = "# Lines below here are managed by Salt, do not edit";
const IDENTIFIER: &str = "SALT_CRON_IDENTIFIER:";
const DISABLED: &str = "#DISABLED#";

struct Job {
    /// With the comments above it.
    lines: Range<usize>,
    identifier: Option<String>,
    schedule: Vec<String>,
    command: String,
}

struct Crontab {
    user: String,
    tool: Tool,
    text: String,
    lines: Lines,
}

fn variable_name(line: &str) -> Option<&str> {
    let name = line.split_once('=')?.0.trim();
    Some(name).filter(|name| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !name.contains(char::is_whitespace)
    })
}

impl Crontab {
    fn read(host: &ReadHandle, user: &str) -> Result<Self> {
        let (user, tool) = (host.user(user)?.name, host.tool("crontab")?);
        let listed = host.probe(tool.with(["-u", &user, "-l"]))?;
        if !listed.succeeded() && !listed.stderr_text().contains("no crontab") {
            fail!("cannot read the crontab of {user}: {}", listed.stderr_text().trim());
        }
        let Ok(text) = String::from_utf8(listed.stdout) else {
            fail!("cannot edit the crontab of {user}: it is not UTF-8")
        };
        Ok(Self { user, tool, lines: Lines::of(&text), text })
    }

    /// A user who does not exist, or a host without cron, has nothing to remove.
    fn read_if_any(host: &ReadHandle, user: &str) -> Result<Option<Self>> {
        (accounts::find_user(user)?.is_some() && host.tool("crontab").is_ok())
            .then(|| Self::read(host, user))
            .transpose()
    }

    /// The lines that states manage. What lies above is the user's own.
    fn managed(&self) -> impl Iterator<Item = (usize, &str)> {
        self.lines.iter().enumerate().skip_while(|(_, line)| *line != HEADING).skip(1)
    }

    fn jobs(&self) -> Vec<Job> {
        let (mut jobs, mut comments, mut identifier) = (Vec::new(), None, None);
        for (index, line) in self.managed() {
            let mut rest = line.strip_prefix(DISABLED).unwrap_or(line).trim();
            if rest.starts_with('#') {
                comments.get_or_insert(index);
                identifier = rest.split_once(IDENTIFIER).map(|(_, name)| name.to_owned()).or(identifier);
                continue;
            }
            let (start, identifier) = (comments.take().unwrap_or(index), identifier.take());
            if !rest.is_empty() && variable_name(rest).is_none() {
                let mut schedule = Vec::new();
                for _ in 0..if rest.starts_with('@') { 1 } else { 5 } {
                    let (field, after) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
                    schedule.push(field.to_owned());
                    rest = after.trim_start();
                }
                jobs.push(Job { lines: start..index + 1, identifier, schedule, command: rest.to_owned() });
            }
        }
        jobs
    }

    /// The jobs with this identifier, and then those that have none but have this command.
    fn matching(&self, identifier: &str, command: &str) -> Vec<Job> {
        let (named, unnamed): (Vec<_>, Vec<_>) = self.jobs().into_iter().partition(|job| job.identifier.is_some());
        let named = named.into_iter().filter(|job| job.identifier.as_deref() == Some(identifier));
        named.chain(unnamed.into_iter().filter(|job| job.command == command)).collect()
    }

    /// Puts `new` in the place of `old`, or else before the first job that it should precede.
    fn put(&mut self, old: Option<Range<usize>>, new: &[String], precedes: impl Fn(&Job) -> bool) {
        if !self.lines.iter().any(|line| line == HEADING) {
            self.lines.push(HEADING);
        }
        let position = self.jobs().into_iter().find(precedes).map_or(self.lines.len(), |job| job.lines.start);
        let old = old.unwrap_or(position..position);
        self.lines.remove(old.clone());
        new.iter().rev().for_each(|line| self.lines.insert(old.start, line));
    }

    fn variable(&self, name: &str) -> Option<Range<usize>> {
        self.managed().find(|(_, line)| variable_name(line) == Some(name)).map(|(index, _)| index..index + 1)
    }

    fn plan(self, changes: Map) -> Plan {
        let (plan, text) = (Plan::new(format_args!("The crontab of {}", self.user), "updated"), self.lines.text());
        if text == self.text { plan } else { plan.with(self.tool.with(["-u", &self.user, "-"]).input(text), changes) }
    }
}

fn resources(user: &str) -> Vec<Resource> {
    vec![Resource::Named(format!("the crontab of {user}"))]
}

arguments! {
    /// Keeps a job in a user's crontab. A field may be `random`, or a range such as `2:6` to pick from once.
    struct Present {
        /// The command.
        name: String,
        /// Whose crontab it is.
        user: Word = "root",
        /// What tells this job from others, so that its command can change. Absent: the command.
        identifier: Option<Line>,
        /// The minute.
        minute: Word = "*",
        /// The hour.
        hour: Word = "*",
        /// The day of the month.
        daymonth: Word = "*",
        /// The month.
        month: Word = "*",
        /// The day of the week.
        dayweek: Word = "*",
        /// A word such as `@reboot` or `@daily`, instead of those five.
        special: Option<Word>,
        /// A comment above the job.
        comment: Option<String>,
        /// Keep the job, but commented out.
        commented: bool,
    }
}

fn identifier<'a>(given: Option<&'a Line>, command: &'a str) -> &'a str {
    given.map(|given| given.trim()).filter(|given| !["", "False"].contains(given)).unwrap_or(command)
}

impl Present {
    fn schedule(&self, old: &[String], random: &mut fastrand::Rng) -> Result<Vec<String>> {
        if let Some(special) = &self.special {
            return Ok(vec![special.to_string()]);
        }
        let fields = [
            (&self.minute, 0..=59),
            (&self.hour, 0..=23),
            (&self.daymonth, 1..=28),
            (&self.month, 1..=12),
            (&self.dayweek, 0..=6),
        ];
        let field = |(index, (given, whole)): (usize, (&Word, std::ops::RangeInclusive<u32>))| {
            let given = given.to_lowercase();
            let range = match given.split_once(':').map(|(low, high)| (low.parse(), high.parse())) {
                Some((Ok(low), Ok(high))) if low <= high => low..=high,
                None if given == "random" => whole,
                None if given.chars().all(|c| c.is_ascii_alphanumeric() || "*,-/~".contains(c)) => return Ok(given),
                _ => fail!("{given:?} cannot be a field of a schedule"),
            };
            let kept = old.get(index).and_then(|old| old.parse().ok()).filter(|old| range.contains(old));
            Ok(kept.unwrap_or_else(|| random.u32(range)).to_string())
        };
        fields.into_iter().enumerate().map(field).collect()
    }
}

impl State for Present {
    /// With the seed for `random`.
    type Facts = (Crontab, u64);

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.name.trim().is_empty() || self.name.trim().contains(['\n', '\r']) {
            fail!("the command of a job must be one line");
        }
        if self.special.as_ref().is_some_and(|special| !special.starts_with('@')) {
            fail!("`special` must be a word such as @daily");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        resources(&self.user)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        Ok((Crontab::read(host, &self.user)?, fastrand::u64(..)))
    }

    fn plan(&self, (mut tab, seed): Self::Facts) -> Result<Plan> {
        let command = self.name.trim();
        let identifier = identifier(self.identifier.as_ref(), command);
        let mut matching = tab.matching(identifier, command);
        // A command may have both a timed job and one such as `@reboot`, and setting one must leave the other.
        if identifier == command {
            matching.sort_by_key(|job| (job.schedule.len() == 1) != self.special.is_some());
        }
        let old = matching.into_iter().next();
        let schedule =
            self.schedule(old.as_ref().map_or(&[], |job| &job.schedule), &mut fastrand::Rng::with_seed(seed))?;
        let mut lines: Vec<_> =
            self.comment.iter().flat_map(|comment| comment.trim().lines()).map(|line| format!("# {line}")).collect();
        let last = lines.pop().unwrap_or_else(|| "#".into());
        lines.push(format!("{last} {IDENTIFIER}{identifier}"));
        lines.push(format!("{}{} {command}", if self.commented { DISABLED } else { "" }, schedule.join(" ")));
        tab.put(old.map(|job| job.lines), &lines, |job| job.schedule.len() < schedule.len());
        Ok(tab.plan(map! {&*self.user => command}))
    }
}

arguments! {
    /// Removes a job that a state put in a user's crontab.
    struct Absent {
        /// The command.
        name: String,
        /// Whose crontab it is.
        user: Word = "root",
        /// The job's identifier. Absent: the command.
        identifier: Option<Line>,
    }
}

impl State for Absent {
    type Facts = Option<Crontab>;
    const INERT: &[&str] = &["special", "minute", "hour", "daymonth", "month", "dayweek", "comment", "commented"];

    fn resources(&self) -> Vec<Resource> {
        resources(&self.user)
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Crontab>> {
        Crontab::read_if_any(host, &self.user)
    }

    fn plan(&self, tab: Option<Crontab>) -> Result<Plan> {
        let Some(mut tab) = tab else { return Ok(Plan::nothing("There is no such crontab")) };
        let command = self.name.trim();
        while let Some(job) = tab.matching(identifier(self.identifier.as_ref(), command), command).pop() {
            tab.lines.remove(job.lines);
        }
        Ok(tab.plan(map! {&*self.user => command}))
    }
}

arguments! {
    /// Sets a variable in a user's crontab.
    struct EnvPresent {
        /// The variable.
        name: Word,
        /// Its value.
        value: Option<Line>,
        /// Whose crontab it is.
        user: Word = "root",
    }
}

impl State for EnvPresent {
    type Facts = Crontab;

    fn resources(&self) -> Vec<Resource> {
        resources(&self.user)
    }

    fn check(&self, host: &ReadHandle) -> Result<Crontab> {
        Crontab::read(host, &self.user)
    }

    fn plan(&self, mut tab: Crontab) -> Result<Plan> {
        let line =
            format!("{}={}", self.name, self.value.as_deref().filter(|value| !value.is_empty()).unwrap_or("\"\""));
        if variable_name(&line) != Some(&self.name) {
            fail!("{:?} cannot be the name of a variable", &*self.name);
        }
        tab.put(tab.variable(&self.name), &[line], |_| true);
        Ok(tab.plan(map! {&*self.user => &*self.name}))
    }
}

arguments! {
    /// Removes a variable that a state put in a user's crontab.
    struct EnvAbsent {
        /// The variable.
        name: Word,
        /// Whose crontab it is.
        user: Word = "root",
    }
}

impl State for EnvAbsent {
    type Facts = Option<Crontab>;

    fn resources(&self) -> Vec<Resource> {
        resources(&self.user)
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Crontab>> {
        Crontab::read_if_any(host, &self.user)
    }

    fn plan(&self, tab: Option<Crontab>) -> Result<Plan> {
        let Some(mut tab) = tab else { return Ok(Plan::nothing("There is no such crontab")) };
        while let Some(line) = tab.variable(&self.name) {
            tab.lines.remove(line);
        }
        Ok(tab.plan(map! {&*self.user => &*self.name}))
    }
}

arguments! {
    /// Replaces a user's whole crontab.
    struct File {
        /// The source of the crontab.
        name: Source,
        /// Whose crontab it is.
        user: Word = "root",
        /// Render it with this engine: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
        /// Replace a crontab that the user has.
        replace: bool = true,
        verification: Verification,
    }
}

impl State for File {
    type Facts = (Crontab, String);
    const LACKS: &[&str] = &["backup"];

    fn takes_variables(&mut self) -> Option<&mut Variables> {
        self.template.as_ref().and(Some(&mut self.variables))
    }

    fn resources(&self) -> Vec<Resource> {
        resources(&self.user)
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![self.variables.check_template(
            host,
            self.template.as_deref(),
            std::slice::from_ref(&self.name),
            Map::new(),
        )]
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let content = self.verification.fetch(host, std::slice::from_ref(&self.name), Hints::default())?.content;
        let text =
            self.variables.render_file(host, self.template.as_deref(), content, &self.name, Map::new())?.load_text()?;
        Ok((Crontab::read(host, &self.user)?, text))
    }

    fn plan(&self, (mut tab, text): Self::Facts) -> Result<Plan> {
        let text: String = text.lines().flat_map(|line| [line, "\n"]).collect();
        if self.replace || tab.text.is_empty() {
            tab.lines = Lines::of(&text);
        }
        let changes = map! {"diff" => unified_diff(&tab.text, &text, &Secrets::default())};
        Ok(tab.plan(changes))
    }
}
