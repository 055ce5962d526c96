//! The `store` setting: a PostgreSQL URL, as libpq reads it.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::tls::{Check, Tls};

const DEFAULT_PORT: u16 = 5432;
/// After this long the next host in a list is tried as well, which is before a heartbeat gives up.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// After this long without an acknowledgement, a connection that a firewall has forgotten is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

/// `Display` leaves the password out.
#[derive(Clone)]
pub struct Address {
    config: Config,
    tls: Tls,
    /// The host that last took a connection, which is tried first.
    chosen: Arc<AtomicUsize>,
}

impl Address {
    /// The paths that let a process of the master's user in without a password: local sockets and the client's key.
    pub fn private_paths(&self) -> Vec<std::path::PathBuf> {
        let sockets = self.config.get_hosts().iter().filter_map(|host| match host {
            Host::Unix(folder) => {
                Some(folder.join(format!(".s.PGSQL.{}", self.config.get_ports().first().unwrap_or(&5432))))
            }
            Host::Tcp(_) => None,
        });
        sockets.chain(self.tls.key.clone()).collect()
    }

    /// Relative paths are taken from `folder`. No error quotes the URL.
    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(
                "write it like postgres://brine:PASSWORD@db.example.com/brine, or leave it out for SQLite".to_owned()
            );
        }
        let query_at = url.find('@').map_or(0, |at| at + 1);
        let (base, query) =
            url[query_at..].find('?').map_or((url, ""), |at| (&url[..query_at + at], &url[query_at + at + 1..]));
        // Read any other way, a part of the password would be taken for the host, and shown.
        let host = base[query_at..].split('/').next().filter(|_| query_at > 0).unwrap_or_default();
        if base[query_at..].contains('@') || url[..query_at].matches('/').count() > 2 || host.contains(['&', '=']) {
            return Err("write an `@` in a name or a password as %40, and a `/` as %2F".to_owned());
        }
        let (mut tls, mut mode, mut others) = (Tls::default(), None, Vec::new());
        let mut trusts_system = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            match name {
                "sslmode" => mode = Some(value.into_owned()),
                "sslrootcert" => {
                    trusts_system = value == "system";
                    tls.roots = (!trusts_system).then(|| folder.join(&*value));
                }
                "sslcert" => tls.certificate = Some(folder.join(&*value)),
                "sslkey" => tls.key = Some(folder.join(&*value)),
                _ => others.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|error| {
            std::error::Error::source(&error).map_or_else(|| "it is not a URL".to_owned(), ToString::to_string)
        })?;
        if config.get_hosts().is_empty() {
            return Err("it names no host; for the local socket, add ?host=/var/run/postgresql".to_owned());
        }
        let is_local =
            config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let is_plain = is_local && !trusts_system && tls.roots.is_none() && tls.certificate.is_none();
        let ssl_mode;
        (ssl_mode, tls.check) = match mode.as_deref().unwrap_or(if is_plain { "prefer" } else { "verify-full" }) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" if tls.roots.is_none() => (SslMode::Require, Check::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => return Err("`sslmode` is one of disable, prefer, require, verify-ca and verify-full".to_owned()),
        };
        // Anyone can get a certificate from one of the system's authorities, so only its name proves anything.
        if trusts_system && tls.check != Check::IssuerAndName {
            return Err("`sslrootcert=system` needs `sslmode=verify-full`".to_owned());
        }
        config.ssl_mode(ssl_mode);
        let hosts = config.get_hosts().len();
        if ![0, 1, hosts].contains(&config.get_ports().len()) || ![0, hosts].contains(&config.get_hostaddrs().len()) {
            return Err("its ports or `hostaddr` are not one for each host".to_owned());
        }
        tls.connector()?;
        Ok(Self { config, tls, chosen: Arc::default() })
    }

    /// Certificates are read afresh, so a renewed one needs no restart.
    pub(super) fn connector(&self) -> Result<MakeTlsConnector, String> {
        self.tls.connector()
    }

    /// Each host's number and settings, in the order to try them.
    pub(super) fn hosts(&self) -> impl Iterator<Item = (usize, Config)> {
        let (first, count) = (self.chosen.load(Ordering::Relaxed), self.config.get_hosts().len());
        (first..count).chain(0..first).map(|number| (number, only_host(&self.config, number)))
    }

    pub(super) fn choose(&self, host: usize) {
        self.chosen.store(host, Ordering::Relaxed);
    }
}

