//! States that judge a web server's answer.

use std::time::{Duration, Instant};

use brine_api::arguments::Line;
use brine_api::state::Documented;
use brine_api::text::regex_error;
use brine_api::{
    Change, Declared, Error, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, choice, fail,
};
use brine_host::Effect;
use brine_host::download::shown;
use brine_proto::Map;
use brine_render::python_regex::{Flags, Regex};

use super::http::{Exchange, keep_trying};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Query>::new("http.query", "name: 'http://localhost:8080/health', status: 200, match: ok")
        .by_position("match match_type status status_type wait_for"),
    &Declared::<Wait>::new(
        "http.wait_for_successful_query",
        "name: 'http://localhost:8080/health', status: 200, wait_for: 60",
    )
    .by_position("wait_for"),
];

const LACKS: &[&str] = &[
    "data_file",
    "data_render",
    "data_renderer",
    "header_file",
    "header_render",
    "header_renderer",
    "template_dict",
    "auth",
    "cookies",
    "persist_session",
    "cert",
    "ca_bundle",
    "text_out",
    "headers_out",
    "decode_out",
    "test_url",
    "formdata",
    "formdata_fieldname",
    "formdata_filename",
    "port",
];
const INERT: &[&str] = &["backend", "decode", "decode_type", "decode_body", "text", "headers", "hide_fields", "stream"];

choice! {
    enum Comparison { Plain = "string", Pattern = "pcre", List = "list" }
}

arguments! {
    #[derive(Clone)]
    struct Expectation {
        /// The address.
        name: Line,
        /// Text that the answer must hold.
        r#match: Option<String>,
        /// With `pcre`, `match` is a regular expression.
        match_type: Comparison = "string",
        /// The status that the answer must have, or one of a list.
        status: Vec<String>,
        /// With `pcre`, `status` is a regular expression.
        status_type: Comparison = "string",
        /// Look for `match` only in an answer whose status is 2xx.
        raise_error: bool = true,
        /// The pause between two requests, in seconds.
        request_interval: Duration = 1,
        exchange: Exchange,
    }
}

impl Expectation {
    fn validate(&self) -> Result<()> {
        if self.r#match.is_none() && self.status.is_empty() {
            fail!("one of `match` and `status` must be given");
        }
        self.exchange.request(&self.name)?;
        let patterns = self.r#match.iter().filter(|_| self.match_type == Comparison::Pattern);
        let patterns = patterns.chain(self.status.iter().filter(|_| self.status_type == Comparison::Pattern));
        patterns.map(|pattern| search(pattern, "")).try_for_each(|found| found.map(drop))
    }

    /// Makes one request, and says how the answer met the expectation. The body is never quoted, since it may be secret.
    fn judge(&self, host: &ReadHandle) -> Result<String> {
        let address = shown(&self.name);
        let answer = self.exchange.send(host, &self.name).map_err(|cause| Error::new(format!("{address}: {cause}")))?;
        let (status, body) = (answer.status().as_u16().to_string(), String::from_utf8_lossy(answer.body()));
        let has_status = |wanted: &String| match self.status_type {
            Comparison::Pattern => search(wanted, &status) == Ok(true),
            _ => *wanted == status,
        };
        let outcome = format!("{address} answered with the status {status}");
        if !self.status.is_empty() && !self.status.iter().any(has_status) {
            fail!("{outcome}, not {}", self.status.join(" or "));
        }
        let Some(wanted) = &self.r#match else { return Ok(outcome) };
        if self.raise_error && !answer.status().is_success() {
            fail!("{outcome}\nhint: with `raise_error: False`, `match` is looked for in such an answer too");
        }
        if !(if self.match_type == Comparison::Pattern { search(wanted, &body)? } else { body.contains(wanted) }) {
            fail!("{outcome}, but without {wanted:?}");
        }
        Ok(format!("{outcome} and with {wanted:?}"))
    }

    fn plan(&self, wait_for: Option<Duration>) -> Plan {
        let plan = Plan::new(shown(&self.name), "queried").acting_every_time(true);
        plan.with(Ask(self.clone(), wait_for), Map::new())
    }
}

fn search(pattern: &str, text: &str) -> Result<bool> {
    Regex::new(pattern, Flags::default()).and_then(|regex| regex.is_match(text)).map_err(regex_error)
}

struct Ask(Expectation, Option<Duration>);

impl Change for Ask {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let (Self(expectation, wait_for), started) = (self, Instant::now());
        let judge = |host: &ReadHandle| expectation.judge(host);
        report.comment = Some(match wait_for {
            None => judge(host)?,
            Some(limit) => keep_trying(host.context, *limit, expectation.request_interval, judge)
                .map_err(|error| Error::new(format!("After {} s: {error}", started.elapsed().as_secs())))?,
        });
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

macro_rules! query_state {
    ($name:ident) => {
        impl State for $name {
            type Facts = ();
            const LACKS: &[&str] = LACKS;
            const INERT: &[&str] = INERT;
            const OWNS: &[&str] = &["timeout"];

            fn validate(&self, _: &[String]) -> Result<()> {
                self.expectation.validate()
            }

            fn check(&self, _: &ReadHandle) -> Result<()> {
                Ok(())
            }

            fn plan(&self, (): ()) -> Result<Plan> {
                Ok(self.expectation.plan(self.wait_for.into()))
            }
        }
    };
}

arguments! {
    /// Makes a request in every run, and fails unless the answer has the `status` and holds the `match`. It never
    /// reports a change. A dry run sends nothing, and shows the state as pending.
    struct Query {
        expectation: Expectation,
        /// Try again for this many seconds.
        wait_for: Option<Duration>,
    }
}

arguments! {
    /// Like `http.query`, but repeats the request until the answer is right.
    struct Wait {
        expectation: Expectation,
        /// Fail after this many seconds.
        wait_for: Duration = 300,
    }
}

query_state!(Query);
query_state!(Wait);
