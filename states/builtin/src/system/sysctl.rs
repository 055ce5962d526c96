//! Kernel parameters.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::function::{Function, acts, reads};
use brine_api::state::Documented;
use brine_api::text::TextFile;
use brine_api::{
    Change, Declared, Error, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, apply_state, arguments,
    fail,
};
use brine_host::files::Attributes;
use brine_host::{Effect, accounts};
use brine_proto::{Value, map};

pub(super) const STATES: &[&dyn Documented] =
    &[&Declared::<Present>::new("sysctl.present", "name: vm.swappiness, value: 10").by_position("value config")];

pub(super) const FUNCTIONS: &[Function] = &[
    reads("sysctl.get", "name", "The value of a kernel parameter, as text.", |context, call| {
        Ok(read_live(&ReadHandle::new(context), &call.text("name")?)?.trim_end().into())
    }),
    reads("sysctl.show", "config_file=False", "Every kernel parameter, or those that a file sets.", |context, call| {
        let host = ReadHandle::new(context);
        let listing = match call.parsed::<Option<AbsolutePath>>("config_file")? {
            Some(path) => host.text_file(&*path)?.text,
            None => host.probe(host.tool("sysctl")?.with(["--all"]))?.stdout_text(),
        };
        let settings = listing.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
        Ok(Value::Map(
            settings.filter_map(|line| line.split_once('=')).map(|(name, value)| (name.trim(), value.trim())).collect(),
        ))
    }),
    acts("sysctl.assign", "name, value", "Sets a kernel parameter until the next boot.", |context, call| {
        let (host, name, value) = (WriteHandle::new(context), call.text("name")?, call.parsed::<Line>("value")?);
        read_live(&host, &name)?;
        SetLive(live_path(&name)?, value.to_string()).apply(&host, &mut Report::default())?;
        Ok(map! {name => &*value}.into())
    }),
    acts(
        "sysctl.persist",
        "name, value, config=None",
        "Does what `sysctl.present` does. Returns `Updated` or `Already set`.",
        |context, call| {
            Ok(if apply_state::<Present>(context, call, &call.named)?.is_empty() { "Already set" } else { "Updated" }
                .into())
        },
    ),
];

arguments! {
    /// Sets a kernel parameter, now and for later boots.
    struct Present {
        /// The parameter.
        name: Word,
        /// Its value.
        value: Line,
        /// The file that keeps it. The default is Salt's, so that a host which Salt managed has one setting, not two.
        config: AbsolutePath = "/etc/sysctl.d/99-salt.conf",
    }
}

struct SetLive(PathBuf, String);

impl Change for SetLive {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        host.writer()
            .write_in_place(&self.0, format!("{}\n", self.1).as_bytes())
            .map_err(|cause| Error::cannot("set", &self.0, cause))
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

/// As in `sysctl`, the first separator says whether dots or slashes separate the name's parts.
fn live_path(name: &str) -> Result<PathBuf> {
    let dotted = name.chars().find(|c| ['.', '/'].contains(c)) == Some('.');
    let parts: Vec<_> = name.split(if dotted { '.' } else { '/' }).map(|part| part.replace('/', ".")).collect();
    if parts.iter().any(|part| ["", ".", ".."].contains(&part.as_str())) {
        fail!("{name:?} cannot be the name of a kernel parameter");
    }
    Ok(Path::new("/proc/sys").join(parts.join("/")))
}

fn read_live(host: &ReadHandle, name: &str) -> Result<String> {
    host.read_system_file(live_path(name)?)?.ok_or_else(|| accounts::no_such("kernel parameter", name))
}

fn same(ours: &str, theirs: &str) -> bool {
    ours.split_whitespace().eq(theirs.split_whitespace())
}

/// The kernel's own notation for numbers.
fn number(text: &str) -> Option<i128> {
    match text.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => i128::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// A list such as `80,8000-8010`.
fn ports(text: &str) -> Option<BTreeSet<u16>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.trim().parse::<u16>().ok()?..=last.trim().parse().ok()?)
    };
    Some(text.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The kernel reads back what it was given in its own words, and keeps the rest of a vector that was given in part.
fn is_in_force(live: &str, wanted: &str) -> bool {
    let numbers = |text: &str| text.split_whitespace().map(number).collect::<Option<Vec<_>>>();
    match (numbers(live), numbers(wanted)) {
        (Some(live), Some(wanted)) if !wanted.is_empty() => live.starts_with(&wanted),
        _ => same(live, wanted) || ports(live).is_some_and(|live| Some(live) == ports(wanted)),
    }
}

impl State for Present {
    type Facts = (String, TextFile);

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        Ok((read_live(host, &self.name)?, host.text_file(&*self.config)?))
    }

    fn plan(&self, (live, file): Self::Facts) -> Result<Plan> {
        let (name, value) = (&*self.name, &*self.value);
        let mut plan = Plan::new(format_args!("Kernel parameter {name}"), "set");
        // The kernel goes first, so that a value which it refuses is not kept for the next boot.
        if !is_in_force(&live, value) {
            plan.add(SetLive(live_path(name)?, value.into()), map! {name => value});
        }
        let (mut lines, mut found) = (file.lines(), false);
        lines.retain(|line| {
            if let Some((_, old)) = line.split_once('=').filter(|(key, _)| key.trim() == name) {
                found = true;
                if !same(old, value) {
                    *line = format!("{name} = {value}");
                }
            }
            true
        });
        if !found {
            lines.push(format!("{name} = {value}"));
        }
        Ok(plan.then(file.plan_write(&lines.text(), Attributes::PUBLIC, map! {name => value})?))
    }
}

#[cfg(test)]
mod tests {
    use super::{is_in_force, live_path};

    #[test]
    fn a_value_is_in_force_however_the_kernel_words_it() {
        for (live, wanted) in
            [("16\n", "0x10"), ("4096\t87380\t6291456\n", "4096 87380"), ("80,8000-8002\n", "8002,80,8000-8001")]
        {
            assert!(is_in_force(live, wanted), "{wanted}");
        }
        for (live, wanted) in
            [("10\n", "010"), ("4096\t87380\n", "4096 1"), ("80\n", "80,81"), ("1\n", ""), ("bbr\n", "cubic")]
        {
            assert!(!is_in_force(live, wanted), "{wanted}");
        }
    }

    #[test]
    fn a_name_stays_below_proc_sys() {
        for name in ["net.ipv4.conf.eth0/10.rp_filter", "net/ipv4/conf/eth0.10/rp_filter"] {
            assert_eq!(live_path(name).unwrap().to_str(), Some("/proc/sys/net/ipv4/conf/eth0.10/rp_filter"));
        }
        for name in ["net/../../etc/passwd", "net.//.//.etc", "/etc/passwd"] {
            assert!(live_path(name).is_err(), "{name}");
        }
    }
}