/// The library's own walk of the list never gets past a server that takes a connection and then says nothing.
fn only_host(all: &Config, number: usize) -> Config {
    let mut one = Config::new();
    match &all.get_hosts()[number] {
        Host::Tcp(name) => one.host(name),
        Host::Unix(folder) => one.host_path(folder),
    };
    one.port(*all.get_ports().get(number).or(all.get_ports().first()).unwrap_or(&DEFAULT_PORT));
    all.get_hostaddrs().get(number).map(|&address| one.hostaddr(address));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
    one.channel_binding(all.get_channel_binding()).target_session_attrs(TargetSessionAttrs::ReadWrite);
    one.connect_timeout(all.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT)).keepalives(all.get_keepalives());
    one.tcp_user_timeout(SILENCE_TIMEOUT).keepalives_idle(SILENCE_TIMEOUT / 3).keepalives_interval(SILENCE_TIMEOUT / 3);
    one
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports().iter().chain([&DEFAULT_PORT]).cycle();
        let hosts = self.config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => folder.display().to_string(),
        });
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "postgres://{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::ChannelBinding;

    use super::*;

    fn parse(url: &str) -> Result<Address, String> {
        Address::parse(url, Path::new("/nowhere"))
    }

    #[test]
    fn a_password_is_read_whole_and_never_shown() {
        let address = parse(" postgres://me:p?ss%40word@localhost,127.0.0.2:6432/brine?sslmode=disable\n").unwrap();
        assert_eq!(address.config.get_password(), Some(&b"p?ss@word"[..]));
        assert_eq!(address.to_string(), "postgres://localhost:5432,127.0.0.2:6432/brine");
        for url in [
            "mysql://me:hunter2@db/x",
            "postgres://me:a@hunter2@db/x",
            "postgres://me:hunter2@db:port/x",
            "postgres://db/x?user=me@db&password=hunter2",
            "postgres://db?user=me@db&password=hunter2",
            "postgres://db/x?password=a@hunter2",
        ] {
            assert!(!parse(url).err().unwrap().contains("hunter2"), "{url}");
        }
    }

    #[test]
    fn each_host_gets_all_the_settings_and_the_last_good_one_comes_first() {
        let settings = "/db?options=-cx%3D1&channel_binding=require&connect_timeout=9&sslmode=require";
        let hosts = |address: &Address| address.hosts().map(|(_, config)| config).collect::<Vec<_>>();
        let both = parse(&format!("postgres://me:pw@a:1,b:2{settings}")).unwrap();
        both.choose(1);
        let apart = ["b:2", "a:1"].map(|host| hosts(&parse(&format!("postgres://me:pw@{host}{settings}")).unwrap()));
        assert_eq!(hosts(&both), apart.concat());
        let first = &hosts(&both)[0];
        assert_eq!((first.get_password(), first.get_options()), (Some(&b"pw"[..]), Some("-cx=1")));
        assert_eq!((first.get_ssl_mode(), first.get_channel_binding()), (SslMode::Require, ChannelBinding::Require));
        assert!(parse("postgres://a,b/db?hostaddr=192.0.2.1").err().unwrap().contains("for each host"));
    }

    #[test]
    fn a_server_on_another_host_must_prove_its_name_unless_told_otherwise() {
        let check = |url| parse(url).map(|address| (address.config.get_ssl_mode(), address.tls.check)).unwrap();
        assert_eq!(check("postgres://db.example.com/x"), (SslMode::Require, Check::IssuerAndName));
        assert_eq!(check("postgres://localhost/x?hostaddr=192.0.2.1"), (SslMode::Require, Check::IssuerAndName));
        assert_eq!(check("postgres://db.example.com/x?sslmode=require"), (SslMode::Require, Check::Nothing));
        assert_eq!(check("postgres:///x?host=/var/run/postgresql"), (SslMode::Prefer, Check::Nothing));
        assert!(parse("postgres://db/x?sslrootcert=ca.pem").err().unwrap().contains("/nowhere/ca.pem"));
    }

    #[test]
    fn the_systems_authorities_go_only_with_a_check_of_the_name() {
        let local = parse("postgres://localhost/x?sslrootcert=system").unwrap();
        assert_eq!((local.config.get_ssl_mode(), local.tls.check), (SslMode::Require, Check::IssuerAndName));
        for mode in ["disable", "allow", "prefer", "require", "verify-ca"] {
            let refusal = parse(&format!("postgres://db/x?sslmode={mode}&sslrootcert=system")).err().unwrap();
            assert!(refusal.contains("needs `sslmode=verify-full`"), "{mode}");
        }
    }
}
