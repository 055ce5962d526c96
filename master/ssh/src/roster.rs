//! Reads the list of hosts: Salt's flat roster, or an inventory of Ansible's.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use brine_proto::target::{Candidate, Nodegroups, Target, TargetKind};
use brine_proto::{Map, MinionId, Value, map};
use brine_render::{json, yaml};

use crate::ansible::Inventory;
use crate::host::Host;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Renders a roster that is a template.
pub(crate) type Render<'a> = &'a dyn Fn(&Path, &[u8]) -> Result<Value, String>;

#[derive(Default)]
pub struct Roster {
    /// Each host's entry, in the form of the flat roster.
    entries: BTreeMap<MinionId, Map>,
    /// An inventory's groups.
    groups: Nodegroups,
}

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    match read {
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            Err(format!("{} is larger than {} MiB", path.display(), MAX_FILE_BYTES >> 20))
        }
        Ok(_) if text.contains('\0') => Err(format!("{} is not UTF-8 text", path.display())),
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    entries_in(folder).into_iter().filter(|path| path.is_file()).collect()
}

/// What is in a folder, sorted, without hidden files and those that editors and packages leave behind.
pub(crate) fn entries_in(folder: &Path) -> Vec<PathBuf> {
    let is_wanted = |name: &str| {
        let endings = ["~", ".bak", ".orig", ".swp", ".retry", ".md", ".txt", ".cfg", ".dpkg-old", ".rpmsave"];
        !name.starts_with('.') && !endings.iter().any(|ending| name.ends_with(ending))
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    let mut files: Vec<_> = wanted.map(|entry| entry.path()).collect();
    files.sort();
    files
}

/// An executable file whose first line names a program. A roster's first line may name renderers instead.
fn is_script(path: &Path, text: &str) -> bool {
    text.starts_with("#!/") && path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
}

fn run_script(path: &Path) -> Result<Value, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("`{} --list` failed: {cause}", path.display());
    let mut command = Command::new(std::path::absolute(path).map_err(|error| failed(&error))?);
    let output = command.arg("--list").stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| failed(&error))?;
    if !output.status.success() {
        return Err(failed(&output.status));
    }
    json::load(&String::from_utf8_lossy(&output.stdout)).map_err(|error| failed(&error.message))
}

/// Whether the first line with content is a section's heading or a host, rather than `key: value` or a template's.
fn is_ini(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let has_key = |line: &str| {
        let words = line.split_whitespace().take_while(|word| !word.contains('=') && !word.starts_with(['#', ';']));
        words.into_iter().any(|word| word.ends_with(':'))
    };
    !text.starts_with("#!") && first.is_some_and(|line| !has_key(line) && !line.starts_with(['{', '-', '%', '"', '\'']))
}

impl Roster {
    /// Reads the file or the folder at `path`, and the files in `PATH.d`.
    pub fn read(path: &Path, render: Render<'_>) -> Result<Self, String> {
        let mut files =
            if path.is_dir() { files_in(path) } else { Vec::from_iter(path.exists().then(|| path.to_owned())) };
        files.extend(files_in(&path.with_added_extension("d")));
        if files.is_empty() {
            return Err(format!(
                "there is no roster at {}\nhint: write one, or name it with --roster-file",
                path.display()
            ));
        }
        let (mut roster, mut inventory) = (Self::default(), Inventory::default());
        for file in &files {
            roster.add_file(file, &mut inventory, render).map_err(|cause| {
                if cause.contains(&*file.to_string_lossy()) { cause } else { format!("{}: {cause}", file.display()) }
            })?;
        }
        let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let (entries, groups) = inventory.into_roster(folder)?;
        roster.groups = groups;
        entries.into_iter().try_for_each(|(name, entry)| roster.add(&name, entry.into()))?;
        Ok(roster)
    }

    fn add_file(&mut self, path: &Path, inventory: &mut Inventory, render: Render<'_>) -> Result<(), String> {
        let text = read_text(path)?;
        if is_script(path, &text) {
            return inventory.add_listing(&run_script(path)?);
        } else if is_ini(&text) {
            return crate::ini::read(&text, inventory);
        }
        let is_template = text.starts_with("#!") || ["{{", "{%", "{#"].iter().any(|mark| text.contains(mark));
        let written = match yaml::load_ansibles(&text) {
            Ok(written) if Inventory::is_one(&written) => return inventory.add_listing(&written),
            _ if is_template => render(path, text.as_bytes())?,
            // The parser's message could quote a password.
            loaded => yaml::load(&text).map_err(|error| {
                let fault =
                    if loaded.is_ok() { "has a repeated key or an unknown tag in" } else { "is not YAML, from" };
                format!("it {fault} line {}", error.location.unwrap_or_default().line)
            })?,
        };
        match written {
            Value::Null => Ok(()),
            Value::Map(entries) if entries.get("plugin").is_some_and(|name| name.as_str().is_some()) => {
                Err("it needs a plugin of Ansible's\nhint: use what `ansible-inventory --list --yaml` prints"
                    .to_owned())
            }
            Value::Map(entries) => entries.into_iter().try_for_each(|(name, entry)| self.add(&name.to_string(), entry)),
            other => Err(format!("it holds {}, not a mapping from ids to hosts", other.kind())),
        }
    }

