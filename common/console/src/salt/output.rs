//! Salt's outputters.

use std::io::IsTerminal;
use std::path::PathBuf;

use brine_proto::Value;
use brine_proto::text::{is_unsafe, printable};
use brine_render::{json, yaml};
use clap::{Args, ValueEnum};

use super::highstate;
use crate::{Failure, Paint, StateOutput, flat, nested, print};

#[derive(Args, Clone, Debug)]
pub struct SaltOutput {
    #[arg(long, alias = "output", value_enum, value_name = "FORMAT")]
    pub out: Option<Outputter>,

    /// A negative number puts JSON on one line
    #[arg(long, alias = "output-indent", allow_negative_numbers = true, value_name = "SPACES")]
    out_indent: Option<i8>,

    /// Write the output to this file
    #[arg(long, alias = "output-file", value_name = "FILE")]
    out_file: Option<PathBuf>,

    /// Add to that file
    #[arg(long, alias = "output-file-append")]
    out_file_append: bool,

    /// Which states get a whole block; the others get one line
    #[arg(long, alias = "state_output", value_enum, ignore_case = true, default_value_t, value_name = "WHICH")]
    pub(super) state_output: StateOutput,

    /// With `false`, leave out the states that succeeded without a change
    #[arg(long, alias = "state_verbose", default_value = "true", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) state_verbose: bool,

    /// The same as --state-verbose=false
    #[arg(long)]
    pub(super) output_diff: bool,

    #[arg(long, alias = "no-colour")]
    pub(super) no_color: bool,

    #[arg(long, alias = "force-colour")]
    force_color: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Outputter {
    Nested,
    Highstate,
    Json,
    Yaml,
    Txt,
    Table,
    #[value(alias = "pprint")]
    Raw,
    NewlineValuesOnly,
    Quiet,
    /// The lists of `salt-key`
    Key,
}

/// The value with the keys of every mapping in order.
pub(super) fn sorted(value: &Value) -> Value {
    match value {
        Value::List(items) => items.iter().map(sorted).collect(),
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().map(|(key, value)| (key.clone(), sorted(value))).collect();
            entries.sort_by_cached_key(|(key, _)| key.to_string());
            Value::Map(entries.into_iter().collect())
        }
        scalar => scalar.clone(),
    }
}

/// A mapping at the top has no line of dashes above it.
pub(super) fn nested_at_top(data: &Value) -> String {
    let text = nested(&sorted(data), 0);
    text.strip_prefix("----------\n").filter(|_| data.as_map().is_some()).unwrap_or(&text).to_owned()
}

impl SaltOutput {
    pub(super) fn redirect(&self) -> Result<(), Failure> {
        let Some(path) = &self.out_file else { return Ok(()) };
        let file = std::fs::File::options()
            .create(true)
            .write(true)
            .append(self.out_file_append)
            .truncate(!self.out_file_append)
            .open(path);
        let redirected = file.and_then(|file| Ok(rustix::stdio::dup2_stdout(file)?));
        redirected.map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))
    }

    pub(super) fn paint(&self) -> Paint {
        Paint(
            self.force_color
                || (!self.no_color && std::env::var_os("NO_COLOR").is_none() && std::io::stdout().is_terminal()),
        )
    }

    /// `usual` is the outputter that applies without `--out`.
    pub fn print(&self, data: &Value, usual: Outputter) {
        print(&match self.out.unwrap_or(usual) {
            Outputter::Nested | Outputter::Key => nested_at_top(data),
            Outputter::Highstate => highstate::minions(data, self),
            Outputter::Json => self.json(data),
            Outputter::Yaml => yaml::dump(data, &yaml::DumpOptions::default()),
            Outputter::Txt => flat::txt(data),
            Outputter::Table => flat::table(data),
            Outputter::Raw => format!("{}\n", printable(&data.to_string())),
            Outputter::NewlineValuesOnly => {
                let values: Vec<&Value> =
                    data.as_map().map_or_else(|| vec![data], |entries| entries.values().collect());
                values
                    .into_iter()
                    .flat_map(Value::one_or_many)
                    .map(|item| printable(&item.to_string()).into_owned() + "\n")
                    .collect()
            }
            Outputter::Quiet => String::new(),
        });
    }

    fn json(&self, data: &Value) -> String {
        let indent = self.out_indent.map_or(Some(4), |spaces| usize::try_from(spaces).ok());
        let text = json::dump(data, &json::DumpOptions { indent, ensure_ascii: false, ..json::DumpOptions::default() });
        text.chars()
            .map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() })
            .collect::<String>()
            + "\n"
    }
}
