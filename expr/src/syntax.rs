//! The grammar of formulas.

use std::ops::Range;

use crate::{Decimal, Value};

/// How deep a formula may nest. Each operator of a chain such as `a + b + c` counts as a level.
pub const MAX_DEPTH: usize = 200;

/// Something wrong in a formula, with the bytes of the formula that it is about.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub at: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl Mistake {
    pub(crate) fn new(at: &Range<usize>, message: impl Into<String>) -> Mistake {
        Mistake { at: at.clone(), message: message.into(), help: None }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Mistake {
        Mistake { help: Some(help.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Or,
    And,
    Join,
    Compare(Comparison),
    Compute(Arithmetic),
}

#[derive(Debug)]
pub(crate) struct Ast {
    pub kind: AstKind,
    pub at: Range<usize>,
    depth: usize,
}

#[derive(Debug)]
pub(crate) enum AstKind {
    Literal(Value),
    Name(String),
    Variable(String),
    Member(Box<Ast>, String),
    Index(Box<[Ast; 2]>),
    Not(Box<Ast>),
    Negate(Box<Ast>),
    Binary(Operator, Box<[Ast; 2]>),
    Choice(Box<[Ast; 3]>),
    Call(String, Vec<Ast>),
}

const NOT: u8 = 3;
const UNARY: u8 = 8;
/// Longer spellings come before their prefixes.
const OPERATORS: [(&str, Operator, u8); 18] = {
    use {Arithmetic::*, Comparison::*, Operator::*};
    [
        ("||", Or, 1),
        ("or", Or, 1),
        ("&&", And, 2),
        ("and", And, 2),
        ("==", Compare(Equal), 4),
        ("=", Compare(Equal), 4),
        ("!=", Compare(NotEqual), 4),
        ("<>", Compare(NotEqual), 4),
        ("<=", Compare(AtMost), 4),
        ("<", Compare(Less), 4),
        (">=", Compare(AtLeast), 4),
        (">", Compare(Greater), 4),
        ("&", Join, 5),
        ("+", Compute(Add), 6),
        ("-", Compute(Subtract), 6),
        ("*", Compute(Multiply), 7),
        ("/", Compute(Divide), 7),
        ("%", Compute(Remainder), 7),
    ]
};

/// Whether a character can be part of a bare name.
pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(crate) fn parse(text: &str) -> Result<Ast, Mistake> {
    let mut parser = Parser { text, at: 0, depth: 0 };
    let ast = parser.choice()?;
    match parser.rest() {
        "" => Ok(ast),
        _ => {
            let mut mistake = parser.expected("an operator");
            mistake.help.get_or_insert(
                r#"text needs quotes of its own, as in '"two words"'; a field with spaces is Data("two words")"#.into(),
            );
            Err(mistake)
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn sees(&mut self, token: &str) -> bool {
        let Some((start, after)) = self.rest().split_at_checked(token.len()) else { return false };
        start.eq_ignore_ascii_case(token) && !(token.starts_with(is_name_char) && after.starts_with(is_name_char))
    }

    fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.at += if seen { token.len() } else { 0 };
        seen
    }

    fn expect(&mut self, token: &str) -> Result<(), Mistake> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&mut self, what: &str) -> Mistake {
        let word = self.rest().split(|c| !is_name_char(c)).next().unwrap_or_default().to_lowercase();
        let next = self.rest().chars().next();
        let found =
            |text: &str| Mistake::new(&(self.at..self.at + text.len()), format!("expected {what}, found `{text}`"));
        match next {
            _ if word == "is" => found("is").help("write `x == null` or `x != null`"),
            _ if word == "in" => found("in").help("write In(x, 1, 2)"),
            _ if word == "like" => found("like").help("use Contains, StartsWith or RegexMatch"),
            Some(c) => found(&c.to_string()),
            None => Mistake::new(&(self.at..self.at), format!("the formula ends where {what} was expected")),
        }
    }

    fn too_deep(&self) -> Mistake {
        Mistake::new(&(self.at..self.at), format!("the formula is nested past the limit of {MAX_DEPTH} levels"))
            .help("split it over several fields of a `set`")
    }

    fn node(&self, start: usize, kind: AstKind) -> Result<Ast, Mistake> {
        let children: &[Ast] = match &kind {
            AstKind::Literal(_) | AstKind::Name(_) | AstKind::Variable(_) => &[],
            AstKind::Member(one, _) | AstKind::Not(one) | AstKind::Negate(one) => std::slice::from_ref(one),
            AstKind::Index(two) | AstKind::Binary(_, two) => &two[..],
            AstKind::Choice(three) => &three[..],
            AstKind::Call(_, all) => all,
        };
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        let at = start..self.text[..self.at].trim_end().len();
        if depth > MAX_DEPTH { Err(self.too_deep()) } else { Ok(Ast { kind, at, depth }) }
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Result<Ast, Mistake>) -> Result<Ast, Mistake> {
        self.depth += 1;
        let ast = if self.depth > MAX_DEPTH { Err(self.too_deep()) } else { parse(self) };
        self.depth -= 1;
        ast
    }

    fn choice(&mut self) -> Result<Ast, Mistake> {
        self.deeper(|parser| {
            let condition = parser.binary(0)?;
            if !parser.eat("?") {
                return Ok(condition);
            }
            let then = parser.choice()?;
            parser.expect(":")?;
            let otherwise = parser.choice()?;
            parser.node(condition.at.start, AstKind::Choice(Box::new([condition, then, otherwise])))
        })
    }

    /// Reads operators that bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Result<Ast, Mistake> {
        self.rest();
        let start = self.at;
        let mut left = self.unary(start)?;
        while let Some(&(token, operator, power)) = OPERATORS.iter().find(|(token, ..)| self.sees(token))
            && power > floor
        {
            self.at += token.len();
            let right = self.binary(power)?;
            left = self.node(start, AstKind::Binary(operator, Box::new([left, right])))?;
        }
        Ok(left)
    }

    fn unary(&mut self, start: usize) -> Result<Ast, Mistake> {
        let Some((token, power)) =
            [("not", NOT), ("!", UNARY), ("-", UNARY)].into_iter().find(|(token, _)| self.eat(token))
        else {
            return self.postfix(start);
        };
        let operand = Box::new(self.deeper(|parser| parser.binary(power))?);
        self.node(start, if token == "-" { AstKind::Negate(operand) } else { AstKind::Not(operand) })
    }

    fn postfix(&mut self, start: usize) -> Result<Ast, Mistake> {
        let mut ast = self.primary(start)?;
        loop {
            let kind = if self.eat(".") {
                AstKind::Member(Box::new(ast), self.name()?)
            } else if self.eat("[") {
                let index = self.choice()?;
                self.expect("]")?;
                match index.kind {
                    AstKind::Literal(Value::Text(name)) => AstKind::Member(Box::new(ast), name),
                    _ => AstKind::Index(Box::new([ast, index])),
                }
            } else {
                return Ok(ast);
            };
            ast = self.node(start, kind)?;
        }
    }

    fn name(&mut self) -> Result<String, Mistake> {
        let rest = self.rest();
        let name = &rest[..rest.find(|c| !is_name_char(c)).unwrap_or(rest.len())];
        self.at += name.len();
        if name.is_empty() { Err(self.expected("a value or a name")) } else { Ok(name.to_owned()) }
    }

    fn primary(&mut self, start: usize) -> Result<Ast, Mistake> {
        if self.eat("(") {
            let inner = self.choice()?;
            return self.expect(")").map(|()| Ast { at: start..self.at, ..inner });
        }
        let kind = match self.rest().as_bytes() {
            [quote @ (b'"' | b'\''), ..] => AstKind::Literal(Value::Text(self.text(char::from(*quote))?)),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => AstKind::Literal(self.number()?),
            [b'$', b'{', ..] => return Err(self.expected("a name").help("in a formula, write $name without braces")),
            [b'$', ..] => {
                self.at += 1;
                AstKind::Variable(self.name()?)
            }
            _ => self.word()?,
        };
        self.node(start, kind)
    }

    fn word(&mut self) -> Result<AstKind, Mistake> {
        let name = self.name()?;
        if self.eat("(") {
            let mut args = Vec::new();
            while !self.eat(")") {
                if !args.is_empty() && !self.eat(",") {
                    return Err(self.expected("`,` or `)`"));
                }
                args.push(self.choice()?);
            }
            return Ok(match &args[..] {
                [Ast { kind: AstKind::Literal(Value::Text(field)), .. }] if name.eq_ignore_ascii_case("data") => {
                    AstKind::Name(field.clone())
                }
                _ => AstKind::Call(name, args),
            });
        }
        Ok(match name.to_lowercase().as_str() {
            "true" => AstKind::Literal(Value::Bool(true)),
            "false" => AstKind::Literal(Value::Bool(false)),
            "null" => AstKind::Literal(Value::Null),
            _ => AstKind::Name(name),
        })
    }

    fn number(&mut self) -> Result<Value, Mistake> {
        let start = self.at;
        let rest = self.rest();
        let is_date = |text: &&str| crate::time::parse_plain_iso(text.as_bytes()).is_some();
        if let Some(date) = rest.get(..10).filter(is_date) {
            return Err(Mistake::new(&(start..start + 10), "as a formula, this is a subtraction")
                .help(format!("a date is Date(\"{date}\")")));
        }
        let in_number = |(at, c): &(usize, char)| {
            is_name_char(*c) || *c == '.' || ("+-".contains(*c) && rest[..*at].ends_with(['e', 'E']))
        };
        let digits = &rest[..rest.char_indices().find(|c| !in_number(c)).map_or(rest.len(), |(at, _)| at)];
        self.at += digits.len();
        let value =
            digits.parse().map(Value::Int).ok().or_else(|| Decimal::parse(digits.as_bytes()).map(Value::Decimal));
        value.ok_or_else(|| {
            Mistake::new(&(start..self.at), format!("`{digits}` is not a number of up to 38 digits"))
                .help(format!("a field of that name is Data(\"{digits}\")"))
        })
    }

    /// A backslash before anything but a known escape stays, so regular expressions need no doubling.
    fn text(&mut self, quote: char) -> Result<String, Mistake> {
        let mut text = String::new();
        let mut chars = self.rest().char_indices().skip(1).peekable();
        while let Some((at, c)) = chars.next() {
            let escape =
                chars.next_if(|&(_, next)| (c == quote && next == quote) || (c == '\\' && "ntr\\\"'".contains(next)));
            match escape {
                Some((_, 'n')) => text.push('\n'),
                Some((_, 't')) => text.push('\t'),
                Some((_, 'r')) => text.push('\r'),
                Some((_, same)) => text.push(same),
                None if c == quote => {
                    self.at += at + 1;
                    return Ok(text);
                }
                None => text.push(c),
            }
        }
        Err(Mistake::new(&(self.at..self.text.len()), "this text's quote never closes"))
    }
}
