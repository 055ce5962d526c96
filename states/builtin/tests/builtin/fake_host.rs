//! A read-only host that exists only as data.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Component, Path, PathBuf};

use brine_host::process::{Command, Ending, Output};
use brine_host::stat::{FileStat, FileType};
use brine_host::system::{Id, Links, System};
use brine_host::{Error, Lack, Result};
use brine_proto::{Value, glob};
use nix::unistd::{Gid, Group, User};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use serde::Deserialize;

const MAX_LINKS: u32 = 40;

/// A host as a case file describes it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Description {
    /// By absolute path. The folders above each are there too. `null` takes away what the shared host has.
    pub(crate) files: BTreeMap<PathBuf, Option<Node>>,
    /// Lines as in `/etc/passwd`. Root is always there, and Brine runs as root.
    users: Vec<String>,
    /// Lines as in `/etc/group`.
    groups: Vec<String>,
    /// The names of the programs in `/usr/bin`.
    programs: Vec<String>,
    /// Answers, by a glob for the program's name and its arguments, which may go on with ` < ` and its input. The
    /// longest glob that matches is used.
    commands: BTreeMap<String, Answer>,
    /// The JSON that a daemon's socket returns, by a glob for the path. Other paths, and `null`, give the status 404.
    /// If there are none, no daemon is running.
    socket: BTreeMap<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub(crate) enum Node {
    /// A file that root owns and all may read.
    Text(String),
    Detailed(Details),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Details {
    text: String,
    folder: bool,
    link: Option<PathBuf>,
    /// Octal digits, in quotes.
    mode: Option<String>,
    uid: u32,
    gid: u32,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Answer {
    Stdout(String),
    Failure { status: i32, stderr: String },
}

impl Description {
    /// This host, with `other` laid over it.
    pub(crate) fn with(mut self, other: Self) -> Self {
        self.files.extend(other.files);
        self.commands.extend(other.commands);
        self.socket.extend(other.socket);
        self.programs.extend(other.programs);
        self.users.splice(..0, other.users);
        self.groups.splice(..0, other.groups);
        self
    }
}

pub(crate) struct FakeHost {
    files: BTreeMap<PathBuf, Details>,
    users: Vec<User>,
    groups: Vec<Group>,
    commands: BTreeMap<String, Answer>,
    socket: BTreeMap<String, Value>,
    /// Commands that the case has no answer for. A state may swallow the error, so they are noted as well.
    pub(crate) unanswered: RefCell<Vec<String>>,
}

fn parse_user(line: &str) -> User {
    let [name, _, uid, gid, gecos, dir, shell] = line.split(':').collect::<Vec<_>>()[..] else {
        panic!("`{line}` is not a line of /etc/passwd")
    };
    let (uid, gid) = (uid.parse::<u32>().unwrap().into(), gid.parse::<u32>().unwrap().into());
    let (passwd, gecos) = (c"x".into(), CString::new(gecos).unwrap());
    User { name: name.into(), passwd, uid, gid, gecos, dir: dir.into(), shell: shell.into() }
}

fn parse_group(line: &str) -> Group {
    let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
        panic!("`{line}` is not a line of /etc/group")
    };
    let mem = members.split_terminator(',').map(str::to_owned).collect();
    Group { name: name.into(), passwd: c"x".into(), gid: gid.parse::<u32>().unwrap().into(), mem }
}

impl FakeHost {
    pub(crate) fn new(host: Description) -> Self {
        let program = Details { mode: Some("755".into()), ..Details::default() };
        let mut files: BTreeMap<_, _> =
            host.programs.iter().map(|name| (Path::new("/usr/bin").join(name), program.clone())).collect();
        for (path, node) in host.files {
            match node {
                Some(Node::Text(text)) => files.insert(path, Details { text, ..Details::default() }),
                Some(Node::Detailed(details)) => files.insert(path, details),
                None => files.remove(&path),
            };
        }
        let above = files.keys().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("/")]);
        for folder in above.map(Path::to_owned).collect::<Vec<_>>() {
            files.entry(folder).or_insert(Details { folder: true, ..Details::default() });
        }
        let users = host.users.iter().map(String::as_str).chain(["root:x:0:0::/root:/bin/sh"]).map(parse_user);
        let groups = host.groups.iter().map(String::as_str).chain(["root:x:0:"]).map(parse_group);
        Self {
            files,
            users: users.collect(),
            groups: groups.collect(),
            commands: host.commands,
            socket: host.socket,
            unanswered: RefCell::default(),
        }
    }

    /// The path without links, as the kernel would find it. At most `links` are followed.
    fn resolve(&self, path: &Path, follow_last: bool, links: u32) -> io::Result<PathBuf> {
        let mut real = PathBuf::from("/");
        let mut parts = path.components().peekable();
        while let Some(part) = parts.next() {
            match part {
                Component::Normal(_) if !self.files[&real].folder => return Err(Errno::NOTDIR.into()),
                Component::Normal(name) => real.push(name),
                Component::ParentDir => drop(real.pop()),
                _ => {}
            }
            let link = self.files.get(&real).ok_or(Errno::NOENT)?.link.as_ref();
            if let Some(target) = link.filter(|_| follow_last || parts.peek().is_some()) {
                real = self.resolve(&real.with_file_name(target), true, links.checked_sub(1).ok_or(Errno::LOOP)?)?;
            }
        }
        Ok(real)
    }

    fn find(&self, path: &Path, links: Links) -> io::Result<PathBuf> {
        self.resolve(path, true, if links == Links::Follow { MAX_LINKS } else { 0 })
    }

    fn stat_at(&self, real: &Path) -> FileStat {
        let found = &self.files[real];
        let (kind, usual_mode) = match found {
            Details { link: Some(_), .. } => (FileType::Symlink, 0o777),
            Details { folder: true, .. } => (FileType::Directory, 0o755),
            _ => (FileType::RegularFile, 0o644),
        };
        let mode = found.mode.as_ref().map_or(usual_mode, |mode| u32::from_str_radix(mode, 8).unwrap());
        FileStat {
            ino: self.files.keys().take_while(|path| *path != real).count() as u64,
            mode: kind.as_raw_mode() | mode,
            nlink: 1,
            uid: found.uid,
            gid: found.gid,
            size: found.text.len() as u64,
            ..FileStat::default()
        }
    }
}

