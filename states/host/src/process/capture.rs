use std::collections::VecDeque;

use brine_proto::job::CUT_NOTICE;

/// One output stream in bounded memory. Past the limit the middle is dropped, since errors tend to be at the end.
pub(super) struct Capture {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: u64,
}

impl Capture {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.limit / 2 - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = (self.head.len() + self.tail.len()).saturating_sub(self.limit);
        self.tail.drain(..excess);
        self.cut += excess as u64;
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.cut > 0
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        if self.is_truncated() {
            let (cut, limit) = (self.cut, self.limit);
            self.head.extend(format!("{CUT_NOTICE}{cut} bytes cut here, over the limit of {limit}]\n").bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}

#[cfg(test)]
mod tests {
    use super::Capture;

    fn captured(limit: usize, pieces: &[&str]) -> String {
        let mut capture = Capture::new(limit);
        for piece in pieces {
            capture.push(piece.as_bytes());
        }
        String::from_utf8(capture.into_bytes()).unwrap()
    }

    #[test]
    fn keeps_output_up_to_the_limit_whole() {
        assert_eq!(captured(5, &["ab", "cde"]), "abcde");
    }

    #[test]
    fn cuts_and_marks_the_middle() {
        let expected = "ab\n[output truncated: 4 bytes cut here, over the limit of 4]\ngh";
        assert_eq!(captured(4, &["a", "bcdef", "gh"]), expected);
    }
}
