//! Local users, through the shadow tools.

use std::collections::BTreeSet;

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::state::Documented;
use brine_api::{
    Change, Declared, Error, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail,
};
use brine_host::accounts::{self, find_group, find_user, group_name};
use brine_host::files::{Action, Attributes};
use brine_host::path::PathInfo;
use brine_host::process::Command;
use brine_host::program::Tool;
use brine_proto::{Map, Value, map};
use nix::unistd::User;
use sha_crypt::{PasswordHasher, PasswordVerifier, ShaCrypt};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("user.present", "name: deploy, shell: /bin/bash, groups: [adm], fullname: Deployment")
        .by_position("uid gid usergroup groups optional_groups remove_groups"),
    &Declared::<Absent>::new("user.absent", "name: olduser, purge: True").by_position("purge force local"),
];

const REDACTED: &str = "XXX-REDACTED-XXX";
const GECOS: [&str; 5] = ["fullname", "roomnumber", "workphone", "homephone", "other"];

/// Names from a list whose items may themselves be lists with commas.
pub(super) fn names(listed: &[Line]) -> BTreeSet<String> {
    listed
        .iter()
        .flat_map(|item| item.split(','))
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

fn gecos(user: &User) -> Vec<String> {
    let text = user.gecos.to_string_lossy();
    text.splitn(GECOS.len(), ',').chain(std::iter::repeat("")).take(GECOS.len()).map(str::to_owned).collect()
}

/// What `user.info` returns.
pub(crate) fn describe(user: &User) -> Result<Map> {
    let groups: BTreeSet<_> = accounts::group_ids(user)?.into_iter().map(group_name).collect();
    let mut info = map! {
        "name" => &user.name, "passwd" => "x", "uid" => user.uid.as_raw(), "gid" => user.gid.as_raw(),
        "groups" => groups.into_iter().collect::<Value>(),
        "home" => user.dir.display().to_string(), "shell" => user.shell.display().to_string(),
    };
    info.extend(GECOS.into_iter().zip(gecos(user)));
    Ok(info)
}

arguments! {
    /// Makes a user, or corrects one. What is not given is left as it is.
    pub(crate) struct Present {
        /// The user.
        name: Word,
        /// The user's number.
        uid: Option<u32>,
        /// The primary group, by name or number. It must exist.
        gid: Option<Word>,
        /// Let `uid` change an existing user. The user's files outside the home keep the old number.
        allow_uid_change: bool,
        /// Let `gid` change an existing user.
        allow_gid_change: bool,
        /// Refuse a `uid` that another user has.
        unique: bool = true,
        /// Give a new user a system number.
        system: bool,
        /// Give a new user a group of the same name. Absent: as the host's defaults say.
        usergroup: Option<bool>,
        /// The other groups. They must exist.
        groups: Option<Vec<Line>>,
        /// More groups, which are skipped if they do not exist.
        optional_groups: Vec<Line>,
        /// If groups are given, take the user out of all others.
        remove_groups: bool = true,
        /// The home folder.
        home: Option<AbsolutePath>,
        /// Make the home folder if it is missing.
        createhome: bool = true,
        /// When `home` changes, move what the old one holds.
        persist_home: bool,
        /// The login shell.
        shell: Option<Line>,
        /// The hash of the password. It is never shown, nor passed on a command line.
        password: Option<Line>,
        /// `password` is plain text, to be hashed with SHA-512 crypt.
        hash_password: bool,
        /// Replace a password that the user already has.
        enforce_password: bool = true,
        /// Let the user log in without a password.
        empty_password: bool,
        /// Lock the password, or unlock it.
        password_lock: Option<bool>,
        /// The user's full name.
        fullname: Option<Line>,
        /// The room number.
        roomnumber: Option<Line>,
        /// The work telephone.
        workphone: Option<Line>,
        /// The home telephone.
        homephone: Option<Line>,
        /// The rest of the comment field.
        other: Option<Line>,
        /// The day of the last password change, counted from 1970.
        date: Option<i64>,
        /// The fewest days between password changes.
        mindays: Option<i64>,
        /// The most days between password changes.
        maxdays: Option<i64>,
        /// For how many days before that the user is warned.
        warndays: Option<i64>,
        /// How many days after that the account is locked.
        inactdays: Option<i64>,
        /// The day on which the account expires, counted from 1970; -1 is never.
        expire: Option<i64>,
        /// Keep a new user out of the `lastlog` and `faillog` databases.
        nologinit: bool,
    }
}

pub(crate) struct Facts {
    user: Option<User>,
    gid: Option<u32>,
    /// The group that has the user's name.
    namesake: Option<u32>,
    /// The user's groups, without the primary one.
    current_groups: BTreeSet<String>,
    wanted_groups: BTreeSet<String>,
    /// The user's line of /etc/shadow, in fields.
    shadow: Vec<String>,
    /// The hash that `password` stands for.
    hash: Option<String>,
    home: Option<PathInfo>,
    /// `useradd` or `usermod`.
    editor: Tool,
    chpasswd: Tool,
    chage: Tool,
}

/// Runs `useradd`, and reports the user as it came out.
struct Create(String, Command);

impl Change for Create {
    fn describe(&self) -> String {
        self.1.describe()
    }

    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let created = host.writer().run(&self.1);
        report.changes.extend(find_user(&self.0)?.as_ref().map(describe).transpose()?.unwrap_or_default());
        created.map(drop)
    }
}

