//! Privileges on objects, and membership of groups. The server unpacks its access lists, and says what `ALL` is.

use brine_api::arguments::Argument;
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, choice, fail};
use brine_host::accounts::no_such;
use brine_proto::{Value, map};
use serde::Deserialize;

use super::client::{Client, Connection, SCHEMAS};
use super::quoting::{Name, identifier, literal};
use super::resources;
use crate::sql::{Text, list};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new(
        "postgres_privileges.present",
        "name: readers, object_name: ALL, object_type: table, privileges: [SELECT], maintenance_db: shop",
    )
    .by_position("object_name object_type privileges grant_option prepend maintenance_db"),
    &Declared::<Absent>::new(
        "postgres_privileges.absent",
        "name: public, object_name: shop, object_type: database, privileges: [ALL]",
    )
    .by_position("object_name object_type privileges prepend maintenance_db"),
];

choice! {
    enum Kind {
        Table = "table",
        Sequence = "sequence",
        Schema = "schema",
        Tablespace = "tablespace",
        Language = "language",
        Database = "database",
        Function = "function",
        Group = "group",
    }
}

impl Kind {
    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What follows `ON`. `ROUTINE` covers procedures as well as functions.
    fn keyword(self) -> String {
        if self == Self::Function { "ROUTINE".into() } else { self.word().to_uppercase() }
    }

    fn privileges(self) -> &'static [&'static str] {
        match self {
            Self::Table => &["SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER", "MAINTAIN"],
            Self::Sequence => &["SELECT", "UPDATE", "USAGE"],
            Self::Schema => &["USAGE", "CREATE"],
            Self::Tablespace => &["CREATE"],
            Self::Language => &["USAGE"],
            Self::Database => &["CREATE", "CONNECT", "TEMPORARY"],
            Self::Function => &["EXECUTE"],
            Self::Group => &[],
        }
    }
}

/// In capitals, and without aliases.
struct Privileges(Vec<String>);

impl Argument for Privileges {
    fn kind() -> String {
        "list".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let text = Vec::<String>::parse(value)?.join(",").to_uppercase();
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(|name| match name {
            "ALL PRIVILEGES" => "ALL",
            "TEMP" => "TEMPORARY",
            name => name,
        });
        Ok(Self(names.map(str::to_owned).collect()))
    }

    fn nothing() -> Option<Self> {
        Some(Self(Vec::new()))
    }
}

arguments! {
    struct Grant {
        /// The role, or `public` for everyone.
        name: Name,
        /// The object. `ALL` means every table or sequence that the schema has now. A function is written as in SQL,
        /// such as `total(integer)`.
        object_name: Text,
        /// The kind of object. A `table` may be a view or a sequence, and a `function` may be a procedure. With `group`,
        /// the role is a member of the role `object_name`.
        object_type: Kind,
        /// Such as `SELECT`, or `ALL`. A group has none.
        privileges: Privileges,
        /// The schema of a table, a sequence or a function. If no schema has this name, it is read in lower case.
        prepend: Name = "public",
        connection: Connection,
    }
}

#[derive(Default, Deserialize)]
struct Found {
    /// The role as SQL names it; `None` if there is no such role.
    grantee: Option<String>,
    objects: Vec<Object>,
}

/// Membership of a group counts as the one privilege `MEMBER`.
#[derive(Deserialize)]
struct Object {
    /// As SQL names it.
    name: String,
    /// What `ALL` stands for.
    possible: Vec<String>,
    held: Vec<String>,
    grantable: Vec<String>,
    #[serde(default)]
    is_sequence: bool,
}

/// Ends a condition on a column that holds the oid of a schema.
fn in_schema(schema: &str) -> String {
    format!("= (SELECT oid FROM pg_namespace WHERE nspname = {})", literal(schema))
}

impl Grant {
    fn validate(&self) -> Result<()> {
        let (kind, known) = (self.object_type.word(), self.object_type.privileges());
        if self.object_type != Kind::Function {
            Name::parse(&Value::from(&*self.object_name)).or_else(|complaint| fail!("`object_name` {complaint}"))?;
        }
        match self.privileges.0.iter().find(|name| *name != "ALL" && !known.contains(&name.as_str())) {
            _ if known.is_empty() && !self.privileges.0.is_empty() => fail!("a group has no `privileges`"),
            Some(name) => fail!("a {kind} has no privilege {name}, only {} and ALL", list(known)),
            None if self.privileges.0.is_empty() && !known.is_empty() => fail!("`privileges` is needed for a {kind}"),
            None => Ok(()),
        }
    }

    fn is_whole_schema(&self) -> bool {
        matches!(self.object_type, Kind::Table | Kind::Sequence) && self.object_name.eq_ignore_ascii_case("all")
    }

