//! What a state has downloaded and rendered so far.
//!
//! A state is checked again after it has changed something. That check must look at the host afresh but compare it
//! with the same inputs: a template may hold the time or run a command, and a server may answer differently.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::Host;
use super::content::Content;
use crate::Result;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Input {
    /// An address, and the digest that the content was checked against.
    Download(String, Option<String>),
    /// What another machine answered to a question.
    Answer(String),
    /// `template` is an address, or the text itself. `destination` tells the files of one state apart.
    Rendering { template: String, destination: Option<String> },
}

#[derive(Default)]
pub(crate) struct Inputs(Mutex<HashMap<Input, Option<Content>>>);

impl Host<'_> {
    /// What another machine answered the first time that this state asked `question`.
    pub(crate) fn first_answer(&self, question: String, ask: impl FnOnce() -> Result<String>) -> Result<String> {
        let answer = self.once(Input::Answer(question), || Ok(Some(ask()?.into())))?;
        answer.map_or(Ok(String::new()), |answer| answer.load_text())
    }

    /// What `obtain` gave the first time that this state asked for `input`. `None` is content that does not exist.
    pub(super) fn once(
        &self,
        input: Input,
        obtain: impl FnOnce() -> Result<Option<Content>>,
    ) -> Result<Option<Content>> {
        let Some(Inputs(known)) = self.inputs else { return obtain() };
        if let Some(content) = known.lock().get(&input) {
            return Ok(content.clone());
        }
        let content = obtain()?;
        known.lock().insert(input, content.clone());
        Ok(content)
    }
}
