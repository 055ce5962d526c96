//! Follows untrusted text through a template. See [`crate::untrusted`] for what is then done with it.
//!
//! A text is tainted if the operation that made it has read a tainted one. So `data.name ~ '.conf'` is tainted, and
//! what `{'a': 'web*'}[data.name]` finds is not. The marks are kept beside the texts, by address, so that other renders
//! pay only for a test of one flag.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use brine_proto::Value;

use super::Text;

/// What is known of a tainted text.
#[derive(Clone)]
pub(crate) enum Form {
    Plain,
    /// It is this data, as JSON or YAML.
    Serialized(Value),
    ShellQuoted,
    /// It is what a macro or a block wrote, which is this with its placeholders filled in.
    Captured(String),
}

#[derive(Default)]
struct Marks {
    /// These texts are never tainted.
    trusted: Vec<String>,
    forms: HashMap<usize, Form>,
}

thread_local! {
    static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
    static WAS_READ: Cell<bool> = const { Cell::new(false) };
    static MARKS: RefCell<Marks> = RefCell::default();
}

/// Taint is followed on this thread until this is dropped.
pub(crate) struct Tracking(());

impl Tracking {
    pub(crate) fn start(trusted: Vec<String>) -> Self {
        MARKS.set(Marks { trusted, forms: HashMap::new() });
        IS_ACTIVE.set(true);
        Self(())
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        IS_ACTIVE.set(false);
        WAS_READ.set(false);
        MARKS.take();
    }
}

#[inline]
pub(crate) fn is_active() -> bool {
    IS_ACTIVE.get()
}

/// Whether the operation that is under way has read a tainted text.
#[inline]
pub(crate) fn was_read() -> bool {
    WAS_READ.get()
}

/// Runs an operation of its own. With `is_tainted`, all the texts that it makes are.
pub(crate) fn operation<T>(is_tainted: bool, work: impl FnOnce() -> T) -> T {
    let outer = WAS_READ.replace(is_tainted);
    let result = work();
    WAS_READ.set(outer);
    result
}

impl Text {
    fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// `None` if the text is not tainted.
    pub(crate) fn taint(&self) -> Option<Form> {
        MARKS.with_borrow(|marks| marks.forms.get(&self.address()).cloned())
    }

    #[cold]
    pub(crate) fn set_taint(&self, form: Form) {
        MARKS.with_borrow_mut(|marks| {
            if !marks.trusted.iter().any(|trusted| *trusted == *self.0) {
                marks.forms.insert(self.address(), form);
            }
        });
    }

    #[cold]
    pub(super) fn note_read(&self) {
        if MARKS.with_borrow(|marks| marks.forms.contains_key(&self.address())) {
            WAS_READ.set(true);
        }
    }

    #[cold]
    pub(super) fn forget_taint(&self) {
        MARKS.with_borrow_mut(|marks| marks.forms.remove(&self.address()));
    }
}
