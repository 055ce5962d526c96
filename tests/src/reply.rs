use std::fmt;

use serde_json::Value;

/// What an operator would have seen of a command.
pub struct Reply {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Reply {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// Requires `text` on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text) || self.stderr.contains(text), "expected {text:?} from {self:?}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text) && !self.stderr.contains(text), "did not expect {text:?} from {self:?}");
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }

    /// The states in `minion`'s return, in run order.
    #[track_caller]
    pub fn states(&self, minion: &str) -> Vec<Value> {
        let returned = self.json()[minion].take();
        let mut states: Vec<Value> =
            returned.as_object().unwrap_or_else(|| panic!("no states: {self:?}")).values().cloned().collect();
        states.sort_by_key(|state| state["__run_num__"].as_u64());
        states
    }

    #[track_caller]
    pub fn state(&self, minion: &str, id: &str) -> Value {
        self.states(minion)
            .into_iter()
            .find(|state| state["__id__"] == id)
            .unwrap_or_else(|| panic!("no state {id}: {self:?}"))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` exited with {:?}\n--- stdout\n{:.8000}\n--- stderr\n{:.8000}",
            self.command,
            self.code,
            self.text(),
            self.stderr
        )
    }
}
