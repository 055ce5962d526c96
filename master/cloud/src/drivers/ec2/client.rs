//! Amazon's Query API: signed forms go out, and XML comes back.

use std::time::Duration;

use brine_api::{Context, Error, Result};
use brine_host::http;
use brine_proto::text::one_line;
use brine_proto::{Map, Value};
use reqsign_aws_v4::Credential;
use reqsign_core::Signer;

use super::credentials;
use crate::drivers::{Answer, Fault, read};
use crate::settings::Settings;

const DEFAULT_REGION: &str = "us-east-1";
/// This is well within the default `visibility_timeout`, so that no request is still on its way when that ends.
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PAGES: usize = 10_000;
const THROTTLED: [&str; 5] =
    ["EC2ThrottledException", "RequestLimitExceeded", "RequestThrottled", "Throttling", "ThrottlingException"];

struct Service {
    url: String,
    version: &'static str,
    signer: Signer<Credential>,
}

pub(super) struct Client {
    ec2: Service,
    sts: Service,
}

pub(super) fn text(value: &Value, key: &str) -> Option<String> {
    value.get(key)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub(super) fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value.get(key).and_then(Value::as_list).unwrap_or_default()
}

/// An element of `item`s becomes a list, one with other children a mapping, and any other its text.
fn data_of(node: roxmltree::Node) -> Value {
    let children = || node.children().filter(roxmltree::Node::is_element);
    match children().next().map(|first| first.tag_name().name()) {
        None => node.text().unwrap_or_default().trim().into(),
        Some("item") => children().map(data_of).collect(),
        Some(_) => Value::Map(children().map(|child| (child.tag_name().name(), data_of(child))).collect()),
    }
}

fn fault_of(status: u16, answer: Option<&Value>, body: &str) -> Fault {
    let error = answer.and_then(|answer| answer.get("Errors").unwrap_or(answer).get("Error"));
    let Some((code, message)) =
        error.and_then(|error| Some((text(error, "Code")?, text(error, "Message").unwrap_or_default())))
    else {
        // This is not Amazon's own answer, so it does not say what Amazon did.
        let message = format!("the provider answered with the status {status}: {}", one_line(body, 200));
        return if status == 429 { Fault::Throttled(message) } else { Fault::Unknown(message) };
    };
    let message = format!("{code}: {message}");
    match code.as_str() {
        code if THROTTLED.contains(&code) => Fault::Throttled(message),
        // An earlier request with this token was carried out.
        "IdempotentParameterMismatch" => Fault::Unknown(message),
        // A lack of capacity has the status of a server's error, but nothing was launched.
        code if code.starts_with("Insufficient") || (400..500).contains(&status) => Fault::Refused(message),
        _ => Fault::Unknown(message),
    }
}

impl Service {
    fn send(&self, context: &Context, action: &str, parameters: &Map) -> Answer<Value> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("Action", action).append_pair("Version", self.version);
        for (name, value) in parameters {
            form.append_pair(
                &name.to_string(),
                &value.as_bool().map_or_else(|| value.to_string(), |flag| flag.to_string()),
            );
        }
        let body = form.finish().into_bytes();
        let hash = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &body));
        let unsigned = ::http::Request::post(&self.url)
            .header("content-type", "application/x-www-form-urlencoded; charset=utf-8")
            .header("x-amz-content-sha256", hash)
            .body(());
        let (mut head, ()) = unsigned
            .map_err(|error| Fault::Refused(format!("cannot use the address {}: {error}", self.url)))?
            .into_parts();
        pollster::block_on(self.signer.sign(&mut head, None))
            .map_err(|error| Fault::Refused(credentials::explain(&error)))?;
        let request = http::Request {
            headers: head.headers,
            body: Some(body),
            follow_redirects: false,
            timeout: Some(TIMEOUT),
            proxy: context.host.settings().proxy.clone(),
            ..http::Request::new(head.method, &self.url)
        };
        let mut body = Vec::new();
        let response = http::Client::default().send(&request, &mut body, &|| context.check_running());
        let status =
            response.map_err(|error| Fault::Unknown(format!("{} did not answer: {error}", self.url)))?.status();
        let body = String::from_utf8_lossy(&body);
        let document = roxmltree::Document::parse(body.trim_start()).ok();
        let root = document.as_ref().map(roxmltree::Document::root_element);
        match root {
            Some(root) if status.is_success() && root.tag_name().name() == format!("{action}Response") => {
                Ok(data_of(root))
            }
            _ => Err(fault_of(status.as_u16(), root.map(data_of).as_ref(), &body)),
        }
    }
}

impl Client {
    pub(super) fn new(context: &Context, settings: &Settings) -> Result<Self> {
        let region = settings.text("location")?.unwrap_or_else(|| DEFAULT_REGION.to_owned());
        let usual = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let domain = settings.text("service_url")?.unwrap_or_else(|| usual.to_owned());
        let as_url = |written: String| {
            format!("{}{}/", if written.contains("://") { "" } else { "https://" }, written.trim_end_matches('/'))
        };
        let endpoint = settings.text("endpoint")?;
        // The credentials of another provider of this API must not be sent to Amazon.
        let elsewhere = endpoint.clone().filter(|endpoint| !endpoint.contains(".amazonaws.com"));
        let sts =
            as_url(settings.text("sts_endpoint")?.or(elsewhere).unwrap_or_else(|| format!("sts.{region}.{domain}")));
        let ec2 = as_url(endpoint.unwrap_or_else(|| format!("ec2.{region}.{domain}")));
        let signer = |service| credentials::signer(context, settings, service, &region, &sts);
        Ok(Self {
            ec2: Service { url: ec2, version: "2016-11-15", signer: signer("ec2")? },
            sts: Service { signer: signer("sts")?, url: sts, version: "2011-06-15" },
        })
    }

    pub(super) fn send(&self, context: &Context, action: &str, parameters: &Map) -> Answer<Value> {
        self.ec2.send(context, action, parameters)
    }

    /// The items of `set` from every page. Each page is retried by itself.
    pub(super) fn describe(
        &self,
        context: &Context,
        action: &str,
        set: &str,
        mut parameters: Map,
    ) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = read(context, || self.send(context, action, &parameters))?;
            all.extend_from_slice(items(&page, set));
            let Some(token) = text(&page, "nextToken") else { return Ok(all) };
            parameters.insert("NextToken", token);
        }
        Err(Error::new(format!("the answer to {action} has more than {MAX_PAGES} pages")))
    }

    pub(super) fn account(&self, context: &Context) -> Result<Option<String>> {
        let answer = read(context, || self.sts.send(context, "GetCallerIdentity", &Map::new()));
        let answer = answer
            .map_err(|error| Error::new(format!("cannot tell which account the credentials belong to: {error}")))?;
        Ok(answer.get("GetCallerIdentityResult").and_then(|identity| text(identity, "Account")))
    }
}
