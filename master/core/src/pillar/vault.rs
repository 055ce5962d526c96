//! Reads secrets from the key-value engines of HashiCorp Vault, versions 1 and 2.

use std::time::{Duration, Instant};

use brine_api::{Error, Result, fail};
use brine_config::{Vault, VaultLogin};
use brine_host::http::{Client, Request};
use brine_proto::text::one_line;
use brine_proto::{Value, map};
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Vault's own limit for a request.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// An engine can be upgraded to version 2, or replaced, while the master runs.
const MOUNT_LIFE: Duration = Duration::from_secs(10);
/// A token whose life is not known is offered for renewal this often.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Serialize, Deserialize)]
pub enum VaultRequest {
    /// It is answered by the whole secret. `key` only says what the caller wants of it.
    Read {
        path: String,
        key: Option<String>,
        with_metadata: bool,
        /// Only a KV 2 engine has versions. `None` is the latest.
        version: Option<u64>,
    },
    List {
        path: String,
    },
}

pub(super) struct VaultClient {
    settings: Vault,
    /// The token, and when it is to be renewed or replaced.
    token: Mutex<Option<(String, Instant)>>,
    mounts: Mutex<Vec<(Mount, Instant)>>,
    idle_connections: Mutex<Vec<Client>>,
}

#[derive(Clone)]
struct Mount {
    /// It ends in a slash.
    path: String,
    has_versions: bool,
}

/// A path may come from a minion's grains, and must not lead anywhere else than it reads.
fn escaped(path: &str) -> Result<String> {
    let names: Vec<_> = path.trim_matches('/').split('/').collect();
    if names.iter().any(|name| ["", ".", ".."].contains(name)) {
        fail!("`{}` is not a path in Vault", one_line(path, 200));
    }
    Ok(names.iter().map(|name| utf8_percent_encode(name, ESCAPED).to_string()).collect::<Vec<_>>().join("/"))
}

impl VaultClient {
    pub(super) fn new(settings: Vault) -> Self {
        let (token, mounts, idle_connections) = Default::default();
        Self { settings, token, mounts, idle_connections }
    }

    pub(super) fn settings(&self) -> &Vault {
        &self.settings
    }

    /// Null means that Vault has nothing at the path. Anything else that goes wrong is an error.
    pub(super) fn answer(&self, request: &VaultRequest) -> Result<Value> {
        let (VaultRequest::Read { path, .. } | VaultRequest::List { path }) = request;
        let folder = format!("{}/", path.trim_matches('/'));
        let mount = self.mount_of(&folder)?;
        let (section, query, field) = match request {
            VaultRequest::List { .. } => ("metadata/", "/?list=true", "data:keys"),
            VaultRequest::Read { with_metadata: false, .. } if mount.has_versions => ("data/", "", "data:data"),
            VaultRequest::Read { .. } => ("data/", "", "data"),
        };
        let within = folder.strip_prefix(&mount.path).unwrap_or_default();
        // Salt takes the path of Vault's API too, which has the section in it.
        let address = match within.strip_prefix(section).unwrap_or(within) {
            within if mount.has_versions => format!("{}{section}{within}", mount.path),
            _ => folder.clone(),
        };
        let query = match request {
            VaultRequest::Read { version: Some(_), .. } if !mount.has_versions => fail!("`{path}` has no versions"),
            VaultRequest::Read { version: Some(version), .. } => format!("?version={version}"),
            _ => query.to_owned(),
        };
        let answer = self.get(&format!("{}{query}", escaped(&address)?), path)?;
        Ok(answer.traverse(field, ":").cloned().unwrap_or_default())
    }

    fn mount_of(&self, folder: &str) -> Result<Mount> {
        let mut known = self.mounts.lock();
        known.retain(|(_, since)| since.elapsed() < MOUNT_LIFE);
        if let Some((mount, _)) = known.iter().find(|(mount, _)| folder.starts_with(&mount.path)) {
            return Ok(mount.clone());
        }
        drop(known);
        let answer = self.get(&format!("sys/internal/ui/mounts/{}", escaped(folder)?), folder.trim_end_matches('/'))?;
        let field = |name| answer.traverse(name, ":").map(Value::to_string).unwrap_or_default();
        // Reading from another engine can issue credentials, or give away the master's own token.
        if !["kv", "generic"].contains(&field("data:type").as_str()) {
            fail!("`{}` is not in a key-value engine of Vault", one_line(folder.trim_end_matches('/'), 200));
        }
        let path = field("data:path");
        if !folder.starts_with(&path) {
            fail!("`{}` leads into another namespace of Vault; set `namespace` instead", one_line(folder, 200));
        }
        let mount = Mount { path, has_versions: field("data:options:version") == "2" };
        self.mounts.lock().push((mount.clone(), Instant::now()));
        Ok(mount)
    }

