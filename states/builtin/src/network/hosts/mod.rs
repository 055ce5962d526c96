//! `/etc/hosts`.

pub(super) mod functions;

use std::net::IpAddr;

use brine_api::arguments::{Argument, Line, Word};
use brine_api::state::Documented;
use brine_api::text::{Lines, TextFile};
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments};
use brine_host::files::Attributes;
use brine_proto::{Map, Value, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("host.present", "name: db, ip: 10.0.0.5").by_position("ip comment clean"),
    &Declared::<Absent>::new("host.absent", "name: db, ip: 10.0.0.4").by_position("ip"),
    &Declared::<Only>::new("host.only", "name: 127.0.1.1, hostnames: [web1.example.com, web1]")
        .by_position("hostnames"),
];

const HOSTS: &str = "/etc/hosts";

/// One name, or several with spaces between them.
struct Names(Vec<String>);

impl Argument for Names {
    fn kind() -> String {
        Word::kind()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let word = |name: &str| Word::parse(&name.into()).map(|name| name.to_string());
        String::parse(value)?.split_whitespace().map(word).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, PartialEq)]
struct Entry {
    address: IpAddr,
    names: Vec<String>,
    comment: String,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let (body, comment) = line.split_once('#').unwrap_or((line, ""));
        let mut words = body.split_whitespace();
        Some(Self {
            address: words.next()?.parse().ok()?,
            names: words.map(str::to_owned).collect(),
            comment: comment.trim().into(),
        })
    }

    fn line(&self) -> String {
        let comment = if self.comment.is_empty() { String::new() } else { format!("\t\t# {}", self.comment) };
        format!("{}\t\t{}{comment}", self.address, self.names.join(" "))
    }

    /// Whether it had the name.
    fn forget(&mut self, name: &str) -> bool {
        let before = self.names.len();
        self.names.retain(|known| known != name);
        self.names.len() < before
    }
}

/// Rewrites the entries that `change` changes, and drops those that it leaves without a name.
fn edit(lines: &mut Lines, mut change: impl FnMut(&mut Entry)) {
    lines.retain(|line| {
        let Some(old) = Entry::parse(line) else { return true };
        let mut entry = old.clone();
        change(&mut entry);
        if entry != old {
            *line = entry.line();
        }
        entry == old || !entry.names.is_empty()
    });
}

fn note(changes: &mut Map, what: &str, address: IpAddr, name: &str) {
    changes.merge(map! {what => map! {address.to_string() => vec![name]}});
}

macro_rules! hosts_state {
    ($name:ident) => {
        impl State for $name {
            type Facts = TextFile;

            fn resources(&self) -> Vec<Resource> {
                vec![Resource::Path(HOSTS.into())]
            }

            fn check(&self, host: &ReadHandle) -> Result<TextFile> {
                host.text_file(HOSTS)
            }

            fn plan(&self, file: TextFile) -> Result<Plan> {
                let mut lines = file.lines();
                let changes = self.edit(&mut lines);
                file.plan_write(&lines.text(), Attributes::PUBLIC, changes)
            }
        }
    };
}

arguments! {
    /// Gives a name to addresses.
    struct Present {
        /// The name.
        name: Word,
        /// The addresses.
        ip: Vec<IpAddr>,
        /// A comment for their lines.
        comment: Option<Line>,
        /// Take the name from every other address.
        clean: bool,
    }
}

impl Present {
    fn edit(&self, lines: &mut Lines) -> Map {
        let (name, mut changes) = (self.name.to_string(), Map::new());
        let comment = self.comment.as_deref().map(str::trim).filter(|comment| !comment.is_empty());
        for &address in &self.ip {
            let has_name = |entry: &Entry| entry.address == address && entry.names.contains(&name);
            let mut missing = !lines.iter().filter_map(Entry::parse).any(|entry| has_name(&entry));
            if missing {
                note(&mut changes, "added", address, &name);
            }
            edit(lines, |entry| {
                if entry.address == address && std::mem::take(&mut missing) {
                    entry.names.push(name.clone());
                }
                if let Some(comment) = comment.filter(|comment| has_name(entry) && entry.comment != *comment) {
                    entry.comment = comment.into();
                    note(&mut changes, "comment_added", address, comment);
                }
            });
            if missing {
                lines.push(
                    Entry { address, names: vec![name.clone()], comment: comment.unwrap_or_default().into() }.line(),
                );
            }
        }
        edit(lines, |entry| {
            if self.clean && !self.ip.contains(&entry.address) && entry.forget(&name) {
                note(&mut changes, "removed", entry.address, &name);
            }
        });
        changes
    }
}

arguments! {
    /// Takes a name from addresses.
    struct Absent {
        /// The name.
        name: Word,
        /// The addresses.
        ip: Vec<IpAddr>,
    }
}

impl Absent {
    fn edit(&self, lines: &mut Lines) -> Map {
        let mut changes = Map::new();
        edit(lines, |entry| {
            if self.ip.contains(&entry.address) && entry.forget(&self.name) {
                note(&mut changes, "removed", entry.address, &self.name);
            }
        });
        changes
    }
}

arguments! {
    /// Gives an address exactly these names.
    struct Only {
        /// The address.
        name: IpAddr,
        /// Its names, as a list or separated by spaces. With none, it is removed.
        hostnames: Vec<Names>,
    }
}

impl Only {
    fn edit(&self, lines: &mut Lines) -> Map {
        let entries = lines.iter().filter_map(Entry::parse).filter(|entry| entry.address == self.name);
        let (old, new): (Vec<_>, Vec<_>) = (
            entries.flat_map(|entry| entry.names).collect(),
            self.hostnames.iter().flat_map(|names| names.0.clone()).collect(),
        );
        if old != new {
            let mut unplaced = new.clone();
            edit(lines, |entry| {
                if entry.address == self.name {
                    entry.names = std::mem::take(&mut unplaced);
                }
            });
            if !unplaced.is_empty() {
                lines.push(Entry { address: self.name, names: unplaced, comment: String::new() }.line());
            }
        }
        map! {self.name.to_string() => map! {"old" => old, "new" => new}}
    }
}

hosts_state!(Present);
hosts_state!(Absent);
hosts_state!(Only);