impl Present {
    fn wanted_gecos(&self) -> [Option<&str>; 5] {
        [&self.fullname, &self.roomnumber, &self.workphone, &self.homephone, &self.other].map(Option::as_deref)
    }

    fn comment(&self, current: &[String]) -> String {
        let field = |(index, wanted): (usize, Option<&str>)| {
            wanted.or(current.get(index).map(String::as_str)).unwrap_or_default().to_owned()
        };
        self.wanted_gecos()
            .into_iter()
            .enumerate()
            .map(field)
            .collect::<Vec<_>>()
            .join(",")
            .trim_end_matches(',')
            .to_owned()
    }

    fn ageing(&self) -> [(&'static str, &'static str, Option<i64>); 6] {
        [
            ("date", "--lastday", self.date),
            ("mindays", "--mindays", self.mindays),
            ("maxdays", "--maxdays", self.maxdays),
            ("warndays", "--warndays", self.warndays),
            ("inactdays", "--inactive", self.inactdays),
            ("expire", "--expiredate", self.expire.filter(|day| *day != 0)),
        ]
    }

    fn hash(&self, current: &str) -> Result<Option<String>> {
        let Some(password) = self.password.as_deref().filter(|password| !password.is_empty()) else { return Ok(None) };
        let (crypt, current) = (ShaCrypt::default(), current.trim_start_matches('!'));
        if !self.hash_password {
            return Ok(Some(password.to_owned()));
        }
        if crypt.verify_password(password.as_bytes(), current).is_ok() {
            return Ok(Some(current.to_owned()));
        }
        let mut salt = [0; 12];
        aws_lc_rs::rand::fill(&mut salt).map_err(|_| Error::new("cannot get random bytes"))?;
        let hash = crypt
            .hash_password_with_salt(password.as_bytes(), &salt)
            .map_err(|cause| Error::new(format!("cannot hash the password: {cause}")))?;
        Ok(Some(hash.to_string()))
    }

    fn create(&self, facts: &Facts, plan: &mut Plan) {
        let shares_group = self.gid.is_none() && facts.namesake.is_some() && self.usergroup != Some(false);
        let is_own = |name: &str| name == &*self.name && (shares_group || facts.gid == facts.namesake);
        let groups: Vec<_> = facts.wanted_groups.iter().map(String::as_str).filter(|name| !is_own(name)).collect();
        let command = facts.editor.with([if self.createhome { "--create-home" } else { "--no-create-home" }]);
        let command = command
            .option("--uid", self.uid)
            .arg_if(self.uid.is_some() && !self.unique, "--non-unique")
            .option("--gid", self.gid.as_ref().or(shares_group.then_some(&self.name)))
            .arg_if(self.gid.is_none() && !shares_group && self.usergroup == Some(true), "--user-group")
            .arg_if(self.gid.is_none() && self.usergroup == Some(false), "--no-user-group")
            .option("--groups", Some(groups.join(",")).filter(|groups| !groups.is_empty()))
            .option("--home-dir", self.home.as_ref())
            .option("--shell", self.shell.as_ref().filter(|shell| !shell.is_empty()))
            .option("--comment", Some(self.comment(&[])).filter(|comment| !comment.is_empty()))
            .arg_if(self.system, "--system")
            .arg_if(self.nologinit, "--no-log-init");
        plan.add_as(
            Create(self.name.to_string(), command.args(["--", &self.name])),
            map! {"name" => &*self.name},
            Map::new(),
        );
    }

