//! The `vault` section, in either of the two shapes that Salt takes.

use std::path::{Path, PathBuf};

use brine_proto::Value;

use crate::Concealed;
use crate::options::Options;

const SERVER_OPTIONS: &str = "url verify namespace";
/// These are about the tokens that Salt issues to minions, and about its caches. Brine has neither.
const WITHOUT_EFFECT: &str = "cache client issue issue_params metadata policies policy_refresh role_name keys";

#[derive(Clone, Debug, PartialEq)]
pub struct Vault {
    pub url: String,
    pub namespace: Option<String>,
    pub verifies_tls: bool,
    /// Certificates to trust instead of the host's.
    pub ca_file: Option<PathBuf>,
    pub login: VaultLogin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VaultLogin {
    Token(Concealed),
    AppRole { mount: String, role_id: Concealed, secret_id: Option<Concealed> },
}

impl Vault {
    pub(crate) fn read(written: &Value, folder: &Path) -> Result<Self, String> {
        let section = Options::of(written)?;
        section.allow_only(&format!("server auth {SERVER_OPTIONS} {WITHOUT_EFFECT}"))?;
        let (server, auth) = (section.nested("server")?, section.nested("auth")?);
        server.allow_only(SERVER_OPTIONS)?;
        let server = server.over(&section);
        auth.allow_only("method token role_id secret_id approle_mount approle_name token_lifecycle ttl uses")?;
        let url = server.text("url")?.ok_or("it needs `server.url`")?;
        if !(url.starts_with("https://") || url.starts_with("http://")) || url.contains('@') {
            return Err("`url` must begin with https:// or http://, and hold no credentials".to_owned());
        }
        let secret = |name| match auth.text(name)? {
            Some(text) if text.starts_with("sdb://") => Err(format!(
                "`auth.{name}` is an sdb:// address, which only a template can look up\n\
                 hint: write the value itself, in a file in master.d that only root can read"
            )),
            text => Ok(text.map(Concealed::from)),
        };
        let login = match auth.text("method")?.as_deref() {
            None | Some("token") => VaultLogin::Token(secret("token")?.ok_or("it needs `auth.token`")?),
            Some("approle") => VaultLogin::AppRole {
                mount: auth.text("approle_mount")?.unwrap_or_else(|| "approle".to_owned()),
                role_id: secret("role_id")?.ok_or("it needs `auth.role_id`")?,
                secret_id: secret("secret_id")?,
            },
            Some(_) => return Err("`auth.method` must be `token` or `approle`".to_owned()),
        };
        let verify = server.flag("verify");
        Ok(Self {
            url: url.trim_end_matches('/').to_owned(),
            namespace: server.text("namespace")?,
            verifies_tls: verify != Ok(Some(false)),
            ca_file: if verify.is_ok() { None } else { server.text("verify")?.map(|path| folder.join(path)) },
            login,
        })
    }
}
