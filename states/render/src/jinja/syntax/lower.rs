//! From minijinja's tree, which borrows the source, to ours.

use std::sync::Arc;

use brine_proto::Value;
use minijinja::machinery::Span;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Stmt, UnaryOpKind};
use minijinja::value::ValueKind;

use super::dialect::{DISCARDED, ImportMode, PRINTED, Rewritten};
use super::tree::{
    Action, Argument, Binding, Body, Comparison, Expr, ForLoop, Kind, Macro, Name, Operator, Statement, Target,
};

pub(super) fn lower(root: &Stmt<'_>, rewritten: &Rewritten, skipped_lines: u32) -> (Body, Vec<(Name, Arc<Body>)>) {
    let mut lowerer = Lowerer {
        line_ends: rewritten.text.match_indices('\n').map(|(offset, _)| offset).collect(),
        skipped_lines,
        imports: rewritten.imports.iter(),
        blocks: Vec::new(),
        mentions: Mentions::default(),
    };
    let body = lowerer.body(std::slice::from_ref(root));
    (body, lowerer.blocks)
}

/// Running counts, which show by growing that a body mentions the thing.
#[derive(Clone, Copy, Default)]
struct Mentions {
    varargs: usize,
    kwargs: usize,
    later_items: usize,
}

struct Lowerer<'a> {
    /// minijinja's own line numbers stop at 65535.
    line_ends: Vec<usize>,
    skipped_lines: u32,
    imports: std::slice::Iter<'a, ImportMode>,
    blocks: Vec<(Name, Arc<Body>)>,
    mentions: Mentions,
}

