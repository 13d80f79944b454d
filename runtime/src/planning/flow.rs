//! A flow's own keys: `query`, `tolerance`, `commit`, `errors` and `require`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use weir_expr::{Formula, Type, Value};

use super::{Binder, Fields, Hints, Registry, Stubs, compile};
use crate::base::{Counts, Fault, Field, Schema};
use crate::config::{Diagnostic, Key, Node, Shape};
use crate::environment::{BindMode, Environment};
use crate::planning::plan::{Every, Tolerance};
use crate::planning::{Plan, Role};
use crate::state::Checkpoint;
use crate::traits::source::Source;
use crate::traits::{Block, Chunk};

/// The types that hints can go through are few, so they settle in fewer passes than this.
const MOST_PASSES: usize = 12;
const LIMIT: Shape = Shape::Either(&[Shape::Count(0), Shape::Word(&["unlimited"])]);

/// The keys of a flow.
pub const FLOW_KEYS: &[Key] = &[
    Key::required("query", Shape::Source(&[]), "Where the records come from."),
    Key::optional("for_each", Shape::Blocks, "The blocks that each record goes through, top to bottom."),
    Key::optional("description", Shape::Text, "What the flow is for."),
    Key::optional(
        "tolerance",
        Shape::Map(&[
            Key::optional("errors", LIMIT, "The error rows allowed. Default: none."),
            Key::optional(
                "error_percent",
                Shape::Number,
                "The share of error rows allowed, judged before each Write phase.",
            ),
            Key::optional("warnings", LIMIT, "The warnings allowed. Default: any number."),
            Key::optional("min_rows", Shape::Count(0), "The fewest source rows, judged before the last Write phase."),
            Key::optional("per", Shape::Duration, "Counts over this much recent time, for endless flows."),
        ]),
        "How many bad records the flow may have.",
    ),
    Key::optional(
        "commit",
        Shape::Map(&[Key::required(
            "every",
            Shape::Either(&[Shape::Count(1), Shape::Duration, Shape::Word(&["file"])]),
            "Records, a time, or `file`.",
        )]),
        "Publishes at checkpoints, which a later run goes on from.",
    ),
    Key::optional(
        "errors",
        Shape::Map(&[Key::required("to", Shape::Target(None, &[]), "Where to.")]),
        "Publishes error rows too, with an `error` field.",
    ),
    Key::optional(
        "require",
        Shape::Named(&Shape::Formula),
        "Conditions over the flow's outputs that must hold for it to publish.",
    ),
];

/// A flow as its app gives it, with all that it can name.
#[derive(Clone)]
pub struct FlowDefinition<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub registry: &'a Registry,
    /// What stands in for its targets, in a preview or a test.
    pub stubs: Option<Arc<dyn Stubs>>,
}

/// A flow after binding. The plan can run only if there is no error and no fault.
pub struct Bound {
    pub plan: Plan,
    pub found: Vec<Diagnostic>,
    pub fault: Option<Fault>,
}

/// Gives the source that stands in for a flow's own, which is passed if it is within reach.
pub type Replacement<'a> = &'a dyn Fn(Option<Schema>) -> Arc<dyn Source>;

/// Binds a flow. `saved` holds its persisted outputs, and `unfinished` is the run that it goes on from.
/// `replay` gives error rows to read in place of its source.
pub fn bind_flow(
    environment: &Environment,
    flow: &FlowDefinition,
    saved: &[(String, Value)],
    unfinished: Option<&Checkpoint>,
    replay: Option<Replacement>,
) -> Bound {
    let (mut hints, mut resources) = (Hints::default(), HashMap::new());
    for pass in 1.. {
        let mut binder = Binder {
            environment,
            fields: Fields::default(),
            flow,
            unfinished,
            variables: environment.variables.clone(),
            plan: Plan::default(),
            input: Default::default(),
            steps: Vec::new(),
            block: 0,
            has_step: false,
            conditions: 0,
            loops: Vec::new(),
            hints,
            is_stale: false,
            shared_outlets: HashMap::new(),
            facts: Default::default(),
            resources,
            found: Vec::new(),
            fault: None,
        };
        binder.facts.is_replay = replay.is_some();
        binder.recall(saved, flow.node);
        binder.whole_flow(flow.node, replay);
        if !binder.is_stale || pass == MOST_PASSES {
            let unsettled =
                binder.is_stale.then(|| Fault::new("the types of the flow's fields depend on each other without end"));
            return Bound { plan: binder.plan, found: binder.found, fault: binder.fault.or(unsettled) };
        }
        (hints, resources) = (binder.hints, binder.resources);
    }
    Bound { plan: Plan::default(), found: Vec::new(), fault: None }
}