    fn means_all(&self) -> bool {
        self.object_type == Kind::Group || self.privileges.0.iter().any(|name| name == "ALL")
    }

    /// A sequence that is named as a table takes those of the privileges that a sequence can have.
    fn wanted<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a String> {
        let named = if self.means_all() { &object.possible } else { &self.privileges.0 };
        named.iter().filter(|privilege| !object.is_sequence || object.possible.contains(privilege))
    }

    /// The schema that `prepend` means. The server folds only ASCII letters in a name without quotes.
    fn schema(&self, host: &ReadHandle, client: &Client) -> Result<String> {
        let folded = self.prepend.to_ascii_lowercase();
        let is_exact = folded == *self.prepend || client.has(host, SCHEMAS, &self.prepend)?;
        Ok(if is_exact { self.prepend.to_string() } else { folded })
    }

    /// Which rows of `pg_proc` are meant. The server reads a signature, whose types may also lie in `public`.
    fn function_condition(&self, host: &ReadHandle, client: &Client, schema: &str) -> Result<String> {
        let in_schema = in_schema(schema);
        let Some((function, _)) = self.object_name.split_once('(') else {
            return Ok(format!("proname = {} AND pronamespace {in_schema}", literal(&self.object_name)));
        };
        let script = format!(
            "SET search_path = {}, public; SELECT pg_catalog.to_regprocedure({}::pg_catalog.text)::pg_catalog.oid;",
            identifier(schema),
            literal(&self.object_name)
        );
        let oid: u32 = client.run(host, &script)?.trim().parse().unwrap_or(0);
        let names_schema = function.contains('.');
        Ok(format!("oid = {oid} AND ({names_schema} OR pronamespace {in_schema})"))
    }

    /// A query for the objects, with the columns of [`Object`]. It refers to the role as `g.oid`.
    fn objects(&self, host: &ReadHandle, client: &Client) -> Result<String> {
        let (name, schema) = (literal(&self.object_name), self.schema(host, client)?);
        let named = |catalog: &str, prefix: &str, owner: &str| {
            format!("quote_ident({prefix}name), {prefix}acl, {owner}, false FROM {catalog} WHERE {prefix}name = {name}")
        };
        let in_schema = in_schema(&schema);
        let relations = |kinds: &str| {
            let which = if self.is_whole_schema() { String::new() } else { format!(" AND relname = {name}") };
            format!(
                "oid::regclass::text, relacl, relowner, relkind = 'S'
                FROM pg_class WHERE relkind IN ({kinds}) AND relnamespace {in_schema}{which}"
            )
        };
        // The letters are those of `acldefault`.
        let (letter, source) = match self.object_type {
            Kind::Table if self.is_whole_schema() => ('r', relations("'r', 'p', 'v', 'm', 'f'")),
            Kind::Table => ('r', relations("'r', 'p', 'v', 'm', 'f', 'S'")),
            Kind::Sequence => ('s', relations("'S'")),
            Kind::Schema => ('n', named("pg_namespace", "nsp", "nspowner")),
            Kind::Tablespace => ('t', named("pg_tablespace", "spc", "spcowner")),
            Kind::Language => ('l', named("pg_language", "lan", "lanowner")),
            Kind::Database => ('d', named("pg_database", "dat", "datdba")),
            Kind::Function => {
                let condition = self.function_condition(host, client, &schema)?;
                ('f', format!("oid::regprocedure::text, proacl, proowner, false FROM pg_proc WHERE {condition}"))
            }
            Kind::Group => {
                let membership = "SELECT 'MEMBER'::text FROM pg_auth_members WHERE roleid = r.oid AND member = g.oid";
                return Ok(format!(
                    "SELECT quote_ident(rolname) AS name, ARRAY['MEMBER'] AS possible, ARRAY({membership}) AS held,
                        ARRAY({membership} AND admin_option) AS grantable
                    FROM pg_roles r WHERE rolname = {name}"
                ));
            }
        };
        let default = format!(r#"acldefault(CASE WHEN is_sequence THEN 's' ELSE '{letter}' END::"char", owner)"#);
        let held = format!("SELECT privilege_type FROM aclexplode(coalesce(acl, {default})) a WHERE a.grantee = g.oid");
        Ok(format!(
            "SELECT name, ARRAY(SELECT privilege_type FROM aclexplode({default}) a WHERE a.grantee = owner) AS possible,
                ARRAY({held}) AS held, ARRAY({held} AND (is_grantable OR g.oid = owner)) AS grantable, is_sequence
            FROM (SELECT {source}) o (name, acl, owner, is_sequence)"
        ))
    }

    fn look(&self, host: &ReadHandle, client: &Client) -> Result<Found> {
        let (role, objects) = (literal(&self.name), self.objects(host, client)?);
        let query = format!(
            "SELECT g.name AS grantee, (SELECT coalesce(json_agg(o), '[]') FROM ({objects}) o) AS objects
            FROM (SELECT oid, quote_ident(rolname) AS name FROM pg_roles WHERE rolname = {role}
                UNION ALL SELECT 0, 'PUBLIC' WHERE {role} IN ('public', 'PUBLIC') ORDER BY oid DESC LIMIT 1) g"
        );
        let found: Found = client.row(host, &query)?.unwrap_or_default();
        if self.object_type == Kind::Function && found.objects.len() > 1 {
            let functions = list(found.objects.iter().map(|object| &object.name));
            fail!("`object_name` needs the argument types of one of these functions: {functions}");
        }
        Ok(found)
    }

    /// What follows `GRANT` or `REVOKE`.
    fn privileges_on(&self, objects: &[&Object]) -> String {
        let names = list(objects.iter().map(|object| &object.name));
        let privileges = if self.means_all() { "ALL".to_owned() } else { list(&self.privileges.0) };
        match self.object_type {
            Kind::Group => names,
            kind => format!("{privileges} ON {} {names}", kind.keyword()),
        }
    }

    fn new_plan(&self, participle: &str) -> Plan {
        let (role, object) = (&self.name, &self.object_name);
        let subject = match self.object_type {
            Kind::Group => format!("Membership of {role} in {object}"),
            kind => format!("Privilege {} of {role} on {} {object}", list(&self.privileges.0), kind.word()),
        };
        Plan::new(subject, participle)
    }
}

arguments! {
    /// Grants privileges, or makes a role a member of a group. Other privileges stay as they are.
    struct Present {
        grant: Grant,
        /// Let the role pass the privileges or the membership on.
        grant_option: bool,
    }
}

impl State for Present {
    type Facts = (Client, Found);

