//! Ansible's inventory: hosts in groups, each with variables. Only the variables that say how to connect are used.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use brine_proto::target::Nodegroups;
use brine_proto::{Map, Value, map};
use brine_render::yaml;

use crate::roster::{entries_in, read_text};

const MAX_HOSTS: usize = 100_000;
const MAX_DEPTH: usize = 64;
const MAX_FOLDER_DEPTH: usize = 8;

/// Each key of a roster's entry, with the variables that set it. The last one that is there counts.
const KEYS: [(&str, &str); 9] = [
    ("host", "ansible_host ansible_ssh_host"),
    ("user", "ansible_user ansible_ssh_user"),
    ("port", "ansible_port ansible_ssh_port"),
    ("passwd", "ansible_password ansible_ssh_pass ansible_ssh_password"),
    ("priv", "ansible_private_key_file ansible_ssh_private_key_file"),
    ("timeout", "ansible_timeout ansible_ssh_timeout"),
    ("sudo", "ansible_become"),
    ("sudo_user", "ansible_become_user ansible_sudo_user"),
    ("sudo_password", "ansible_become_password ansible_become_pass ansible_sudo_pass"),
];
const ENDINGS: [&str; 3] = ["yml", "yaml", "json"];
const ARGUMENTS: [&str; 3] = ["ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"];

#[derive(Default)]
pub(crate) struct Group {
    hosts: BTreeSet<String>,
    parents: BTreeSet<String>,
    pub(crate) variables: Map,
}

impl Group {
    /// Of two groups at one depth, the variables of the one with the higher priority count.
    fn priority(&self) -> i64 {
        self.variables.get("ansible_group_priority").and_then(|number| number.to_string().parse().ok()).unwrap_or(1)
    }
}

#[derive(Default)]
pub(crate) struct Inventory {
    groups: BTreeMap<String, Group>,
    hosts: BTreeMap<String, Map>,
}

/// The names that `web[01:10]`, `db-[a:f]` or `n[0:8:2]` stands for.
fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let Some((head, (range, tail))) =
        pattern.split_once('[').and_then(|(head, rest)| Some((head, rest.split_once(']')?)))
    else {
        return Ok(vec![pattern.to_owned()]);
    };
    let invalid = || format!("`[{range}]` is not a range such as [01:10] or [a:f]");
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0).ok_or_else(invalid)?),
        _ => return Err(invalid()),
    };
    let start = if first.is_empty() { Ok(0) } else { first.parse::<u64>() };
    let items: Vec<String> = match (start, last.parse::<u64>(), first.parse::<char>(), last.parse::<char>()) {
        (Ok(start), Ok(end), ..) => {
            let width = if first.starts_with('0') { first.len() } else { 0 };
            (start..=end).step_by(step).take(MAX_HOSTS + 1).map(|number| format!("{number:0width$}")).collect()
        }
        (.., Ok(start), Ok(end)) => {
            (start..=end).filter(char::is_ascii_alphabetic).step_by(step).map(String::from).collect()
        }
        _ => return Err(invalid()),
    };
    let tails = expand(tail)?;
    if items.len().saturating_mul(tails.len()) > MAX_HOSTS {
        return Err(format!("a range stands for more than {MAX_HOSTS} hosts"));
    }
    Ok(items.iter().flat_map(|item| tails.iter().map(move |tail| format!("{head}{item}{tail}"))).collect())
}

/// Files and folders are taken together, in the order of their names.
fn files_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let expand = |path: PathBuf| if path.is_dir() && depth > 0 { files_below(&path, depth - 1) } else { vec![path] };
    let is_read = |path: &PathBuf| path.extension().is_none_or(|it| ENDINGS.iter().any(|ending| it == *ending));
    entries_in(folder).into_iter().filter(is_read).flat_map(expand).collect()
}

