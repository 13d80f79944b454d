//! What a flow means: one record at a time through its blocks, top to bottom. It shares no code with Weir.

use std::collections::{BTreeMap, BTreeSet};

use super::program::{Block, Expr, Program, Record, Test};

/// The rows of the file that lookups read.
pub const SIDE: [(i64, i64); 6] = [(1, 10), (2, 21), (4, 43), (2, 22), (7, 70), (2, 23)];

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub status: &'static str,
    /// Source, target, error and dropped rows, and warnings.
    pub counts: [u64; 5],
    pub log: Vec<(u64, String)>,
    pub error_rows: Vec<u64>,
    pub files: BTreeMap<String, Vec<String>>,
    pub table: Vec<String>,
    pub outputs: BTreeMap<String, i64>,
}

/// Why a record goes no further in a list of blocks.
enum Jump {
    NextTurn,
    Break,
    ErrorRow,
    Exit { has_error: bool, writes_pending: bool },
    Stop(&'static str),
}

type Number = Option<i64>;

/// All that an error row leaves no trace in.
#[derive(Clone, Default)]
struct Writes {
    /// By file: whether its rows are target rows, and the rows.
    files: BTreeMap<usize, (bool, Vec<String>)>,
    /// By file: the batch's size, and the rows that it holds.
    batches: BTreeMap<usize, (usize, Vec<String>)>,
    table: BTreeMap<i64, Number>,
    table_rows: u64,
    given: u64,
    outputs: BTreeMap<String, i64>,
    groups: BTreeMap<usize, Vec<(Number, Number)>>,
}

struct Run<'a> {
    program: &'a Program,
    outcome: Outcome,
    writes: Writes,
    seen: BTreeSet<(usize, i64)>,
    n: u64,
    a: Number,
}

fn text(number: Number) -> String {
    number.map_or(String::new(), |number| number.to_string())
}

impl Writes {
    fn add(&mut self, file: usize, is_target: bool, rows: Vec<String>) {
        self.files.entry(file).or_insert((is_target, Vec::new())).1.extend(rows);
    }

    fn send_batches(&mut self, even_incomplete: bool) {
        for (file, (size, rows)) in
            self.batches.clone().into_iter().filter(|(_, (size, rows))| even_incomplete || rows.len() >= *size)
        {
            self.batches.insert(file, (size, Vec::new()));
            self.add(file, true, rows);
        }
    }
}