/// Converts the fields that the query declares types for.
struct Declared(Vec<(usize, Formula)>);

impl Block for Declared {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        for (slot, formula) in &self.0 {
            let values = chunk.eval(formula);
            chunk.set(*slot, values);
        }
        Ok(())
    }
}

impl Binder<'_> {
    fn recall(&mut self, saved: &[(String, Value)], node: &Node) {
        for output in self.hints.persisted.clone() {
            let value =
                saved.iter().find(|(name, _)| *name == output.name).map(|(_, value)| value).or(output.initial.as_ref());
            let value = value.unwrap_or(&Value::Null).convert(output.ty).unwrap_or_else(|why| {
                let message = format!("the saved value of `{}` no longer fits its type: {why}", output.name);
                self.note(Diagnostic::error(&node.at, message).help("set or reset it with `weir state`"));
                Value::Null
            });
            self.variables.declare(&output.name, value, output.ty);
        }
    }

    fn whole_flow(&mut self, node: &Node, replay: Option<Replacement>) {
        let mut found = Vec::new();
        Shape::Map(FLOW_KEYS).validate(node, self.flow.registry, &mut found);
        found.into_iter().for_each(|diagnostic| self.note(diagnostic));
        let query = node.get("query").unwrap_or(node);
        self.start_block("query", query, None);
        let every = node.get("commit").and_then(|commit| commit.get("every")).filter(|_| replay.is_none());
        self.plan.commit = every.map(|every| {
            every.as_count().map(Every::Records).or(every.as_duration().map(Every::Interval)).unwrap_or(Every::File)
        });
        let schema = self.query(query, replay);
        self.rules(node);
        self.blocks(node, "for_each");
        if let Some(to) = node.get("errors").and_then(|errors| errors.get("to")).filter(|_| replay.is_none()) {
            self.errors_to(to, schema);
        }
        self.requirements(node);
        let targets = self.plan.targets();
        self.plan.all.iter().for_each(|step| step.block.prepare(&targets));
        self.check_sharing();
        self.check_batches();
        self.schedule();
        let input = std::mem::take(&mut self.input);
        (self.plan.fields, self.plan.used, self.plan.guessed) = (input.fields, input.used, input.guessed);
    }

    fn query(&mut self, node: &Node, replay: Option<Replacement>) -> Option<Schema> {
        if std::mem::take(&mut self.hints.own_files.was_misled) {
            self.hints.shared.clear();
            self.hints.carried.clear();
        }
        self.plan.source = self.source(node, None, false);
        if let Some(replace) = replay {
            // The rows were kept, so their file need not be there any more.
            self.fault = None;
            self.plan.source = Some(replace(self.plan.source.as_ref().map(|source| source.schema())));
        }
        self.plan.properties = self.plan.source.as_ref().map(|source| source.properties()).unwrap_or_default();
        let schema = self.plan.source.as_ref().map(|source| source.schema());
        self.start_input(schema.clone().unwrap_or_default());
        let is_blank = self.plan.source.as_ref().is_some_and(|source| !source.knows_fields());
        self.fields.is_unsure = schema.is_none()
            || (is_blank && (self.environment.mode != BindMode::Run || self.plan.properties.is_absent));
        let mut declared = Vec::new();
        for (name, key, value) in node.map("types") {
            let (Some(ty), Some(field)) = (value.as_text().and_then(Type::parse), self.named_field(name, &key.at))
            else {
                continue;
            };
            if !weir_expr::convert::is_possible(field.ty(), ty) {
                self.note(Diagnostic::error(
                    &value.at,
                    format!("`{name}` is {}, which cannot become {ty}", field.ty()),
                ));
            }
            if field.ty() != ty {
                declared.push((self.define(name, ty).0, field.converted(ty, None)));
            }
        }
        // The committer counts the query's records.
        self.has_step = true;
        if !declared.is_empty() {
            self.push(Declared(declared));
        }
        schema
    }

    fn check_sharing(&mut self) {
        if let (Some(setting), Some(block)) = (self.facts.sharing.clone(), self.plan.needs_all_records()) {
            let message = format!("`{block}` needs every record, and `{}` gives each worker only some", setting.value);
            self.note(Diagnostic::error(&setting.at, message).help("remove it, and run one worker"));
        }
    }

    fn rules(&mut self, node: &Node) {
        let tolerance = node.get("tolerance");
        if self.plan.properties.is_endless {
            self.plan.commit.get_or_insert(Every::Interval(Duration::from_secs(5)));
            if tolerance.is_none() {
                let mistake = Diagnostic::error(node.place_of("query"), "an endless flow must state its tolerance");
                self.note(mistake.help("add `tolerance: {errors: 100, per: 1h}`, or `tolerance: {errors: 0}`"));
            }
        }
        let percent = tolerance
            .and_then(|rules| rules.text("error_percent"))
            .and_then(|text| weir_expr::Decimal::parse(text.as_bytes()));
        if percent.is_some_and(|percent| percent < 0.into() || percent > 100.into()) {
            self.note(Diagnostic::error(node.place_of("tolerance"), "`error_percent` is from 0 to 100"));
        }
        let count = |key| tolerance.and_then(|rules| rules.count(key));
        let states_errors = percent.is_some() || tolerance.and_then(|rules| rules.get("errors")).is_some();
        self.plan.tolerance = Tolerance {
            errors: if states_errors { count("errors") } else { Some(0) },
            warnings: count("warnings"),
            error_percent: percent,
            min_rows: count("min_rows").unwrap_or(0),
            per: tolerance.and_then(|rules| rules.duration("per")),
        };
        if self.facts.is_replay {
            // Rows that fail again just stay, and rules about a whole load say nothing of its repairs.
            self.plan.tolerance = Tolerance::default();
        }
    }

    fn errors_to(&mut self, to: &Node, schema: Option<Schema>) {
        let outer = self.start_block("errors", to, None);
        let is_unsure = schema.is_none();
        let body = self.derived(schema.unwrap_or_default(), |binder| {
            binder.fields.is_unsure = is_unsure;
            let slot = binder.slot(Type::Text);
            binder.plan.error_slot = slot;
            if let Some(writer) =
                binder.side_writer(to, ("error", Formula::field("error", slot, Type::Text)), Role::Errors)
            {
                binder.push(writer);
            }
        });
        self.plan.errors_to = Some(body);
        (self.block, self.has_step) = outer;
    }

    /// Compiles each requirement over a record whose fields are the flow's outputs.
    fn requirements(&mut self, node: &Node) {
        let system = Counts::default().named().map(|(name, _)| Field::new(name, Type::Int));
        let fields = system
            .into_iter()
            .chain(self.plan.outputs.iter().map(|output| Field::new(&output.name, output.ty)))
            .collect();
        self.block = u32::MAX;
        self.derived(Schema { fields, is_open: false }, |binder| {
            let library = &binder.flow.registry.library;
            for (name, _, condition) in node.map("require") {
                match compile(condition, Some(Type::Bool), binder, library) {
                    Ok(_) if binder.facts.is_replay || binder.environment.mode != BindMode::Run => {}
                    Ok(formula) => binder
                        .plan
                        .requirements
                        .push((format!("`{name}` ({})", condition.as_text().unwrap_or_default()), formula)),
                    Err(mistakes) => mistakes.into_iter().for_each(|mistake| binder.note(mistake)),
                }
            }
        });
    }
}
