//! The values that are not data, and the scopes that some of them hold.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::teardown::{self, Clear};
use super::{Dict, List, PythonObject, Val};
use crate::jinja::budget;
use crate::jinja::builtins::Builtin;
use crate::jinja::syntax::{ForLoop, Macro, Name, Template};

pub(crate) enum Object {
    Namespace(Rc<Dict>),
    Macro(Closure<Macro>),
    /// An imported template.
    Module {
        scope: Rc<Scope>,
        output: Val,
        path: Arc<str>,
    },
    Loop(LoopState),
    /// A global function, or a method with its receiver.
    Builtin(&'static Builtin, Val),
    /// `salt` itself when empty, else one of its modules or, with a dot, functions.
    Salt(String),
    Python(PythonObject),
    Cycler(Rc<List>, Cell<usize>),
    /// The separator, and whether it has been called.
    Joiner(Val, Cell<bool>),
    /// `self`, whose attributes are the blocks.
    Blocks,
    /// A block, so many overrides up from the last.
    Block(Name, usize),
}

impl Object {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Namespace(_) => "a namespace",
            Self::Macro(_) => "a macro",
            Self::Module { .. } | Self::Blocks => "a template",
            Self::Loop(_) => "a loop",
            Self::Python(_) => "a Python object",
            Self::Cycler(..) => "a cycler",
            Self::Builtin(..) | Self::Salt(_) | Self::Joiner(..) | Self::Block(..) => "a function",
        }
    }
}

/// Code, with the template and the scope that it was written in.
pub(crate) struct Closure<T> {
    pub(crate) code: Arc<T>,
    pub(crate) template: Arc<Template>,
    pub(crate) scope: Rc<Scope>,
}

pub(crate) struct LoopState {
    pub(crate) items: Rc<List>,
    pub(crate) index: Cell<usize>,
    pub(crate) depth: usize,
    /// What `loop.changed` was last given.
    pub(crate) last_seen: Rc<List>,
    pub(crate) recursion: Option<Closure<ForLoop>>,
}

const SCOPE_BYTES: usize = 256;

pub(crate) struct Scope {
    variables: RefCell<HashMap<Name, Val>>,
    parent: Option<Rc<Scope>>,
    is_watched: Cell<bool>,
}

impl Scope {
    pub(crate) fn new(variables: HashMap<Name, Val>, parent: Option<&Rc<Scope>>) -> Rc<Self> {
        budget::hold(SCOPE_BYTES);
        Rc::new(Self { variables: RefCell::new(variables), parent: parent.cloned(), is_watched: Cell::new(false) })
    }

    pub(crate) fn child(self: &Rc<Self>) -> Rc<Self> {
        Self::new(HashMap::default(), Some(self))
    }

    /// This scope, for a value to hold. The scope may come to hold that value in turn.
    pub(crate) fn captured(self: &Rc<Self>) -> Rc<Self> {
        if !self.is_watched.replace(true) {
            teardown::watch(Rc::downgrade(self) as _);
        }
        self.clone()
    }

    fn outwards(&self) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    pub(crate) fn own(&self, name: &str) -> Option<Val> {
        self.variables.borrow().get(name).cloned()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Val> {
        self.outwards().find_map(|scope| scope.own(name))
    }

    pub(crate) fn set(&self, name: &Name, value: Val) {
        let _replaced = self.variables.borrow_mut().insert(name.clone(), value);
    }

    /// Every variable as it is now.
    pub(crate) fn visible(&self) -> HashMap<Name, Val> {
        let mut all = HashMap::default();
        for scope in self.outwards() {
            for (name, value) in scope.variables.borrow().iter() {
                all.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        all
    }
}

impl Clear for Scope {
    fn clear(&self) {
        teardown::discard(self.variables.take().into_values());
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        budget::release(SCOPE_BYTES);
        self.clear();
    }
}
