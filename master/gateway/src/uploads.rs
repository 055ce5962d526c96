//! Takes a minion's large request onto the disk as it comes, so that neither a new connection nor a restart of either
//! daemon makes it start again, and a slow link holds no memory here.
//!
//! Each is a file `uploads/MINION/DIGEST`. Two streams may write one file, since they write the same bytes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::frame::{MAX_FRAME_BYTES, MAX_GREETING_BYTES};
use brine_proto::wire::{MAX_UPLOADS, Reply, Upload};
use brine_proto::{Digest, MinionId};
use brine_transport::{blocking, write_frame};
use quinn::{RecvStream, SendStream};
use tokio::io::AsyncWriteExt;

const FOLDER: &str = "uploads";
/// Each minion may have its daemon's uploads on disk, and as many again that were given up.
const FILES_KEPT: usize = 2 * MAX_UPLOADS;

pub(crate) enum UploadError {
    /// The stream ended early. What came is kept.
    Interrupted,
    Disk(io::Error),
}

impl From<io::Error> for UploadError {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

#[derive(Clone)]
pub(crate) struct UploadFile {
    path: PathBuf,
    upload: Upload,
}

impl UploadFile {
    /// This is `None` if the upload is larger than a request may be.
    pub(crate) fn new(data_dir: &Path, minion: &MinionId, upload: Upload) -> Option<Self> {
        (upload.length <= MAX_FRAME_BYTES as u64).then(|| Self::of_any_size(data_dir, minion, upload))
    }

    pub(crate) fn of_any_size(data_dir: &Path, minion: &MinionId, upload: Upload) -> Self {
        Self { path: data_dir.join(FOLDER).join(minion.as_str()).join(upload.digest.to_string()), upload }
    }

    /// Tells the minion where to resume, and takes the rest.
    pub(crate) async fn receive(&self, stream: &mut RecvStream, replies: &mut SendStream) -> Result<(), UploadError> {
        let own = self.clone();
        let (file, mut offset) = blocking(move || own.open()).await?;
        let mut file = tokio::fs::File::from_std(file);
        write_frame(replies, &Reply::Resume { offset }, MAX_GREETING_BYTES)
            .await
            .map_err(|_| UploadError::Interrupted)?;
        let mut buffer = vec![0; 64 << 10];
        while offset < self.upload.length {
            let wanted = buffer.len().min((self.upload.length - offset) as usize);
            let Ok(Some(length)) = stream.read(&mut buffer[..wanted]).await else {
                return Err(UploadError::Interrupted);
            };
            file.write_all(&buffer[..length]).await?;
            offset += length as u64;
        }
        Ok(file.flush().await?)
    }

    /// The file, at the end of what has come so far, and how much that is.
    pub(crate) fn open(&self) -> io::Result<(File, u64)> {
        let folder = self.path.parent().unwrap_or(&self.path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut others: Vec<_> = fs::read_dir(folder)?.flatten().filter(|entry| entry.path() != self.path).collect();
        others.sort_by_cached_key(|entry| entry.metadata().and_then(|metadata| metadata.modified()).ok());
        for oldest in others.iter().rev().skip(FILES_KEPT - 1) {
            let _ = fs::remove_file(oldest.path());
        }
        let mut file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path)?;
        let offset = file.metadata()?.len().min(self.upload.length);
        file.seek(SeekFrom::Start(offset)).map(|_| (file, offset))
    }

    /// This blocks on the disk. The file is not synced, so a power cut can have damaged it.
    pub(crate) fn read(&self) -> Result<Vec<u8>, String> {
        let is_whole = self.path.metadata().is_ok_and(|metadata| metadata.len() == self.upload.length);
        let body = is_whole.then(|| fs::read(&self.path).ok()).flatten();
        body.filter(|body| Digest::of(body) == self.upload.digest).ok_or_else(|| {
            self.remove();
            "an upload does not match its hash".to_owned()
        })
    }

    pub(crate) fn move_to(&self, destination: &Path) -> io::Result<()> {
        fs::rename(&self.path, destination).inspect_err(|_| self.remove())
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes the uploads that nothing has been added to for `idle`.
pub(crate) fn sweep(data_dir: &Path, idle: Duration) {
    let is_idle = |entry: &fs::DirEntry| {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > idle))
    };
    for folder in fs::read_dir(data_dir.join(FOLDER)).into_iter().flatten().flatten() {
        for file in fs::read_dir(folder.path()).into_iter().flatten().flatten().filter(is_idle) {
            let _ = fs::remove_file(file.path());
        }
        if is_idle(&folder) {
            let _ = fs::remove_dir(folder.path());
        }
    }
}
