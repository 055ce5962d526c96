//! What a file is to hold. Content on disk is streamed, so its size does not matter.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempPath;

use crate::error::{Error, Result};
use crate::handle::Host;
use crate::path::RealPath;
use crate::{fail, system};

/// The most that is loaded to be edited or rendered.
const MAX_LOADED_BYTES: u64 = brine_tree::MAX_READ_BYTES;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Arc<[u8]>),
    /// A file of the tree or of Brine's cache.
    Stored(PathBuf),
    /// A download that is removed when the last copy of this is dropped.
    Temporary(Arc<TempPath>),
    Local(RealPath),
}

impl<T: Into<Vec<u8>>> From<T> for Content {
    fn from(bytes: T) -> Self {
        Self::Bytes(bytes.into().into())
    }
}

impl Content {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Bytes(_) => None,
            Self::Stored(path) => Some(path),
            Self::Temporary(path) => Some(path),
            Self::Local(path) => Some(path),
        }
    }

    pub fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        Error::cannot("read", self.path().unwrap_or(Path::new("the content")), cause)
    }

    pub fn open_file(&self) -> Result<File> {
        let opened = match (self, self.path()) {
            (Self::Local(path), _) => path.open_file(),
            (_, Some(path)) => system::open(path),
            (_, None) => Err(io::Error::other("it is not a file")),
        };
        opened.map_err(|cause| self.unreadable(cause))
    }

    /// A reader, and the size to expect of it.
    pub fn open(&self) -> Result<(Box<dyn BufRead + '_>, u64)> {
        if let Self::Bytes(bytes) = self {
            return Ok((Box::new(&bytes[..]), bytes.len() as u64));
        }
        let file = self.open_file()?;
        let size = file.metadata().map_err(|cause| self.unreadable(cause))?.len();
        Ok((Box::new(BufReader::with_capacity(size.clamp(512, CHUNK_BYTES) as usize, file)), size))
    }

    /// `None` if it is longer than `limit`.
    pub fn load_within(&self, limit: u64) -> Result<Option<Cow<'_, [u8]>>> {
        if let Self::Bytes(bytes) = self {
            return Ok(Some(Cow::Borrowed(&bytes[..])).filter(|bytes| bytes.len() as u64 <= limit));
        }
        let (reader, size) = self.open()?;
        if size > limit {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        reader.take(limit + 1).read_to_end(&mut bytes).map_err(|cause| self.unreadable(cause))?;
        Ok(Some(Cow::Owned(bytes)).filter(|bytes: &Cow<[u8]>| bytes.len() as u64 <= limit))
    }

    pub fn load(&self) -> Result<Cow<'_, [u8]>> {
        let too_large = || self.unreadable(format!("it is over the {} MiB that can be edited", MAX_LOADED_BYTES >> 20));
        self.load_within(MAX_LOADED_BYTES)?.ok_or_else(too_large)
    }

    pub fn load_text(&self) -> Result<String> {
        String::from_utf8(self.load()?.into_owned()).map_err(|_| self.unreadable("it is not UTF-8 text"))
    }

    pub fn equals(&self, other: &Self, host: &Host) -> Result<bool> {
        let ((mut ours, our_size), (mut theirs, their_size)) = (self.open()?, other.open()?);
        // Files below /proc claim to be empty, so a size of zero proves nothing.
        if our_size != their_size && our_size.min(their_size) > 0 {
            return Ok(false);
        }
        loop {
            host.check_running()?;
            let left = ours.fill_buf().map_err(|cause| self.unreadable(cause))?;
            let right = theirs.fill_buf().map_err(|cause| other.unreadable(cause))?;
            let common = left.len().min(right.len());
            if common == 0 || left[..common] != right[..common] {
                return Ok(left.is_empty() && right.is_empty());
            }
            ours.consume(common);
            theirs.consume(common);
        }
    }
}

/// Copies a stream in pieces, between which the job may be stopped.
pub fn copy_stream(host: &Host, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        host.check_running().map_err(io::Error::other)?;
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => to.write_all(&buffer[..length])?,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}

/// A private copy of some content for a program to read, removed when dropped.
pub fn scratch_copy(host: &Host, content: &Content, folder: Option<&Path>, suffix: &str) -> Result<TempPath> {
    if suffix.contains('/') {
        fail!("the extension {suffix:?} holds a slash");
    }
    let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
    let failed = |cause| Error::cannot("write a temporary file in", &folder, cause);
    let mut file = tempfile::Builder::new().prefix("brine-").suffix(suffix).tempfile_in(&folder).map_err(failed)?;
    copy_stream(host, &mut content.open()?.0, &mut file).map_err(failed)?;
    Ok(file.into_temp_path())
}

/// Like [`scratch_copy`], but read-only and owned by `owner`, for a program that runs as that user.
pub fn scratch_copy_for(host: &Host, content: &Content, suffix: &str, owner: Option<u32>) -> Result<TempPath> {
    let copy = scratch_copy(host, content, None, suffix)?;
    std::os::unix::fs::lchown(&copy, owner, None)
        .and_then(|()| std::fs::set_permissions(&copy, std::fs::Permissions::from_mode(0o400)))
        .map_err(|cause| Error::cannot("hand over", &copy, cause))?;
    Ok(copy)
}

/// Puts a private copy of `content` at `path`, which lies in a folder of Brine's own.
pub fn store_copy(host: &Host, content: &Content, path: &Path) -> Result<()> {
    scratch_copy(host, content, path.parent(), "")?.persist(path).map_err(|cause| Error::cannot("write", path, cause))
}
