//! Takes the files that minions send with `cp.push`. Each arrives in pieces among the minion's uploads, and is moved to
//! `minions/MINION/files/PATH` once it is whole.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use brine_config::MasterConfig;
use brine_proto::MinionId;
use brine_proto::text::{is_unsafe, one_line};
use brine_proto::wire::{Push, Reply, Upload};

use crate::uploads::UploadFile;

const MAX_PATH_PARTS: usize = 32;
/// What an empty file or a folder counts against the quota, which so limits their number too.
const SMALLEST_ENTRY_BYTES: u64 = 16 << 10;

/// This blocks on the disk.
pub(crate) fn receive(config: &MasterConfig, minion: &MinionId, push: &Push) -> Result<Reply, String> {
    if !config.file_recv.0 {
        return Err("the master takes no files\nhint: set `file_recv: true` in master.yaml".to_owned());
    }
    if push.length > config.file_recv_max_size.saturating_mul(1 << 20) {
        return Err(format!("the file is over the master's `file_recv_max_size` of {} MiB", config.file_recv_max_size));
    }
    let is_name =
        |part: &str| !["", ".", ".."].contains(&part) && !part.contains(|c: char| c.is_control() || is_unsafe(c));
    if !push.path.split('/').all(is_name) || push.path.split('/').count() > MAX_PATH_PARTS {
        let path = one_line(&push.path, 100);
        return Err(format!("`{path}` is not a path of at most {MAX_PATH_PARTS} printable names without `..`"));
    }
    if push.offset.saturating_add(push.data.len() as u64) > push.length {
        return Err("a piece lies beyond the end of its file".to_owned());
    }
    let folder = config.data_dir.join("minions").join(minion.as_str()).join("files");
    let destination = folder.join(&push.path);
    let is_last = push.offset + push.data.len() as u64 == push.length;
    if (push.offset == 0 || is_last)
        && used_bytes(&folder, &destination) + push.length.max(SMALLEST_ENTRY_BYTES) > config.file_recv_quota.0
    {
        let quota = config.file_recv_quota.0 >> 20;
        return Err(format!("this minion's files would be over the master's `file_recv_quota` of {quota} MiB"));
    }
    let draft = UploadFile::of_any_size(
        &config.data_dir,
        minion,
        Upload { digest: push.id, length: push.length, age_us: None },
    );
    append(&draft, push, &destination).map_err(|error| format!("the master cannot store the file: {error}"))
}

fn append(draft: &UploadFile, push: &Push, destination: &Path) -> io::Result<Reply> {
    let (mut file, mut offset) = draft.open()?;
    if offset == push.offset {
        file.write_all(&push.data)?;
        offset += push.data.len() as u64;
    }
    if offset < push.length {
        return Ok(Reply::Resume { offset });
    }
    file.sync_all()?;
    DirBuilder::new().recursive(true).mode(0o700).create(destination.parent().unwrap_or(destination))?;
    draft.move_to(destination).map(|()| Reply::Done)
}

/// The size of all that is in `folder`, without the file that is about to be `replaced`.
fn used_bytes(folder: &Path, replaced: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => SMALLEST_ENTRY_BYTES + used_bytes(&entry.path(), replaced),
        Ok(found) if entry.path() != replaced => found.len().max(SMALLEST_ENTRY_BYTES),
        _ => 0,
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