fn is(id: Id, name: &str, number: u32) -> bool {
    match id {
        Id::Name(wanted) => wanted == name,
        Id::Number(wanted) => wanted == number,
    }
}

impl System for FakeHost {
    fn stat(&self, path: &Path) -> io::Result<FileStat> {
        Ok(self.stat_at(&self.find(path, Links::Follow)?))
    }

    fn link_stat(&self, path: &Path) -> io::Result<FileStat> {
        Ok(self.stat_at(&self.resolve(path, false, MAX_LINKS)?))
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.files[&self.resolve(path, false, MAX_LINKS)?].link.clone().ok_or(Errno::INVAL)?)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.find(path, Links::Follow)
    }

    fn is_plain_folder(&self, path: &Path) -> bool {
        self.find(path, Links::Refuse).is_ok_and(|real| self.files[&real].folder)
    }

    fn open(&self, path: &Path, links: Links) -> io::Result<File> {
        let found = &self.files[&self.find(path, links)?];
        if found.folder {
            return Err(Errno::ISDIR.into());
        }
        let mut file = File::from(memfd_create("fake", MemfdFlags::CLOEXEC)?);
        file.write_all(found.text.as_bytes())?;
        file.rewind().map(|()| file)
    }

    fn list(&self, folder: &Path, links: Links) -> io::Result<Vec<OsString>> {
        let folder = self.find(folder, links)?;
        if !self.files[&folder].folder {
            return Err(Errno::NOTDIR.into());
        }
        let inside = self.files.keys().filter(|path| path.parent() == Some(&folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_owned())).collect())
    }

    fn own_ids(&self) -> (u32, u32) {
        (0, 0)
    }

    fn user(&self, id: Id) -> nix::Result<Option<User>> {
        Ok(self.users.iter().find(|user| is(id, &user.name, user.uid.as_raw())).cloned())
    }

    fn group(&self, id: Id) -> nix::Result<Option<Group>> {
        Ok(self.groups.iter().find(|group| is(id, &group.name, group.gid.as_raw())).cloned())
    }

    fn groups_of(&self, user: &User) -> nix::Result<Vec<Gid>> {
        let others = self.groups.iter().filter(|group| group.mem.contains(&user.name)).map(|group| group.gid);
        Ok([user.gid].into_iter().chain(others).collect())
    }

    fn answer_to(&self, target: &str) -> Option<Result<(u32, Vec<u8>)>> {
        let matching = self.socket.iter().filter(|(pattern, _)| glob::matches(pattern, target));
        Some(match matching.max_by_key(|(pattern, _)| pattern.len()) {
            None if self.socket.is_empty() => Err(Error::lacking(Lack::Other, "cannot connect")),
            None | Some((_, Value::Null)) => Ok((404, Vec::new())),
            Some((_, answer)) => Ok((200, serde_json::to_vec(answer).unwrap())),
        })
    }

    fn output_of(&self, command: &Command) -> Option<Result<Output>> {
        let words = Path::new(&command.program).file_name().into_iter().chain(command.args.iter().map(AsRef::as_ref));
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let with_input = format!("{line} < {}", String::from_utf8_lossy(&command.stdin));
        let fits = |pattern: &str| glob::matches(pattern, &line) || glob::matches(pattern, &with_input);
        let matching = self.commands.iter().filter(|(pattern, _)| fits(pattern));
        let (status, stdout, stderr) = match matching.max_by_key(|(pattern, _)| pattern.len()) {
            Some((_, Answer::Stdout(stdout))) => (0, stdout.as_str(), ""),
            Some((_, Answer::Failure { status, stderr })) => (*status, "", stderr.as_str()),
            None => {
                self.unanswered.borrow_mut().push(line);
                return Some(Err(Error::new("the fake host has no answer")));
            }
        };
        let (stdout, stderr) = (stdout.into(), stderr.into());
        Some(Ok(Output {
            pid: 0,
            ending: Ending::Exited(status),
            stdout,
            stderr,
            truncated: false,
            milestones: Vec::new(),
        }))
    }
}
