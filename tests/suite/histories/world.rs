//! Plays a history's events as a user would who has read the docs.

use std::collections::BTreeSet;

use super::api::Api;
use super::app::{App, OTHER_APP, Source, Target};
use super::check::Expected;
use super::events::{Edit, Event, History, Kill, Start, Trap, TrapKind, Verb};
use super::program::{self, Running};
use super::records::{Id, Records, execute, note};
use super::targets::Targets;
use crate::support::Sandbox;
use crate::support::sandbox::Done;

/// The second app's ids start above the first's.
const FIRST_OTHER_ID: Id = 101;

pub struct World<'a> {
    pub sandbox: Sandbox,
    pub api: &'a Api,
    url: String,
    pub app: App,
    traps: BTreeSet<(usize, TrapKind)>,
    pub records: Records,
    pub expected: Expected,
    pub script: Vec<String>,
    /// The steps at which a process was killed.
    pub kills: Vec<&'static str>,
    /// Whether the user took Weir's advice to get past a refusal.
    pub has_overridden: bool,
    printed: String,
    /// The records that no run is known to have finished with, in the order of their arrival.
    waiting: Vec<Id>,
    last_trapped: Option<Id>,
    /// Whether the last run failed or was killed.
    pub is_unfinished: bool,
    /// Whether a run was killed since the last that succeeded, so that nobody knows what is published.
    is_in_doubt: bool,
    /// A plain file with no checkpoint has no position, so only `resume` knows what an exit has published.
    must_resume: bool,
    /// Whether a kill may have cut off a call.
    pub may_have_cut_calls: bool,
    pub is_edited: bool,
    /// The second app, while it runs beside the first.
    other: Option<Running>,
    pub is_other_unfinished: bool,
}

