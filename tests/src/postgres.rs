//! PostgreSQL for tests: a schema on the server that all share, or a server of one test's own.

use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Background, Reply, Scratch};

/// The URL of a database on a throwaway server. With it, every test that has a store has it there.
pub(crate) const SHARED_SERVER: &str = "BRINE_TEST_POSTGRES";
const PORT: u16 = 15432;
const NOBODY: u32 = 65534;

/// The URL of a new, empty schema, if the tests are to run on PostgreSQL.
pub fn shared_store() -> Option<String> {
    let (server, schema) = (std::env::var(SHARED_SERVER).ok()?, format!("test_{}", fastrand::u64(..)));
    sql(&server, &format!("CREATE SCHEMA {schema}"));
    Some(format!("{server}?options=-csearch_path%3D{schema}"))
}

/// The rows, with `|` between columns.
#[track_caller]
pub fn sql(url: &str, statement: &str) -> String {
    let mut psql = Command::new(program("psql"));
    psql.args(["--no-psqlrc", "-qAt", "-v", "ON_ERROR_STOP=1", "-c", statement, url]);
    String::from_utf8_lossy(&Background::start(psql).finish().exits(0).stdout).trim_end().to_owned()
}

/// Every row of a store, with the text in its blobs legible.
pub fn contents(url: &str) -> String {
    let each =
        "SELECT format('SELECT t::text FROM %I t', tablename) FROM pg_tables WHERE schemaname = current_schema()";
    sql(url, &format!("SET bytea_output = escape; {}", sql(url, each).replace('\n', " UNION ALL ")))
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

/// A server on a loopback address. Its superuser `brine` needs no password.
pub struct Server {
    scratch: Scratch,
    address: IpAddr,
}

impl Server {
    /// It is not started yet.
    pub fn new(address: IpAddr) -> Self {
        let server = Self { scratch: Scratch::new(), address };
        Self::give(server.folder());
        server.run("initdb", &["--no-sync", "--auth=trust", "--username=brine", "--locale=C", "--encoding=UTF8"]);
        let settings = format!("listen_addresses = '{address}'\nport = {PORT}\nunix_socket_directories = '@ROOT@'\n");
        server.write("postgresql.auto.conf", &format!("{settings}shared_buffers = 16MB\n"));
        server.write("pg_hba.conf", "local all all trust\nhost all all 127.0.0.0/8 trust\n");
        server
    }

    /// PostgreSQL does not run as root.
    fn give(path: &Path) {
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// Where its local socket is.
    pub fn folder(&self) -> &Path {
        self.scratch.root()
    }

    /// Writes a private file into its data folder.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.scratch.write(&format!("data/{name}"), text).path(&format!("data/{name}"));
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        Self::give(&path);
    }

    /// One of PostgreSQL's programs, which must succeed.
    #[track_caller]
    pub fn run(&self, name: &str, arguments: &[&str]) -> Reply {
        let mut command = self.scratch.own(Command::new(program(name)));
        command.args(arguments).env("PGDATA", self.scratch.path("data"));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let reply = Background::start(command).finish();
        assert_eq!(reply.code, Some(0), "{name}: {}\n{}", reply.stderr, self.scratch.read("log"));
        reply
    }

    pub fn start(&self) {
        self.run("pg_ctl", &["start", "--wait", "--log=log"]);
    }

    /// As in a crash: the next start recovers from the write-ahead log.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--wait", "--mode=immediate"]);
    }

    pub fn url(&self) -> String {
        format!("postgres://brine@{}:{PORT}/postgres", self.address)
    }

    /// Through the local socket in `folder`.
    pub fn socket_url(folder: &Path) -> String {
        format!("postgres://brine@/postgres?host={}&port={PORT}", folder.display())
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        sql(&Self::socket_url(self.folder()), statement)
    }
}

/// Its shared memory would outlive a kill.
impl Drop for Server {
    fn drop(&mut self) {
        if let Some(pid) = self.scratch.read("data/postmaster.pid").lines().next().and_then(|pid| pid.parse().ok()) {
            crate::signal(pid, "QUIT");
            crate::wait_until("PostgreSQL to stop", || !self.scratch.exists("data/postmaster.pid"));
        }
    }
}
