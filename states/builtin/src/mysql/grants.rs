//! Grants, as the server's catalogs list them.

use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::Host;
use brine_host::accounts::no_such;
use brine_proto::map;

use super::client::{Client, Connection};
use super::privileges::{ALL, GRANT_OPTION, Level, Privilege, Privileges, USAGE};
use super::quoting::{Account, literal};
use super::tls::Requirement;
use super::{INERT, LACKS, resources, user};
use crate::sql::{Text, list};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new(
        "mysql_grants.present",
        "name: app-shop, grant: 'select, insert', database: shop.*, user: app",
    )
    .by_position("grant database user host grant_option escape revoke_first ssl_option"),
    &Declared::<Absent>::new("mysql_grants.absent", "name: app-shop, grant: insert, database: shop.*, user: app")
        .by_position("grant database user host grant_option escape"),
];

arguments! {
    pub(super) struct Grant {
        /// Privileges with commas between them, such as `select, update (email)`, or `all privileges`.
        grant: Privileges,
        /// `*.*`, `DATABASE.*` or `DATABASE.TABLE`. In `DATABASE.*`, `%` is a wildcard.
        database: Text,
        /// The account's user.
        user: String,
        /// The account's host.
        host: Text = "localhost",
        /// Include the right to pass privileges on.
        grant_option: bool,
        /// With `False`, `database` is written as in SQL: a name may have backticks, and `_` is a wildcard too.
        escape: bool = true,
        connection: Connection,
    }
}

/// What an account has at one level.
struct Held {
    level: Level,
    /// The grant option is one of them.
    privileges: Vec<Privilege>,
    has_all: bool,
}

impl Held {
    fn read(host: &Host, client: &Client, account: &Account, level: Level, known: &[String]) -> Result<Self> {
        // The catalogs' own comparison ignores case, and they do not escape the quotes in a grantee.
        let is = |column: &str, text: &str| format!("HEX({column}) = HEX({})", literal(text));
        let grantee = is("GRANTEE", &format!("'{}'@'{}'", account.user, account.host));
        let select = |catalog: &str, column: &str, condition: &str| {
            format!(
                "SELECT PRIVILEGE_TYPE, {column}, IS_GRANTABLE FROM information_schema.{catalog}_PRIVILEGES WHERE {grantee}{condition}"
            )
        };
        let query = match &level {
            Level::Global => select("USER", "''", ""),
            Level::Database(database) => select("SCHEMA", "''", &format!(" AND {}", is("TABLE_SCHEMA", database))),
            Level::Table(database, table) => {
                let condition = format!(" AND {} AND {}", is("TABLE_SCHEMA", database), is("TABLE_NAME", table));
                format!("{}; {}", select("TABLE", "''", &condition), select("COLUMN", "COLUMN_NAME", &condition))
            }
        };
        let rows = client.table::<3>(host, &query)?;
        let privileges = rows
            .iter()
            .map(|[name, column, _]| Privilege::new(name, Some(&**column).filter(|column| !column.is_empty())));
        let mut privileges: Vec<_> =
            privileges.map(|held| held.as_known(known).unwrap_or(held)).filter(|held| held.name != USAGE).collect();

        // Only here does the server say that a set of privileges is all that a level has, and MySQL 8 does not for `*.*`.
        let shown = client.column(host, &format!("SHOW GRANTS FOR {}", account.sql()))?;
        let shows =
            |privilege: &str| shown.iter().find(|line| line.starts_with(&format!("GRANT {privilege} ON {level} TO ")));
        let mut real = known.iter().filter(|name| ![USAGE, GRANT_OPTION, "PROXY"].contains(&name.as_str()));
        let has_all = shows(ALL).is_some() || real.all(|name| privileges.contains(&Privilege::new(name, None)));
        // The catalogs may have no row for a grant option that stands alone.
        if rows.iter().any(|[.., grantable]| grantable == "YES")
            || shows(USAGE).is_some_and(|line| line.contains(" WITH GRANT OPTION"))
        {
            privileges.push(Privilege::new(GRANT_OPTION, None));
        }
        Ok(Self { level, privileges, has_all })
    }

    fn has(&self, privilege: &Privilege) -> bool {
        if privilege.name == ALL { self.has_all } else { self.privileges.contains(privilege) }
    }
}

pub(super) struct Found {
    client: Client,
    account: Account,
    /// Under the server's names, and without `USAGE`, which means none.
    wanted: Vec<Privilege>,
    /// For each of [`Level::spellings`]. Empty if there is no such account.
    held: Vec<Held>,
}

impl Found {
    pub(super) fn is_granted(&self) -> bool {
        self.held.iter().any(|held| self.wanted.iter().all(|privilege| held.has(privilege)))
    }

    /// Whether the state names the privilege, or one that includes it.
    fn covers(&self, held: &Privilege) -> bool {
        self.wanted.iter().any(|wanted| {
            wanted == held
                || (wanted.column.is_none() && wanted.name == held.name)
                || (wanted.name == ALL && held.name != GRANT_OPTION)
        })
    }

