//! Random flows and their inputs. Displayed, they are YAML.

use std::fmt::{self, Display, Formatter};

use fastrand::Rng;

/// A whole number, or null. The flow has the fields `n`, `k`, `v` and `xs` of its input, and `a`.
pub enum Expr {
    Constant(i64),
    N,
    K,
    A,
    /// It fails for a record whose `v` is no number.
    V,
    Add(Box<[Expr; 2]>),
    Coalesce(Box<[Expr; 2]>),
    Choice(Box<(Test, Expr, Expr)>),
    /// By the function's name, and with the id as its message.
    Log(&'static str, usize, Box<Expr>),
}

pub enum Test {
    Remainder(Expr, i64, i64),
    And(Box<[Test; 2]>),
    Or(Box<[Test; 2]>),
}

pub enum Block {
    Set(Expr),
    If(Test, Vec<Block>, Vec<Block>),
    Filter(Test),
    Reject,
    Exit {
        has_error: bool,
        writes_pending: bool,
    },
    Continue,
    Break,
    Write {
        file: usize,
        batch: Option<usize>,
        value: Expr,
    },
    Output(usize, Expr),
    Aggregate(usize, Expr),
    Exception(usize, Test, Expr),
    Lookup(Expr, bool),
    Fetch(Expr, Vec<Block>),
    Children(Vec<Block>),
    /// `k` turns, with a `max`.
    Loop(usize, i64, Vec<Block>),
    Table(&'static str, Expr, Expr),
    TableLookup(Expr),
    /// An upsert with `as`, whose stored value goes to `a`.
    Stored(Expr, Expr),
    Dawdle(usize),
}

pub struct Record {
    pub k: Option<i64>,
    pub v: Option<i64>,
    pub xs: Vec<i64>,
}

pub struct Program {
    pub records: Vec<Record>,
    pub blocks: Vec<Block>,
    pub most_errors: u64,
    pub most_warnings: u64,
    pub commit_every: Option<u64>,
}

struct Maker<'a> {
    random: &'a mut Rng,
    uses_table: bool,
    ids: usize,
}

impl Maker<'_> {
    fn id(&mut self) -> usize {
        self.ids += 1;
        self.ids
    }

    fn expr(&mut self, depth: u32) -> Expr {
        match self.random.u32(..if depth > 1 { 9 } else { 16 }) {
            0 => Expr::Constant(self.random.i64(0..5)),
            1..=3 => Expr::N,
            4 | 5 => Expr::K,
            6 | 7 => Expr::A,
            8 => Expr::V,
            9 | 10 => Expr::Add(Box::new([self.expr(depth + 1), self.expr(depth + 1)])),
            11 => Expr::Coalesce(Box::new([self.expr(depth + 1), self.expr(depth)])),
            12 | 13 => Expr::Choice(Box::new((self.test(depth + 1), self.expr(depth), self.expr(depth + 1)))),
            _ => Expr::Log(
                if self.random.bool() { "Info" } else { "Warning" },
                self.id(),
                Box::new(self.expr(depth + 1)),
            ),
        }
    }

    fn test(&mut self, depth: u32) -> Test {
        match self.random.u32(..if depth > 1 { 1 } else { 6 }) {
            4 => Test::And(Box::new([self.test(depth + 1), self.test(depth + 1)])),
            5 => Test::Or(Box::new([self.test(depth + 1), self.test(depth + 1)])),
            _ => Test::Remainder(self.expr(depth), self.random.i64(2..4), self.random.i64(0..2)),
        }
    }

    /// A block that only a few records reach.
    fn rarely(&mut self, one_in: i64, block: Block) -> Block {
        let divisor = self.random.i64(one_in..2 * one_in);
        Block::If(Test::Remainder(Expr::N, divisor, self.random.i64(0..divisor)), vec![block], Vec::new())
    }

    fn blocks(&mut self, depth: u32, is_in_loop: bool) -> Vec<Block> {
        (0..self.random.usize(if depth == 0 { 3..9 } else { 0..4 })).map(|_| self.block(depth, is_in_loop)).collect()
    }

