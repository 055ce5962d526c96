//! The `postgres` functions.
//!
//! Those that connect are declared as acting although most only read. Grains can name their server and their program,
//! so a minion's pillar must not be able to call them on the master.

use brine_api::arguments::Fields;
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, Error, ReadHandle, Result, arguments};
use brine_proto::{Map, Value, map};

use super::client::{Client, Connection, DATABASES, Login, ROLES, SCHEMAS, TABLESPACES};
use super::cluster::Cluster;
use super::quoting::{Name, literal};
use crate::sql::Text;

macro_rules! connecting {
    ($before:literal, $after:literal) => {
        concat!($before, "user=None, host=None, port=None, maintenance_db=None, password=None, runas=None", $after)
    };
}

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "postgres.psql_query",
        connecting!("query, ", ", write=False"),
        "The rows of a query, each a mapping of text. `write` makes the transaction writable where the default is read-only.",
        psql_query,
    ),
    acts("postgres.version", connecting!("", ""), "The server's version.", |context, call| {
        Ok(open(context, call)?.run(&context.host, "SHOW server_version;")?.trim().into())
    }),
    acts("postgres.db_exists", connecting!("name, ", ""), "Whether a database exists.", |context, call| {
        Ok(open(context, call)?.has(&context.host, DATABASES, &call.parsed::<Name>("name")?)?.into())
    }),
    acts("postgres.db_list", connecting!("", ""), "The databases, by name.", |context, call| {
        by_name(context, &open(context, call)?, DATABASE_LIST)
    }),
    acts("postgres.user_exists", connecting!("name, ", ""), "Whether a role exists.", |context, call| {
        Ok(open(context, call)?.has(&context.host, ROLES, &call.parsed::<Name>("name")?)?.into())
    }),
    acts(
        "postgres.user_list",
        connecting!("", ", return_password=False"),
        "The roles, by name. `return_password` adds the hashes of their passwords.",
        user_list,
    ),
    acts(
        "postgres.role_get",
        connecting!("name, ", ", return_password=False"),
        "One role as `postgres.user_list` has it, or `None`.",
        |context, call| Ok(user_list(context, call)?.get(&call.parsed::<Name>("name")?).cloned().into()),
    ),
    acts("postgres.tablespace_exists", connecting!("name, ", ""), "Whether a tablespace exists.", |context, call| {
        Ok(open(context, call)?.has(&context.host, TABLESPACES, &call.parsed::<Name>("name")?)?.into())
    }),
    acts("postgres.tablespace_list", connecting!("", ""), "The tablespaces, by name.", |context, call| {
        by_name(context, &open(context, call)?, TABLESPACE_LIST)
    }),
    acts(
        "postgres.is_installed_extension",
        connecting!("name, ", ""),
        "Whether the database `maintenance_db` has an extension.",
        |context, call| {
            Ok(open(context, call)?
                .has(&context.host, ("pg_extension", "extname"), &call.parsed::<Name>("name")?)?
                .into())
        },
    ),
    acts(
        "postgres.schema_exists",
        "dbname, name, user=None, db_user=None, db_password=None, db_host=None, db_port=None",
        "Whether a database has a schema.",
        |context, call| {
            let client = open_dbname(context, call)?;
            Ok(client
                .or_no_database(&context.host, client.has(&context.host, SCHEMAS, &call.parsed::<Name>("name")?))?
                .into())
        },
    ),
    acts(
        "postgres.schema_list",
        "dbname, user=None, db_user=None, db_password=None, db_host=None, db_port=None",
        "The schemas of a database, by name.",
        |context, call| by_name(context, &open_dbname(context, call)?, SCHEMA_LIST),
    ),
    reads(
        "postgres.cluster_exists",
        "version, name='main'",
        "Whether one of Debian's clusters exists.",
        |context, call| {
            let id = format!("{}/{}", call.text("version")?, call.optional_text("name")?.as_deref().unwrap_or("main"));
            Ok(Cluster::all(&ReadHandle::new(context))?.iter().any(|cluster| cluster.id == id).into())
        },
    ),
    reads(
        "postgres.cluster_list",
        "verbose=False",
        "Debian's clusters, or with `verbose` their details.",
        cluster_list,
    ),
];

const DATABASE_LIST: &str = r#"
    SELECT datname AS name, pg_get_userbyid(datdba) AS "Owner", pg_encoding_to_char(encoding) AS "Encoding",
        datcollate AS "Collate", datctype AS "Ctype", concat(datacl) AS "Access privileges", spcname AS "Tablespace"
    FROM pg_database JOIN pg_tablespace t ON t.oid = dattablespace"#;