    /// An entry may be just the host's address.
    pub fn add(&mut self, name: &str, entry: Value) -> Result<(), String> {
        let id: MinionId = name.parse().map_err(|error| format!("{error}"))?;
        let entry = match entry {
            _ if id == MinionId::master() => return Err(format!("the id {id} is the master's own")),
            Value::Map(entry) => entry,
            Value::Null => Map::new(),
            Value::Str(address) => map! {"host" => address},
            other => return Err(format!("the entry of {id} is {}, not a mapping", other.kind())),
        };
        self.entries.insert(id, entry);
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// The hosts that the target matches, sorted by id. Each entry is laid over `defaults`, and `forced` over it.
    pub fn select(
        &self,
        (kind, text): (TargetKind, &str),
        nodegroups: &Nodegroups,
        [defaults, forced]: [&Map; 2],
    ) -> Result<Vec<Host>, String> {
        let mut groups = nodegroups.clone();
        groups.extend(self.groups.clone());
        let target = Target::parse(kind, text, &groups).map_err(|error| error.to_string())?;
        if target.reads_grains() || target.reads_pillar() {
            return Err("hosts in a roster are chosen by their ids or groups, not by grains or pillar".to_owned());
        }
        if let Some(unknown) = target.listed_ids().find(|id| !self.entries.keys().any(|known| known.as_str() == *id)) {
            return Err(format!("{unknown} is not in the roster"));
        }
        let is_matched =
            |id: &MinionId| target.matches(Candidate { id: id.as_str(), grains: &Value::Null, pillar: &Value::Null });
        let host = |(id, own): (&MinionId, &Map)| {
            let mut entry = defaults.clone();
            entry.merge(own.clone());
            let options =
                [forced, &entry].map(|layer| layer.get("ssh_options").map(Value::one_or_many).unwrap_or_default());
            let options = options.concat();
            entry.merge(forced.clone());
            entry.insert("ssh_options", options);
            Host::read(id.clone(), &entry)
        };
        let mut chosen: Vec<_> = self.entries.iter().filter(|(id, _)| is_matched(id)).collect();
        if chosen.is_empty() && kind == TargetKind::Glob {
            let has_address = |entry: &Map| entry.get("host").and_then(Value::as_str) == Some(text);
            chosen.extend(self.entries.iter().filter(|(_, entry)| has_address(entry)));
            if chosen.len() > 1 {
                return Err(format!("several hosts in the roster have the address {text}; name one by its id"));
            }
        }
        Ok(chosen.into_iter().map(host).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(files: &[(&str, &str)], kind: TargetKind, target: &str) -> Result<Vec<String>, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, text).unwrap();
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let roster = Roster::read(&folder.path().join("roster"), &|_, _| Err("a template".to_owned()))?;
        let describe = |host: Host| {
            let sudo = host.sudo_user.map(|user| format!("sudo:{user}"));
            let words = [host.id.to_string(), host.address].into_iter().chain(host.options).chain(sudo);
            words.chain(host.problem).collect::<Vec<_>>().join(" ")
        };
        Ok(roster.select((kind, target), &Nodegroups::new(), [&Map::new(); 2])?.into_iter().map(describe).collect())
    }

    #[test]
    fn reads_a_flat_roster_as_people_save_it() {
        let roster = "\u{feff}# hosts\r\nweb1:\r\n  host: 10.0.0.1\r\n  user: ann\r\n  sudo: True\r\n  port: 2222\r\nweb2: b.example\r\n";
        assert_eq!(
            hosts(
                &[("roster", roster), ("roster.d/more", "db:\n"), ("roster.d/more~", "old: x")],
                TargetKind::Glob,
                "*"
            )
            .unwrap(),
            ["db db", "web1 10.0.0.1 -l ann -p 2222 sudo:root", "web2 b.example"]
        );
        let error = hosts(&[("roster", "a:\n  passwd: 'tiger\n")], TargetKind::Glob, "*").unwrap_err();
        assert!(error.contains("not YAML") && !error.contains("tiger"), "{error}");
        assert!(hosts(&[("roster", "a: b")], TargetKind::Grain, "os:*").unwrap_err().contains("not by grains"));
    }

    #[test]
    fn reads_each_form_of_an_inventory_with_ansibles_precedence() {
        let ini = "solo.example:2200\n[web]\nw[08:09] # two\nx ansible_host=10.0.0.9 ansible_user='own user'\n[web:vars]\nansible_user=web\n\
                   [site:children]\nweb\n[site:vars]\nansible_user=site\nansible_become=yes\n[all:vars]\nansible_port=22\n";
        let yaml = "all:\n  vars: {ansible_port: 22}\n  hosts: {'solo.example:2200': }\n  children:\n    site:\n      vars: {ansible_user: site, ansible_become: true}\n      \
                    children:\n        web:\n          vars: {ansible_user: web, motd: '{{ x }}'}\n          hosts:\n            w[08:09]:\n            x: {ansible_host: 10.0.0.9, ansible_user: own user}\n";
        let script = r#"#!/bin/sh
echo '{"web": {"hosts": ["w08", "w09", "x"], "vars": {"ansible_user": "web"}}, "site": {"children": ["web"], "vars": {"ansible_become": true}},
"all": {"vars": {"ansible_port": 22}}, "_meta": {"hostvars": {"x": {"ansible_host": "10.0.0.9", "ansible_user": "own user"}}}}'"#;
        for text in [ini, yaml, script] {
            assert_eq!(
                hosts(&[("roster", text), ("host_vars/w09.yml", "ansible_port: 9")], TargetKind::Nodegroup, "site")
                    .unwrap(),
                [
                    "w08 w08 -l web -p 22 sudo:root",
                    "w09 w09 -l web -p 9 sudo:root",
                    "x 10.0.0.9 -l own user -p 22 sudo:root"
                ]
            );
        }
        assert_eq!(hosts(&[("roster", ini)], TargetKind::Glob, "s*").unwrap(), ["solo.example solo.example -p 2200"]);
    }