    fn block(&mut self, depth: u32, is_in_loop: bool) -> Block {
        let pick = self.random.u32(if depth > 2 { 6 } else { 0 }..if self.uses_table { 34 } else { 24 });
        match pick {
            0..=2 => Block::If(self.test(0), self.blocks(depth + 1, is_in_loop), self.blocks(depth + 1, is_in_loop)),
            3 => Block::Fetch(self.expr(1), self.blocks(depth + 1, true)),
            4 => Block::Children(self.blocks(depth + 1, true)),
            5 => Block::Loop(self.id(), self.random.i64(3..6), self.blocks(depth + 1, true)),
            6 | 7 => Block::Set(self.expr(0)),
            8 if depth > 0 => Block::Filter(self.test(0)),
            9 => self.rarely(8, Block::Reject),
            10 | 11 => {
                let exit =
                    Block::Exit { has_error: self.random.u8(..3) == 0, writes_pending: self.random.u8(..3) == 0 };
                self.rarely(50, exit)
            }
            12 => {
                let abort = Block::Set(Expr::Log("Error", self.id(), Box::new(Expr::A)));
                self.rarely(90, abort)
            }
            13 => Block::If(
                self.test(1),
                vec![if is_in_loop && self.random.bool() { Block::Break } else { Block::Continue }],
                Vec::new(),
            ),
            14 => Block::Write { file: self.id() + 10, batch: Some(self.random.usize(1..9)), value: self.expr(0) },
            15 => Block::Output(self.id(), self.expr(0)),
            16 => Block::Aggregate(self.id() + 10, self.expr(0)),
            17 => Block::Exception(
                self.id() + 10,
                Test::Remainder(self.expr(1), 11, 3),
                Expr::Add(Box::new([Expr::N, self.expr(1)])),
            ),
            18 => Block::Lookup(self.expr(1), self.random.u8(..4) > 0),
            19 | 20 => Block::Dawdle(self.id()),
            24..=30 => Block::Table(
                ["insert", "upsert", "upsert", "update", "delete"][self.random.usize(..5)],
                self.expr(1),
                self.expr(0),
            ),
            31 => Block::TableLookup(self.expr(1)),
            32 | 33 => {
                let needs_order = if pick == 32 {
                    Block::Stored(self.expr(1), self.expr(0))
                } else {
                    Block::TableLookup(self.expr(1))
                };
                self.rarely(3, needs_order)
            }
            _ => Block::Write { file: self.random.usize(..2), batch: None, value: self.expr(0) },
        }
    }
}

impl Program {
    pub fn random(random: &mut Rng, uses_table: bool) -> Program {
        let blocks = Maker { random, uses_table, ids: 0 }.blocks(0, false);
        let count = if random.u8(..8) == 0 { random.usize(200..400) } else { random.usize(0..80) };
        let mut record = || Record {
            k: (random.u8(..10) > 0).then(|| random.i64(0..5)),
            v: (random.u8(..15) > 0).then(|| random.i64(0..100)),
            xs: (0..random.usize(..4)).map(|_| random.i64(0..9)).collect(),
        };
        Program {
            records: (0..count).map(|_| record()).collect(),
            blocks,
            most_errors: if random.u8(..4) == 0 { random.u64(..12) } else { 1000 },
            most_warnings: if random.u8(..6) == 0 { random.u64(..40) } else { 1_000_000 },
            commit_every: (random.u8(..3) == 0).then(|| random.u64(7..30)),
        }
    }

    pub fn input(&self) -> String {
        let line = |(record, n): (&Record, u64)| {
            format!(
                "{n},{},{},\"{:?}\"\n",
                record.k.map_or(String::new(), |k| k.to_string()),
                record.v.map_or("x".into(), |v| v.to_string()),
                record.xs
            )
        };
        "n,k,v,xs\n".to_owned() + &self.records.iter().zip(1..).map(line).collect::<String>()
    }
}

