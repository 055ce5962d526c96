//! Chooses where Amazon's credentials come from, and gives the signing crate its way to files, commands and servers.

use std::fmt;
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use brine_api::{Context, Result, fail};
use brine_host::process::Command;
use brine_host::{Host, http};
use bytes::Bytes;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, IMDSv2CredentialProvider, RequestSigner,
    StaticCredentialProvider,
};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Error, ErrorKind, FileRead, HttpSend, OsEnv, Signer};

use crate::settings::Settings;

/// Salt's value of `id` and `key` for the role of the master's own instance.
pub(crate) const INSTANCE_ROLE: &str = "use-instance-role-credentials";
/// A metadata service answers at once, or is not there.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Master(Host);

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Master")
    }
}

fn unexpected(cause: impl fmt::Display) -> Error {
    Error::unexpected(cause.to_string())
}

impl FileRead for Master {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl HttpSend for Master {
    async fn http_send(&self, request: ::http::Request<Bytes>) -> reqsign_core::Result<::http::Response<Bytes>> {
        let (head, body) = request.into_parts();
        // A metadata service has plain HTTP, and a proxy would answer with its own host's credentials.
        let (timeout, proxy) = match head.uri.scheme_str() {
            Some("http") => (METADATA_TIMEOUT, http::Proxy { bypass: vec!["*".to_owned()], ..http::Proxy::default() }),
            _ => (TIMEOUT, self.0.settings().proxy.clone()),
        };
        let request = http::Request {
            headers: head.headers,
            body: (head.method != ::http::Method::GET).then(|| body.into()),
            follow_redirects: false,
            timeout: Some(timeout),
            proxy,
            ..http::Request::new(head.method, &head.uri.to_string())
        };
        let mut answer = Vec::new();
        let response =
            http::Client::default().send(&request, &mut answer, &|| self.0.check_running()).map_err(unexpected)?;
        Ok(response.map(|()| answer.into()))
    }
}

impl CommandExecute for Master {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let output = self
            .0
            .probe(Command { timeout: Some(TIMEOUT), ..Command::new(program).args(arguments) })
            .map_err(unexpected)?;
        Ok(CommandOutput { status: output.retcode(), stdout: output.stdout, stderr: output.stderr })
    }
}

fn sized<const N: usize>(bytes: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(unexpected)
}

impl CryptoProvider for Master {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

pub(super) fn explain(error: &Error) -> String {
    let hint = match error.kind() {
        ErrorKind::CredentialInvalid => {
            "\nhint: give the provider `id` and `key`, or give the master's service Amazon's usual variables, files or role"
        }
        _ => "",
    };
    format!("there are no usable credentials for EC2: {error}{hint}")
}

/// It fetches credentials when it first signs, and again before they expire.
pub(super) fn signer(
    context: &Context,
    settings: &Settings,
    service: &str,
    region: &str,
    sts: &str,
) -> Result<Signer<Credential>> {
    // It outlives the state that first needs it.
    let mut master = Master(context.host.clone());
    master.0.deadline = None;
    let tools = reqsign_core::Context::new()
        .with_env(OsEnv)
        .with_file_read(master.clone())
        .with_http_send(master.clone())
        .with_command_execute(master.clone())
        .with_crypto(master);
    let role = settings.text("role_arn")?;
    let first = RequestSigner::new(if role.is_some() { "sts" } else { service }, region);
    let own = match (settings.text("id")?, settings.text("key")?) {
        (Some(id), _) if id == INSTANCE_ROLE => Signer::new(tools.clone(), IMDSv2CredentialProvider::new(), first),
        (Some(id), Some(key)) => {
            let written = StaticCredentialProvider::new(&id, &key);
            let written = match settings.text("token")? {
                Some(token) => written.with_session_token(&token),
                None => written,
            };
            Signer::new(tools.clone(), written, first)
        }
        (None, None) => {
            let chain = match settings.text("aws_profile")? {
                // A profile that is named must not give way to the environment or to the instance's role.
                Some(profile) => DefaultCredentialProvider::builder()
                    .with_profile(profile)
                    .no_env()
                    .no_web_identity()
                    .no_ecs()
                    .no_imds(),
                None => DefaultCredentialProvider::builder(),
            };
            Signer::new(tools.clone(), chain.build(), first)
        }
        _ => fail!("the driver `ec2` needs both `id` and `key`, or neither"),
    };
    let Some(role) = role else { return Ok(own) };
    let assumed = AssumeRoleCredentialProvider::new(role, own).with_role_session_name("brine".to_owned());
    Ok(Signer::new(
        tools,
        assumed.with_region(region.to_owned()).with_sts_endpoint(sts),
        RequestSigner::new(service, region),
    ))
}
