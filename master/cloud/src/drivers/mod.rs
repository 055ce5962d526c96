//! What Brine asks of a provider, and how it tells a refusal from a lost answer.

mod ec2;
mod extension;
mod libcloud;

use std::fmt;
use std::time::Duration;

use brine_api::{Context, Error, Result, fail};
use brine_master_api::machines::Order;
use brine_proto::{Map, MinionId, Value, map};

pub(crate) use self::ec2::INSTANCE_ROLE;
use crate::settings::{GENERIC, Settings, is_among};

const MAX_TRIES: u32 = 12;
const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// What Brine itself reads among a place's settings.
pub(crate) const TIMEOUTS: &str = "destroy_timeout visibility_timeout";
/// These serve Salt's own installation over SSH, or its command line.
const WITHOUT_EFFECT: &str = "delete_sshkeys diff_cache_events display_ssh_output gateway keep_tmp key_filename log_file log_level \
                              log_level_logfile master parallel password pool_size private_key rename_on_destroy script script_args sudo \
                              sudo_password sync_after_install tmp_dir tty update_cachedir";

#[derive(Clone, Default)]
pub(crate) struct Instance {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) state: String,
    /// The value of its tag `brine`.
    pub(crate) tag: Option<String>,
    pub(crate) account: Option<String>,
    /// All that the provider says of it, with `image`, `size`, `private_ips` and `public_ips`.
    pub(crate) details: Map,
}

impl Instance {
    /// One that is being terminated cannot come back.
    pub(crate) fn is_alive(&self) -> bool {
        !["terminated", "shutting-down"].contains(&self.state.as_str())
    }

    pub(crate) fn is_halted(&self) -> bool {
        ["stopped", "error"].contains(&self.state.as_str())
    }

    pub(crate) fn summary(&self) -> Map {
        let mut summary = map! {"id" => &self.id, "state" => &self.state};
        summary.extend(["image", "size"].map(|key| (key, self.details.get(key).cloned())));
        summary.extend(
            ["private_ips", "public_ips"]
                .map(|key| (key, self.details.get(key).map_or(&[][..], Value::one_or_many).to_vec())),
        );
        summary
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Features {
    /// Whether a repeat of a request, with the same token, makes no second machine.
    pub(crate) idempotent: bool,
}

pub(crate) struct Request<'a> {
    pub(crate) name: &'a MinionId,
    pub(crate) token: &'a str,
    pub(crate) tag: &'a str,
    pub(crate) order: &'a Order,
}

pub(crate) enum Fault {
    /// Nothing was done, and a later try may work.
    Throttled(String),
    /// Nothing was done.
    Refused(String),
    /// The provider may or may not have acted.
    Unknown(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Throttled(message) | Self::Refused(message) | Self::Unknown(message)) = self;
        f.write_str(message)
    }
}

/// An error on the way to a request means that it was not sent.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error.to_string())
    }
}

pub(crate) type Answer<T> = Result<T, Fault>;

/// The methods that only read do their own retries. The others send one request.
pub(crate) trait Driver: Send + Sync {
    /// Finds what is wrong with an order, without asking the provider.
    fn check(&self, _context: &Context, _order: &Order) -> Result<()> {
        Ok(())
    }

    fn features(&self, context: &Context) -> Result<Features>;

    fn account(&self, context: &Context) -> Result<Option<String>>;

    /// Every instance, from every page.
    fn list(&self, context: &Context) -> Result<Vec<Instance>>;

    /// The instance with this id, where a provider's list can leave out one that exists. Only for an id that is not listed.
    fn look_up(&self, _context: &Context, _id: &str) -> Result<Option<Instance>> {
        Ok(None)
    }

    /// `kind` is `images`, `locations` or `sizes`.
    fn catalog(&self, context: &Context, kind: &str) -> Result<Map>;

    fn create(&self, context: &Context, request: &Request) -> Answer<Instance>;

    /// `action` is `destroy`, `reboot`, `start` or `stop`.
    fn act(&self, context: &Context, action: &str, id: &str) -> Answer<()>;
}

pub(crate) fn named(context: &Context, name: &str, settings: Settings) -> Result<Box<dyn Driver>> {
    // The region becomes part of a host's name, to which the credentials are sent.
    if ["ec2", "libcloud"].contains(&name)
        && let Some(region) = settings.text("location")?
        && !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        fail!("`location` must be a region such as us-east-1, not `{region}`");
    }
    Ok(match name {
        "ec2" => Box::new(ec2::Ec2::new(context, &settings)?),
        _ => Box::new(extension::Extension { name: name.to_owned(), settings: settings.0 }),
    })
}

/// Whether a setting says where and as whom to ask, rather than what to make.
fn is_for_connection(driver: &str, key: &Value) -> bool {
    is_among(key, TIMEOUTS)
        || is_among(key, "driver")
        || match driver {
            "ec2" => is_among(key, ec2::CONNECTION),
            "libcloud" => is_among(key, "connection endpoint id key libcloud location"),
            "openstack" => is_among(key, "auth cloud connection region_name"),
            // Only the driver knows what its own settings mean, so it gets them with every call.
            _ => !is_among(key, GENERIC) && !is_among(key, "image size tag"),
        }
}

pub(crate) fn connection_settings(driver: &str, settings: &Map) -> Map {
    settings.clone().into_iter().filter(|(key, _)| is_for_connection(driver, key)).collect()
}

pub(crate) fn machine_settings(driver: &str, settings: &Map) -> Map {
    settings.clone().into_iter().filter(|(key, _)| !is_for_connection(driver, key) && !is_among(key, GENERIC)).collect()
}

fn warn_of_unknown(context: &Context, driver: &str, settings: &Settings, is_known: impl Fn(&Value) -> bool) {
    let is_for_ssh = |key: &Value| {
        is_among(key, WITHOUT_EFFECT) || ["ssh_", "wait_for_"].iter().any(|start| key.to_string().starts_with(start))
    };
    for key in settings.0.keys().filter(|key| !is_known(key) && !is_for_ssh(key)) {
        context.warn(&format!("the driver `{driver}` has no setting `{key}`, and ignores it"));
    }
}

/// Pauses that double, with jitter, so that the machines of a run do not all ask again at once.
#[derive(Default)]
pub(crate) struct Backoff {
    tries: u32,
}

impl Backoff {
    /// False once the tries are used up, or the job is stopped.
    pub(crate) fn wait(&mut self, context: &Context) -> bool {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.tries)).mul_f64(0.5 + fastrand::f64() / 2.0);
        self.tries += 1;
        self.tries < MAX_TRIES && context.waiting_for("the provider", || context.sleep(pause)).is_ok()
    }
}

/// Repeats a request while it is throttled, and at most `repeats` times after a lost answer.
pub(crate) fn with_retries<T>(context: &Context, mut repeats: u32, ask: impl Fn() -> Answer<T>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match ask() {
            Ok(answer) => return Ok(answer),
            Err(Fault::Throttled(_)) if backoff.wait(context) => {}
            Err(Fault::Unknown(_)) if repeats > 0 && backoff.wait(context) => repeats -= 1,
            Err(fault) => return Err(Error::new(fault.to_string())),
        }
    }
}

fn read<T>(context: &Context, ask: impl Fn() -> Answer<T>) -> Result<T> {
    with_retries(context, 2, ask)
}
