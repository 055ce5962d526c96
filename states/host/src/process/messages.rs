//! What a job and its launcher tell each other. Both are the same binary, so this is not versioned.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use super::command::{Command, Ending};
use super::tree::Moment;
use crate::observer::Stream;

/// The `argv[0]` that makes a Brine binary a launcher.
pub(super) const LAUNCHER_NAME: &str = "brine-launcher";
const STREAMS: usize = 5;

#[derive(Serialize, Deserialize)]
pub(super) enum ToLauncher {
    Start(Box<Command>),
    /// Followed by the command's three standard streams and the job's ends of the last two, from [`send_streams`].
    StartWithStreams(Box<Command>),
    /// Ends the running command's tree, except the daemons started before `spares_before`. Closing the socket ends them
    /// all.
    Terminate {
        spares_before: Option<Moment>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromLauncher {
    CannotStart(String),
    Started {
        pid: u32,
    },
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// A launcher that has adopted a daemon takes no further command, or ending that one would end the daemon.
    Ended {
        ending: Ending,
        cpu: Duration,
        reusable: bool,
    },
}

pub(super) fn send_streams(socket: &UnixStream, streams: [BorrowedFd<'_>; STREAMS]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(STREAMS))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&streams));
    rustix::io::retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::NOSIGNAL))?;
    Ok(())
}

pub(super) fn receive_streams(socket: &UnixStream) -> io::Result<[OwnedFd; STREAMS]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(STREAMS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::CMSG_CLOEXEC)
    })?;
    let streams: Vec<OwnedFd> = match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    streams.try_into().map_err(|_| io::Error::other("its pipes did not reach its launcher"))
}