    #[test]
    fn chooses_the_hosts_and_the_user_that_ansible_does() {
        let group = |files: &[(&str, &str)], name| hosts(files, TargetKind::Nodegroup, name).unwrap();
        let ini = "a\nb\n[2001:db8::11]:2222\n[web:hosts]\na\n[web:vars]\nansible_port=22  # usual\nansible_user=web\n[db]\n\
                   [app]\na\n[app:vars]\nansible_user='app' # first\nansible_group_priority=5\n";
        assert_eq!(group(&[("roster", ini)], "web"), ["a a -l app -p 22"]);
        assert_eq!(group(&[("roster", ini)], "ungrouped"), ["2001:db8::11 2001:db8::11 -p 2222", "b b"]);
        assert_eq!(group(&[("roster", ini)], "db"), [""; 0]);
        let yaml = "web:\n  hosts: {a: }\n  var: {x: 1}\nall:\n  hosts: {b: }\n";
        let variables =
            "list:\n- !unsafe '{{ x }}'\nkey:  !vault |\n  $ANSIBLE_VAULT\nansible_user: one\nansible_user: two\n";
        let files = [("roster", yaml), ("group_vars/web/conn/ssh.yml", variables), ("group_vars/web/x.j2", "{")];
        assert_eq!(group(&files, "web"), ["a a -l two"]);
        assert_eq!(group(&files, "ungrouped"), ["b b"]);
        let listing = r#"{"_meta": {"hostvars": {"a": {"ansible_port": 9}}}, "web": {"hosts": ["a"]}}"#;
        assert_eq!(group(&[("roster", listing)], "all"), ["a a -p 9"]);
    }

    #[test]
    fn a_host_can_be_named_by_its_address() {
        let roster = [("roster", "a : 192.0.2.1\nb: 192.0.2.2\nc: {host: 192.0.2.2, port: 9}\n")];
        assert_eq!(hosts(&roster, TargetKind::Glob, "192.0.2.1").unwrap(), ["a 192.0.2.1"]);
        assert!(hosts(&roster, TargetKind::Glob, "192.0.2.2").unwrap_err().contains("several hosts"));
        assert!(hosts(&[("roster", "a: x\na: y\n")], TargetKind::Glob, "a").unwrap_err().contains("repeated key"));
    }

    #[test]
    fn what_only_ansible_could_work_out_is_that_hosts_problem() {
        let found =
            hosts(&[("roster", "a ansible_user='{{ who }}'\nb ansible_connection=winrm\nc\n")], TargetKind::Glob, "*");
        let [a, b, c] = &found.unwrap()[..] else { panic!() };
        assert!(a.contains("`ansible_user`") && b.contains("winrm") && c == "c c");
        assert!(hosts(&[("roster", "w[0:99999999]")], TargetKind::Glob, "*").unwrap_err().contains("more than"));
    }
}