impl Run<'_> {
    fn record(&self) -> &Record {
        &self.program.records[self.n as usize - 1]
    }

    fn number(&mut self, expr: &Expr) -> Result<Number, Jump> {
        Ok(match expr {
            Expr::Constant(value) => Some(*value),
            Expr::N => Some(self.n as i64),
            Expr::K => self.record().k,
            Expr::A => self.a,
            Expr::V => Some(self.record().v.ok_or(Jump::ErrorRow)?),
            Expr::Add(both) => self.number(&both[0])?.zip(self.number(&both[1])?).map(|(a, b)| (a + b) % 1000),
            Expr::Coalesce(both) => match self.number(&both[0])? {
                None => self.number(&both[1])?,
                some => some,
            },
            Expr::Choice(parts) if self.holds(&parts.0)? => self.number(&parts.1)?,
            Expr::Choice(parts) => self.number(&parts.2)?,
            Expr::Log(level, id, value) => {
                let value = self.number(value)?;
                self.outcome.log.push((self.n, id.to_string()));
                self.outcome.counts[4] += u64::from(*level == "Warning");
                match *level {
                    "Error" => return Err(Jump::Stop("aborted")),
                    _ if self.outcome.counts[4] > self.program.most_warnings => return Err(Jump::Stop("failed")),
                    _ => value,
                }
            }
        })
    }

    fn holds(&mut self, test: &Test) -> Result<bool, Jump> {
        Ok(match test {
            Test::Remainder(value, divisor, rest) => self.number(value)?.is_some_and(|value| value % divisor == *rest),
            Test::And(both) => self.holds(&both[0])? && self.holds(&both[1])?,
            Test::Or(both) => self.holds(&both[0])? || self.holds(&both[1])?,
        })
    }

    fn matches(&mut self, key: &Expr) -> Result<Vec<i64>, Jump> {
        let key = self.number(key)?;
        Ok(SIDE.iter().filter(|(k, _)| Some(*k) == key).map(|(_, w)| *w).collect())
    }

    fn blocks(&mut self, blocks: &[Block]) -> Result<(), Jump> {
        blocks.iter().try_for_each(|block| self.block(block))
    }

    /// Returns whether every turn was taken.
    fn turns(&mut self, values: Vec<Number>, body: &[Block]) -> Result<bool, Jump> {
        for value in values {
            self.a = value.or(self.a);
            match self.blocks(body) {
                Ok(()) | Err(Jump::NextTurn) => {}
                Err(Jump::Break) => return Ok(false),
                Err(jump) => return Err(jump),
            }
        }
        Ok(true)
    }

    /// Returns the value written.
    fn write_table(&mut self, action: &str, id: &Expr, value: &Expr) -> Result<Number, Jump> {
        let id = self.number(id)?.unwrap_or(0);
        let value = self.number(value)?;
        let is_allowed = value.is_none_or(|value| value % 5 != 4);
        match (action, self.writes.table.contains_key(&id)) {
            ("delete", _) => self.writes.table.remove(&id),
            ("insert", false) | ("update", true) | ("upsert", _) if is_allowed => self.writes.table.insert(id, value),
            _ => return Err(Jump::ErrorRow),
        };
        self.writes.given += 1;
        self.writes.table_rows += 1;
        Ok(value)
    }

    fn block(&mut self, block: &Block) -> Result<(), Jump> {
        match block {
            Block::Set(value) => self.a = self.number(value)?,
            Block::If(test, then, _) if self.holds(test)? => self.blocks(then)?,
            Block::If(_, _, otherwise) => self.blocks(otherwise)?,
            Block::Filter(test) => self.holds(test)?.then_some(()).ok_or(Jump::NextTurn)?,
            Block::Reject => return Err(Jump::ErrorRow),
            &Block::Exit { has_error, writes_pending } => {
                self.outcome.log.extend(has_error.then(|| (self.n, "stop".into())));
                return Err(Jump::Exit { has_error, writes_pending });
            }
            Block::Continue => return Err(Jump::NextTurn),
            Block::Break => return Err(Jump::Break),
            Block::Write { file, batch, value } => {
                let row = format!("{},{}", self.n.clone(), text(self.number(value)?));
                self.writes.given += 1;
                match batch {
                    Some(size) => self.writes.batches.entry(*file).or_insert((*size, Vec::new())).1.push(row),
                    None => self.writes.add(*file, true, vec![row]),
                }
            }
            Block::Output(id, value) => self
                .number(value)?
                .into_iter()
                .for_each(|value| *self.writes.outputs.entry(format!("o{id}")).or_default() += value),
            Block::Aggregate(id, value) => {
                let (k, value) = (self.record().k, self.number(value)?);
                let groups = self.writes.groups.entry(*id).or_default();
                match groups.iter_mut().find(|(key, _)| *key == k) {
                    Some((_, sum)) => *sum = value.map(|value| sum.unwrap_or(0) + value).or(*sum),
                    None => groups.push((k, value)),
                }
            }
            Block::Exception(id, test, key) => {
                let is_duplicate = self.number(key)?.is_some_and(|key| !self.seen.insert((*id, key)));
                let issues = [self.holds(test)?.then_some("odd"), is_duplicate.then_some("duplicate")];
                if issues != [None; 2] {
                    self.writes.add(
                        *id,
                        false,
                        vec![format!("{},{}", self.n, issues.into_iter().flatten().collect::<Vec<_>>().join(";"))],
                    );
                    return Err(Jump::NextTurn);
                }
            }
            Block::Lookup(key, first) => {
                self.a = Some(self.matches(key)?)
                    .filter(|all| *first || all.len() < 2)
                    .ok_or(Jump::ErrorRow)?
                    .first()
                    .copied()
            }
            Block::Fetch(key, body) => {
                let values = self.matches(key)?.into_iter().map(Some).collect();
                self.turns(values, body)?;
            }
            Block::Children(body) => _ = self.turns(self.record().xs.iter().copied().map(Some).collect(), body)?,
            Block::Loop(_, most, body) => {
                let wanted = self.record().k.unwrap_or(0);
                if self.turns(vec![None; wanted.min(*most) as usize], body)? && wanted > *most {
                    return Err(Jump::ErrorRow);
                }
            }
            Block::Table(action, id, value) => _ = self.write_table(action, id, value)?,
            Block::Stored(id, value) => self.a = self.write_table("upsert", id, value)?,
            Block::TableLookup(id) => self.a = self.number(id)?.and_then(|id| *self.writes.table.get(&id)?),
            Block::Dawdle(_) => {}
        }
        Ok(())
    }
}

