//! What the `docker` client's configuration and the pillar say about registries and proxies.

use std::path::PathBuf;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use brine_api::{Error, ReadHandle, Result, fail};
use brine_host::accounts;
use brine_proto::{Arguments, Map, Value, map};

use super::engine::{at, entries, text_at, to_json};
use super::reference::HUB;

/// The client's `config.json`, or null.
fn client_configuration(host: &ReadHandle) -> Result<Value> {
    let folder = std::env::var_os("DOCKER_CONFIG").map_or_else(|| accounts::expand_home("~/.docker"), PathBuf::from);
    let path = folder.join("config.json");
    let Some(text) = host.read_system_file(&path)?.filter(|text| !text.trim().is_empty()) else {
        return Ok(Value::Null);
    };
    serde_json::from_str(&text).map_err(|cause| Error::cannot("read", &path, cause))
}

/// The proxy variables that the client gives to every container.
pub(super) fn proxy_variables(host: &ReadHandle) -> Result<Vec<String>> {
    let (configuration, mut variables) = (client_configuration(host)?, Vec::new());
    for kind in ["http", "https", "ftp", "no"] {
        let value = text_at(&configuration, &format!("proxies.default.{kind}Proxy"));
        if !value.is_empty() {
            variables.extend([format!("{kind}_proxy={value}"), format!("{}_PROXY={value}", kind.to_uppercase())]);
        }
    }
    Ok(variables)
}

/// A registry as `Reference::registry` names it, given a name or a URL.
fn canonical(written: &str) -> &str {
    let address = written.split_once("://").map_or(written, |(_, rest)| rest);
    let address = address.split('/').next().unwrap_or_default();
    if ["hub", "docker.io", "index.docker.io"].contains(&&*address.to_lowercase()) { HUB } else { address }
}

fn entry_for<'a>(by_registry: &'a Value, registry: &str) -> Option<&'a Value> {
    entries(by_registry).find(|(written, _)| canonical(written) == registry).map(|(_, entry)| entry)
}

/// The logins under `docker-registries` and `*-docker-registries`, by registry.
pub(super) fn configured_logins(host: &ReadHandle) -> Result<Value> {
    let search = Arguments::positional(["*docker-registries"]).with("wildcard", true);
    let found = host.context.call_built_in("config.option", search, "")?;
    let logins = entries(&found).flat_map(|(_, logins)| entries(logins));
    Ok(logins.map(|(registry, login)| (registry, login.clone())).collect::<Map>().into())
}

fn from_helper(host: &ReadHandle, helper: &str, registry: &str) -> Result<Option<Map>> {
    let program = format!("docker-credential-{helper}");
    let output = host.probe(host.tool(&program)?.with(["get"]).input(registry))?;
    if !output.succeeded() && output.stdout_text().contains("credentials not found") {
        return Ok(None);
    }
    let Some(login) = serde_json::from_slice::<Value>(&output.stdout).ok().filter(|_| output.succeeded()) else {
        fail!("{program} gave no credentials for {registry}: {}", output.stderr_text().trim());
    };
    Ok(match (text_at(&login, "Username"), text_at(&login, "Secret")) {
        (_, "") => None,
        ("<token>", token) => Some(map! {"identitytoken" => token}),
        (username, password) => Some(map! {"username" => username, "password" => password}),
    })
}

fn from_client(host: &ReadHandle, registry: &str) -> Result<Option<Map>> {
    let configuration = client_configuration(host)?;
    let helper = entry_for(at(&configuration, "credHelpers"), registry).unwrap_or(at(&configuration, "credsStore"));
    if helper.is_truthy()
        && let Some(login) = from_helper(host, &helper.to_string(), registry)?
    {
        return Ok(Some(login));
    }
    let entry = entry_for(at(&configuration, "auths"), registry).unwrap_or(&Value::Null);
    let encoded = match (text_at(entry, "identitytoken"), text_at(entry, "auth")) {
        ("", "") => return Ok(None),
        ("", encoded) => encoded,
        (token, _) => return Ok(Some(map! {"identitytoken" => token})),
    };
    let decoded = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    match decoded.as_deref().and_then(|login| login.split_once(':')) {
        Some((username, password)) => Ok(Some(map! {"username" => username, "password" => password})),
        None => fail!("the login for {registry} in Docker's config.json is not `user:password` in base64"),
    }
}

/// The user's name and password in one entry of [`configured_logins`].
pub(super) fn name_and_password(registry: &str, login: &Value) -> Result<(String, String)> {
    match (login.get("username"), login.get("password")) {
        (Some(username), Some(password)) => Ok((username.to_string(), password.to_string())),
        _ => fail!("the entry for {registry} in `docker-registries` needs `username` and `password`"),
    }
}

/// The header that gives the Engine this registry's credentials, and no other's.
pub(super) fn authorization(host: &ReadHandle, registry: &str) -> Result<Option<String>> {
    let mut login = if let Some(login) = from_client(host, registry)? {
        login
    } else {
        let logins = configured_logins(host)?;
        let Some(login) = entry_for(&logins, registry) else { return Ok(None) };
        let (username, password) = name_and_password(registry, login)?;
        map! {"username" => username, "password" => password}
    };
    for secret in ["password", "identitytoken"].into_iter().filter_map(|key| login.get(key)?.as_bytes()) {
        host.context.job.secrets.add(secret);
    }
    login.insert("serveraddress", registry);
    Ok(Some(format!("X-Registry-Auth: {}", URL_SAFE.encode(to_json(&login.into())?))))
}
