//! What a container has printed.

use std::collections::VecDeque;
use std::io::{self, Write};

use brine_api::{Result, WriteHandle};
use brine_host::socket::Message;
use brine_proto::Value;
use brine_proto::job::HIDDEN;
use http::Method;

use super::existing::Container;
use crate::docker::engine::at;

/// A shorter value would match ordinary text, and the gaps would give it away.
const SHORTEST_HIDDEN_VALUE: usize = 4;

/// Keeps the end of the Engine's stream. Without a terminal, each piece of it follows a header of 8 bytes.
struct Tail {
    has_headers: bool,
    header: Vec<u8>,
    /// The bytes until the next header.
    remaining: usize,
    kept: VecDeque<u8>,
    limit: usize,
    is_cut: bool,
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if self.has_headers && self.remaining == 0 {
                self.header.push(byte);
                if let [_, _, _, _, a, b, c, d] = self.header[..] {
                    self.remaining = u32::from_be_bytes([a, b, c, d]) as usize;
                    self.header.clear();
                }
                continue;
            }
            self.remaining = self.remaining.saturating_sub(1);
            self.kept.push_back(byte);
            if self.kept.len() > self.limit {
                self.kept.pop_front();
                self.is_cut = true;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tail {
    /// A line that was cut is left out whole, since a part of a secret would not be recognised.
    fn text(mut self) -> String {
        let text = String::from_utf8_lossy(self.kept.make_contiguous());
        if !self.is_cut {
            return text.into_owned();
        }
        format!("[earlier output was cut]\n{}", text.split_once('\n').unwrap_or_default().1)
    }
}

impl Container {
    /// The last `lines` lines, which may be `all`. It is empty if the logging driver cannot be read.
    pub(super) fn logs(&self, host: &WriteHandle, lines: &str) -> Result<String> {
        let mut tail = Tail {
            has_headers: !at(&self.report, "Config.Tty").is_truthy(),
            header: Vec::new(),
            remaining: 0,
            kept: VecDeque::new(),
            limit: host.settings().max_output_bytes,
            is_cut: false,
        };
        let target = format!("/containers/{}/logs?stdout=1&stderr=1&tail={lines}", self.id());
        let status = self.engine.stream(host, Message::new(Method::GET, target), &mut tail)?;
        Ok(if status == 200 { self.without_variables(tail.text()) } else { String::new() })
    }

    fn without_variables(&self, text: String) -> String {
        let variables = at(&self.report, "Config.Env").one_or_many().iter().filter_map(Value::as_str);
        let values = variables.filter_map(|variable| variable.split_once('=')).filter(|(name, _)| *name != "PATH");
        let mut lines: Vec<&str> = values.flat_map(|(_, value)| value.lines()).collect();
        lines.retain(|line| line.trim().len() >= SHORTEST_HIDDEN_VALUE);
        lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
        lines.into_iter().fold(text, |text, line| text.replace(line, HIDDEN))
    }
}

#[cfg(test)]
mod tests {
    use super::{Tail, VecDeque, Write};

    #[test]
    fn headers_are_dropped_wherever_the_stream_is_split() {
        let stream = b"\x01\0\0\0\0\0\0\x04one\n\x02\0\0\0\0\0\0\x04two\n";
        for (limit, expected) in [(8, "one\ntwo\n"), (6, "[earlier output was cut]\ntwo\n")] {
            for size in 1..stream.len() {
                let (header, kept) = (Vec::new(), VecDeque::new());
                let mut tail = Tail { has_headers: true, header, remaining: 0, kept, limit, is_cut: false };
                stream.chunks(size).for_each(|chunk| tail.write_all(chunk).unwrap());
                assert_eq!(tail.text(), expected);
            }
        }
    }
}
