//! `cp.push`: sending a file to the master.

use brine_api::arguments::AbsolutePath;
use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Error, Result, WriteHandle, fail};
use brine_host::content::{Content, scratch_copy};
use brine_proto::Value;

pub(super) const FUNCTIONS: &[Function] = &[acts(
    "cp.push",
    "path, keep_symlinks=False, upload_path=None, remove_source=False",
    "Sends a file to the master, if that has `file_recv` set. It is kept under its real path, under the path as given \
     with `keep_symlinks`, or under `upload_path`.",
    push,
)];

fn push(context: &Context, call: &Call) -> Result<Value> {
    let (host, given) = (WriteHandle::new(context), call.parsed::<AbsolutePath>("path")?);
    let found = host.inspect(&given)?;
    let before = found.existing()?;
    if !found.is_file() {
        fail!("{given} is not a regular file");
    }
    let keeps_links = call.flag("keep_symlinks", false);
    let own = if keeps_links { given.to_string() } else { found.path.text() };
    let path = call.optional_text("upload_path")?.unwrap_or(own);
    let path: Vec<&str> = path.split('/').filter(|part| !["", "."].contains(part)).collect();

    let mut content = Content::Local(found.path.clone());
    // Files below /proc and /sys do not tell their size.
    if before.size <= 4096 {
        content = Content::Temporary(scratch_copy(&host, &content.load()?.into_owned().into(), None, "")?.into());
    }
    let length = content.open()?.1;
    let sent = context.job.services.push(&content.open_file()?, length, &path.join("/"));
    sent.map_err(|cause| Error::cannot("send", &*given, cause))?;
    if call.flag("remove_source", false) {
        let after = host.inspect(&given)?.entry;
        if after
            .is_none_or(|after| (after.ino, after.size, after.modified()) != (before.ino, length, before.modified()))
        {
            fail!("{given} was sent, but has changed since, so it was not removed");
        }
        host.writer().remove(&if keeps_links { host.inspect_link(&given)?.path } else { found.path })?;
    }
    Ok(true.into())
}
