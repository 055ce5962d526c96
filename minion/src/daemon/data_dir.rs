//! Notices that the data folder has been deleted or replaced under the daemon.
//!
//! The key, the stored grains and the pending reactions are lost with it, so the daemon refuses jobs. It never writes
//! the key back, since whoever wiped the folder may be making an image of this host.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_pki::{MinionKey, PublicKey};
use brine_transport::{DataDir, LocalSocket};
use parking_lot::Mutex;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;

use crate::control;
use crate::relay::{self, Relay};

/// Where the connections to the two sockets in the folder go.
#[derive(Clone)]
pub(super) struct Sockets {
    pub(super) relay: Relay,
    pub(super) controls: UnboundedSender<UnixStream>,
}

pub(super) struct Claim {
    path: PathBuf,
    sockets: Sockets,
    held: Mutex<Held>,
    /// Whether the latest check found the folder lost.
    pub(super) is_lost: Arc<AtomicBool>,
}

struct Held {
    folder: DataDir,
    listener: JoinHandle<()>,
    /// The key that was in the folder when it was last found intact.
    key: Option<PublicKey>,
}

impl Claim {
    pub(super) fn new(path: PathBuf, folder: DataDir, sockets: Sockets) -> Result<Self, String> {
        let held = Held { listener: listen(&path, &folder, &sockets)?, folder, key: stored_key(&path) };
        Ok(Self { path, sockets, held: Mutex::new(held), is_lost: Arc::default() })
    }

    /// Remembers the current key, which a rotation may have replaced.
    pub(super) fn note_key(&self) {
        let mut held = self.held.lock();
        if held.folder.is_intact() {
            held.key = stored_key(&self.path);
        }
    }

    /// Blocks on the disk. A folder that has the same key again, as after a restore from a backup, is accepted again.
    pub(super) fn check(&self) -> Result<(), String> {
        let checked = self.restore(&mut self.held.lock());
        match (&checked, self.is_lost.swap(checked.is_err(), Ordering::Relaxed)) {
            (Err(cause), false) => {
                tracing::error!("{cause}");
                brine_setup::notify::status(cause);
            }
            (Ok(()), true) => tracing::info!("the data_dir is back"),
            _ => {}
        }
        checked
    }

    fn restore(&self, held: &mut Held) -> Result<(), String> {
        if !held.folder.is_intact() {
            if stored_key(&self.path).is_none_or(|key| Some(key) != held.key) {
                return Err(format!(
                    "the minion's data_dir {} has been deleted or replaced, and its key with it; restore the folder, \
                     or restart the minion and have its new key replace the old one on the master",
                    self.path.display()
                ));
            }
            held.folder = DataDir::claim(&self.path, "minion").map_err(|error| error.to_string())?;
        } else if [relay::socket, control::socket].iter().all(|socket| socket(&self.path).path().exists()) {
            return Ok(());
        }
        std::mem::replace(&mut held.listener, listen(&self.path, &held.folder, &self.sockets)?).abort();
        Ok(())
    }
}

fn stored_key(data_dir: &std::path::Path) -> Option<PublicKey> {
    MinionKey { folder: data_dir.join("pki") }.stored().ok().flatten()
}

fn listen(path: &std::path::Path, folder: &DataDir, sockets: &Sockets) -> Result<JoinHandle<()>, String> {
    let [workers, jobs] = [relay::socket(path), control::socket(path)].map(|socket| {
        socket.listen(folder).map_err(|error| format!("cannot listen on {}: {error}", socket.path().display()))
    });
    let Sockets { relay, controls } = sockets.clone();
    let workers = accept(workers?, move |stream| drop(tokio::spawn(relay.clone().carry(stream))));
    let jobs = accept(jobs?, move |stream| drop(controls.send(stream)));
    Ok(tokio::spawn(async {
        tokio::join!(workers, jobs);
    }))
}

pub(super) async fn accept(listener: UnixListener, take: impl Fn(UnixStream)) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if LocalSocket::trusted_peer(&stream).is_some() => take(stream),
            Ok(_) => {}
            Err(error) => {
                tracing::error!("cannot accept a worker's connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