impl<'a> World<'a> {
    pub fn new(history: &History, api: &'a Api) -> World<'a> {
        let sandbox = Sandbox::new();
        if history.app.has(Target::InsertedAs) {
            execute(&sandbox, "first.db", "create table parents (given integer primary key autoincrement, id integer)");
        }
        let mut world = World {
            records: Records::new(history.app.source, &sandbox),
            sandbox,
            api,
            url: api.reset(),
            app: history.app.clone(),
            traps: history.traps(),
            expected: Expected::default(),
            script: Vec::new(),
            kills: Vec::new(),
            has_overridden: false,
            printed: String::new(),
            waiting: Vec::new(),
            last_trapped: None,
            is_unfinished: false,
            is_in_doubt: false,
            must_resume: false,
            may_have_cut_calls: false,
            is_edited: false,
            other: None,
            is_other_unfinished: false,
        };
        world.script.push(world.write_app());
        world.arrive(history.first_records, false);
        world
    }

    pub fn write_app(&self) -> String {
        let text = self.app.text(&self.url, &self.traps);
        self.sandbox.write("app.yaml", &text);
        text
    }

    /// Reads the targets.
    pub fn look<T>(&mut self, look: impl FnOnce(&mut Expected, &App, &Targets) -> T) -> T {
        let targets = Targets { sandbox: &self.sandbox, remote: &self.api.remote(), printed: &self.printed };
        look(&mut self.expected, &self.app, &targets)
    }

    pub fn play(&mut self, event: &Event) -> Result<(), String> {
        match *event {
            Event::Start(ref start) if start.verb == Verb::Replay => drop(self.replay(start, "")?),
            Event::Start(ref start) => drop(self.run(start)?),
            Event::Arrive { records, reuses_name } => self.arrive(records, reuses_name),
            Event::Change { nth } => self.change(nth),
            Event::OtherApp { kill, overlaps } => self.other_app(kill, overlaps)?,
            Event::CleanStagedFiles => self.clean_staged_files()?,
            Event::Edit(edit) => self.edit(edit),
        }
        Ok(())
    }

    /// Whether the plain file has been loaded, so that another run would load it again.
    pub fn is_file_loaded(&self) -> bool {
        self.app.source == Source::File && self.waiting.is_empty()
    }

    fn arrive(&mut self, count: usize, reuses_name: bool) {
        // A plain file that has changed is loaded afresh, whatever a killed run has published of it.
        if (self.app.source == Source::File && self.is_in_doubt) || !self.records.has_room_for(count) {
            return;
        }
        if self.is_file_loaded() {
            self.records.begin_new_file();
        }
        // An old name comes first, and would make the files that wait too late for their windows.
        let keeps_order = !self.app.has(Target::Windows) || !self.records.has_files(&self.sandbox);
        let (ids, place) = self.records.arrive(&self.sandbox, count, reuses_name && keeps_order);
        self.script.push(format!("# records {ids:?} arrive in {place}"));
        self.waiting.extend(ids);
    }

    fn change(&mut self, nth: Option<usize>) {
        let Some(id) = nth.map_or(self.last_trapped, |nth| pick(&self.waiting, nth)) else { return };
        let old = match self.app.source {
            _ if self.expected.is_withdrawn(id) => return,
            Source::File if self.is_in_doubt || self.is_file_loaded() => return,
            // The old file may count as published, and then all of the new one is news.
            Source::DropFolder if self.is_in_doubt && self.app.has(Target::Windows) => return,
            Source::DropFolder if self.is_in_doubt => self.records.file_mates(&self.sandbox, id),
            _ => vec![id],
        };
        if !self.records.has_room_for(old.len()) {
            return;
        }
        for old in old {
            let Some(new) = self.records.change(&self.sandbox, old) else { continue };
            self.script.push(format!("# record {new} takes the place of record {old}"));
            self.expected.withdraw([old]);
            self.expected.may_forget_keys = true;
            self.last_trapped = None;
            match self.waiting.iter().position(|id| *id == old) {
                Some(at) if !self.app.source.is_table() => self.waiting[at] = new,
                _ => {
                    self.waiting.retain(|id| *id != old);
                    self.waiting.push(new);
                }
            }
        }
    }

    fn edit(&mut self, edit: Edit) {
        let mut app = self.app.clone();
        // To move the exception would change which records the other targets should have.
        let is_plain = |at: usize| app.targets.get(at).is_some_and(|target| *target != Target::Duplicates);
        match edit {
            Edit::AddIdleBlock => app.idle_blocks += 1,
            Edit::AddTarget => app.targets.insert(0, Target::Added),
            Edit::DropTarget(at) if is_plain(at) => drop(app.targets.remove(at)),
            Edit::SwapTargets(at) if is_plain(at) && is_plain(at + 1) => app.targets.swap(at, at + 1),
            Edit::Batch(size) if app.has_any(Target::is_batched) => app.batch = size,
            _ => return,
        }
        if !app.is_valid() {
            return;
        }
        if edit == Edit::AddTarget {
            self.expected.excuse([Target::Added], 1..=self.records.all.len() as Id);
        }
        self.app = app;
        self.is_edited = true;
        self.write_app();
        self.script.push(format!("# app.yaml is edited: {edit:?}; its targets are {:?}", self.app.targets));
    }

    fn clean_staged_files(&mut self) -> Result<(), String> {
        self.wait_for_other()?;
        for file in self.sandbox.path("").read_dir().unwrap().map(Result::unwrap) {
            if file.file_name().to_string_lossy().ends_with(".weir-tmp") {
                std::fs::remove_file(file.path()).unwrap();
                self.script.push(format!("$ rm {}", file.file_name().display()));
            }
        }
        Ok(())
    }

    fn other_app(&mut self, kill: Option<Kill>, overlaps: bool) -> Result<(), String> {
        self.wait_for_other()?;
        let first = FIRST_OTHER_ID + self.expected.others.len() as Id;
        let ids = [first, first + 1];
        let rows = ids.map(|id| format!("{id},{}\n", note(id))).concat();
        self.sandbox.write(&format!("others/{first}.csv"), format!("id,note\n{rows}"));
        self.sandbox.write("other.yaml", OTHER_APP);
        self.expected.others.extend(ids);
        let when = if overlaps { ", beside the next start" } else { "" };
        self.script.push(format!("# other.yaml appends {ids:?} to appended.csv{when}"));
        self.other = Some(program::start(&self.sandbox, "other", "run other.yaml", kill));
        if overlaps { Ok(()) } else { self.wait_for_other() }
    }

    pub fn wait_for_other(&mut self) -> Result<(), String> {
        if let Some(other) = self.other.take() {
            self.is_other_unfinished = other.wait(&self.sandbox, &mut self.script)?.code != Some(0);
        }
        Ok(())
    }

    pub fn weir(&mut self, words: &str, kill: Option<Kill>) -> Result<Done, String> {
        let done = program::start(&self.sandbox, "weir", words, kill).wait(&self.sandbox, &mut self.script)?;
        self.wait_for_other()?;
        if let (None, Some(kill)) = (done.code, kill) {
            self.kills.push(kill.step);
            self.may_have_cut_calls |= self.app.has_any(Target::is_remote);
        }
        Ok(done)
    }

    /// Lays a start's traps for some of these records, one for each. Returns those that it laid.
    fn lay_traps(&mut self, start: &Start, among: &[Id]) -> Vec<(Id, Trap)> {
        let mut laid: Vec<(Id, Trap)> = Vec::new();
        for trap in &start.traps {
            let free = pick(among, trap.nth).filter(|id| laid.iter().all(|(taken, _)| taken != id));
            laid.extend(free.map(|id| (id, *trap)));
        }
        let rows: String = laid.iter().map(|(id, trap)| format!("{id},{}\n", trap.kind.name_at(trap.place))).collect();
        self.sandbox.write("traps.csv", format!("id,name\n{rows}"));
        if !laid.is_empty() {
            self.script.push(format!("# traps.csv has {}", rows.trim().replace('\n', " and ")));
        }
        let ids_of = |kind| laid.iter().filter(|(_, trap)| trap.kind == kind).map(|(id, _)| *id).collect();
        let mut remote = self.api.remote();
        remote.to_refuse = ids_of(TrapKind::RefusedCall);
        remote.to_leave_unanswered = ids_of(TrapKind::LostAnswer);
        remote.is_gate_closed = true;
        for (id, trap) in &laid {
            self.last_trapped = Some(*id);
            self.expected.may_forget_keys |= !matches!(trap.kind, TrapKind::Abort | TrapKind::Fault);
            if trap.kind >= TrapKind::Reject {
                self.expected.rejected.insert(*id);
            }
        }
        laid
    }

    fn start(&mut self, start: &Start, words: &str) -> Result<Done, String> {
        let tuning = start.tuning.map(|(threads, bytes)| format!(" --threads {threads} --chunk-bytes {bytes}"));
        let done = self.weir(&format!("{words}{}", tuning.unwrap_or_default()), start.kill)?;
        self.printed += &done.out;
        Ok(done)
    }

    pub fn run(&mut self, start: &Start) -> Result<Option<Done>, String> {
        if self.is_file_loaded() {
            self.arrive(3, false);
        }
        if self.is_file_loaded() {
            return Ok(None);
        }
        let laid = self.lay_traps(start, &self.waiting.clone());
        let resumes = self.is_unfinished && (start.verb == Verb::Resume || self.must_resume);
        let done = self.start(start, if resumes { "resume app.yaml" } else { "run app.yaml" })?;
        if done.code == Some(2) && program::refusal(&done).is_none() {
            return Err("Weir finds a mistake in the app or the command".into());
        }

        let kill = start.kill.filter(|_| done.code.is_none());
        let may_have_exited = kill.is_some() || done.said.contains("exited at");
        let exit = laid.iter().find(|(_, trap)| may_have_exited && trap.kind <= TrapKind::ExitWithError);
        match exit {
            Some((_, trap)) if trap.kind == TrapKind::ExitWithError => {
                self.must_resume = self.app.source == Source::File && self.app.commit.is_none();
            }
            Some((id, trap)) => self.allow_for_exit(*id, trap, kill.is_some()),
            None => {}
        }
        if kill.is_some_and(Kill::may_follow_commit) && self.app.source != Source::File {
            self.expected.note_killed_load(&self.waiting);
        }
        self.is_unfinished = done.code != Some(0);
        self.is_in_doubt |= kill.is_some();
        if !self.is_unfinished {
            self.look(Expected::look_after_run)?;
            // A resume may only find that the killed run had finished, and leave what has arrived since.
            let has_read_all = exit.is_none() && !(resumes && self.is_in_doubt);
            if has_read_all || self.app.source == Source::File {
                self.waiting.clear();
            }
            self.is_in_doubt = false;
            self.must_resume = false;
        }
        Ok(Some(done))
    }

    /// What a plain exit at this record may leave out.
    fn allow_for_exit(&mut self, id: Id, trap: &Trap, was_killed: bool) {
        let targets = self.app.targets.clone();
        let place = self.app.place(trap.place);
        // A record that has written something is passed.
        if place > 0 || self.app.source == Source::File {
            self.expected.excuse(targets[place..].iter().copied(), [id]);
        }
        if self.app.source == Source::File {
            // The run has succeeded, and nothing keeps its place in the file.
            self.expected.withdraw(self.waiting.iter().copied().skip_while(|other| *other != id).skip(1));
            if trap.kind == TrapKind::Exit {
                self.expected.excuse(targets.into_iter().filter(|target| target.is_batched()), self.waiting.clone());
            }
        } else if was_killed {
            self.expected.excuse(targets.into_iter().filter(|target| target.is_replaced()), self.waiting.clone());
        }
    }

    pub fn replay(&mut self, start: &Start, options: &str) -> Result<Done, String> {
        let rejected = Vec::from_iter(self.expected.rejected.iter().copied());
        self.lay_traps(start, &rejected);
        let done = self.start(start, &format!("replay app.yaml{options}"))?;
        if done.code.is_none() {
            // The next run finishes it, and may replace what it added before anyone looks.
            self.expected.excuse([Target::ReplacedFile, Target::ReplacedTable], rejected);
        } else if done.said.contains("load: ") {
            // The flow has started, and so has finished any Write phase that was cut short.
            self.look(Expected::look_after_replay)?;
        }
        Ok(done)
    }
}

fn pick(ids: &[Id], nth: usize) -> Option<Id> {
    ids.get(nth % ids.len().max(1)).copied()
}