/// What `group_vars/NAME` or `host_vars/NAME` says. A file that only Ansible can read, such as a vault, says nothing.
fn variables_on_disk(folder: &Path, name: &str) -> Result<Map, String> {
    let path = folder.join(name);
    let mut files = files_below(&path, MAX_FOLDER_DEPTH);
    files.extend(ENDINGS.map(|ending| path.with_added_extension(ending)).into_iter().chain([path]));
    let mut variables = Map::new();
    for file in files.iter().filter(|file| file.is_file()) {
        let text = read_text(file)?;
        if text.starts_with("$ANSIBLE_VAULT") {
            continue;
        }
        let unreadable = |error: brine_proto::Diagnostic| {
            format!("{} is not YAML, from line {}", file.display(), error.location.unwrap_or_default().line)
        };
        variables.extend(yaml::load_ansibles(&text).map_err(unreadable)?.as_map().cloned().unwrap_or_default());
    }
    Ok(variables)
}

/// The entry of the flat roster that means the same as these variables.
fn entry_of(variables: &Map) -> Map {
    let mut entry = Map::new();
    let mut problem = None;
    let mut usable = |name: &str| {
        let text = variables.get(name).filter(|value| !value.is_null())?.to_string();
        if text.contains("{{") || text.starts_with("$ANSIBLE_VAULT") {
            problem = Some(format!("its `{name}` is a template or is encrypted, which only Ansible can read"));
        }
        Some(text)
    };
    for (key, names) in KEYS {
        entry.extend(names.split(' ').rev().find_map(&mut usable).map(|text| (key, text)));
    }
    let arguments =
        ARGUMENTS.into_iter().filter_map(&mut usable).flat_map(|text| shlex::split(&text).unwrap_or_default());
    entry.insert("ssh_arguments", arguments.collect::<Value>());
    for (name, known) in [("ansible_connection", "ssh smart paramiko"), ("ansible_become_method", "sudo")] {
        let chosen = variables.get(name).map(Value::to_string);
        if let Some(other) = chosen.filter(|it| !known.split(' ').any(|known| it.rsplit('.').next() == Some(known))) {
            problem = Some(format!("its `{name}` is {other}, and Brine has only SSH and sudo"));
        }
    }
    entry.extend(problem.map(|problem| ("problem", problem)));
    entry
}

impl Inventory {
    /// Whether YAML holds groups, rather than the hosts of a flat roster.
    pub(crate) fn is_one(written: &Value) -> bool {
        let has_only =
            |group: &Map| group.keys().all(|key| matches!(key.as_str(), Some("hosts" | "children" | "vars")));
        let groups = || written.as_map().into_iter().flat_map(Map::values).filter(|group| !group.is_null());
        let has_members = |group: &Value| ["hosts", "children"].iter().any(|key| group.get(key).is_some());
        let is_host = |entry: &Value| entry.as_str().is_some() || entry.get("host").is_some();
        (groups().any(has_members) && !groups().any(is_host))
            || (groups().any(Value::is_truthy) && groups().all(|group| group.as_map().is_some_and(has_only)))
    }

    pub(crate) fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    pub(crate) fn add_child(&mut self, parent: &str, child: &str) {
        self.group(parent);
        self.group(child).parents.insert(parent.to_owned());
    }

