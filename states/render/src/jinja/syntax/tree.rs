//! A parsed template.

use std::sync::Arc;

use brine_proto::Value;

pub(crate) type Name = Arc<str>;
pub(crate) type Body = Vec<Statement>;

pub(crate) struct Template {
    pub(crate) path: Arc<str>,
    pub(crate) source: String,
    pub(crate) body: Body,
    pub(crate) blocks: Vec<(Name, Arc<Body>)>,
}

pub(crate) struct Statement {
    pub(crate) line: u32,
    pub(crate) action: Action,
}

pub(crate) enum Action {
    Text(Box<str>),
    Print(Expr),
    Do(Expr),
    If {
        branches: Vec<(Expr, Body)>,
        otherwise: Body,
    },
    For(Arc<ForLoop>),
    Break,
    Continue,
    Set(Target, Expr),
    /// `set` or `filter` around a body. The filter's innermost operand is [`Kind::Captured`].
    Capture {
        target: Option<Target>,
        filter: Option<Expr>,
        body: Body,
    },
    With {
        assignments: Vec<(Target, Expr)>,
        body: Body,
    },
    Macro(Arc<Macro>),
    CallBlock {
        callee: Expr,
        arguments: Vec<Argument>,
        caller: Arc<Macro>,
    },
    Block(Name),
    Extends(Expr),
    Include {
        name: Expr,
        ignore_missing: bool,
        with_context: bool,
    },
    Import {
        name: Expr,
        with_context: bool,
        binding: Binding,
    },
}

pub(crate) enum Binding {
    Module(Target),
    /// Each name and its alias.
    Names(Vec<(Name, Name)>),
    /// The template's output, through a filter such as `load_yaml`.
    Loaded(Target, &'static str),
}

pub(crate) struct ForLoop {
    pub(crate) target: Target,
    pub(crate) items: Expr,
    pub(crate) condition: Option<Expr>,
    /// Whether the body asks what comes later, so that the condition must be tried on all items first.
    pub(crate) looks_ahead: bool,
    pub(crate) is_recursive: bool,
    pub(crate) body: Body,
    pub(crate) otherwise: Body,
}

pub(crate) struct Macro {
    pub(crate) name: Name,
    pub(crate) parameters: Vec<(Name, Option<Expr>)>,
    pub(crate) takes_varargs: bool,
    pub(crate) takes_kwargs: bool,
    pub(crate) body: Body,
}

pub(crate) enum Target {
    Name(Name),
    Attribute(Expr, Name),
    Unpack(Vec<Target>),
}

pub(crate) struct Expr {
    pub(crate) line: u32,
    pub(crate) kind: Box<Kind>,
}

pub(crate) enum Kind {
    Constant(Value),
    Variable(Name),
    Captured,
    Attribute(Expr, Name),
    Item(Expr, Expr),
    Slice(Expr, [Option<Expr>; 3]),
    Not(Expr),
    Negate(Expr),
    And(Expr, Expr),
    Or(Expr, Expr),
    Arithmetic(Operator, Expr, Expr),
    Concat(Vec<Expr>),
    Compare(Expr, Vec<(Comparison, Expr)>),
    Conditional { condition: Expr, then: Expr, otherwise: Option<Expr> },
    Filter(Expr, Name, Vec<Argument>),
    Test(Expr, Name, Vec<Argument>),
    Call(Expr, Vec<Argument>),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Dict(Vec<(Expr, Expr)>),
}

pub(crate) enum Argument {
    Positional(Expr),
    Named(Name, Expr),
    Spread(Expr),
    SpreadNamed(Expr),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
}

impl Expr {
    /// A short spelling for messages, such as `pillar['app'].port`.
    pub(crate) fn describe(&self) -> String {
        match &*self.kind {
            Kind::Variable(name) => name.to_string(),
            Kind::Attribute(owner, name) => format!("{}.{name}", owner.describe()),
            Kind::Item(owner, key) => format!("{}[{}]", owner.describe(), key.describe()),
            Kind::Call(callee, _) => format!("{}(...)", callee.describe()),
            Kind::Constant(Value::Str(text)) => format!("'{text}'"),
            Kind::Constant(value) => value.to_string(),
            _ => "(...)".to_owned(),
        }
    }
}