pub fn run(program: &Program) -> Outcome {
    let mut run =
        Run { program, outcome: Outcome::default(), writes: Writes::default(), seen: BTreeSet::new(), n: 0, a: None };
    let (mut published, mut ending) = (None, Jump::Exit { has_error: false, writes_pending: true });
    while run.n < program.records.len() as u64 {
        (run.n, run.a) = (run.n + 1, Some(1));
        let before = run.writes.clone();
        match run.blocks(&program.blocks) {
            Err(Jump::ErrorRow) => {
                run.writes = before;
                run.outcome.error_rows.push(run.n);
                if run.outcome.error_rows.len() as u64 > program.most_errors {
                    ending = Jump::Stop("failed");
                    break;
                }
            }
            Err(stop @ (Jump::Exit { .. } | Jump::Stop(_))) => {
                ending = stop;
                break;
            }
            _ => {}
        }
        let is_checkpoint = program.commit_every.is_some_and(|every| run.n.is_multiple_of(every));
        run.writes.send_batches(is_checkpoint);
        published = is_checkpoint.then(|| run.writes.clone()).or(published);
    }
    let Run { mut outcome, mut writes, n, .. } = run;
    if let Jump::Exit { has_error, writes_pending } = ending {
        for (file, groups) in writes.groups.clone() {
            writes.given += groups.len() as u64;
            writes.add(file, true, groups.into_iter().map(|(k, sum)| format!("{},{}", text(k), text(sum))).collect());
        }
        writes.send_batches(writes_pending);
        // A file that no checkpoint has replaced yet is spared.
        writes.files.retain(|_, _| !has_error || published.is_some());
        (outcome.status, outcome.outputs) =
            if has_error { ("failed", BTreeMap::new()) } else { ("succeeded", writes.outputs.clone()) };
        published = Some(writes.clone());
    } else if let Jump::Stop(status) = ending {
        outcome.status = status;
    }
    let Writes { files, table, table_rows, .. } = published.unwrap_or_default();
    let target_rows =
        table_rows + files.values().filter(|(is_target, _)| *is_target).map(|(_, rows)| rows.len() as u64).sum::<u64>();
    outcome.counts = [n, target_rows, outcome.error_rows.len() as u64, writes.given - target_rows, outcome.counts[4]];
    outcome.files = files
        .into_iter()
        .filter(|(_, (_, rows))| !rows.is_empty())
        .map(|(file, (_, rows))| (format!("out{file}.csv"), rows))
        .collect();
    outcome.table = table.into_iter().map(|(id, value)| format!("{id}|{}", text(value))).collect();
    outcome
}
