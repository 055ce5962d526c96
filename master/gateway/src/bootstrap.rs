//! Hands the minion's program to a cloud machine that is booting, over plain HTTP on the minions' TCP port.
//!
//! The machine checks the program against a hash in its user data. It names its join token by the token's hash, with
//! which nobody can join.

use std::io;
use std::time::Duration;

use brine_core::MinionService;
use brine_ssh::Binaries;
use brine_transport::blocking;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_REQUEST: usize = 4096;

/// A tunnel begins with the length of a datagram, whose first byte is far below that of `GET`. `None` if the peer has
/// sent nothing.
pub(crate) async fn is_http(stream: &TcpStream) -> Option<bool> {
    let mut first = [0];
    timeout(REQUEST_TIMEOUT, stream.peek(&mut first)).await.ok()?.ok().filter(|&read| read > 0)?;
    Some(first == *b"G")
}

async fn read_path(stream: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while head.len() < LONGEST_REQUEST && stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head).map_err(io::Error::other)?.is_complete() {
            return Ok(request.path.unwrap_or_default().to_owned());
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

/// The program that `/minion/TOKEN/ARCHITECTURE` names, or else the status to answer with.
async fn program(core: &MinionService, path: &str) -> Result<std::fs::File, &'static str> {
    const NOT_FOUND: &str = "404 Not Found";
    let (token, architecture) = path.strip_prefix("/minion/").and_then(|rest| rest.split_once('/')).ok_or(NOT_FOUND)?;
    let admitted = core.machines.admit_download(token.parse().map_err(|_| NOT_FOUND)?).await;
    if !admitted.map_err(|_| "503 Service Unavailable")? {
        return Err("403 Forbidden");
    }
    let (config, architecture) = (core.config.get(), architecture.to_owned());
    let open = move || std::fs::File::open(Binaries::find(&config.minion_binaries).ok()?.0.get(&architecture)?).ok();
    blocking(open).await.ok_or(NOT_FOUND)
}

pub(crate) async fn serve(core: &MinionService, mut stream: TcpStream) -> io::Result<()> {
    let head = |status: &str, length: u64| {
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
    };
    let path = timeout(REQUEST_TIMEOUT, read_path(&mut stream)).await??;
    let answer = async {
        match program(core, &path).await {
            Ok(file) => {
                stream.write_all(head("200 OK", file.metadata()?.len()).as_bytes()).await?;
                let mut reader = tokio::io::BufReader::with_capacity(256 << 10, tokio::fs::File::from_std(file));
                tokio::io::copy_buf(&mut reader, &mut stream).await?;
            }
            Err(status) => stream.write_all(head(status, 0).as_bytes()).await?,
        }
        stream.shutdown().await
    };
    timeout(TRANSFER_TIMEOUT, answer).await?
}
