//! Users and groups, which PostgreSQL knows alike as roles.

use brine_api::arguments::Argument;
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts::no_such;
use brine_proto::{Map, Value, map};
use serde::Deserialize;

use super::client::{Client, Connection, ROLES};
use super::password::Method;
use super::quoting::{Name, clause, identifier, literal, literal_or_null};
use super::{absent_state, resources};
use crate::sql::{Text, list};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<User>::new("postgres_user.present", "name: app, password: correct-horse, groups: [readers]")
        .by_position("createdb createroles encrypted superuser replication inherit login password"),
    &Declared::<Absent>::new("postgres_user.absent", "name: app").by_position("user maintenance_db"),
    &Declared::<Group>::new("postgres_group.present", "name: readers")
        .by_position("createdb createroles encrypted superuser inherit login replication password"),
    &Declared::<Absent>::new("postgres_group.absent", "name: readers").by_position("user maintenance_db"),
];

const COMPARISON_HINT: &str =
    "hint: only a superuser can compare passwords; `refresh_password: True` sets it in every run";

struct Groups(Vec<Name>);

impl Argument for Groups {
    fn kind() -> String {
        "list, or names with commas between them".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let split = value.as_str().map(|text| text.split(',').map(str::trim).collect::<Value>());
        Vec::parse(split.as_ref().unwrap_or(value)).map(Self)
    }

    fn nothing() -> Option<Self> {
        Some(Self(Vec::new()))
    }
}

arguments! {
    struct Role {
        /// The role.
        name: Name,
        /// Whether it may create databases.
        createdb: Option<bool>,
        /// Whether it may create roles.
        createroles: Option<bool>,
        /// Whether it is a superuser.
        superuser: Option<bool>,
        /// Whether it may stream the write-ahead log.
        replication: Option<bool>,
        /// Whether it has the privileges of its groups.
        inherit: Option<bool>,
        /// Whether it may log in. A new user may, and a new group may not.
        login: Option<bool>,
        /// Its password, or an MD5 or SCRAM hash of it.
        password: Option<Text>,
        /// The hash that the password must have. Absent or `True`: either, and a new one follows the server's
        /// `password_encryption`.
        encrypted: Method,
        /// Set the password in every run, without reading the stored hash, which only a superuser can.
        refresh_password: bool,
        /// Roles that it must be a member of. It stays in any others.
        groups: Groups,
        connection: Connection,
    }
}

/// What only a user has.
#[derive(Clone, Copy, Default)]
struct UserOnly<'a> {
    default_password: Option<&'a str>,
    valid_until: Option<&'a str>,
}

#[derive(Deserialize)]
struct Found {
    /// The role's row of `pg_roles`.
    role: Option<Map>,
    hash: Option<String>,
    expires_otherwise: bool,
    unknown_groups: Vec<String>,
    joined_groups: Vec<String>,
    password_encryption: String,
}

struct Facts {
    client: Client,
    found: Found,
    /// The hash to store, if the password has to be set.
    new_hash: Option<String>,
    /// Whether the connection's role may not read the hash that it stores, so that no second check can compare it.
    is_hash_hidden: bool,
}

impl Role {
    fn look(&self, host: &ReadHandle, client: &Client, user: UserOnly, with_hash: bool) -> Result<Found> {
        let name = literal(&self.name);
        let query = format!(
            "SELECT to_json(r) AS role, {hash} AS hash, current_setting('password_encryption') AS password_encryption,
                coalesce({until}::timestamptz <> coalesce(r.rolvaliduntil, 'infinity'), false) AS expires_otherwise,
                ARRAY(SELECT unnest(ARRAY[{groups}]::name[]) EXCEPT SELECT rolname FROM pg_roles) AS unknown_groups,
                ARRAY(SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = r.oid) AS joined_groups
            FROM (SELECT) one LEFT JOIN pg_roles r ON r.rolname = {name}",
            hash = if with_hash {
                format!("(SELECT rolpassword FROM pg_authid WHERE rolname = {name})")
            } else {
                "NULL".into()
            },
            until = literal_or_null(user.valid_until),
            groups = list(self.groups.0.iter().map(|group| literal(group))),
        );
        client.row(host, &query)?.ok_or_else(|| Error::new("PostgreSQL gave no answer about the role"))
    }

