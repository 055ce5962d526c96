//! The states that make, correct and remove accounts.

use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::{Host, Lack};
use brine_proto::map;

use super::client::{Client, Connection, Server, Statement};
use super::login::{Login, Method, socket_plugin};
use super::password::{self, CACHING_SHA2, NATIVE, takes_password};
use super::quoting::{Account, literal};
use super::{INERT, LACKS, resources};
use crate::sql::Text;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("mysql_user.present", "name: app, host: 10.0.%, password: correct-horse")
        .by_position("host password password_hash allow_passwordless unix_socket"),
    &Declared::<Absent>::new("mysql_user.absent", "name: app, host: 10.0.%").by_position("host"),
];

/// Connects. If the server refuses the very user whose password is being managed, it may have that password already.
pub(super) fn connect(
    host: &ReadHandle,
    connection: &Connection,
    user: &str,
    password: Option<&Text>,
) -> Result<(Client, Server)> {
    let mut client = connection.open(host)?;
    let server = match client.server(host) {
        Err(error)
            if password.is_some() && error.to_string().contains(&format!("Access denied for user '{user}'@")) =>
        {
            client.password = password.cloned();
            client.server(host).map_err(|_| error)
        }
        server => server,
    }?;
    Ok((client, server))
}

arguments! {
    /// Makes an account, or corrects how it logs in. If Brine cannot compare the plugin's hashes, it sets the password in
    /// every run. A dry run does not foresee that the server's policy refuses a password.
    struct Present {
        /// The user.
        name: String,
        /// The host that the user connects from, in which `%` and `_` are wildcards.
        host: Text = "localhost",
        /// The password. A MariaDB account with several ways to log in gets it in each one that has a password, and keeps
        /// the others.
        password: Option<Text>,
        /// The password's hash, as the plugin stores it. `password` wins over it.
        password_hash: Option<Text>,
        /// Without `password` and `password_hash`, the account has no password.
        allow_passwordless: bool,
        /// The system user of the same name logs in through the socket, without a password.
        unix_socket: bool,
        /// The authentication plugin. Absent: an account keeps its own, and a new one gets `mysql_native_password`, or
        /// `caching_sha2_password` if the server has turned that off.
        auth_plugin: Option<Text>,
        connection: Connection,
    }
}

struct Facts {
    client: Client,
    server: Server,
    login: Option<Login>,
    /// The name and the type of each active plugin.
    plugins: Vec<[String; 2]>,
}

impl Facts {
    fn has_plugin(&self, name: &str) -> bool {
        self.plugins.iter().any(|[active, _]| active == name)
    }
}

fn uses(methods: &[Method], plugin: &str) -> bool {
    methods.iter().any(|method| method.plugin == plugin)
}

/// Whether a state that asks for `plugin` sets the password of this method.
fn gets_secret(method: &Method, plugin: &str) -> bool {
    method.plugin == plugin || takes_password(&method.plugin)
}

impl Present {
    fn has_secret(&self) -> bool {
        self.password.is_some() || self.password_hash.is_some()
    }

    fn plugin<'a>(&'a self, facts: &'a Facts) -> &'a str {
        let all = facts.login.iter().flat_map(|login| [&login.main].into_iter().chain(&login.methods));
        match (self.auth_plugin.as_deref(), self.password_hash.as_deref().filter(|_| self.password.is_none())) {
            _ if self.unix_socket => socket_plugin(facts.server),
            (Some(plugin), _) => plugin,
            (None, Some(hash)) if hash.starts_with('*') => NATIVE,
            (None, Some(hash)) if hash.starts_with("$A$") => CACHING_SHA2,
            _ => all
                .map(|method| &*method.plugin)
                .find(|plugin| !self.has_secret() || takes_password(plugin))
                .unwrap_or(if facts.has_plugin(NATIVE) { NATIVE } else { CACHING_SHA2 }),
        }
    }

