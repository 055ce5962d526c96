//! The `mysql` functions.
//!
//! They are declared as acting although most only read. Grains can name their server, so a minion's pillar must not be
//! able to call them on the master.

use brine_api::arguments::Fields;
use brine_api::function::{Function, acts};
use brine_api::{Call, Context, ReadHandle, Result};
use brine_proto::{Value, map};

use super::client::{Client, Connection};
use super::database::Database;
use super::grants::Grant;
use super::login::{Login, socket_plugin};
use super::quoting::{Account, identifier};
use super::results::Sql;
use super::user;
use crate::sql::Text;

macro_rules! connecting {
    ($own:literal) => {
        concat!(
            $own,
            "connection_host=None, connection_port=None, connection_unix_socket=None, connection_user=None, ",
            "connection_pass=None, connection_db=None, connection_default_file=None, connection_charset=None"
        )
    };
}

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "mysql.query",
        connecting!("database, query, "),
        "Runs SQL. Returns its `columns`, its `results` as lists of text, and `rows returned`, or else `rows affected`.",
        |context, call| {
            let mut client = open(context, call)?;
            client.database = call.parsed("database")?;
            let answer = Sql::Query(call.parsed::<Text>("query")?.to_string()).run(&context.host, &client)?;
            Ok(answer.to_map(|row| row.iter().map(|(_, value)| value.clone()).collect()).into())
        },
    ),
    acts("mysql.version", connecting!(""), "The server's version.", |context, call| {
        Ok(open(context, call)?.column(&context.host, "SELECT VERSION()")?.pop().into())
    }),
    acts("mysql.db_list", connecting!(""), "The names of the databases.", |context, call| {
        Ok(open(context, call)?.column(&context.host, "SHOW DATABASES")?.into())
    }),
    acts("mysql.db_exists", connecting!("name, "), "Whether a database exists.", |context, call| {
        Ok(database(context, call)?.is_some().into())
    }),
    acts(
        "mysql.db_get",
        connecting!("name, "),
        "A database's `character_set` and `collate`, or an empty mapping.",
        |context, call| {
            let details =
                |Database { character_set, collate }| map! {"character_set" => character_set, "collate" => collate};
            Ok(database(context, call)?.map(details).unwrap_or_default().into())
        },
    ),
    acts("mysql.db_tables", connecting!("name, "), "The names of a database's tables, or `False`.", |context, call| {
        if database(context, call)?.is_none() {
            return Ok(false.into());
        }
        Ok(open(context, call)?
            .column(&context.host, &format!("SHOW TABLES IN {}", identifier(&call.text("name")?)))?
            .into())
    }),
    acts("mysql.user_list", connecting!(""), "The `User` and the `Host` of each account.", |context, call| {
        let accounts = open(context, call)?.table(&context.host, "SELECT User, Host FROM mysql.user")?;
        Ok(accounts.into_iter().map(|[user, host]| map! {"User" => user, "Host" => host}).collect())
    }),
    acts(
        "mysql.user_exists",
        connecting!(
            "user, host='localhost', password=None, password_hash=None, passwordless=False, unix_socket=False, password_column=None, "
        ),
        "Whether an account exists, and logs in as the arguments say.",
        user_exists,
    ),
    acts(
        "mysql.user_grants",
        connecting!("user, host='localhost', "),
        "An account's `GRANT` statements without its password's hash, or `False`.",
        user_grants,
    ),
    acts(
        "mysql.grant_exists",
        connecting!("grant, database, user, host='localhost', grant_option=False, escape=True, "),
        "Whether an account has a grant, written as for `mysql_grants.present`.",
        |context, call| {
            Ok(Grant::from_named(call.function, &call.named)?.look(&ReadHandle::new(context))?.is_granted().into())
        },
    ),
];

fn open(context: &Context, call: &Call) -> Result<Client> {
    Connection::from_named(call.function, &call.named)?.open(&ReadHandle::new(context))
}

fn database(context: &Context, call: &Call) -> Result<Option<Database>> {
    Database::find(&context.host, &open(context, call)?, &call.parsed::<Text>("name")?)
}

fn account(call: &Call) -> Result<Account> {
    Account::new(&call.text("user")?, call.parsed::<Option<Text>>("host")?.as_deref().unwrap_or("localhost"))
}

fn user_exists(context: &Context, call: &Call) -> Result<Value> {
    let (host, account, password) =
        (ReadHandle::new(context), account(call)?, call.parsed::<Option<Text>>("password")?);
    let connection = Connection::from_named(call.function, &call.named)?;
    let (client, server) = user::connect(&host, &connection, &account.user, password.as_ref())?;
    let Some(login) = Login::read(&host, &client, server, &account)? else { return Ok(false.into()) };
    let answer = match (call.parsed("passwordless")?, password, call.parsed::<Option<Text>>("password_hash")?) {
        (true, ..) if call.parsed("unix_socket")? => {
            login.methods.iter().any(|method| method.plugin == socket_plugin(server))
        }
        (true, ..) => login.main.has_no_password(),
        (false, Some(password), _) => login.methods.iter().any(|method| method.has_password(&password) == Some(true)),
        (false, None, hash) => hash.is_none_or(|hash| login.methods.iter().any(|method| method.has_hash(&hash))),
    };
    Ok(answer.into())
}

fn user_grants(context: &Context, call: &Call) -> Result<Value> {
    let (client, account) = (open(context, call)?, account(call)?);
    if !user::exists(&context.host, &client, &account)? {
        return Ok(false.into());
    }
    let without_login = |line: String| match line.split_once(" IDENTIFIED ") {
        Some((grant, rest)) if rest.contains(" WITH GRANT OPTION") => format!("{grant} WITH GRANT OPTION"),
        Some((grant, _)) => grant.to_owned(),
        None => line,
    };
    Ok(client
        .column(&context.host, &format!("SHOW GRANTS FOR {}", account.sql()))?
        .into_iter()
        .map(without_login)
        .collect())
}
