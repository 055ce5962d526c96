//! Mail aliases.

use std::ops::Range;

use brine_api::arguments::{Line, Word};
use brine_api::state::Documented;
use brine_api::text::{Lines, TextFile};
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::files::Attributes;
use brine_host::program::Tool;
use brine_proto::{Map, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("alias.present", "name: root, target: ops@example.com").by_position("target"),
    &Declared::<Absent>::new("alias.absent", "name: webmaster"),
];

const ALIASES: &str = "/etc/aliases";

struct Aliases {
    file: TextFile,
    newaliases: Option<Tool>,
}

fn targets(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|target| !target.is_empty()).collect()
}

/// The lines of an alias, which goes on in indented ones, and what they say.
fn find(lines: &Lines, name: &str) -> Option<(Range<usize>, String)> {
    let is_alias = |line: &str| line.split_once(':').is_some_and(|(alias, _)| alias.trim_end() == name);
    let start = lines.iter().position(is_alias)?;
    let length = 1 + lines
        .iter()
        .skip(start + 1)
        .take_while(|line| line.starts_with([' ', '\t']) && !line.trim().is_empty())
        .count();
    let text: String =
        lines.iter().skip(start).take(length).map(|line| line.split(" #").next().unwrap_or(line)).collect();
    Some((start..start + length, text.split_once(':')?.1.to_owned()))
}

impl Aliases {
    fn read(host: &ReadHandle) -> Result<Self> {
        Ok(Self { file: host.text_file(ALIASES)?, newaliases: host.tool("newaliases").ok() })
    }

    fn plan(self, name: &str, mut lines: Lines) -> Result<Plan> {
        if lines.text() != self.file.text {
            // Salt reformats every alias when it changes one. Brine does the same, so that both write the same file.
            lines.retain(|line| {
                if let Some((alias, target)) = line.split_once(':').filter(|_| line.starts_with(char::is_alphanumeric))
                {
                    *line = format!("{alias}: {}", target.trim_start()).trim_end().into();
                }
                true
            });
        }
        let plan = self.file.plan_write(&lines.text(), Attributes::PUBLIC, map! {"alias" => name})?;
        Ok(match self.newaliases {
            Some(newaliases) if !plan.is_empty() => plan.with(newaliases.with::<&str>([]), Map::new()),
            _ => plan,
        })
    }
}

arguments! {
    /// Sets an alias in `/etc/aliases`, and runs `newaliases` if the host has it.
    struct Present {
        /// The alias.
        name: Word,
        /// Where its mail goes.
        target: Vec<Line>,
    }
}

impl State for Present {
    type Facts = Aliases;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.target.is_empty() || self.name.contains([':', '#']) {
            fail!("an alias needs a name without `:` or `#`, and a `target`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::Path(ALIASES.into())]
    }

    fn check(&self, host: &ReadHandle) -> Result<Aliases> {
        Aliases::read(host)
    }

    fn plan(&self, aliases: Aliases) -> Result<Plan> {
        let (mut lines, wanted) =
            (aliases.file.lines(), self.target.iter().map(|target| &**target).collect::<Vec<_>>().join(", "));
        let line = format!("{}: {wanted}", self.name);
        match find(&lines, &self.name) {
            Some((_, current)) if targets(&current) == targets(&wanted) => {}
            Some((range, _)) => {
                lines.set(range.start, line);
                lines.remove(range.start + 1..range.end);
            }
            None => lines.push(line),
        }
        aliases.plan(&self.name, lines)
    }
}

arguments! {
    /// Removes an alias from `/etc/aliases`, and runs `newaliases` if the host has it.
    struct Absent {
        /// The alias.
        name: Word,
    }
}

impl State for Absent {
    type Facts = Aliases;

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::Path(ALIASES.into())]
    }

    fn check(&self, host: &ReadHandle) -> Result<Aliases> {
        Aliases::read(host)
    }

    fn plan(&self, aliases: Aliases) -> Result<Plan> {
        let mut lines = aliases.file.lines();
        while let Some((range, _)) = find(&lines, &self.name) {
            lines.remove(range);
        }
        aliases.plan(&self.name, lines)
    }
}
