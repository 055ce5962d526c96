//! A daemon's claim on its data folder, and the socket in it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use socket2::{Domain, SockAddr, Socket, Type};

/// Held for as long as a daemon serves, so that two never share a folder.
pub struct DataDir {
    lock: File,
    path: PathBuf,
}

impl DataDir {
    /// Makes a folder that only its owner can enter, if there is none.
    pub fn create(path: &Path) -> io::Result<()> {
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot make {}: {error}", path.display()));
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)
    }

    pub fn claim(path: &Path, daemon: &str) -> io::Result<Self> {
        Self::create(path)?;
        let unusable = |error| io::Error::other(format!("cannot use the data_dir {}: {error}", path.display()));
        let lock = File::options().append(true).create(true).mode(0o600).open(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { lock, path: path.to_owned() }),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(format!(
                "another {daemon} is already running with the data_dir {}",
                path.display()
            ))),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }

    /// Whether the folder at the path is still the one that was claimed, rather than deleted or replaced.
    pub fn is_intact(&self) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let found = fs::metadata(self.path.join("lock")).map(identity);
        found.is_ok_and(|found| self.lock.metadata().is_ok_and(|held| identity(held) == found))
    }
}

/// A Unix socket that only its owner and root can use, unless it is opened to others.
#[derive(Clone, Debug)]
pub struct LocalSocket {
    pub folder: PathBuf,
    pub name: &'static str,
}

impl LocalSocket {
    pub fn path(&self) -> PathBuf {
        self.folder.join(self.name)
    }

    /// Replaces any socket that is there. Holding the claim proves that its daemon has ended.
    pub fn listen(&self, _claim: &DataDir) -> io::Result<tokio::net::UnixListener> {
        let _ = fs::remove_file(self.path());
        let listener = self.with_short_path(|path| tokio::net::UnixListener::bind(path))?;
        fs::set_permissions(self.path(), Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    /// Lets other users connect. They can then enter the folder too, so everything else in it is made private first.
    pub fn open_to_others(&self, open: bool) -> io::Result<()> {
        let change_mode = |path: &Path, change: &dyn Fn(u32) -> u32| {
            let mode = fs::metadata(path)?.permissions().mode();
            if change(mode) == mode { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(change(mode))) }
        };
        let entries = fs::read_dir(&self.folder)?.flatten();
        for entry in entries.filter(|entry| open && entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_dir()))
        {
            change_mode(&entry.path(), &|mode| mode & !0o077)?;
        }
        change_mode(&self.path(), &|mode| if open { mode | 0o066 } else { mode & !0o077 })?;
        change_mode(&self.folder, &|mode| match mode & 0o077 {
            _ if open => mode | 0o011,
            0o011 => mode & !0o011,
            _ => mode,
        })
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_short_path(|path| UnixStream::connect(path))
    }

    /// Connects with a timeout, for a daemon that may have stopped accepting. The timeout also applies to later writes.
    pub fn connect_within(&self, limit: Duration) -> io::Result<UnixStream> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_write_timeout(Some(limit))?;
        self.with_short_path(|path| socket.connect(&SockAddr::unix(path)?))?;
        Ok(OwnedFd::from(socket).into())
    }

    /// The peer's user id, if the kernel says that it is root or this process's own user.
    pub fn trusted_peer(stream: &tokio::net::UnixStream) -> Option<u32> {
        let uid = stream.peer_cred().ok()?.uid();
        (uid == 0 || uid == rustix::process::geteuid().as_raw()).then_some(uid)
    }

    /// A socket's address holds only 107 bytes, so the folder is named by a descriptor.
    fn with_short_path<T>(&self, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = rustix::fs::open(&self.folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        action(Path::new(&format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), self.name)))
    }
}