    /// The account's methods, if it has several and the state sets a password in them.
    fn several_methods<'a>(&self, facts: &'a Facts) -> Option<&'a [Method]> {
        facts.login.as_ref().map(|login| &*login.methods).filter(|methods| methods.len() > 1 && self.has_secret())
    }

    /// `None` if that cannot be known.
    fn is_met_by(&self, method: &Method) -> Option<bool> {
        match (&self.password, &self.password_hash) {
            (Some(password), _) => method.has_password(password),
            (None, Some(hash)) => Some(method.has_hash(hash)),
            (None, None) => Some(method.has_no_password()),
        }
    }

    /// `None` if that cannot be known.
    fn is_met(&self, facts: &Facts, plugin: &str) -> Option<bool> {
        let Some(login) = &facts.login else { return Some(false) };
        let methods = self.several_methods(facts).unwrap_or(std::slice::from_ref(&login.main));
        let answers: Vec<_> =
            methods.iter().filter(|method| gets_secret(method, plugin)).map(|method| self.is_met_by(method)).collect();
        if !uses(methods, plugin) || answers.contains(&Some(false)) {
            return Some(false);
        }
        (!answers.contains(&None)).then_some(true)
    }

    /// What follows the name of a plugin in a statement: a keyword, and then the password or its hash.
    fn credential(&self, Facts { server, plugins, .. }: &Facts, plugin: &str) -> (&'static str, Option<String>) {
        // MariaDB logs a statement as it is, so it gets a hash, unless a plugin has to judge the password itself.
        let may_hash = server.is_mariadb && !plugins.iter().any(|[_, kind]| kind == "PASSWORD VALIDATION");
        let hash = match &self.password {
            Some(password) => password::hash(plugin, password).filter(|_| may_hash),
            None => self.password_hash.as_deref().map(str::to_owned),
        };
        match (hash, &self.password) {
            (Some(hash), _) => (" AS", Some(literal(&hash))),
            (None, Some(password)) if server.is_mariadb => (" AS", Some(format!("PASSWORD({})", literal(password)))),
            (None, Some(password)) => (" BY", Some(literal(password))),
            // Without `BY`, MySQL marks the password as expired.
            (None, None) if !server.is_mariadb && takes_password(plugin) => (" BY ''", None),
            (None, None) => ("", None),
        }
    }

    /// All methods of an account that has several, as `ALTER USER` takes them. `SET PASSWORD` does not reach each one.
    /// If the account lacks `plugin`, that takes the place of the methods that have a password.
    fn method_list(&self, facts: &Facts, methods: &[Method], plugin: &str) -> Result<String> {
        let with_secret = |plugin: &str| {
            let (keyword, secret) = self.credential(facts, plugin);
            format!("{}{keyword} {}", literal(plugin), secret.unwrap_or_default())
        };
        let (has_plugin, mut list) = (uses(methods, plugin), Vec::new());
        for method in methods {
            let name = &*method.plugin;
            list.push(match (gets_secret(method, plugin), has_plugin) {
                (false, _) if method.stored.is_empty() => literal(name),
                (false, _) => format!("{} AS {}", literal(name), literal(&String::from_utf8_lossy(&method.stored))),
                (true, true) if name != plugin && self.password.is_none() => fail!(
                    "the account also has a password for {name}, which a hash for {plugin} cannot set\n\
                     hint: `password` sets both"
                ),
                (true, true) => with_secret(name),
                (true, false) => continue,
            });
        }
        list.extend((!has_plugin).then(|| with_secret(plugin)));
        Ok(list.join(" OR "))
    }

    fn statement(&self, facts: &Facts, account: &Account, plugin: &str) -> Result<Statement> {
        let Facts { client, server, login, .. } = facts;
        if let Some(methods) = self.several_methods(facts) {
            let list = self.method_list(facts, methods, plugin)?;
            return Ok(client.statement(format!("ALTER USER {} IDENTIFIED WITH", account.sql())).ending_in(Some(list)));
        }
        let (keyword, secret) = self.credential(facts, plugin);
        let (account, plugin_name) = (account.sql(), literal(plugin));
        let sql = match login {
            None => format!("CREATE USER {account} IDENTIFIED WITH {plugin_name}{keyword}"),
            // Unlike `ALTER USER`, this needs no privilege if the account is the one that is connected.
            Some(login)
                if server.is_mariadb && login.main.plugin == plugin && takes_password(plugin) && secret.is_some() =>
            {
                format!("SET PASSWORD FOR {account} =")
            }
            Some(_) => format!("ALTER USER {account} IDENTIFIED WITH {plugin_name}{keyword}"),
        };
        Ok(client.statement(sql).ending_in(secret))
    }
}

impl State for Present {
    type Facts = Facts;
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;

    fn validate(&self, _: &[String]) -> Result<()> {
        match (self.has_secret(), self.unix_socket) {
            (true, true) => fail!("`unix_socket` cannot be combined with `password` or `password_hash`"),
            (false, true) if !self.host.eq_ignore_ascii_case("localhost") => {
                fail!("`unix_socket` needs the `host` localhost")
            }
            (false, false) if !self.allow_passwordless => {
                fail!("the account needs `password`, `password_hash`, `unix_socket` or `allow_passwordless`")
            }
            _ => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let (client, server) = connect(host, &self.connection, &self.name, self.password.as_ref())?;
        let login = Login::read(host, &client, server, &Account::new(&self.name, &self.host)?)?;
        let query = "SELECT PLUGIN_NAME, PLUGIN_TYPE FROM information_schema.PLUGINS WHERE PLUGIN_STATUS = 'ACTIVE'";
        Ok(Facts { plugins: client.table(host, query)?, client, server, login })
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let (account, plugin) = (Account::new(&self.name, &self.host)?, self.plugin(&facts));
        let (participle, change) = if facts.login.is_some() { ("updated", "Updated") } else { ("created", "Present") };
        let plan = Plan::new(format_args!("User {account}"), participle);
        let is_met = self.is_met(&facts, plugin);
        if is_met == Some(true) {
            return Ok(plan);
        }
        if !facts.has_plugin(plugin) {
            return Err(Error::lacking(Lack::Other, format!("the server has no active plugin {plugin}")));
        }
        Ok(plan
            .with(self.statement(&facts, &account, plugin)?, map! {&self.name => change})
            .acting_every_time(is_met.is_none()))
    }
}

arguments! {
    /// Removes an account, with its grants.
    struct Absent {
        /// The user. Empty text is the anonymous user.
        name: String,
        /// The account's host.
        host: Text = "localhost",
        connection: Connection,
    }
}

pub(super) fn exists(host: &Host, client: &Client, account: &Account) -> Result<bool> {
    Ok(!client.column(host, &format!("SELECT 1 {}", account.row()))?.is_empty())
}

impl State for Absent {
    type Facts = Option<Client>;
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Client>> {
        let client = self.connection.open(host)?;
        Ok(exists(host, &client, &Account::new(&self.name, &self.host)?)?.then_some(client))
    }

    fn plan(&self, client: Option<Client>) -> Result<Plan> {
        let account = Account::new(&self.name, &self.host)?;
        let Some(client) = client else { return Ok(Plan::nothing(format!("User {account} is not present"))) };
        let removal = client.statement(format!("DROP USER {}", account.sql()));
        Ok(Plan::new(format_args!("User {account}"), "removed").with(removal, map! {&self.name => "Absent"}))
    }
}
