//! `salt`.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::salt::{Outputter, SaltOptions, VERSION};
use brine_console::{Failure, OutputOptions, parse_calls, print};
use brine_master_api::{Start, Submission};
use brine_proto::job::{Exit, Rollout, Share};
use brine_proto::{MinionId, duration};
use clap::Parser;

use crate::cli::run::{Started, submit};
use crate::cli::target::TargetFlags;
use crate::cli::wait::WaitFlags;

/// Brine's `master run`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = "salt", version = VERSION, args_override_self = true, infer_long_args = true)]
pub(super) struct Salt {
    target: String,

    /// One function, or several with commas between them
    #[arg(required_unless_present = "preview_target")]
    function: Option<String>,

    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// The word between the arguments of several functions
    #[arg(long, default_value = ",", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    args_separator: String,

    /// List the minions that the target matches, and run nothing
    #[arg(long)]
    preview_target: bool,

    /// Print the job's id and return at once
    #[arg(long = "async")]
    background: bool,

    /// Print all returns as one document at the end
    #[arg(short = 's', long = "static")]
    is_static: bool,

    #[arg(long)]
    summary: bool,

    #[arg(short, long)]
    verbose: bool,

    #[arg(long)]
    show_jid: bool,

    #[arg(short, long, alias = "batch-size", value_name = "N|N%")]
    batch: Option<Share>,

    #[arg(long, value_parser = duration::parse, value_name = "SECONDS")]
    batch_wait: Option<Duration>,

    /// Run in batches of --batch-safe-size if at least this many minions match
    #[arg(long, value_name = "N")]
    batch_safe_limit: Option<usize>,

    #[arg(long, default_value = "8", value_name = "N|N%")]
    batch_safe_size: Share,

    /// Start no further batch after a failure
    #[arg(long)]
    failhard: bool,

    #[arg(long, value_name = "N")]
    subset: Option<Share>,

    /// Accepted, and without effect: a minion is waited for as long as it works on the job
    #[arg(short = 't', long = "timeout", value_parser = duration::parse, value_name = "SECONDS")]
    _timeout: Option<Duration>,

    /// Accepted, and without effect
    #[arg(short = 'p', long = "progress", visible_aliases = ["hide-timeout", "show-timeout"])]
    _switches: bool,

    #[command(flatten)]
    options: SaltOptions,

    #[command(flatten)]
    kind: TargetFlags,
}

/// Scripts look for Salt's line about a target that matches nothing.
pub(super) fn submit_job(config: &MasterConfig, job: Submission, wait: Option<&WaitFlags>) -> Result<Started, Failure> {
    let target = job.target.clone();
    submit(config, Start::Job(job), wait).inspect_err(|failure| {
        if failure.exit == Exit::Usage
            && crate::cli::minions::matching(config, target).is_ok_and(|found| found.is_empty())
        {
            print("No minions matched the target. No command was sent, no jid was assigned.\n");
        }
    })
}

impl Salt {
    pub(super) fn execute(self) -> Result<Exit, Failure> {
        let (config, output): (MasterConfig, OutputOptions) = super::begin(&self.options)?;
        let target = self.kind.expression(self.target);
        let matched = || crate::cli::minions::matching(&config, target.clone());
        let Some(function) = self.function.filter(|_| !self.preview_target) else {
            self.options.output.print(&matched()?.iter().map(MinionId::as_str).collect(), Outputter::Nested);
            return Ok(Exit::Success);
        };
        let is_large = match self.batch_safe_limit {
            Some(limit @ 1..) => matched()?.len() >= limit,
            _ => false,
        };
        let batch = self.batch.or(is_large.then_some(self.batch_safe_size));
        let rollout = Rollout {
            batch,
            batch_wait_us: self.batch_wait.filter(|_| batch.is_some()).map_or(0, duration::micros),
            canary: None,
            max_failures: batch.filter(|_| self.failhard).map(|_| Share::Count(0)),
        };
        let arguments = parse_calls(&function, &self.arguments, &self.args_separator)?;
        let job = Submission { rollout, subset: self.subset, ..Submission::plain(target, &function, arguments) };
        let wait = WaitFlags::for_salt(self.is_static, self.summary && !self.is_static);
        let started = submit_job(&config, job, (!self.background).then_some(&wait))?;
        if self.background {
            print(&format!("Executed command with job ID: {}\n", started.jid));
            return Ok(Exit::Success);
        } else if self.verbose && !self.is_static {
            let heading = format!("Executing job with jid {}", started.jid);
            print(&format!("{heading}\n{}\n\n", "-".repeat(heading.len())));
        } else if self.show_jid && !self.is_static {
            print(&format!("jid: {}\n", started.jid));
        }
        started.wait(&config, &output, &wait)
    }
}
