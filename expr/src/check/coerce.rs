//! Where a formula converts by itself, and where it refuses to.

use std::ops::Range;

use super::{Checker, constant};
use crate::eval::Standalone;
use crate::syntax::{Ast, AstKind, Mistake};
use crate::tree::{Expr, Node};
use crate::{Level, Returns, Selection, Type, Value};

impl Expr {
    pub(super) fn value(&self) -> Option<Value> {
        if let Node::Constant(column) = &self.node { Some(column.value(0)) } else { None }
    }

    pub(super) fn converted(self, to: Type, subject: &str, widens: bool) -> Expr {
        if self.ty == to {
            return self;
        }
        Expr { ty: to, node: Node::Convert { operand: Box::new(self), subject: subject.to_owned(), widens } }.folded()
    }

    /// Works out a part that is the same for every record. One that fails is left to fail where it is reached.
    pub(super) fn folded(self) -> Expr {
        let operands: &[Expr] = match &self.node {
            Node::Convert { operand, .. } | Node::Not(operand) => std::slice::from_ref(operand),
            Node::Compute(_, both, _) | Node::Compare(_, both, _) => &both[..],
            Node::Join(parts) => parts,
            Node::Call(function, args, _) if !matches!(function.returns, Returns::Random(_)) => args,
            _ => return self,
        };
        if !operands.iter().all(|operand| matches!(operand.node, Node::Constant(_))) {
            return self;
        }
        let mut standalone = Standalone::default();
        let value = self.eval(&mut standalone, &Selection::range(0..1));
        if standalone.failure.is_some() { self } else { Expr { ty: self.ty, node: Node::Constant(value) } }
    }
}

impl Checker<'_> {
    pub(super) fn check_as(&mut self, ast: &Ast, to: Type) -> Expr {
        let (ty, mut sides) = self.check_to_common_type(std::slice::from_ref(ast), false);
        let from_anything =
            matches!(ty, Type::Null | Type::Untyped | Type::Json) || matches!(to, Type::Text | Type::Json);
        let related = (ty.is_number() && to.is_number()) || (to.is_time() && (ty.is_time() || ty == Type::Text));
        match sides.pop() {
            Some(expr) if ty == to || from_anything || related => self.convert(expr, to, ast),
            _ => {
                let help = if to == Type::Bool {
                    "a condition compares, as in `x > 0` or `x != null`"
                } else {
                    "convert it first"
                };
                self.mistake(Mistake::new(&ast.at, format!("expected {to}, found {ty}")).help(help))
                    .converted(to, "", false)
            }
        }
    }

    /// Converts, and reports at once a literal that cannot be converted.
    pub(super) fn convert(&mut self, expr: Expr, to: Type, ast: &Ast) -> Expr {
        if let AstKind::Literal(value) = &ast.kind
            && let Err(why) = value.convert(to)
        {
            self.mistake(Mistake::new(&ast.at, why));
        }
        let subject = if let AstKind::Name(name) = &ast.kind { name.clone() } else { self.subject(&ast.at) };
        expr.converted(to, &subject, false)
    }

    /// An operand of arithmetic.
    pub(super) fn number(&mut self, ast: &Ast) -> Expr {
        let expr = self.check(ast);
        let help = match expr.ty {
            ty if ty.is_number() || ty == Type::Null => return expr,
            ty if ty.is_loose() => return self.convert(expr, Type::Decimal, ast),
            ty if ty.is_time() => "use DateAdd or DateDiff",
            Type::Bool => "use `condition ? 1 : 0`",
            _ => "`&` joins text; Decimal(…) makes a number of it",
        };
        self.mistake(Mistake::new(&ast.at, format!("expected a number, found {}", expr.ty)).help(help))
    }

    /// Converts values to the one type in which they compare.
    pub(super) fn alike(&mut self, exprs: Vec<Expr>, asts: &[Ast], orders: bool, at: &Range<usize>) -> Vec<Expr> {
        let mut ty = Type::Null;
        for expr in &exprs {
            let Some(common) = ty.compared_with(expr.ty) else {
                let message = format!("{ty} cannot be compared with {}", expr.ty);
                self.mistake(Mistake::new(at, message).help("convert one side, with Text(…), Decimal(…) or Date(…)"));
                return Vec::new();
            };
            ty = common;
        }
        if orders && ty == Type::Untyped && exprs.iter().all(|expr| expr.ty != Type::Null) {
            let help = "declare one under `types` in the query, or convert it with Decimal(…), Date(…) or Text(…)";
            self.mistake(
                Mistake::new(at, "untyped values have no order: they could be numbers, dates or text").help(help),
            );
        }
        exprs.into_iter().zip(asts).map(|(expr, ast)| self.convert(expr, ty, ast)).collect()
    }

    /// Checks the sides of a choice and converts them to the type where they meet.
    pub(super) fn check_to_common_type(&mut self, asts: &[Ast], is_rest_lazy: bool) -> (Type, Vec<Expr>) {
        let mut sides = Vec::new();
        for (place, ast) in asts.iter().enumerate() {
            let side =
                if is_rest_lazy && place > 0 { self.lazily(|checker| checker.check(ast)) } else { self.check(ast) };
            sides.push((ast, side));
        }
        let ty =
            sides.iter().filter(|(ast, side)| !is_blank(ast, side)).fold(Type::Null, |ty, (_, side)| ty.meet(side.ty));
        let convert = |(ast, side): (&Ast, Expr)| match side.node {
            Node::Log(level, mut both) if ty != Type::Text && is_bare_log(ast, level) => {
                both[1] = constant(&Value::Null).converted(ty, "", true);
                Expr { ty, node: Node::Log(level, both) }
            }
            _ => side.converted(ty, &self.subject(&ast.at), true),
        };
        (ty, sides.into_iter().map(convert).collect())
    }
}

/// Whether a side has no value of its own, and so takes the other side's type.
fn is_blank(ast: &Ast, side: &Expr) -> bool {
    matches!(side.node, Node::Log(level, _) if is_bare_log(ast, level))
}

fn is_bare_log(ast: &Ast, level: Level) -> bool {
    matches!(&ast.kind, AstKind::Call(name, args) if args.len() == 1 && name.eq_ignore_ascii_case(level.name()))
}