fn list(blocks: &[Block]) -> String {
    blocks.iter().map(|block| format!("{block}, ")).collect()
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let commit = self.commit_every.map_or(String::new(), |every| format!("commit: {{every: {every}}}, "));
        let tolerance = format!("{{errors: {}, warnings: {}}}", self.most_errors, self.most_warnings);
        write!(
            f,
            "{{query: {{file: in.csv, types: {{k: int}}}}, {commit}tolerance: {tolerance}, for_each: [set: {{a: 1}}, {}]}}",
            list(&self.blocks)
        )
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Expr::Constant(value) => write!(f, "{value}"),
            Expr::N => write!(f, "RECNUM()"),
            Expr::K => write!(f, "k"),
            Expr::A => write!(f, "a"),
            Expr::V => write!(f, "Int(v)"),
            Expr::Add(both) => write!(f, "(({} + {}) % 1000)", both[0], both[1]),
            Expr::Coalesce(both) => write!(f, "Coalesce({}, {})", both[0], both[1]),
            Expr::Choice(parts) => write!(f, "({} ? {} : {})", parts.0, parts.1, parts.2),
            Expr::Log(level, id, value) => write!(f, "{level}(\"{id}\", {value})"),
        }
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Test::Remainder(value, divisor, rest) => write!(f, "({value} % {divisor} == {rest})"),
            Test::And(both) => write!(f, "({} && {})", both[0], both[1]),
            Test::Or(both) => write!(f, "({} || {})", both[0], both[1]),
        }
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        const SIDE: &str = "file: side.csv, types: {w: int}";
        match self {
            Block::Set(value) => write!(f, "set: {{a: '{value}'}}"),
            Block::If(test, then, otherwise) => {
                write!(f, "{{if: '{test}', then: [{}], else: [{}]}}", list(then), list(otherwise))
            }
            Block::Filter(test) => write!(f, "filter: '{test}'"),
            Block::Reject => write!(f, "reject: n"),
            Block::Exit { has_error, writes_pending } => {
                write!(
                    f,
                    "exit: {{error: {}, pending: {}}}",
                    if *has_error { "stop" } else { "false" },
                    if *writes_pending { "write" } else { "drop" }
                )
            }
            Block::Continue => write!(f, "continue: {{}}"),
            Block::Break => write!(f, "break: {{}}"),
            Block::Write { file, batch, value } => {
                write!(
                    f,
                    "write: {{file: out{file}.csv, fields: {{n: n, x: '{value}'}}{}}}",
                    batch.map_or(String::new(), |size| format!(", batch: {size}"))
                )
            }
            Block::Output(id, value) => write!(f, "output: {{o{id}: {{sum: '{value}'}}}}"),
            Block::Aggregate(id, value) => write!(
                f,
                "aggregate: {{by: [k], fields: {{x: {{sum: '{value}'}}}}, do: [write: {{file: out{id}.csv}}]}}"
            ),
            Block::Exception(id, test, key) => write!(
                f,
                "exception: {{issues: {{odd: '{test}'}}, unique: ['{key}'], to: {{file: out{id}.csv, fields: [n]}}}}"
            ),
            Block::Lookup(key, first) => {
                write!(f, "lookup: {{as: r, {SIDE}, match: {{k: '{key}'}}, first: {first}}}, set: {{a: r.w}}")
            }
            Block::Fetch(key, body) => {
                write!(f, "fetch: {{as: m, {SIDE}, match: {{k: '{key}'}}, do: [set: {{a: m.w}}, {}]}}", list(body))
            }
            Block::Children(body) => {
                write!(f, "for_each_child: {{in: xs, as: x, do: [set: {{a: Int(x)}}, {}]}}", list(body))
            }
            Block::Loop(id, most, body) => write!(
                f,
                "set: {{i{id}: 0}}, loop: {{while: i{id} < k, max: {most}, do: [set: {{i{id}: i{id} + 1}}, {}]}}",
                list(body)
            ),
            Block::Table(action, id, value) => {
                write!(f, "{action}: {{connection: db, table: t, fields: {{id: 'Coalesce({id}, 0)', v: '{value}'}}}}")
            }
            Block::Stored(id, value) => write!(
                f,
                "upsert: {{connection: db, table: t, fields: {{id: 'Coalesce({id}, 0)', v: '{value}'}}, as: s}}, set: {{a: s.v}}"
            ),
            Block::TableLookup(id) => {
                write!(f, "lookup: {{as: own, connection: db, table: t, match: {{id: '{id}'}}}}, set: {{a: own.v}}")
            }
            Block::Dawdle(seed) => write!(f, "dawdle: {seed}"),
        }
    }
}