    fn correct(&self, facts: &Facts, user: &User, plan: &mut Plan) -> Result<()> {
        let (mut command, mut changes) = (facts.editor.with::<&str>([]), Map::new());
        let numbers = [
            ("uid", self.uid, user.uid.as_raw(), self.allow_uid_change),
            ("gid", facts.gid, user.gid.as_raw(), self.allow_gid_change),
        ];
        for (field, wanted, current, allowed) in numbers {
            let Some(wanted) = wanted.filter(|wanted| *wanted != current) else { continue };
            if !allowed {
                fail!(
                    "the {field} of {} is {current}, not {wanted}\nhint: `allow_{field}_change` changes it",
                    self.name
                );
            }
            command = command
                .option(&format!("--{field}"), Some(wanted))
                .arg_if(field == "uid" && !self.unique, "--non-unique");
            changes.insert(field, wanted);
        }
        if facts.wanted_groups != facts.current_groups {
            let groups: Vec<_> = facts.wanted_groups.iter().map(String::as_str).collect();
            command = command.option("--groups", Some(groups.join(",")));
            changes.insert("groups", groups);
        }
        let new_home = self.home.as_ref().filter(|home| ***home != *user.dir);
        if let Some(home) = new_home {
            command = command.option("--home", Some(home)).arg_if(self.persist_home, "--move-home");
            changes.insert("home", home.to_string());
        }
        if let Some(shell) = self.shell.as_deref().filter(|shell| !shell.is_empty() && user.shell.as_os_str() != *shell)
        {
            command = command.option("--shell", Some(shell));
            changes.insert("shell", shell);
        }
        // A comma in one field shifts the others, so only the whole can be compared.
        let (current, comment) = (gecos(user), self.comment(&gecos(user)));
        let whole = current.join(",");
        let shifted = self
            .fullname
            .as_ref()
            .is_some_and(|name| name.contains(',') && format!("{whole},").starts_with(&format!("{name},")));
        if comment != whole.trim_end_matches(',') && !shifted {
            command = command.option("--comment", Some(comment));
            let fields = GECOS.into_iter().zip(self.wanted_gecos()).zip(&current);
            changes
                .extend(fields.filter_map(|((field, wanted), current)| {
                    Some((field, wanted.filter(|wanted| wanted != current)?))
                }));
        }
        if !changes.is_empty() {
            plan.add(command.args(["--", &self.name]), changes);
        }
        if let Some(home) = facts.home.as_ref().filter(|home| home.entry.is_none()) {
            let (uid, gid) = (self.uid.or(Some(user.uid.as_raw())), facts.gid.or(Some(user.gid.as_raw())));
            plan.make_parents(home, true, Attributes::default())?;
            plan.add(
                home.path.change(Action::MakeFolder(Attributes { uid, gid, mode: Some(0o755) })),
                map! {"home" => home.path.text()},
            );
        }
        Ok(())
    }

    fn plan_password(&self, facts: &Facts, plan: &mut Plan) -> Result<()> {
        let current = facts.shadow.get(1).map_or("!", String::as_str);
        let is_unset = current.trim_matches(['!', '*']).is_empty();
        let given = facts.hash.as_deref().filter(|_| self.enforce_password || is_unset);
        let chosen = if self.empty_password { "" } else { given.unwrap_or(current) };
        let wanted = match self.password_lock {
            Some(true) if !chosen.starts_with('!') => format!("!{chosen}"),
            // Unlocking an account that has no password would let anyone in.
            Some(false) if !chosen.trim_start_matches('!').is_empty() => chosen.trim_start_matches('!').to_owned(),
            _ => chosen.to_owned(),
        };
        if wanted != current {
            if wanted.contains(':') {
                fail!("the hash of a password cannot hold `:`\nhint: `hash_password` takes plain text");
            }
            let only_lock = !is_unset && wanted.trim_start_matches('!') == current.trim_start_matches('!');
            let changes = if only_lock {
                map! {"password_lock" => wanted.starts_with('!')}
            } else {
                map! {"password" => if wanted.is_empty() { "" } else { REDACTED }}
            };
            plan.add(facts.chpasswd.with(["--encrypted"]).input(format!("{}:{wanted}\n", self.name)), changes);
        }
        for (index, (field, flag, days)) in self.ageing().into_iter().enumerate() {
            let recorded = facts.shadow.get(index + 2).map(|days| days.parse().unwrap_or(-1));
            // Setting a password also sets the day of its last change.
            if let Some(days) = days.filter(|days| Some(*days) != recorded || (field == "date" && wanted != current)) {
                plan.add(facts.chage.with([flag, &days.to_string(), "--", &self.name]), map! {field => days});
            }
        }
        Ok(())
    }