    fn check(&self, host: &ReadHandle, user: UserOnly) -> Result<Facts> {
        let client = self.connection.open(host)?;
        let compares = self.password.is_some() && !self.refresh_password;
        let (found, is_hash_hidden) = match self.look(host, &client, user, compares) {
            Err(error) if error.to_string().contains("pg_authid") => {
                let found = self.look(host, &client, user, false)?;
                if found.role.is_some() {
                    fail!("{error}\n{COMPARISON_HINT}");
                }
                host.warn(&format!(
                    "later runs cannot read the password of {}, and will fail\n{COMPARISON_HINT}",
                    self.name
                ));
                (found, true)
            }
            found => (found?, false),
        };
        if let Some(group) = found.unknown_groups.first() {
            return Err(no_such("role", group));
        }
        let password = self.password.as_deref().or(user.default_password.filter(|_| found.role.is_none()));
        let is_set = |password: &&str| {
            found.hash.as_ref().is_some_and(|hash| self.encrypted.matches(&self.name, password, hash))
        };
        let new_hash = password
            .filter(|password| !is_set(password))
            .map(|password| self.encrypted.hash(&self.name, password, &found.password_encryption))
            .transpose()?;
        Ok(Facts { client, found, new_hash, is_hash_hidden })
    }

    fn plan(&self, kind: &str, facts: Facts, user: Option<UserOnly>) -> Plan {
        let Facts { client, found, new_hash, is_hash_hidden } = facts;
        let (role, is_new) = (identifier(&self.name), found.role.is_none());
        let (mut options, mut updated) = (String::new(), Map::new());
        for (argument, keyword, column, wanted) in [
            ("createdb", "CREATEDB", "rolcreatedb", self.createdb),
            ("createroles", "CREATEROLE", "rolcreaterole", self.createroles),
            ("superuser", "SUPERUSER", "rolsuper", self.superuser),
            ("replication", "REPLICATION", "rolreplication", self.replication),
            ("inherit", "INHERIT", "rolinherit", self.inherit),
            ("login", "LOGIN", "rolcanlogin", self.login.or(is_new.then_some(user.is_some()))),
        ] {
            let current = found.role.as_ref().and_then(|role| role.get(column)?.as_bool());
            if let Some(wanted) = wanted.filter(|wanted| Some(*wanted) != current) {
                options += &format!(" {}{keyword}", if wanted { "" } else { "NO" });
                updated.insert(argument, wanted);
            }
        }
        let valid_until = user.and_then(|user| user.valid_until).filter(|_| found.expires_otherwise);
        options += &(clause("PASSWORD", new_hash.as_deref(), literal) + &clause("VALID UNTIL", valid_until, literal));
        updated.extend(new_hash.as_ref().map(|_| ("password", true)));
        updated.extend(valid_until.map(|time| ("valid_until", time)));

        let mut statements = Vec::new();
        if !options.is_empty() {
            statements.push(format!("{} ROLE {role}{options}", if is_new { "CREATE" } else { "ALTER" }));
        }
        let groups = self.groups.0.iter().map(Name::to_string);
        let missing: Vec<_> = groups.filter(|group| !found.joined_groups.contains(group)).collect();
        if !missing.is_empty() {
            statements.push(format!("GRANT {} TO {role}", list(missing.iter().map(|group| identifier(group)))));
            updated.insert("groups", missing);
        }
        let plan = Plan::new(format_args!("{kind} {}", self.name), if is_new { "created" } else { "updated" });
        if statements.is_empty() {
            return plan;
        }
        let changes = if is_new { Value::from("Present") } else { updated.into() };
        plan.with(client.transaction(&statements).hiding(new_hash), map! {&*self.name => changes})
            .acting_every_time(is_hash_hidden || (self.refresh_password && self.password.is_some()))
    }
}

arguments! {
    /// Makes a role that can log in, or corrects one. What is not given stays as it is.
    struct User {
        role: Role,
        /// A password that only a new role gets.
        default_password: Option<Text>,
        /// When the password expires, in any form that PostgreSQL reads, or `infinity`.
        valid_until: Option<Text>,
    }
}

impl User {
    fn own(&self) -> UserOnly<'_> {
        UserOnly { default_password: self.default_password.as_deref(), valid_until: self.valid_until.as_deref() }
    }
}

impl State for User {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        self.role.check(host, self.own())
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        Ok(self.role.plan("User", facts, Some(self.own())))
    }
}

arguments! {
    /// Makes a role that cannot log in, or corrects one. What is not given stays as it is.
    struct Group {
        role: Role,
    }
}

impl State for Group {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        self.role.check(host, UserOnly::default())
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        Ok(self.role.plan("Group", facts, None))
    }
}

arguments! {
    /// Removes a role. The server refuses while the role owns anything or has privileges, which a dry run does not foresee.
    struct Absent {
        /// The role.
        name: Name,
        connection: Connection,
    }
}

absent_state!("Role", ROLES);
