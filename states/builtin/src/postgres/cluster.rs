//! The clusters that Debian's `postgresql-common` keeps.

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::path::not_found;
use brine_host::program::Tool;
use brine_proto::map;

use super::resources;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("postgres_cluster.present", "name: reports, version: 15, port: 5433, locale: C.UTF-8"),
    &Declared::<Absent>::new("postgres_cluster.absent", "name: main, version: 15"),
];

pub(super) struct Cluster {
    /// Such as `15/main`.
    pub id: String,
    pub port: u32,
    pub status: String,
    pub user: String,
    pub datadir: String,
    pub log: String,
}

impl Cluster {
    pub(super) fn all(host: &ReadHandle) -> Result<Vec<Self>> {
        let listing = host.query(host.tool("pg_lsclusters")?.with(["--no-header"]))?;
        let parse = |line| {
            Self::parse(line).ok_or_else(|| Error::new(format!("cannot read this line of pg_lsclusters: {line}")))
        };
        listing.lines().map(parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let mut rest = line.trim();
        let mut word = || {
            let (word, after) = rest.split_once(' ')?;
            rest = after.trim_start();
            Some(word.to_owned())
        };
        let (version, name, port, status, user) = (word()?, word()?, word()?.parse().ok()?, word()?, word()?);
        // The data folder may hold spaces.
        let (datadir, log) = rest.rsplit_once(' ').unwrap_or((rest, ""));
        Some(Self {
            id: format!("{version}/{name}"),
            port,
            status,
            user,
            datadir: datadir.trim_end().into(),
            log: log.into(),
        })
    }
}

arguments! {
    struct Id {
        /// The cluster's name.
        name: Word,
        /// PostgreSQL's major version.
        version: Word,
    }
}

impl Id {
    fn text(&self) -> String {
        format!("{}/{}", self.version, self.name)
    }

    fn find(&self, host: &ReadHandle) -> Result<Option<Cluster>> {
        if !self.version.chars().all(|c| c.is_ascii_digit() || c == '.') {
            fail!("`version` must be a major version such as 15, not {}", self.version);
        }
        if self.name.starts_with('.') || !self.name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            fail!("{:?} cannot be the name of a cluster", &*self.name);
        }
        Ok(Cluster::all(host)?.into_iter().find(|cluster| cluster.id == self.text()))
    }
}

arguments! {
    /// Makes a cluster with Debian's `pg_createcluster`, and does not start it. It fails if an existing cluster has another
    /// port or data folder. The other arguments apply only to a new cluster.
    struct Present {
        id: Id,
        /// Its port. Absent: the next free one.
        port: Option<u32>,
        /// The encoding of its template databases. Absent: that of the locale.
        encoding: Option<Word>,
        /// Its locale. Absent: the minion's.
        locale: Option<Word>,
        /// Its data folder.
        datadir: Option<AbsolutePath>,
        /// Let the group of its files read them.
        allow_group_access: bool,
        /// Keep a checksum of each data page.
        data_checksums: bool,
        /// The size of a segment of the write-ahead log, in megabytes.
        wal_segsize: Option<u32>,
    }
}

impl State for Present {
    type Facts = (Tool, Option<Cluster>);

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let found = self.id.find(host)?;
        let initdb = Path::new("/usr/lib/postgresql").join(&*self.id.version).join("bin/initdb");
        if found.is_none() && !host.exists(&initdb) {
            return Err(not_found(&initdb));
        }
        Ok((host.tool("pg_createcluster")?, found))
    }

    fn plan(&self, (tool, found): Self::Facts) -> Result<Plan> {
        let (id, plan) = (self.id.text(), Plan::new(format_args!("Cluster {}", self.id.text()), "created"));
        if let Some(found) = found {
            if self.port.is_some_and(|port| port != found.port) {
                fail!("the cluster {id} exists with the port {}, which this state does not change", found.port);
            }
            if self.datadir.as_deref().is_some_and(|datadir| datadir != Path::new(&found.datadir)) {
                fail!(
                    "the cluster {id} exists with the data folder {}, which this state does not change",
                    found.datadir
                );
            }
            return Ok(plan);
        }
        let mut command = tool
            .with::<&str>([])
            .option("--port", self.port)
            .option("--locale", self.locale.as_ref())
            .option("--encoding", self.encoding.as_ref())
            .option("--datadir", self.datadir.as_ref())
            .args([&*self.id.version, &*self.id.name, "--"])
            .arg_if(self.allow_group_access, "--allow-group-access")
            .arg_if(self.data_checksums, "--data-checksums")
            .option("--wal-segsize", self.wal_segsize);
        // Tools run in the C locale, which would give the cluster the encoding SQL_ASCII.
        command.env.retain(|(name, _)| name != "LC_ALL");
        Ok(plan.with(command, map! {id => "Present"}))
    }
}

arguments! {
    /// Stops a cluster, and removes it with all its data, with Debian's `pg_dropcluster`.
    struct Absent {
        id: Id,
    }
}

impl State for Absent {
    type Facts = Option<Tool>;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        self.id.find(host)?.map(|_| host.tool("pg_dropcluster")).transpose()
    }

    fn plan(&self, tool: Self::Facts) -> Result<Plan> {
        let (Id { name, version }, subject) = (&self.id, format!("Cluster {}", self.id.text()));
        let Some(tool) = tool else { return Ok(Plan::nothing(format!("{subject} is not present"))) };
        Ok(Plan::new(subject, "removed").with(tool.with(["--stop", version, name]), map! {&**name => "Absent"}))
    }
}