    /// `pattern` may hold ranges, and end with a port.
    pub(crate) fn add_hosts(&mut self, group: &str, pattern: &str, variables: &Map) -> Result<(), String> {
        let is_ipv6 = |text: &&str| text.parse::<Ipv6Addr>().is_ok();
        let with_port = pattern.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok() && !is_ipv6(&pattern));
        let names = with_port.map_or(pattern, |(names, _)| names);
        for name in expand(Some(names.trim_matches(['[', ']'])).filter(is_ipv6).unwrap_or(names))? {
            let own = self.hosts.entry(name.clone()).or_default();
            own.extend(with_port.map(|(_, port)| ("ansible_port", port)));
            own.extend(variables.clone());
            self.group(group).hosts.insert(name);
        }
        if self.hosts.len() > MAX_HOSTS { Err(format!("it has more than {MAX_HOSTS} hosts")) } else { Ok(()) }
    }

    /// Takes groups as YAML nests them, or as a script lists them.
    fn add_groups(&mut self, groups: &Value) -> Result<(), String> {
        let entries = |part: Option<&Value>| -> Vec<(String, Value)> {
            match part {
                Some(Value::Map(entries)) => entries.iter().map(|(name, it)| (name.to_string(), it.clone())).collect(),
                None | Some(Value::Null) => Vec::new(),
                Some(names) => names.one_or_many().iter().map(|name| (name.to_string(), Value::Null)).collect(),
            }
        };
        for (name, group) in entries(Some(groups)) {
            self.group(&name).variables.extend(group.get("vars").and_then(Value::as_map).cloned().unwrap_or_default());
            for (pattern, variables) in entries(group.as_list().map(|_| &group).or(group.get("hosts"))) {
                self.add_hosts(&name, &pattern, variables.as_map().unwrap_or(&Map::new()))?;
            }
            entries(group.get("children")).iter().for_each(|(child, _)| self.add_child(&name, child));
            group.get("children").map_or(Ok(()), |children| self.add_groups(children))?;
        }
        Ok(())
    }

    /// Takes the groups of a file, or what an inventory script prints for `--list`.
    pub(crate) fn add_listing(&mut self, listing: &Value) -> Result<(), String> {
        let mut groups = listing.as_map().cloned().ok_or("it prints no JSON object")?;
        let about = groups.remove("_meta").unwrap_or_default();
        self.add_groups(&groups.into())?;
        for (name, variables) in about.get("hostvars").and_then(Value::as_map).into_iter().flatten() {
            if let Some(own) = self.hosts.get_mut(&name.to_string()) {
                own.extend(variables.as_map().cloned().unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Adds the group and those above it to `found`, and returns how far it is from the top.
    fn climb<'a>(&'a self, name: &'a str, steps: usize, found: &mut BTreeMap<&'a str, usize>) -> Result<usize, String> {
        if let Some(depth) = found.get(name) {
            return Ok(*depth);
        } else if steps > MAX_DEPTH {
            return Err(format!("the inventory's group `{name}` is inside itself"));
        }
        let mut depth = usize::from(name != "all");
        for parent in &self.groups[name].parents {
            depth = depth.max(1 + self.climb(parent, steps + 1, found)?);
        }
        found.insert(name, depth);
        Ok(depth)
    }

    /// `folder` may have `group_vars` and `host_vars`. A host's variables count over its groups', and a group's over
    /// those of the groups above it.
    pub(crate) fn into_roster(mut self, folder: &Path) -> Result<(Vec<(String, Map)>, Nodegroups), String> {
        if self.hosts.is_empty() {
            return Ok(Default::default());
        }
        let named = self.groups.iter().filter(|(name, _)| !["all", "ungrouped"].contains(&name.as_str()));
        let grouped: BTreeSet<_> = named.flat_map(|(_, group)| &group.hosts).collect();
        let ungrouped = self.hosts.keys().filter(|host| !grouped.contains(host)).cloned().collect();
        self.group("ungrouped").hosts = ungrouped;
        self.group("all").hosts = self.hosts.keys().cloned().collect();
        let (mut on_disk, mut direct) = (BTreeMap::new(), BTreeMap::<&str, Vec<&str>>::new());
        for (name, group) in &self.groups {
            on_disk.insert(name.as_str(), variables_on_disk(&folder.join("group_vars"), name)?);
            group.hosts.iter().for_each(|host| direct.entry(host).or_default().push(name));
        }
        let (mut entries, mut members) = (Vec::new(), BTreeMap::<&str, Vec<&str>>::new());
        for (name, own) in &self.hosts {
            let mut depths = BTreeMap::new();
            direct[name.as_str()].iter().try_for_each(|group| self.climb(group, 0, &mut depths).map(drop))?;
            let mut groups: Vec<&str> = depths.keys().copied().collect();
            groups.iter().for_each(|group| members.entry(group).or_default().push(name));
            let names: Value = groups.iter().copied().filter(|group| *group != "all").collect();
            groups.sort_by_key(|group| (depths[group], self.groups[*group].priority()));
            let layers =
                groups.iter().map(|group| &self.groups[*group].variables).chain(groups.iter().map(|it| &on_disk[it]));
            let mut variables: Map = layers.chain([own]).flat_map(Map::clone).collect();
            variables.extend(variables_on_disk(&folder.join("host_vars"), name)?);
            let mut entry = entry_of(&variables);
            entry.insert("grains", map! {"group_names" => names});
            entries.push((name.clone(), entry));
        }
        let target = |group: &str| members.get(group).map_or("not *".to_owned(), |it| format!("L@{}", it.join(",")));
        Ok((entries, self.groups.keys().map(|group| (group.clone(), target(group).into())).collect()))
    }
}