    /// Membership of an existing user's `primary` group is neither added nor taken away.
    fn wanted_groups(&self, current: &BTreeSet<String>, primary: Option<u32>) -> Result<BTreeSet<String>> {
        let manages = self.remove_groups && (self.groups.is_some() || !self.optional_groups.is_empty());
        let mut wanted = if manages { BTreeSet::new() } else { current.clone() };
        let required = names(self.groups.as_deref().unwrap_or_default());
        for name in required.iter().chain(&names(&self.optional_groups)) {
            match find_group(name)? {
                Some(group) if Some(group.gid.as_raw()) != primary => {
                    wanted.insert(group_name(group.gid.as_raw()));
                }
                None if required.contains(name) && **name != *self.name => {
                    return Err(accounts::no_such("group", name));
                }
                _ => {}
            }
        }
        // As in Salt, the group of the user's own name is never taken away.
        wanted.extend(current.get(&*self.name).cloned());
        Ok(wanted)
    }
}

impl State for Present {
    type Facts = Facts;
    const LACKS: &[&str] = &["local"];
    const INERT: &[&str] = &["loginclass"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.name.contains([':', ',', '/']) || self.name.bytes().all(|byte| byte.is_ascii_digit()) {
            fail!("{:?} cannot be the name of a user", &*self.name);
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::UserDatabase]
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let user = find_user(&self.name)?;
        let gid = self
            .gid
            .as_ref()
            .map(|name| Ok::<_, Error>(find_group(name)?.ok_or_else(|| accounts::no_such("group", name))?.gid.as_raw()))
            .transpose()?;
        let old_primary = user.as_ref().map(|user| user.gid.as_raw());
        let is_other = |id: &u32| Some(*id) != old_primary && Some(*id) != gid;
        let current_groups = user
            .as_ref()
            .map(accounts::group_ids)
            .transpose()?
            .into_iter()
            .flatten()
            .filter(is_other)
            .map(group_name)
            .collect();
        let needs_shadow = self.password.is_some()
            || self.empty_password
            || self.password_lock.is_some()
            || self.ageing().iter().any(|(.., days)| days.is_some());
        let shadow = if needs_shadow && user.is_some() {
            host.read_system_file("/etc/shadow")?.unwrap_or_default()
        } else {
            String::new()
        };
        let line = shadow.lines().find(|line| line.split(':').next() == Some(&self.name));
        let shadow: Vec<_> = line.into_iter().flat_map(|line| line.split(':')).map(str::to_owned).collect();
        let home = user.as_ref().filter(|_| self.createhome).map(|user| self.home.as_deref().unwrap_or(&user.dir));
        Ok(Facts {
            gid,
            namesake: find_group(&self.name)?.map(|group| group.gid.as_raw()),
            wanted_groups: self.wanted_groups(&current_groups, old_primary.map(|old| gid.unwrap_or(old)))?,
            current_groups,
            hash: self.hash(shadow.get(1).map_or("", String::as_str))?,
            shadow,
            home: home.filter(|home| home.is_absolute()).map(|home| host.inspect_link(home)).transpose()?,
            editor: host.tool(if user.is_some() { "usermod" } else { "useradd" })?,
            chpasswd: host.tool("chpasswd")?,
            chage: host.tool("chage")?,
            user,
        })
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let mut plan =
            Plan::new(format_args!("User {}", self.name), if facts.user.is_some() { "updated" } else { "created" });
        match &facts.user {
            Some(user) => self.correct(&facts, user, &mut plan)?,
            None => self.create(&facts, &mut plan),
        }
        self.plan_password(&facts, &mut plan)?;
        Ok(plan)
    }
}

arguments! {
    /// Removes a user.
    pub(crate) struct Absent {
        /// The user.
        name: Word,
        /// Remove the home folder and the mail too.
        purge: bool,
        /// Do so even while the user has processes.
        force: bool,
    }
}

impl State for Absent {
    type Facts = Option<Tool>;
    const LACKS: &[&str] = &["local"];

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::UserDatabase]
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Tool>> {
        find_user(&self.name)?.filter(|user| user.name == *self.name).map(|_| host.tool("userdel")).transpose()
    }

    fn plan(&self, userdel: Option<Tool>) -> Result<Plan> {
        let Some(userdel) = userdel else { return Ok(Plan::nothing(format!("User {} is not present", self.name))) };
        let command = userdel
            .with::<&str>([])
            .arg_if(self.purge, "--remove")
            .arg_if(self.force, "--force")
            .args(["--", &self.name]);
        Ok(Plan::new(format_args!("User {}", self.name), "removed").with(command, map! {&*self.name => "removed"}))
    }
}
