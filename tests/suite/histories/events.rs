//! A history: an app, and what happens to it. An event that makes no sense when its turn comes is left out, so that any
//! part of a history is a history too.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::app::{App, Source, Target};

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub app: App,
    pub first_records: usize,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Start(Start),
    /// In a drop folder, the first file may take the name of one that has been moved.
    Arrive {
        records: usize,
        reuses_name: bool,
    },
    /// A record gives way to a new one. With no `nth`, it is the last that met a trap.
    Change {
        nth: Option<usize>,
    },
    /// The second app runs, by itself or at the same time as the next start.
    OtherApp {
        kill: Option<Kill>,
        overlaps: bool,
    },
    CleanStagedFiles,
    Edit(Edit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    AddIdleBlock,
    AddTarget,
    DropTarget(usize),
    /// This one and the next.
    SwapTargets(usize),
    Batch(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Run,
    Resume,
    Replay,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub verb: Verb,
    pub traps: Vec<Trap>,
    pub kill: Option<Kill>,
    /// `--threads` and `--chunk-bytes`.
    pub tuning: Option<(usize, usize)>,
}

/// A kill at the `time`th time that Weir comes to a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kill {
    pub step: &'static str,
    pub time: u32,
}

/// What befalls the `nth` of the records that wait, after `place` targets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trap {
    pub kind: TrapKind,
    pub place: usize,
    pub nth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrapKind {
    Exit,
    ExitWritingBatches,
    ExitWithError,
    Abort,
    Fault,
    Reject,
    /// The API refuses the record.
    RefusedCall,
    /// The API takes the record, and drops the connection.
    LostAnswer,
}

impl TrapKind {
    /// `None` if it is the API's doing.
    pub fn block(self) -> Option<&'static str> {
        match self {
            TrapKind::Exit => Some("exit: {}"),
            TrapKind::ExitWritingBatches => Some("exit: {pending: write}"),
            TrapKind::ExitWithError => Some("exit: {error: trapped}"),
            TrapKind::Abort => Some("log: {error: '\"trapped\"'}"),
            TrapKind::Fault => Some("request: {connection: api, get: /gate}"),
            TrapKind::Reject => Some("reject: '\"trapped\"'"),
            TrapKind::RefusedCall | TrapKind::LostAnswer => None,
        }
    }

    pub fn name_at(self, place: usize) -> String {
        format!("{self:?}@{place}")
    }
}

impl Kill {
    /// As `WEIR_CRASH_AT` takes it.
    pub fn text(self) -> String {
        if self.time == 1 { self.step.into() } else { format!("{}:{}", self.step, self.time) }
    }

    /// Whether the Write phase that it cuts short may count as published.
    pub fn may_follow_commit(self) -> bool {
        !["staged", "calling", "called"].contains(&self.step)
    }

    fn random(random: &mut Rng, app: &App, follows_kill: bool) -> Kill {
        let mut steps = vec!["staged", "intent", "committed", "committed", "file", "file", "saved"];
        if app.has(Target::Appended) || app.has(Target::BatchedFile) {
            steps.extend(["torn", "torn"]);
        }
        if app.has(Target::Printed) {
            steps.extend(["sent", "sent"]);
        }
        if app.source == Source::DropFolder {
            steps.extend(["moved", "moved"]);
        }
        if app.has_any(Target::is_remote) {
            steps.extend(["calling", "calling", "called", "called"]);
        }
        if follows_kill {
            steps.extend(["recovered-file"; 4]);
        }
        let step = steps[random.usize(..steps.len())];
        let comes_often = app.commit.is_some() || step.starts_with("call");
        let comes_twice = ["committed", "file", "moved"].contains(&step) && random.u8(..3) == 0;
        let time = if comes_often { random.u32(1..=3) } else { 1 + u32::from(comes_twice) };
        Kill { step, time }
    }
}

impl Start {
    pub fn clean(verb: Verb) -> Start {
        Start { verb, traps: Vec::new(), kill: None, tuning: None }
    }

    fn random(random: &mut Rng, app: &App, verb: Verb, follows_kill: bool) -> Start {
        use TrapKind::*;
        let mut kinds = Vec::new();
        if verb == Verb::Replay {
            kinds.extend(random.choice([Reject, Fault, ExitWithError]).filter(|_| random.u8(..4) == 0));
        } else {
            if random.u8(..5) < 3 {
                let stops = [Exit, Exit, Exit, ExitWritingBatches, ExitWithError, ExitWithError, Abort, Fault, Fault];
                kinds.extend(random.choice(stops));
            }
            for _ in 0..[0, 0, 0, 1, 1, 2][random.usize(..6)] {
                let by_api = app.has_any(Target::is_remote) && random.bool();
                kinds.extend(if by_api { random.choice([RefusedCall, LostAnswer]) } else { Some(Reject) });
            }
        }
        let trap = |kind| Trap { kind, place: random.usize(..=app.targets.len()), nth: random.usize(..12) };
        Start {
            verb,
            traps: kinds.into_iter().map(trap).collect(),
            kill: random.bool().then(|| Kill::random(random, app, follows_kill)),
            tuning: Some((random.usize(1..=4), 1 << random.u32(4..11))),
        }
    }
}

impl Event {
    /// Something that happens between two starts.
    fn random(random: &mut Rng, app: &App, follows_kill: bool) -> Event {
        let at = random.usize(..app.targets.len());
        match random.u8(..16) {
            0..4 if app.has(Target::Appended) => {
                let kill = random.choice(["torn", "intent", "file"]).map(|step| Kill { step, time: 1 });
                Event::OtherApp { kill: if random.u8(..3) == 0 { kill } else { None }, overlaps: random.u8(..3) == 0 }
            }
            4 if follows_kill => Event::CleanStagedFiles,
            5..8 => Event::Change { nth: (random.u8(..4) == 0).then(|| random.usize(..12)) },
            8..11 => {
                let batch = Edit::Batch(random.u32(1..=5));
                let edits = [Edit::AddIdleBlock, Edit::AddTarget, Edit::DropTarget(at), Edit::SwapTargets(at), batch];
                Event::Edit(edits[random.usize(..edits.len())])
            }
            _ => Event::Arrive { records: random.usize(1..=3), reuses_name: random.bool() },
        }
    }
}

impl History {
    pub fn of_seed(seed: u64) -> History {
        let random = &mut Rng::with_seed(seed);
        let app = App::random(random);
        let mut events = Vec::new();
        let (mut follows_kill, mut may_have_error_rows) = (false, false);
        for _ in 0..random.usize(1..=4) {
            let verb = match random.u8(..6) {
                0..2 if may_have_error_rows => Verb::Replay,
                2..4 => Verb::Resume,
                _ => Verb::Run,
            };
            let start = Start::random(random, &app, verb, follows_kill);
            follows_kill = start.kill.is_some();
            may_have_error_rows |= start.traps.iter().any(|trap| trap.kind >= TrapKind::Reject);
            events.push(Event::Start(start));
            for _ in 0..random.usize(..=2) {
                events.push(Event::random(random, &app, follows_kill));
            }
        }
        History { app, first_records: random.usize(3..=7), events }
    }

    /// The places and kinds of the traps that need a block.
    pub fn traps(&self) -> BTreeSet<(usize, TrapKind)> {
        let traps = self.events.iter().flat_map(|event| match event {
            Event::Start(start) => start.traps.as_slice(),
            _ => &[],
        });
        traps.filter(|trap| trap.kind.block().is_some()).map(|trap| (trap.place, trap.kind)).collect()
    }
}
