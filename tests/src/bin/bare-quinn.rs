//! The floor under the master's figures: the same QUIC and TLS settings, and nothing on top.
//!
//! It starts its clients in a second process, then prints as JSON how long their handshakes took, and how long each
//! of several echoes to all of them did.
#![allow(clippy::print_stdout, reason = "it is a report")]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use brine_pki::{Identity, MasterSecret};
use brine_tests::crowd::Crowd;
use brine_transport::quic;
use clap::Parser;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

const IN_FLIGHT: usize = 512;
const ROUNDS: usize = 5;
const MESSAGE: [u8; 128] = [7; 128];

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    count: usize,
    /// Be the clients of this server
    #[arg(long, hide = true)]
    server: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let Options { count, server } = Options::parse();
    match server {
        Some(server) => echo(server, count).await,
        None => measure(count).await,
    }
}

async fn echo(server: SocketAddr, count: usize) -> Result<(), Failure> {
    let crowd = Arc::new(Crowd::new(server, count)?);
    let client = |number| {
        let crowd = crowd.clone();
        async move {
            let (mut send, mut receive) = crowd.connect(server, number, &Identity::generate()).await?.open_bi().await?;
            let mut message = MESSAGE;
            loop {
                send.write_all(&message).await?;
                receive.read_exact(&mut message).await?;
            }
        }
    };
    (0..count).map(client).collect::<JoinSet<Result<(), Failure>>>().join_next().await.ok_or("no clients")??
}

async fn measure(count: usize) -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    let secret = MasterSecret::load_or_create(&folder.path().join("secret"))?;
    let endpoint = quic::listen("127.0.0.1:0".parse()?, &Identity::generate(), &secret)?;
    let arguments =
        ["--count".to_owned(), count.to_string(), "--server".to_owned(), endpoint.local_addr()?.to_string()];
    let _clients = tokio::process::Command::new(std::env::current_exe()?).args(arguments).kill_on_drop(true).spawn()?;

    let (started, mut handshakes) = (Instant::now(), JoinSet::new());
    for _ in 0..count {
        let incoming =
            tokio::time::timeout(brine_tests::PATIENCE, endpoint.accept()).await?.ok_or("the endpoint closed")?;
        handshakes.spawn(async move {
            let (send, mut receive) = incoming.await?.accept_bi().await?;
            receive.read_exact(&mut [0; MESSAGE.len()]).await?;
            Ok::<_, Failure>((send, receive))
        });
    }
    let mut streams: Vec<_> = handshakes.join_all().await.into_iter().collect::<Result<_, _>>()?;
    let handshake_seconds = started.elapsed().as_secs_f64();

    let (slots, mut echo_seconds) = (Arc::new(Semaphore::new(IN_FLIGHT)), Vec::new());
    for _ in 0..ROUNDS {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let (started, mut echoes) = (Instant::now(), JoinSet::new());
        for (mut send, mut receive) in streams {
            let slot = slots.clone().acquire_owned().await?;
            echoes.spawn(async move {
                send.write_all(&MESSAGE).await?;
                receive.read_exact(&mut [0; MESSAGE.len()]).await?;
                drop(slot);
                Ok::<_, Failure>((send, receive))
            });
        }
        streams = echoes.join_all().await.into_iter().collect::<Result<_, _>>()?;
        echo_seconds.push(started.elapsed().as_secs_f64());
    }
    println!("{}", serde_json::json!({"handshakes": handshake_seconds, "echoes": echo_seconds}));
    Ok(())
}