impl Lowerer<'_> {
    fn line(&self, span: Span) -> u32 {
        self.line_ends.partition_point(|&end| end < span.start_offset as usize) as u32 + 1 + self.skipped_lines
    }

    fn body(&mut self, statements: &[Stmt<'_>]) -> Body {
        let mut body = Vec::with_capacity(statements.len());
        for statement in statements {
            match statement {
                Stmt::Template(template) => body.extend(self.body(&template.children)),
                Stmt::AutoEscape(block) => body.extend(self.body(&block.body)),
                other => {
                    body.extend(
                        self.statement(other).map(|(span, action)| Statement { line: self.line(span), action }),
                    );
                }
            }
        }
        body
    }

    fn statement(&mut self, statement: &Stmt<'_>) -> Option<(Span, Action)> {
        Some(match statement {
            Stmt::Template(_) | Stmt::AutoEscape(_) => return None,
            Stmt::EmitRaw(node) => (node.span(), Action::Text(node.raw.into())),
            Stmt::EmitExpr(node) => (node.span(), Action::Print(self.expr(&node.expr))),
            Stmt::Do(node) => {
                let kind = Kind::Call(self.expr(&node.call.expr), self.arguments(&node.call.args));
                (node.span(), Action::Do(Expr { line: self.line(node.span()), kind: Box::new(kind) }))
            }
            Stmt::IfCond(node) => (node.span(), self.conditional(node)),
            Stmt::ForLoop(node) => (node.span(), self.for_loop(node)),
            Stmt::Break(node) => (node.span(), Action::Break),
            Stmt::Continue(node) => (node.span(), Action::Continue),
            Stmt::Set(node) => {
                let action = match (self.target(&node.target), self.expr(&node.expr)) {
                    (Target::Name(name), value) if &*name == DISCARDED => Action::Do(value),
                    (Target::Name(name), value) if &*name == PRINTED => Action::Print(value),
                    (target, value) => Action::Set(target, value),
                };
                (node.span(), action)
            }
            Stmt::SetBlock(node) => {
                let (target, filter) = (Some(self.target(&node.target)), self.optional(node.filter.as_ref()));
                (node.span(), Action::Capture { target, filter, body: self.body(&node.body) })
            }
            Stmt::FilterBlock(node) => {
                let filter = Some(self.expr(&node.filter));
                (node.span(), Action::Capture { target: None, filter, body: self.body(&node.body) })
            }
            Stmt::WithBlock(node) => {
                let assignments =
                    node.assignments.iter().map(|(target, value)| (self.target(target), self.expr(value)));
                (node.span(), Action::With { assignments: assignments.collect(), body: self.body(&node.body) })
            }
            Stmt::Macro(node) => (node.span(), Action::Macro(self.definition(node))),
            Stmt::CallBlock(node) => {
                let (callee, arguments) = (self.expr(&node.call.expr), self.arguments(&node.call.args));
                (node.span(), Action::CallBlock { callee, arguments, caller: self.definition(&node.macro_decl) })
            }
            Stmt::Block(node) => {
                let body = Arc::new(self.body(&node.body));
                self.blocks.push((node.name.into(), body));
                (node.span(), Action::Block(node.name.into()))
            }
            Stmt::Extends(node) => (node.span(), Action::Extends(self.expr(&node.name))),
            Stmt::Include(node) => {
                let with_context = self.imports.next()?.with_context.unwrap_or(true);
                (
                    node.span(),
                    Action::Include { name: self.expr(&node.name), ignore_missing: node.ignore_missing, with_context },
                )
            }
            Stmt::Import(node) => {
                let (mode, target) = (*self.imports.next()?, self.target(&node.name));
                let binding = match mode.filter {
                    Some(filter) => Binding::Loaded(target, filter),
                    None => Binding::Module(target),
                };
                (
                    node.span(),
                    Action::Import {
                        name: self.expr(&node.expr),
                        with_context: mode.with_context == Some(true),
                        binding,
                    },
                )
            }
            Stmt::FromImport(node) => {
                let with_context = self.imports.next()?.with_context == Some(true);
                let names =
                    node.names.iter().map(|(name, alias)| (name_of(name), name_of(alias.as_ref().unwrap_or(name))));
                (
                    node.span(),
                    Action::Import {
                        name: self.expr(&node.expr),
                        with_context,
                        binding: Binding::Names(names.collect()),
                    },
                )
            }
        })
    }

    fn conditional(&mut self, mut node: &ast::IfCond<'_>) -> Action {
        let mut branches = Vec::new();
        loop {
            branches.push((self.expr(&node.expr), self.body(&node.true_body)));
            match &node.false_body[..] {
                [Stmt::IfCond(next)] => node = next,
                otherwise => return Action::If { branches, otherwise: self.body(otherwise) },
            }
        }
    }

    fn for_loop(&mut self, node: &ast::ForLoop<'_>) -> Action {
        let before = self.mentions;
        let body = self.body(&node.body);
        Action::For(Arc::new(ForLoop {
            target: self.target(&node.target),
            items: self.expr(&node.iter),
            condition: self.optional(node.filter_expr.as_ref()),
            looks_ahead: self.mentions.later_items > before.later_items,
            is_recursive: node.recursive,
            body,
            otherwise: self.body(&node.else_body),
        }))
    }

    fn definition(&mut self, node: &ast::Macro<'_>) -> Arc<Macro> {
        let before = self.mentions;
        let required = node.args.len() - node.defaults.len();
        let default = |index: usize| index.checked_sub(required).map(|index| &node.defaults[index]);
        let parameters =
            node.args.iter().enumerate().map(|(index, name)| (name_of(name), self.optional(default(index)))).collect();
        let body = self.body(&node.body);
        let (takes_varargs, takes_kwargs) =
            (self.mentions.varargs > before.varargs, self.mentions.kwargs > before.kwargs);
        Arc::new(Macro { name: node.name.into(), parameters, takes_varargs, takes_kwargs, body })
    }

    fn target(&mut self, node: &ast::Expr<'_>) -> Target {
        match node {
            ast::Expr::GetAttr(node) => Target::Attribute(self.expr(&node.expr), node.name.into()),
            ast::Expr::List(node) => Target::Unpack(node.items.iter().map(|item| self.target(item)).collect()),
            ast::Expr::Tuple(node) => Target::Unpack(node.items.iter().map(|item| self.target(item)).collect()),
            other => Target::Name(name_of(other)),
        }
    }

    fn optional(&mut self, node: Option<&ast::Expr<'_>>) -> Option<Expr> {
        node.map(|node| self.expr(node))
    }

    fn all(&mut self, nodes: &[ast::Expr<'_>]) -> Vec<Expr> {
        nodes.iter().map(|node| self.expr(node)).collect()
    }

    fn arguments(&mut self, nodes: &[CallArg<'_>]) -> Vec<Argument> {
        let lower = |node: &CallArg<'_>| match node {
            CallArg::Pos(value) => Argument::Positional(self.expr(value)),
            CallArg::Kwarg(name, value) => Argument::Named((*name).into(), self.expr(value)),
            CallArg::PosSplat(value) => Argument::Spread(self.expr(value)),
            CallArg::KwargSplat(value) => Argument::SpreadNamed(self.expr(value)),
        };
        nodes.iter().map(lower).collect()
    }

    fn expr(&mut self, node: &ast::Expr<'_>) -> Expr {
        let line = self.line(node.span());
        let kind = match node {
            ast::Expr::Var(node) => {
                self.mentions.varargs += usize::from(node.id == "varargs");
                self.mentions.kwargs += usize::from(node.id == "kwargs");
                Kind::Variable(node.id.into())
            }
            ast::Expr::Const(node) => Kind::Constant(constant(&node.value)),
            ast::Expr::GetAttr(node) => {
                let asks_ahead = matches!(node.name, "last" | "length" | "revindex" | "revindex0" | "nextitem");
                self.mentions.later_items += usize::from(asks_ahead && &*name_of(&node.expr) == "loop");
                postfix(self.expr(&node.expr), |owner| Kind::Attribute(owner, node.name.into()))
            }
            ast::Expr::GetItem(node) => {
                postfix(self.expr(&node.expr), |owner| Kind::Item(owner, self.expr(&node.subscript_expr)))
            }
            ast::Expr::Call(node) => {
                postfix(self.expr(&node.expr), |callee| Kind::Call(callee, self.arguments(&node.args)))
            }
            ast::Expr::Slice(node) => Kind::Slice(
                self.expr(&node.expr),
                [&node.start, &node.stop, &node.step].map(|bound| self.optional(bound.as_ref())),
            ),
            ast::Expr::UnaryOp(node) => match node.op {
                UnaryOpKind::Not => Kind::Not(self.expr(&node.expr)),
                UnaryOpKind::Neg => Kind::Negate(self.expr(&node.expr)),
            },
            ast::Expr::BinOp(node) => binary(node.op, self.expr(&node.left), self.expr(&node.right)),
            ast::Expr::Compare(node) => Kind::Compare(
                self.expr(&node.expr),
                node.ops.iter().map(|next| (comparison(next.op), self.expr(&next.expr))).collect(),
            ),
            ast::Expr::IfExpr(node) => Kind::Conditional {
                condition: self.expr(&node.test_expr),
                then: self.expr(&node.true_expr),
                otherwise: self.optional(node.false_expr.as_ref()),
            },
            ast::Expr::Filter(node) => {
                let operand =
                    self.optional(node.expr.as_ref()).unwrap_or_else(|| Expr { line, kind: Box::new(Kind::Captured) });
                Kind::Filter(operand, node.name.into(), self.arguments(&node.args))
            }
            ast::Expr::Test(node) => Kind::Test(self.expr(&node.expr), node.name.into(), self.arguments(&node.args)),
            ast::Expr::List(node) => Kind::List(self.all(&node.items)),
            ast::Expr::Tuple(node) => Kind::Tuple(self.all(&node.items)),
            ast::Expr::Map(node) => Kind::Dict(self.all(&node.keys).into_iter().zip(self.all(&node.values)).collect()),
        };
        Expr { line, kind: Box::new(kind) }
    }
}

/// minijinja reads `-a.b` as `(-a).b`.
fn postfix(operand: Expr, build: impl FnOnce(Expr) -> Kind) -> Kind {
    let line = operand.line;
    match *operand.kind {
        Kind::Negate(inner) => Kind::Negate(Expr { line, kind: Box::new(build(inner)) }),
        other => build(Expr { line, kind: Box::new(other) }),
    }
}

fn binary(operator: BinOpKind, left: Expr, right: Expr) -> Kind {
    let comparison = match operator {
        BinOpKind::ScAnd => return Kind::And(left, right),
        BinOpKind::ScOr => return Kind::Or(left, right),
        BinOpKind::Add => return Kind::Arithmetic(Operator::Add, left, right),
        BinOpKind::Sub => return Kind::Arithmetic(Operator::Subtract, left, right),
        BinOpKind::Mul => return Kind::Arithmetic(Operator::Multiply, left, right),
        BinOpKind::Div => return Kind::Arithmetic(Operator::Divide, left, right),
        BinOpKind::FloorDiv => return Kind::Arithmetic(Operator::FloorDivide, left, right),
        BinOpKind::Rem => return Kind::Arithmetic(Operator::Remainder, left, right),
        BinOpKind::Pow => return Kind::Arithmetic(Operator::Power, left, right),
        BinOpKind::Concat => {
            let mut parts = if let Kind::Concat(parts) = *left.kind { parts } else { vec![left] };
            parts.push(right);
            return Kind::Concat(parts);
        }
        BinOpKind::Eq => Comparison::Equal,
        BinOpKind::Ne => Comparison::NotEqual,
        BinOpKind::Lt => Comparison::Less,
        BinOpKind::Lte => Comparison::LessOrEqual,
        BinOpKind::Gt => Comparison::Greater,
        BinOpKind::Gte => Comparison::GreaterOrEqual,
        BinOpKind::In => Comparison::In,
    };
    Kind::Compare(left, vec![(comparison, right)])
}

fn comparison(operator: CompareOpKind) -> Comparison {
    match operator {
        CompareOpKind::Eq => Comparison::Equal,
        CompareOpKind::Ne => Comparison::NotEqual,
        CompareOpKind::Lt => Comparison::Less,
        CompareOpKind::Lte => Comparison::LessOrEqual,
        CompareOpKind::Gt => Comparison::Greater,
        CompareOpKind::Gte => Comparison::GreaterOrEqual,
        CompareOpKind::In => Comparison::In,
        CompareOpKind::NotIn => Comparison::NotIn,
    }
}

fn name_of(node: &ast::Expr<'_>) -> Name {
    if let ast::Expr::Var(variable) = node { variable.id.into() } else { Name::default() }
}

fn constant(value: &minijinja::Value) -> Value {
    match value.kind() {
        ValueKind::Bool => value.is_true().into(),
        ValueKind::String => value.as_str().into(),
        ValueKind::Number
            if value.is_integer()
                && let Some(number) = value.as_i64() =>
        {
            number.into()
        }
        ValueKind::Number => value.to_string().parse::<f64>().ok().into(),
        _ => Value::Null,
    }
}
