//! A git repository, and how it is reached.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::duration;

use crate::Concealed;
use crate::git::UPDATE_INTERVAL;
use crate::options::Options;

/// `pubkey` is accepted and not needed, since OpenSSH derives it.
pub(crate) const ACCESS_OPTIONS: &str = "user password insecure_auth ssl_verify privkey pubkey passphrase known_hosts";
const REFSPECS: [&str; 2] = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Remote {
    /// It has no credentials, and so may be shown.
    pub url: String,
    pub names: Vec<String>,
    pub access: Access,
    pub refspecs: Vec<String>,
    pub update_interval: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The user and the password for HTTPS. A token may stand as either.
    pub login: Option<[Concealed; 2]>,
    pub skips_tls_check: bool,
    pub privkey: Option<PathBuf>,
    pub passphrase: Option<Concealed>,
    /// With this, a host that the file does not list is refused.
    pub known_hosts: Option<PathBuf>,
}

impl Remote {
    pub(crate) fn read(address: &str, options: &Options, folder: &Path) -> Result<Self, String> {
        if address.is_empty() || address.starts_with('-') || address.contains(char::is_control) {
            return Err("it is not the address of a repository".to_owned());
        }
        let (mut url, in_address) = without_credentials(address);
        let is_web = url.starts_with("https://") || url.starts_with("http://");
        // What stands before it may be a password, which must be neither shown nor looked up as a host.
        if is_web && url.contains('@') {
            return Err("it has an `@` after a `/`\nhint: write `/` in a password as %2F, and `@` as %40".to_owned());
        }
        let (user, password) = (options.text("user")?, options.text("password")?);
        let login = match (in_address, user, password) {
            _ if !is_web => None,
            (Some([user, own]), _, password) => Some([user, password.filter(|_| own.is_empty()).unwrap_or(own)]),
            (None, Some(user), Some(password)) => Some([user, password]),
            (None, None, None) => None,
            (None, ..) => return Err("it needs both `user` and `password`".to_owned()),
        };
        if login.iter().flatten().any(|text| text.contains(char::is_control)) {
            return Err("`user` and `password` must each be one line".to_owned());
        }
        if login.is_some() && url.starts_with("http://") && !options.flag("insecure_auth")?.unwrap_or(false) {
            return Err("its password would cross the network unencrypted\n\
                        hint: use https://, or set `insecure_auth` if that is meant"
                .to_owned());
        }
        if !url.contains(':') {
            url = folder.join(url).to_string_lossy().into_owned();
        }
        let interval = options.get("update_interval").map(|given| duration::parse(&given.to_string())).transpose();
        let interval = interval.map_err(|error| format!("`update_interval`: {error}"))?;
        let refspecs = Some(options.list("refspecs")?).filter(|given| !given.is_empty());
        let path = |name| Ok::<_, String>(options.text(name)?.map(|path| folder.join(path)));
        Ok(Self {
            url,
            names: options.text("name")?.into_iter().collect(),
            access: Access {
                login: login.map(|texts| texts.map(Concealed::from)),
                skips_tls_check: options.flag("ssl_verify")? == Some(false),
                privkey: path("privkey")?,
                passphrase: options.text("passphrase")?.map(Concealed::from),
                known_hosts: path("known_hosts")?,
            },
            refspecs: refspecs.unwrap_or_else(|| REFSPECS.map(str::to_owned).into()),
            update_interval: interval.unwrap_or(UPDATE_INTERVAL).max(SHORTEST_INTERVAL),
        })
    }

    /// Takes in a later mention of the same repository. Where both say how it is reached, the first counts.
    pub(crate) fn absorb(&mut self, later: Self) {
        let (own, other) = (&mut self.access, later.access);
        own.login = own.login.take().or(other.login);
        own.known_hosts = own.known_hosts.take().or(other.known_hosts);
        own.skips_tls_check &= other.skips_tls_check;
        if own.privkey.is_none() {
            (own.privkey, own.passphrase) = (other.privkey, other.passphrase);
        }
        let added: Vec<_> = later.refspecs.into_iter().filter(|refspec| !self.refspecs.contains(refspec)).collect();
        self.refspecs.extend(added);
        self.names.extend(later.names);
        self.update_interval = self.update_interval.min(later.update_interval);
    }

    /// The host and the path, which are the same however the repository is reached.
    pub(crate) fn repository(&self) -> (String, String) {
        let (host, path) = match (self.local_path(), self.url.split_once("://")) {
            (Some(path), _) => ("", path.canonicalize().as_deref().unwrap_or(path).to_string_lossy().into_owned()),
            (None, Some((_, rest))) => {
                rest.split_once('/').map_or((rest, String::new()), |(it, path)| (it, path.into()))
            }
            (None, None) => self.url.split_once(':').map_or(("", String::new()), |(it, path)| (it, path.into())),
        };
        let host = host.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default();
        (host.to_lowercase(), path.trim_matches('/').trim_end_matches(".git").trim_end_matches('/').to_lowercase())
    }

    /// The repository's folder, if it is on this host.
    pub fn local_path(&self) -> Option<&Path> {
        Some(Path::new(self.url.strip_prefix("file://").unwrap_or(&self.url))).filter(|path| path.is_absolute())
    }
}

/// Takes the user and the password out of a web address, and only the password out of any other.
fn without_credentials(address: &str) -> (String, Option<[String; 2]>) {
    let Some((scheme, rest)) = address.split_once("://").filter(|(scheme, _)| *scheme != "file") else {
        return (address.to_owned(), None);
    };
    // A token may hold a slash that nobody has escaped.
    let authority = rest.split('/').next().unwrap_or_default();
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b']');
    let is_whole = authority.contains('@') || authority.rsplit_once(':').is_none_or(|(_, port)| is_port(port));
    let Some(at) = if is_whole { authority } else { rest }.rfind('@') else { return (address.to_owned(), None) };
    let (user, password) = rest[..at].split_once(':').unwrap_or((&rest[..at], ""));
    if !scheme.starts_with("http") {
        return (format!("{scheme}://{user}{}", &rest[at..]), None);
    }
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    (format!("{scheme}://{}", &rest[at + 1..]), Some([user, password].map(decoded)))
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn credentials_leave_the_address() {
        for (address, shown, login) in [
            ("https://u:p%40ss@h/r", "https://h/r", Some(["u", "p@ss"])),
            ("https://token@h:8443/a@b", "https://h:8443/a@b", Some(["token", ""])),
            ("https://u:a/b+c@h/r", "https://h/r", Some(["u", "a/b+c"])),
            ("https://h:8443/a@b", "https://h:8443/a@b", None),
            ("ssh://git:secret@h/r", "ssh://git@h/r", None),
            ("git@h:r.git", "git@h:r.git", None),
        ] {
            assert_eq!(without_credentials(address), (shown.to_owned(), login.map(|texts| texts.map(str::to_owned))));
        }
    }
}
