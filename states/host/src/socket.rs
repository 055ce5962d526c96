//! HTTP over a Unix socket, which is how a daemon such as Docker's is reached.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use curl::easy::{Easy, List};
use http::Method;

use crate::content::Content;
use crate::error::{Error, Lack, Result};
use crate::handle::{Host, Writer};
use crate::system;

#[derive(Clone, Debug)]
pub struct Socket {
    pub path: PathBuf,
    /// How long the daemon may stay silent. `None` waits for ever.
    pub timeout: Option<Duration>,
    /// Whether a kill or the state's timeout ends an exchange. They must not while a change is being undone.
    pub is_interruptible: bool,
}

pub struct Message {
    pub method: Method,
    /// The path and the query.
    pub target: String,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub body: Content,
}

impl Message {
    pub fn new(method: Method, target: impl Into<String>) -> Self {
        Self { method, target: target.into(), headers: Vec::new(), body: "".into() }
    }
}

impl Host {
    /// The status and the body of the answer to a `GET`.
    pub fn get_from(&self, socket: &Socket, target: &str) -> Result<(u32, Vec<u8>)> {
        system::ask(|system| system.answer_to(target)).unwrap_or_else(|| {
            let mut body = Vec::new();
            exchange(self, socket, &Message::new(Method::GET, target), &mut body).map(|status| (status, body))
        })
    }
}

impl Writer<'_> {
    /// Streams the answer's body into `answer`, and returns its status.
    pub fn send_to(&self, socket: &Socket, message: &Message, answer: &mut dyn Write) -> Result<u32> {
        exchange(self, socket, message, answer)
    }
}

fn exchange(host: &Host, socket: &Socket, message: &Message, answer: &mut dyn Write) -> Result<u32> {
    let go_on = || if socket.is_interruptible { host.check_running() } else { Ok(()) };
    go_on()?;
    let (mut easy, mut headers) = (Easy::new(), List::new());
    let (mut body, size) = message.body.open()?;
    easy.unix_socket_path(Some(&socket.path))?;
    easy.url(&format!("http://localhost{}", message.target))?;
    easy.noproxy("*")?;
    message.headers.iter().map(String::as_str).chain(["Expect:"]).try_for_each(|line| headers.append(line))?;
    easy.http_headers(headers)?;
    if message.method == Method::POST {
        easy.post(true)?;
        easy.post_field_size(size)?;
    } else {
        easy.custom_request(message.method.as_str())?;
    }
    if let Some(timeout) = socket.timeout {
        easy.low_speed_limit(1)?;
        easy.low_speed_time(timeout)?;
    }
    easy.progress(true)?;
    let mut transfer = easy.transfer();
    transfer.read_function(|into| body.read(into).map_err(|_| curl::easy::ReadError::Abort))?;
    transfer.write_function(|bytes| Ok(answer.write_all(bytes).map_or(0, |()| bytes.len())))?;
    transfer.progress_function(|_, _, _, _| go_on().is_ok())?;
    let result = transfer.perform();
    drop(transfer);
    let Err(failure) = result else { return Ok(easy.response_code()?) };
    go_on()?;
    let path = socket.path.display();
    Err(if failure.is_couldnt_connect() {
        let cause = match easy.os_errno() {
            Ok(number) if number != 0 => format!(": {}", std::io::Error::from_raw_os_error(number)),
            _ => String::new(),
        };
        // An earlier state may install or start the daemon.
        Error::lacking(Lack::Other, format!("cannot connect to {path}{cause}"))
    } else if failure.is_operation_timedout() {
        Error::new(format!("{path} was silent for {} seconds", socket.timeout.unwrap_or_default().as_secs()))
    } else {
        Error::cannot("talk to", &socket.path, Error::from(failure))
    })
}
