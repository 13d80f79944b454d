//! Checks calls of functions.

use super::{Checker, constant};
use crate::function::Intrinsic;
use crate::functions::time::DATE_OF;
use crate::syntax::{Ast, Mistake};
use crate::tree::{Expr, Node};
use crate::{Fact, Function, Level, Param, Returns, Type, Value, convert, did_you_mean};

impl Checker<'_> {
    pub(super) fn call(&mut self, name: &str, args: &[Ast], ast: &Ast) -> Expr {
        let Some(function) = self.library.find(name) else {
            args.iter().for_each(|arg| drop(self.check(arg)));
            let help = did_you_mean(self.library.functions().map(Function::name), name);
            // Brackets round the call are part of its place.
            let start = ast.at.start + self.text[ast.at.clone()].find(name).unwrap_or(0);
            let at = start..start + name.len();
            return self.mistake(Mistake { help, ..Mistake::new(&at, format!("there is no function `{name}`")) });
        };
        if !function.arity.contains(&args.len()) {
            let message = format!("{} cannot take {} argument(s)", function.name(), args.len());
            return self.mistake(Mistake::new(&ast.at, message).help(format!("write {}", function.signature)));
        }
        match function.returns {
            Returns::Intrinsic(Intrinsic::Data) => {
                self.mistake(Mistake::new(&ast.at, "Data takes a field's name in quotes"))
            }
            Returns::Intrinsic(Intrinsic::If) => self.choice(args),
            Returns::Intrinsic(Intrinsic::Coalesce) => {
                let (ty, sides) = self.check_to_common_type(args, true);
                Expr { ty, node: Node::Coalesce(sides) }
            }
            Returns::Intrinsic(Intrinsic::Log(level)) => self.log(level, args, ast),
            Returns::Intrinsic(Intrinsic::Fact(fact, ty)) => self.fact(fact, ty),
            Returns::Intrinsic(Intrinsic::Today) => Expr {
                ty: Type::Date,
                node: Node::Call(&DATE_OF, vec![self.fact(Fact::Now, Type::Timestamptz)], String::new()),
            },
            Returns::Intrinsic(Intrinsic::Convert(to)) if args.len() == 1 => self.conversion(&args[0], to),
            _ => self.plain_call(function, args, ast),
        }
    }

    fn fact(&mut self, fact: Fact, ty: Type) -> Expr {
        self.facts.push(fact);
        Expr { ty, node: Node::Fact(fact) }
    }

    fn log(&mut self, level: Level, args: &[Ast], ast: &Ast) -> Expr {
        if self.lazy == 0 {
            self.sure_logs.push((level, ast.at.clone()));
        }
        let message = self.check_as(&args[0], Type::Text);
        let value = args.get(1).map_or_else(|| constant(&Value::Text(String::new())), |value| self.check(value));
        Expr { ty: value.ty, node: Node::Log(level, Box::new([message, value])) }
    }

    fn conversion(&mut self, ast: &Ast, to: Type) -> Expr {
        let expr = self.check(ast);
        if !convert::is_possible(expr.ty, to) {
            return self.mistake(Mistake::new(&ast.at, format!("{} cannot be converted to {to}", expr.ty)));
        }
        let subject = self.subject(&ast.at);
        // Asked for by name, a conversion fails where it is reached, even for a literal.
        expr.converted(to, &subject, false)
    }

    fn plain_call(&mut self, function: &'static Function, asts: &[Ast], ast: &Ast) -> Expr {
        let param = |place: usize| function.params.get(place).or(function.params.last()).copied().unwrap_or(Param::Any);
        let mut args: Vec<Expr> =
            asts.iter().enumerate().map(|(place, arg)| self.argument(arg, param(place))).collect();
        if let alike @ (Param::Alike | Param::Ordered) = param(0) {
            args = self.alike(args, asts, matches!(alike, Param::Ordered), &ast.at);
            if matches!(alike, Param::Ordered) && args.first().is_some_and(|arg| arg.ty == Type::Json) {
                args = args.into_iter().zip(asts).map(|(arg, ast)| self.convert(arg, Type::Decimal, ast)).collect();
            }
        }
        if !self.mistakes.is_empty() {
            return constant(&Value::Null);
        }
        self.is_random |= matches!(function.returns, Returns::Random(_));
        let ty = match function.returns {
            Returns::Is(ty) | Returns::Random(ty) | Returns::Intrinsic(Intrinsic::Convert(ty)) => ty,
            Returns::By(rule) => rule(&args.iter().map(|arg| (arg.ty, arg.value())).collect::<Vec<_>>()),
            _ => args.first().map_or(Type::Null, |first| first.ty),
        };
        Expr { ty, node: Node::Call(function, args, self.subject(&ast.at)) }
    }

    fn argument(&mut self, ast: &Ast, param: Param) -> Expr {
        match param {
            Param::Is(ty) => self.check_as(ast, ty),
            Param::Any | Param::Alike | Param::Ordered => self.check(ast),
            Param::Number => match self.number(ast) {
                expr if expr.ty == Type::Null => expr.converted(Type::Decimal, "", false),
                expr => expr,
            },
            Param::Time | Param::TimeOrText => match self.check(ast) {
                expr if expr.ty.is_time() => expr,
                expr if convert::is_possible(expr.ty, Type::Timestamp) => {
                    self.convert(expr, if matches!(param, Param::Time) { Type::Timestamp } else { Type::Text }, ast)
                }
                expr => self.mistake(Mistake::new(&ast.at, format!("expected a date or time, found {}", expr.ty))),
            },
            Param::Checked(check) => {
                let expr = self.check_as(ast, Type::Text);
                if let Some(Value::Text(text)) = expr.value()
                    && let Err(why) = check(&text)
                {
                    return self.mistake(Mistake::new(&ast.at, why));
                }
                expr
            }
        }
    }
}
