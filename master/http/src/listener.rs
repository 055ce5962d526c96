//! Accepts connections, and keeps any client from holding more than its share of time and memory.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use brine_config::Http;
use brine_master_api::Refusal;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use crate::errors::Problem;
use crate::tls::Certificate;

const MAX_HEADER_BYTES: usize = 32 << 10;
/// This many connections past the limit are told so. Any more are closed unanswered.
const TURNED_AWAY_AT_ONCE: usize = 32;

fn certificate(settings: &Http, config_folder: &Path) -> Result<Option<Certificate>, Refusal> {
    let files = settings.ssl_crt.as_ref().zip(settings.ssl_key.as_ref());
    let certificate = files.map(|(chain, key)| Certificate::load([chain, key].map(|path| config_folder.join(path))));
    certificate.transpose().map_err(Refusal::invalid)
}

pub fn check_certificate(settings: &Http, config_folder: &Path) -> Result<(), Refusal> {
    certificate(settings, config_folder).map(drop)
}

/// The address that a request came from, among its extensions.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub(crate) std::net::IpAddr);

/// `setting` is where the port is set, and `served` is what the log calls the routes.
pub(crate) async fn start(
    settings: &Http,
    (setting, served): (&str, &str),
    config_folder: &Path,
    router: Router,
) -> Result<(), Refusal> {
    let certificate = certificate(settings, config_folder)?;
    let address = settings.listen.0;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Refusal::invalid(format!("cannot listen on TCP {address}: {error}"))
            .hint(format!("check `{setting}` in master.yaml").as_str())
    })?;
    let scheme = if certificate.is_some() { "https" } else { "http" };
    tracing::info!("serving {served} at {scheme}://{}/", listener.local_addr().unwrap_or(address));
    tokio::spawn(accept(listener, certificate, settings.clone(), router));
    Ok(())
}

async fn accept(listener: TcpListener, mut certificate: Option<Certificate>, settings: Http, router: Router) {
    let limit = settings.max_connections.get();
    let busy = Router::new().fallback(async move || {
        let message = format!("the master has its limit of {limit} HTTP connections");
        ([(CONNECTION, "close")], Problem::new(StatusCode::SERVICE_UNAVAILABLE, message))
    });
    let pools = [(limit.into(), router), (TURNED_AWAY_AT_ONCE, busy)];
    let pools = pools.map(|(size, router)| (Arc::new(Semaphore::new(size)), router));
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::error!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let found =
            pools.iter().find_map(|(slots, router)| Some((slots.clone().try_acquire_owned().ok()?, router.clone())));
        let Some((slot, router)) = found else { continue };
        let (tls, timeout) = (certificate.as_mut().map(Certificate::acceptor), settings.client_timeout.0);
        tokio::spawn(async move {
            if let Err(error) = Box::pin(serve(stream, tls, router, timeout)).await {
                tracing::debug!("the HTTP connection from {peer} ended: {error}");
            }
            drop(slot);
        });
    }
}

type Ended = Result<(), Box<dyn std::error::Error + Send + Sync>>;

async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, timeout: Duration) -> Ended {
    stream.set_nodelay(true)?;
    let peer = Peer(stream.peer_addr()?.ip());
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(timeout));
    let stream = Box::pin(stream);
    match tls {
        Some(tls) => speak(tokio::time::timeout(timeout, tls.accept(stream)).await??, peer, router, timeout).await,
        None => speak(stream, peer, router, timeout).await,
    }
}

/// The timeout for a request's headers also ends a connection that is idle.
async fn speak(stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer, router: Router, timeout: Duration) -> Ended {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout).max_header_size(MAX_HEADER_BYTES);
    let service = TowerToHyperService::new(router);
    let with_peer = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        service.call(request)
    });
    Ok(http.serve_connection(TokioIo::new(stream), with_peer).await?)
}