    /// The statements that revoke what `is_unwanted` picks.
    fn revocations(&self, is_unwanted: impl Fn(&Privilege) -> bool) -> Vec<String> {
        let revocation = |held: &Held| {
            let unwanted: Vec<_> = held.privileges.iter().filter(|privilege| is_unwanted(privilege)).collect();
            (!unwanted.is_empty())
                .then(|| format!("REVOKE {} ON {} FROM {}", list(unwanted), held.level, self.account.sql()))
        };
        self.held.iter().filter_map(revocation).collect()
    }

    fn grant(&self, level: &Level) -> String {
        let (option, privileges): (Vec<_>, Vec<_>) = self.wanted.iter().partition(|wanted| wanted.name == GRANT_OPTION);
        let privileges = if privileges.is_empty() { USAGE.to_owned() } else { list(privileges) };
        let option = if option.is_empty() { "" } else { " WITH GRANT OPTION" };
        format!("GRANT {privileges} ON {level} TO {}{option}", self.account.sql())
    }
}

impl Grant {
    fn validate(&self) -> Result<()> {
        let is_table = matches!(Level::parse(&self.database, self.escape)?, Level::Table(..));
        if !is_table && self.grant.0.iter().any(|privilege| privilege.column.is_some()) {
            fail!("a privilege on columns needs a table in `database`");
        }
        Ok(())
    }

    pub(super) fn look(&self, host: &ReadHandle) -> Result<Found> {
        let (client, account) = (self.connection.open(host)?, Account::new(&self.user, &self.host)?);
        let levels = Level::parse(&self.database, self.escape)?.spellings(client.server(host)?, self.escape);
        let known: Vec<_> =
            client.table(host, "SHOW PRIVILEGES")?.into_iter().map(|[name, _, _]| name.to_uppercase()).collect();
        let mut wanted = self.grant.0.iter().map(|privilege| privilege.as_known(&known)).collect::<Result<Vec<_>>>()?;
        wanted.retain(|privilege| privilege.name != USAGE);
        wanted.extend(self.grant_option.then(|| Privilege::new(GRANT_OPTION, None)));
        let levels = if user::exists(host, &client, &account)? { levels } else { Vec::new() };
        let held = levels
            .into_iter()
            .map(|level| Held::read(host, &client, &account, level, &known))
            .collect::<Result<_>>()?;
        Ok(Found { client, account, wanted, held })
    }

    fn plan(&self, found: &Found, statements: Vec<String>, participle: &str, (name, change): (&str, &str)) -> Plan {
        let subject = format!("Grant of {} on {} to {}", list(&self.grant.0), self.database, found.account);
        let mut plan = Plan::new(subject, participle);
        statements.into_iter().for_each(|sql| plan.add(found.client.statement(sql), map! {name => change}));
        plan
    }
}

arguments! {
    /// Grants privileges to an account. A dry run does not foresee that a table is missing, or that a privilege does not
    /// apply to the level.
    struct Present {
        /// A name for the changes.
        name: String,
        grant: Grant,
        /// Revoke every other privilege that the account has at this level.
        revoke_first: bool,
        /// What all of the account's connections need: `SSL: True`, `X509: True`, or a `CIPHER`, `ISSUER` or `SUBJECT`.
        ssl_option: Option<Requirement>,
    }
}

impl State for Present {
    /// With the statement for `ssl_option`, if one is needed.
    type Facts = (Found, Option<String>);
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;

    fn validate(&self, _: &[String]) -> Result<()> {
        self.grant.validate()
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let found = self.grant.look(host)?;
        let tls = self.ssl_option.as_ref().map(|wanted| wanted.correction(host, &found.client, &found.account));
        Ok((found, tls.transpose()?.flatten()))
    }

    fn plan(&self, (found, tls): Self::Facts) -> Result<Plan> {
        let Some(held) = found.held.first() else { return Err(no_such("account", &found.account.to_string())) };
        // The requirement comes first, so that the privileges are never usable without it.
        let mut statements = Vec::from_iter(tls);
        let revocations = found.revocations(|held| self.revoke_first && !found.covers(held));
        // Revoking a privilege on a table takes it from the columns too.
        let grant = (!found.is_granted() || !revocations.is_empty()).then(|| found.grant(&held.level));
        statements.extend(revocations.into_iter().chain(grant));
        Ok(self.grant.plan(&found, statements, "made", (&self.name, "Present")))
    }
}

arguments! {
    /// Revokes each of the privileges that an account has at this level. It may still have them at a higher one.
    struct Absent {
        /// A name for the changes.
        name: String,
        grant: Grant,
    }
}

impl State for Absent {
    type Facts = Found;
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;

    fn validate(&self, _: &[String]) -> Result<()> {
        self.grant.validate()
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Found> {
        self.grant.look(host)
    }

    fn plan(&self, found: Found) -> Result<Plan> {
        Ok(self.grant.plan(&found, found.revocations(|held| found.covers(held)), "revoked", (&self.name, "Absent")))
    }
}
