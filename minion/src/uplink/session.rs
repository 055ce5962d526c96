//! One session with a master: the greeting, the admission, then orders.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brine_config::MasterAddress;
use brine_pki::PublicKey;
use brine_proto::frame::{MAX_FRAME_BYTES, MAX_GREETING_BYTES};
use brine_proto::wire::{
    Admission, Answer, Greeting, Hello, Order, PROTOCOL_VERSIONS, Reply, Request, Succession, Upkeep,
};
use brine_proto::{Digest, Map, MinionId};
use brine_transport::{read_frame, write_frame};
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio::sync::watch;

use super::{Credentials, Dialed, Link, Outgoing, UplinkError, handshake, roaming};

pub enum Purpose {
    TakeJobs,
    /// The session only makes requests, and does not replace the daemon's.
    Ask,
    /// Like `Ask`, with the secret of a join token.
    Join {
        secret: String,
        is_standby: bool,
    },
}

pub struct Session {
    pub connection: Connection,
    /// The grains that its join token gives this host, once it is admitted.
    pub fixed_grains: Map,
    /// While this is set, a ping is handled like any other order, so that it can fail.
    pub is_unfit: Arc<AtomicBool>,
    /// The protocol version, which is known once the minion is admitted.
    protocol: u32,
    answers: SendStream,
    orders: RecvStream,
    /// `None` for a simulated minion, which keeps nothing on disk.
    credentials: Option<Arc<Credentials>>,
    /// The session's key, while it is replacing the accepted one.
    next_key: Option<PublicKey>,
    cut_off: watch::Sender<bool>,
}

impl Session {
    /// Connects and says who this is. The name is resolved afresh.
    pub async fn open(
        master: &MasterAddress,
        credentials: &Arc<Credentials>,
        purpose: Purpose,
    ) -> Result<Self, UplinkError> {
        Self::over(roaming::reach_one(master, credentials, None).await?, credentials, purpose).await
    }

    pub async fn over(dialed: Dialed, credentials: &Arc<Credentials>, purpose: Purpose) -> Result<Self, UplinkError> {
        let Dialed { connection, succession, .. } = dialed;
        let mut session = Self::greet(connection, credentials.id.clone(), purpose, succession).await?;
        session.credentials = Some(credentials.clone());
        Ok(session)
    }

    pub async fn greet(
        connection: Connection,
        id: MinionId,
        purpose: Purpose,
        succession: Option<Succession>,
    ) -> Result<Self, UplinkError> {
        let (mut answers, orders) =
            connection.open_bi().await.map_err(|error| UplinkError::Unreachable(error.to_string()))?;
        let next_key = succession.as_ref().map(|link| PublicKey(link.new));
        let hello = Hello {
            protocol: PROTOCOL_VERSIONS,
            id,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            standby: matches!(purpose, Purpose::Join { is_standby: true, .. }),
            takes_jobs: matches!(purpose, Purpose::TakeJobs),
            token: if let Purpose::Join { secret, .. } = purpose { Some(secret) } else { None },
            succession,
        };
        write_frame(&mut answers, &Greeting::Hello(Box::new(hello)), MAX_GREETING_BYTES).await?;
        let (fixed_grains, is_unfit, protocol, cut_off) = Default::default();
        Ok(Self { connection, fixed_grains, is_unfit, protocol, answers, orders, credentials: None, next_key, cut_off })
    }

    pub fn link(&self) -> Link {
        Link { connection: self.connection.clone(), protocol: self.protocol }
    }

    /// Whether the master has said that it has lost its database.
    pub fn cut_off(&self) -> watch::Receiver<bool> {
        self.cut_off.subscribe()
    }

    /// Waits until the key is accepted, and returns the hash of the grains that the master has. `pending` is called
    /// if that takes an operator, and may give up.
    pub async fn admission(
        &mut self,
        pending: impl Fn() -> Result<(), UplinkError>,
    ) -> Result<Option<Digest>, UplinkError> {
        let grains = loop {
            match read_frame(&mut self.orders, MAX_GREETING_BYTES).await? {
                Admission::Pending => pending()?,
                Admission::Accepted { grains, fixed_grains, protocol } => {
                    (self.fixed_grains, self.protocol) = (fixed_grains, protocol);
                    break grains;
                }
                Admission::Refused { reason } => return Err(UplinkError::Refused(reason)),
            }
        };
        if let Some((credentials, accepted)) = self.credentials.as_ref().zip(self.next_key) {
            // If this fails, the new key is still used.
            match credentials.key.finish_rotation(accepted) {
                Ok(()) => tracing::info!("{} now has the key {}", credentials.id, accepted.fingerprint()),
                Err(error) => tracing::warn!("the old key is still on disk: {error}"),
            }
        }
        Ok(grains)
    }

    /// Brings the master's copy of the grains up to date, then asks for jobs.
    pub async fn get_ready(&mut self, stored: Option<Digest>, grains: Vec<u8>) -> Result<(), UplinkError> {
        if stored != Some(Digest::of(&grains))
            && let Reply::Failed(cause) =
                Outgoing::new(&Request::Grains(grains.into())).send(&self.link(), None).await?
        {
            tracing::warn!("the master did not store the grains: {cause}");
        }
        self.answer(&Answer::Ready).await
    }

    async fn answer(&mut self, answer: &Answer) -> Result<(), UplinkError> {
        Ok(write_frame(&mut self.answers, answer, MAX_GREETING_BYTES).await?)
    }

    /// The next order that the daemon has to act on. Pings and upkeep are answered here.
    pub async fn next_order(&mut self) -> Result<Order, UplinkError> {
        loop {
            let order = read_frame(&mut self.orders, MAX_FRAME_BYTES).await.map_err(|error| {
                match self.connection.close_reason() {
                    Some(ConnectionError::LocallyClosed) => {
                        UplinkError::Unreachable("the connection was cut".to_owned())
                    }
                    closed => closed.map_or(error.into(), |reason| UplinkError::Unreachable(reason.to_string())),
                }
            });
            match order? {
                Order::Upkeep(upkeep) => self.handle_upkeep(upkeep).await?,
                Order::Run(order) if order.is_ping() && !self.is_unfit.load(Ordering::Relaxed) => {
                    self.answer(&Answer::Pong(order.jid)).await?
                }
                order @ Order::Run(_) => return self.answer(&Answer::Taken).await.map(|()| order),
                order => return Ok(order),
            }
        }
    }

    async fn handle_upkeep(&mut self, upkeep: Upkeep) -> Result<(), UplinkError> {
        let done = match (upkeep, &self.credentials) {
            (Upkeep::Probe, _) => return self.answer(&Answer::Ready).await,
            (Upkeep::CutOff(is_cut_off), _) => {
                self.cut_off.send_replace(is_cut_off);
                Ok(())
            }
            (_, None) => Ok(()),
            (Upkeep::MasterKey(chain), Some(credentials)) => handshake::follow_rotations(&credentials.pin, &chain),
            (Upkeep::RotateKey, Some(credentials)) => match credentials.key.begin_rotation() {
                Ok(()) => return Err(UplinkError::Unreachable("reconnecting with a new key".to_owned())),
                Err(error) => Err(error.into()),
            },
        };
        // A failure does not harm the session, and the next session tries again.
        done.unwrap_or_else(|error| tracing::warn!("cannot keep up with a rotation of keys: {error}"));
        Ok(())
    }
}

/// Other handles to the connection must not keep it alive.
impl Drop for Session {
    fn drop(&mut self) {
        self.connection.close(0_u8.into(), b"");
    }
}
