//! Runs an app from Rust, with a source, a function, a block and a target of its own: `cargo run --example extend`.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use weirflow::expr::{Column, Formula, Function, Param, Records, Returns, Type};
use weirflow::runtime::config::{Count, Setting, Shape, Spec};
use weirflow::runtime::publish::{CommitOrder, Participant, Staging};
use weirflow::runtime::source::{
    Field, Opened, Piece, ReadOptions, Reader, Schema, Source, SourceConfig, SourceKind, Table,
};
use weirflow::runtime::target::{Delivery, Sink, Stager, Target, TargetConfig, TargetKind, TargetSchema};
use weirflow::runtime::{Block, BlockKind, Cancel, Chunk, Discovery, Fault, Payload, Role, locked};
use weirflow::{App, Options};

const APP: &str = "
flows:
  squares:
    query: {count_to: 5}
    tolerance: {errors: 2}
    for_each:
      - set: {square: Square(n)}
      - insist: square % 2 == 1
      - keep: {in_memory: true, fields: [square]}
";

weirflow::runtime::settings! {
    struct CountTo {
        /// The last.
        count_to: Count<0>,
    }
}

static COUNT_TO: SourceKind = SourceKind {
    selector: "count_to",
    doc: "The numbers from 1, as `n`.",
    keys: CountTo::KEYS,
    configure: |node, _| Some(Box::new(CountTo::read(node)?)),
};

impl SourceConfig for CountTo {
    fn discover(&self, _: &mut Discovery) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Numbers(1..self.count_to.0 as i64 + 1)))
    }
}

struct Numbers(Range<i64>);

impl Source for Numbers {
    fn schema(&self) -> Schema {
        Schema { fields: vec![Field::new("n", Type::Int)], is_open: false }
    }

    fn open(&self, _: ReadOptions) -> Result<Opened, Fault> {
        Ok(Opened { reader: Box::new(Numbers(self.0.clone())), cursor: None })
    }
}

impl Reader for Numbers {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let column = Column::new(Type::Int, self.0.by_ref().take(bytes.div_ceil(8)).map(Some).collect());
        Ok((!column.is_empty())
            .then(|| Box::new(Table { names: ["n".into()].into(), columns: vec![column], origin: None }) as _))
    }
}

static FUNCTIONS: [Function; 1] = [Function {
    signature: "Square(number)",
    doc: "The number times itself.",
    params: &[Param::Is(Type::Int)],
    arity: 1..=1,
    returns: Returns::Is(Type::Int),
    examples: &[("Square(3)", "9")],
    run: |call| call.map(|args| args.get::<i64>(0).checked_pow(2).map(Some).ok_or("it is too large".into())),
}];

static INSIST: BlockKind = BlockKind {
    spec: Spec {
        name: "insist",
        doc: "Makes an error row unless the condition holds.",
        shape: Shape::Formula,
        beside: &[],
        example: "insist: n > 0",
    },
    bind: |node, binder| {
        let condition = binder.formula_of(node.get("insist")?, Type::Bool);
        binder.can_fail();
        binder.push(Insist(condition))
    },
};

struct Insist(Formula);

impl Block for Insist {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let (rows, truths) = (chunk.live.clone(), chunk.eval(&self.0));
        for (&row, _) in rows.iter().zip(truths.values()).filter(|(_, truth)| **truth != Some(true)) {
            chunk.fail(row, "the condition does not hold".into());
        }
        Ok(())
    }
}

static KEPT: Mutex<Vec<String>> = Mutex::new(Vec::new());

weirflow::runtime::settings! {
    struct InMemory {
        /// Chooses this target.
        in_memory: bool,
    }
}

static IN_MEMORY: TargetKind = TargetKind {
    selector: "in_memory",
    doc: "A list in this program.",
    keys: InMemory::KEYS,
    configure: |node, _, _| Some(Box::new(InMemory::read(node)?)),
};

impl TargetConfig for InMemory {
    fn discover(&self, _: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        self.in_memory.then(|| Arc::new(Memory(schema.columns.to_vec())) as _)
    }
}

static KEEP: BlockKind = BlockKind {
    spec: Spec {
        name: "keep",
        doc: "Keeps the record in memory.",
        shape: Shape::Target(Some("in_memory"), &[]),
        beside: &[],
        example: "keep: {in_memory: true}",
    },
    bind: |node, binder| {
        let columns = binder.columns(node.get("keep")?);
        let writer = binder.writer(&IN_MEMORY, node.get("keep")?, columns, Role::Target)?;
        binder.push(writer)
    },
};

struct Memory(Vec<Field>);

impl Target for Memory {
    fn name(&self) -> String {
        "the list".into()
    }

    fn columns(&self) -> &[Field] {
        &self.0
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery::Staged(self)
    }
}

impl Stager for Memory {
    fn stage(&self, _: &Staging, _: bool) -> Result<Box<dyn Sink>, Fault> {
        Ok(Box::new(Staged(Vec::new())))
    }
}

/// Rows wait here, unseen, until the Write phase.
struct Staged(Vec<String>);

impl Sink for Staged {
    fn write(&mut self, rows: Payload) -> Result<(), Fault> {
        self.0.extend((0..rows.len()).map(|at| rows.columns()[0].value(at).to_string()));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Option<Box<dyn Participant>>, Fault> {
        Ok(Some(self))
    }
}

impl Participant for Staged {
    fn name(&self) -> String {
        "the list".into()
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Final
    }

    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        locked(&KEPT).append(&mut self.0);
        Ok(())
    }

    /// Its commit cannot fail, so it is only asked before that.
    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(true)
    }
}

pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut registry = weirflow::registry();
    registry.sources.push(&COUNT_TO);
    registry.targets.push(&IN_MEMORY);
    registry.blocks.extend([&INSIST, &KEEP]);
    registry.library.topics.push(("Own", &FUNCTIONS));

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("squares.yaml"), APP)?;
    let run = App::load_with(folder.path().join("squares.yaml"), registry)?.run(Options::default())?;
    println!("{}: kept {:?}, with {} error rows", run.status.name(), locked(&KEPT), run.flows[0].counts.error_rows);
    assert_eq!(*locked(&KEPT), ["1", "9", "25"]);
    Ok(())
}
