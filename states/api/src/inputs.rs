//! What a state has read, downloaded and rendered so far.
//!
//! A state is checked again after it has changed something. That check must look at the host afresh but compare it
//! with the same inputs: a template may hold the time or run a command, and a server may answer differently.

use std::collections::HashMap;
use std::path::PathBuf;

use brine_host::Result;
use brine_host::content::Content;
use parking_lot::Mutex;

use crate::handle::ReadHandle;

/// A larger source is streamed, and so is read again by the second check.
const MAX_HELD_BYTES: u64 = 4 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    /// An address, and the digest that the content was checked against.
    Download(String, Option<String>),
    /// A file of this host that is used as a source.
    LocalFile(PathBuf),
    /// What another machine answered to a question.
    Answer(String),
    /// `template` is an address, or the text itself. `destination` tells the files of one state apart.
    Rendering { template: String, destination: Option<String> },
}

#[derive(Default)]
pub(crate) struct Inputs {
    known: Mutex<HashMap<Input, Option<Content>>>,
    pub(crate) supplied: Mutex<Vec<Supplied>>,
}

/// Content that a state takes from the tree or the pillar, as the state would use it.
#[derive(Clone)]
pub struct Supplied {
    /// The path that it is for, or else where it comes from.
    pub name: String,
    pub content: Content,
    /// The permission bits of its source, or zero.
    pub mode: u32,
    /// Whether a diff must show none of its lines.
    pub is_secret: bool,
}

impl Supplied {
    pub fn new(name: impl std::fmt::Display, content: impl Into<Content>) -> Self {
        Self { name: name.to_string(), content: content.into(), mode: 0, is_secret: false }
    }
}

/// What [`State::check_inputs`](crate::State::check_inputs) found.
#[derive(Default)]
pub struct CheckedInputs {
    pub errors: Vec<brine_host::Error>,
    pub supplied: Vec<Supplied>,
}

impl ReadHandle<'_> {
    /// Notes content that `check_inputs` has found, so that `master diff` can compare it.
    pub fn supply(&self, supplied: Supplied) {
        self.inputs.inspect(|inputs| inputs.supplied.lock().push(supplied));
    }

    /// What another machine answered the first time that this state asked `question`.
    pub fn first_answer(&self, question: String, ask: impl FnOnce() -> Result<String>) -> Result<String> {
        let answer = self.once(Input::Answer(question), || Ok(Some(ask()?.into())))?;
        answer.map_or(Ok(String::new()), |answer| answer.load_text())
    }

    /// A source as this state first read it. A log, or a file below /proc, has moved on by the second check.
    pub fn as_first_read(&self, source: Content) -> Result<Content> {
        let Content::Local(path) = &source else { return Ok(source) };
        let read = || Ok(source.load_within(MAX_HELD_BYTES)?.map(|bytes| bytes.into_owned().into()));
        Ok(self.once(Input::LocalFile(path.to_path_buf()), read)?.unwrap_or(source))
    }

    /// What `obtain` gave the first time that this state asked for `input`. `None` is content that does not exist.
    pub(crate) fn once(
        &self,
        input: Input,
        obtain: impl FnOnce() -> Result<Option<Content>>,
    ) -> Result<Option<Content>> {
        let Some(Inputs { known, .. }) = self.inputs else { return obtain() };
        if let Some(content) = known.lock().get(&input) {
            return Ok(content.clone());
        }
        let content = obtain()?;
        known.lock().insert(input, content.clone());
        Ok(content)
    }
}