    /// `shown` is the path as the pillar gave it.
    fn get(&self, address: &str, shown: &str) -> Result<Value> {
        let token = self.token(None)?;
        let mut answer = self.send(Method::GET, address, Some(&token), None)?;
        if answer.0 == StatusCode::FORBIDDEN && matches!(self.settings.login, VaultLogin::AppRole { .. }) {
            answer = self.send(Method::GET, address, Some(&self.token(Some(&token))?), None)?;
        }
        match answer {
            (StatusCode::OK, body) => Ok(body),
            // Vault explains a path that no engine serves, and says nothing of a secret that is missing.
            (StatusCode::NOT_FOUND, body)
                if body.as_map().is_some() && !body.get("errors").is_some_and(Value::is_truthy) =>
            {
                Ok(Value::Null)
            }
            (status, body) => Err(refusal(&format!("`{}`", one_line(shown, 200)), status, &body)),
        }
    }

    /// `refused` is a token that may have been revoked.
    fn token(&self, refused: Option<&str>) -> Result<String> {
        let Some(mut current) = self.token.try_lock_for(TIMEOUT) else {
            fail!("Vault at {} does not answer", self.settings.url)
        };
        if let Some((token, _)) =
            current.as_ref().filter(|(token, due)| Instant::now() < *due && Some(&**token) != refused)
        {
            return Ok(token.clone());
        }
        let (token, answer) = match &self.settings.login {
            // A token that cannot be renewed may still be good.
            VaultLogin::Token(token) => (
                token.expose().to_owned(),
                self.send(Method::POST, "auth/token/renew-self", Some(token.expose()), None)?.1,
            ),
            VaultLogin::AppRole { mount, role_id, secret_id } => {
                let mut body = map! {"role_id" => role_id.expose()};
                body.extend(secret_id.as_ref().map(|secret_id| ("secret_id", secret_id.expose())));
                let (status, answer) =
                    self.send(Method::POST, &format!("auth/{}/login", escaped(mount)?), None, Some(&body.into()))?;
                let token = answer.traverse("auth:client_token", ":").map(Value::to_string);
                (token.ok_or_else(|| refusal("the AppRole login", status, &answer))?, answer)
            }
        };
        let life =
            answer.traverse("auth:lease_duration", ":").and_then(|seconds| seconds.to_string().parse::<u32>().ok());
        let due = life.filter(|life| *life > 0).map_or(RENEWAL_INTERVAL, |life| Duration::from_secs(life.into()) / 2);
        Ok(current.insert((token, Instant::now() + due)).0.clone())
    }

    fn send(
        &self,
        method: Method,
        address: &str,
        token: Option<&str>,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Value)> {
        let Vault { url, namespace, verifies_tls, ca_file, .. } = &self.settings;
        let mut request = Request::new(method, &format!("{url}/v1/{address}"));
        for (name, value) in [("x-vault-token", token), ("x-vault-namespace", namespace.as_deref())] {
            let value = value.map(|value| HeaderValue::from_str(value.trim())).transpose();
            if let Some(value) =
                value.map_err(|_| Error::new("the token and the namespace of `vault` must each be one line"))?
            {
                request.headers.insert(name, value);
            }
        }
        request.body = (request.method == Method::POST)
            .then(|| body.map_or(b"{}".to_vec(), |body| serde_json::to_vec(body).unwrap_or_default()));
        // A redirect would take the token along to another host.
        (request.follow_redirects, request.timeout) = (false, Some(TIMEOUT));
        (request.verify_tls, request.ca_file) = (*verifies_tls, ca_file.clone());
        let (mut connection, mut text) = (self.idle_connections.lock().pop().unwrap_or_default(), Bounded(Vec::new()));
        let response = connection.send(&request, &mut text, &|| Ok(()));
        let response = response.map_err(|cause| Error::new(format!("cannot reach Vault at {url}: {cause}")))?;
        self.idle_connections.lock().push(connection);
        match serde_json::from_slice(&text.0) {
            Err(_) if response.status() == StatusCode::OK => fail!("the answer from {url} is not Vault's"),
            body => Ok((response.status(), body.unwrap_or_default())),
        }
    }
}

fn refusal(what: &str, status: StatusCode, body: &Value) -> Error {
    let errors = body.get("errors").into_iter().flat_map(Value::one_or_many).map(Value::to_string).collect::<Vec<_>>();
    let said = errors.join("; ").split_whitespace().collect::<Vec<_>>().join(" ");
    Error::new(format!("Vault refused {what} with {status}: {}", one_line(&said, 300)))
}

struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_ANSWER_BYTES {
            return Err(std::io::Error::other(format!("its answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
