//! A TCP connection through an HTTP proxy. libcurl speaks to the proxy, so the settings mean what they do for downloads.

use std::net::TcpStream;
use std::os::fd::{IntoRawFd, RawFd};
use std::time::Duration;

use curl::easy::{Easy2, Handler};
use socket2::Socket;

use crate::error::{Error, Result};
use crate::fail;
use crate::http::Proxy;

/// In the order in which they count. The connection is encrypted, so the proxy for `https://` is the likeliest to take it.
const VARIABLES: [&str; 5] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "http_proxy"];

/// Keeps a second handle to each socket, which outlives libcurl's own.
#[derive(Default)]
struct Sockets(Vec<Socket>);

impl Handler for Sockets {
    fn open_socket(&mut self, family: i32, kind: i32, protocol: i32) -> Option<RawFd> {
        let socket = Socket::new(family.into(), kind.into(), Some(protocol.into())).ok()?;
        self.0.push(socket.try_clone().ok()?);
        Some(socket.into_raw_fd())
    }
}

impl Proxy {
    /// The proxy of the settings, or else that of the environment.
    pub fn url(&self) -> Option<String> {
        let written = self.address.as_ref().map(|(host, port)| match host.parse::<std::net::Ipv6Addr>() {
            Ok(_) => format!("[{host}]:{port}"),
            Err(_) => format!("{}:{port}", host.trim_end_matches('/')),
        });
        written.or_else(|| VARIABLES.iter().find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty())))
    }

    /// Connects to `HOST:PORT`, directly if that is among the exceptions. This blocks.
    pub fn tunnel(&self, destination: &str, timeout: Duration) -> Result<TcpStream> {
        let (mut easy, url) = (Easy2::new(Sockets::default()), self.url().unwrap_or_default());
        if url.starts_with("https://") {
            fail!("the proxy must be reached by http://, not https://");
        }
        easy.url(&format!("http://{destination}"))?;
        easy.proxy(&url)?;
        if let Some(username) = &self.username {
            easy.proxy_username(username)?;
            easy.proxy_password(self.password.as_deref().unwrap_or_default())?;
        }
        if !self.bypass.is_empty() {
            easy.noproxy(&self.bypass.join(","))?;
        }
        easy.http_proxy_tunnel(true)?;
        easy.connect_only(true)?;
        easy.timeout(timeout)?;
        easy.perform()?;
        let port = easy.local_port()?;
        let is_used = |stream: &TcpStream| stream.local_addr().is_ok_and(|local| local.port() == port);
        let mut streams = easy.get_mut().0.drain(..).map(TcpStream::from);
        streams.find(is_used).ok_or_else(|| Error::new("the proxy has closed the connection"))
    }
}