const TABLESPACE_LIST: &str = r#"
    SELECT spcname AS name, pg_get_userbyid(spcowner) AS "Owner", concat(spcacl) AS "ACL", concat(spcoptions) AS "Opts",
        pg_tablespace_location(oid) AS "Location"
    FROM pg_tablespace"#;

const SCHEMA_LIST: &str =
    "SELECT nspname AS name, pg_get_userbyid(nspowner) AS owner, concat(nspacl) AS acl FROM pg_namespace";

const ROLE_COLUMNS: &str = r#"
    rolname AS name, rolsuper AS superuser, rolinherit AS "inherits privileges", rolcreaterole AS "can create roles",
    rolcreatedb AS "can create databases", NULL AS "can update system catalogs", rolcanlogin AS "can login",
    rolreplication AS replication, rolconnlimit AS connections,
    to_char(rolvaliduntil, 'YYYY-MM-DD HH24:MI:SS') AS "expiry time", concat(rolconfig) AS "defaults variables",
    ARRAY(SELECT DISTINCT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = r.oid) AS groups"#;

arguments! {
    /// The functions' names for what the states call by others.
    struct Target {
        user: Option<Text>,
        host: Option<Text>,
        port: Option<u32>,
        maintenance_db: Option<Name>,
        password: Option<Text>,
        runas: Option<Text>,
    }
}

fn open(context: &Context, call: &Call) -> Result<Client> {
    let Target { user, host, port, maintenance_db, password, runas } = Target::from_named(call.function, &call.named)?;
    let login = Login { user: runas, db_user: user, db_password: password, db_host: host, db_port: port };
    Connection { maintenance_db, login }.open(&ReadHandle::new(context))
}

fn open_dbname(context: &Context, call: &Call) -> Result<Client> {
    Login::from_named(call.function, &call.named)?
        .open(&ReadHandle::new(context), Some(&call.parsed::<Name>("dbname")?))
}

/// The rows of a query, by their column `name`.
fn by_name(context: &Context, client: &Client, query: &str) -> Result<Value> {
    let rows = client.rows::<Map>(&context.host, query)?;
    Ok(rows.into_iter().filter_map(|mut row| Some((row.remove("name")?, row))).collect::<Map>().into())
}

fn user_list(context: &Context, call: &Call) -> Result<Value> {
    let hash = ", (SELECT concat(rolpassword) FROM pg_authid a WHERE a.oid = r.oid) AS password";
    let hash = if call.flag("return_password", false) { hash } else { "" };
    by_name(context, &open(context, call)?, &format!("SELECT {ROLE_COLUMNS}{hash} FROM pg_roles r"))
}

fn psql_query(context: &Context, call: &Call) -> Result<Value> {
    // Without a mark for it, a row that is only a null would be an empty line, which CSV does not count.
    const NULL: &str = "\u{1}null\u{1}";
    let query: Text = call.parsed("query")?;
    let copy = format!("COPY ({}\n) TO STDOUT (FORMAT csv, HEADER, NULL '{NULL}')", query.trim().trim_end_matches(';'));
    let mode = if call.flag("write", false) { " READ WRITE" } else { "" };
    // `\gexec` sends the text as it is, so that psql finds no commands or variables in it.
    let answer =
        open(context, call)?.run(&context.host, &format!("BEGIN{mode}; SELECT {} \\gexec\nCOMMIT;", literal(&copy)))?;
    let unreadable = |cause: csv::Error| Error::new(format!("cannot read the answer of psql: {cause}"));
    let mut reader = csv::Reader::from_reader(answer.as_bytes());
    let columns = reader.headers().map_err(unreadable)?.clone();
    let row = |record: csv::StringRecord| {
        columns.iter().zip(record.iter().map(|field| if field == NULL { "" } else { field })).collect::<Map>()
    };
    reader.records().map(|record| record.map(row).map_err(unreadable)).collect()
}

fn cluster_list(context: &Context, call: &Call) -> Result<Value> {
    let clusters = Cluster::all(&ReadHandle::new(context))?.into_iter();
    if !call.flag("verbose", false) {
        return Ok(clusters.map(|cluster| cluster.id).collect());
    }
    let details = |Cluster { id, port, status, user, datadir, log }| {
        (id, map! {"port" => port, "status" => status, "user" => user, "datadir" => datadir, "log" => log})
    };
    Ok(clusters.map(details).collect::<Map>().into())
}
