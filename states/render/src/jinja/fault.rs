//! Errors in a template. On their way out they collect the location and the chain of calls.

use brine_proto::{Diagnostic, Location};

use super::syntax::Template;
use crate::python_regex::RegexError;
use crate::source::{closest, snippet};

const LONGEST_CHAIN: usize = 12;

#[derive(Debug)]
pub(crate) struct Fault(Box<Diagnostic>);

pub(crate) type Outcome<T = super::value::Val> = Result<T, Fault>;

/// Returns a [`Fault`] with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::jinja::fault::Fault::new(format!($($message)*)))
    };
}
pub(crate) use bail;

impl Fault {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Diagnostic::error(message).into()
    }

    pub(crate) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into().into());
        self
    }

    /// Hints at the candidate that `name` is closest to, if any is close.
    pub(crate) fn suggest<T: AsRef<str>>(self, name: &str, candidates: impl IntoIterator<Item = T>) -> Self {
        match closest(name, candidates) {
            Some(near) => self.hint(format!("did you mean `{}`?", near.as_ref())),
            None => self,
        }
    }

    /// Sets the location, unless an inner call has already set it.
    #[cold]
    pub(crate) fn at(mut self, template: &Template, line: u32) -> Self {
        if self.0.location.is_none() {
            self.0.location = Some(Box::new(Location { file: template.path.to_string(), line, column: 0 }));
            self.0.snippet = snippet(&template.source, line);
        }
        self
    }

    /// Notes that the location was reached from a line of `template`. `how` is "imported" or the like.
    pub(crate) fn reached(mut self, how: &str, template: &Template, line: u32) -> Self {
        let step = format!("{how} from {}:{line}", template.path);
        if self.0.location.is_some() && self.0.chain.len() < LONGEST_CHAIN && !self.0.chain.contains(&step) {
            self.0.chain.push(step);
        }
        self
    }

    pub(crate) fn into_diagnostic(self) -> Diagnostic {
        *self.0
    }
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(Box::new(diagnostic))
    }
}

impl From<RegexError> for Fault {
    fn from(error: RegexError) -> Self {
        Self::new(error.0)
    }
}