    fn validate(&self, _: &[String]) -> Result<()> {
        self.grant.validate()
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let (grant, client) = (&self.grant, self.grant.connection.open(host)?);
        let found = grant.look(host, &client)?;
        if found.grantee.is_some() && found.objects.is_empty() {
            if !grant.is_whole_schema() {
                return Err(no_such(&grant.object_type.word(), &grant.object_name));
            }
            client.require(host, "schema", SCHEMAS, Some(&grant.schema(host, &client)?))?;
        }
        if let Some(sequence) = found.objects.iter().find(|object| grant.wanted(object).next().is_none()) {
            fail!("{} is a sequence, which has only the privileges {}", sequence.name, list(&sequence.possible));
        }
        Ok((client, found))
    }

    fn plan(&self, (client, found): Self::Facts) -> Result<Plan> {
        let (grant, plan) = (&self.grant, self.grant.new_plan("granted"));
        let grantee = found.grantee.ok_or_else(|| no_such("role", &grant.name))?;
        let lacks_some = |object: &&Object| {
            let held = if self.grant_option { &object.grantable } else { &object.held };
            grant.wanted(object).any(|privilege| !held.contains(privilege))
        };
        let objects: Vec<_> = found.objects.iter().filter(lacks_some).collect();
        if objects.is_empty() {
            return Ok(plan);
        }
        let option = match grant.object_type {
            _ if !self.grant_option => "",
            Kind::Group => " WITH ADMIN OPTION",
            _ => " WITH GRANT OPTION",
        };
        let statement = format!("GRANT {} TO {grantee}{option}", grant.privileges_on(&objects));
        Ok(plan.with(client.statements(statement), map! {&*grant.name => "Present"}))
    }
}

arguments! {
    /// Revokes each of the privileges that a role has, or takes it out of a group. The role may still have them through
    /// another group, or through `public`.
    struct Absent {
        grant: Grant,
    }
}

impl State for Absent {
    type Facts = (Client, Found);

    fn validate(&self, _: &[String]) -> Result<()> {
        self.grant.validate()
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.grant.connection.open(host)?;
        let found = client.or_no_database(host, self.grant.look(host, &client))?;
        Ok((client, found))
    }

    fn plan(&self, (client, found): Self::Facts) -> Result<Plan> {
        let (grant, plan) = (&self.grant, self.grant.new_plan("revoked"));
        let has_some = |object: &&Object| grant.wanted(object).any(|privilege| object.held.contains(privilege));
        let objects: Vec<_> = found.objects.iter().filter(has_some).collect();
        let Some(grantee) = found.grantee.as_ref().filter(|_| !objects.is_empty()) else { return Ok(plan) };
        let statement = format!("REVOKE {} FROM {grantee}", grant.privileges_on(&objects));
        Ok(plan.with(client.statements(statement), map! {&*grant.name => "Absent"}))
    }
}
