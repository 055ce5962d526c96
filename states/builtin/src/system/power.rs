//! Rebooting and powering off.

use std::time::Duration;

use brine_api::arguments::Word;
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, WriteHandle, dry_run, fail};
use brine_host::shutdown::Power;
use brine_proto::Value;
use brine_proto::wire::MAX_REBOOT_SECONDS;

const USUAL_REBOOT_LIMIT: Duration = Duration::from_secs(900);

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "system.reboot",
        "at_time=None, *, wait=False, timeout=900",
        "Reboots the host, now or after `at_time` minutes. With `wait`, the host reboots once the job's other work and \
         all other jobs are done, and the job ends when the host is back. The job fails if that takes more than `timeout` seconds.",
        reboot,
    ),
    acts("system.poweroff", "", "Powers the host off.", |context, call| shut_down(context, call, Power::Off)),
    acts("system.shutdown", "at_time=None", "Powers the host off, now or after `at_time` minutes.", |context, call| {
        shut_down(context, call, Power::Off)
    }),
    acts("system.halt", "", "Halts the host.", |context, call| shut_down(context, call, Power::Halt)),
    reads(
        "system.reboot_required",
        "",
        "Whether a reboot is due: /run/reboot-required exists, `needs-restarting` says so, or /boot has a newer kernel \
         than the one that is running.",
        |context, _| Ok(is_reboot_required(&ReadHandle::new(context))?.into()),
    ),
];

/// Templates and guards run in a preview too, and there they must not take the host down.
fn is_withheld(context: &Context, call: &Call) -> bool {
    let is_preview = dry_run::is_preview(context);
    if is_preview {
        context.warn(&format!("`{}` does nothing in a dry run, or while states are only shown", call.function));
    }
    is_preview
}

fn shut_down(context: &Context, call: &Call, power: Power) -> Result<Value> {
    let time = call.parsed::<Option<Word>>("at_time")?;
    if is_withheld(context, call) {
        return Ok("".into());
    }
    WriteHandle::new(context).writer().shut_down(power, time.as_deref().unwrap_or("now")).map(Value::Str)
}

fn reboot(context: &Context, call: &Call) -> Result<Value> {
    let limit = call.parsed::<Option<Duration>>("timeout")?;
    if !call.parsed::<bool>("wait")? {
        if limit.is_some() {
            fail!("`timeout` of `system.reboot` needs `wait=True`");
        }
        return shut_down(context, call, Power::Reboot);
    }
    if call.get("at_time").is_some() {
        fail!("`system.reboot` cannot both wait and take `at_time`");
    }
    let limit = limit.unwrap_or(USUAL_REBOOT_LIMIT);
    if !(1..=MAX_REBOOT_SECONDS).contains(&limit.as_secs()) {
        fail!("`timeout` of `system.reboot` must be from 1 to {MAX_REBOOT_SECONDS} seconds");
    }
    if is_withheld(context, call) {
        return Ok(true.into());
    }
    context.job.services.reboot_afterwards(limit).map(|()| true.into())
}

fn is_reboot_required(host: &ReadHandle) -> Result<bool> {
    if host.exists("/run/reboot-required") {
        return Ok(true);
    }
    if let Ok(tool) = host.tool("needs-restarting") {
        let answer = host.probe(tool.with(["-r"]))?;
        // It exits with 1 after an error too.
        if answer.retcode() == 1 && answer.stdout_text().contains("Reboot is required") {
            return Ok(true);
        }
    }
    let running = host.read_system_file("/proc/sys/kernel/osrelease")?.unwrap_or_default();
    let (running, images) = (running.trim(), host.list("/boot")?);
    let installed = images.iter().filter_map(|image| image.file_name()?.to_str()?.strip_prefix("vmlinuz-"));
    let is_newer =
        |release: &str| host.package_manager().is_ok_and(|manager| manager.compare(release, running).is_gt());
    Ok(installed.filter(|release| flavour(release) == flavour(running)).any(is_newer))
}

/// What tells kinds of kernel apart, such as `cloud-amd64`.
fn flavour(release: &str) -> Vec<&str> {
    release.rsplit('-').take_while(|part| !part.starts_with(|first: char| first.is_ascii_digit())).collect()
}
