//! The end of every history: a last clean run, a replay of the error rows that wait, and the check.

use std::collections::BTreeSet;

use super::api::Api;
use super::app::Target;
use super::events::{History, Start, Verb};
use super::program::refusal;
use super::records::Id;
use super::world::World;

/// What the error row of a call that was cut off says.
const NO_ANSWER: &str = "no answer";

#[derive(Clone, Debug)]
pub enum Verdict {
    ExactlyOnce,
    /// With Weir's reason.
    Refused(String),
    /// With the kind of fault, a colon, and its details.
    Wrong(String),
}

pub struct Played {
    pub verdict: Verdict,
    pub script: String,
    pub kills: Vec<&'static str>,
    pub has_overridden: bool,
}

pub fn play(history: &History, api: &Api) -> Played {
    let mut world = World::new(history, api);
    let played = history.events.iter().try_for_each(|event| world.play(event));
    let verdict = played.and_then(|()| end(&mut world)).unwrap_or_else(Verdict::Wrong);
    Played { verdict, script: world.script.join("\n"), kills: world.kills, has_overridden: world.has_overridden }
}

fn end(world: &mut World) -> Result<Verdict, String> {
    world.script.push("# from here on nothing goes wrong".into());
    world.wait_for_other()?;
    let may_lack_answers = world.may_have_cut_calls || !world.api.remote().unanswered.is_empty();
    if may_lack_answers && world.app.tolerance.is_some() {
        world.app.tolerance = None;
        world.write_app();
        world.script.push("# app.yaml is edited to allow any number of error rows".into());
    }
    if let Some(reason) = run_to_the_end(world)? {
        return refused(world, reason);
    }

    let runs = if may_lack_answers || !world.expected.rejected.is_empty() { runs_of(world)? } else { Vec::new() };
    let lacked = lacking(world)?;
    if let Some(reason) = replay_all(world, &runs)? {
        return refused(world, reason);
    }
    if may_lack_answers {
        allow_for_unanswered_calls(world, &runs)?;
    }

    world.look(|expected, app, targets| expected.check_nothing_is_doubled(app, targets))?;
    let lacks = lacking(world)?;
    if let Some((target, _)) = lacks.first() {
        let ids: Vec<_> = lacks.iter().filter(|(other, _)| other == target).map(|(_, id)| id).collect();
        return Err(format!("a record is lost from {target:?}: it lacks {ids:?}"));
    }
    // A record that is still lacking somewhere has been excused since.
    let is_published = |(target, id): &(Target, Id)| {
        world.look(|_, _, targets| targets.ids(*target)).is_ok_and(|ids| ids.contains(id))
    };
    world.expected.replayed = lacked.into_iter().filter(is_published).map(|(_, id)| id).collect();
    if let Some(id) = world.expected.replayed.difference(&world.expected.rejected).next() {
        return Err(format!("a sound record is an error row: only a replay published record {id}"));
    }
    let records = world.records.all.clone();
    world.look(|expected, app, targets| expected.check_side_targets(app, &records, targets))?;
    if world.sandbox.has_stray_file() {
        return Err("a staged file is left behind".into());
    }
    Ok(Verdict::ExactlyOnce)
}

fn refused(world: &mut World, reason: String) -> Result<Verdict, String> {
    match world.look(|expected, app, targets| expected.check_nothing_is_doubled(app, targets)) {
        // A Write phase that Weir refuses to finish may have stopped in the middle of a row.
        Err(fault) if !fault.starts_with("a record is doubled") => Ok(Verdict::Refused(reason)),
        checked => checked.map(|()| Verdict::Refused(reason)),
    }
}

fn lacking(world: &mut World) -> Result<Vec<(Target, Id)>, String> {
    let records = world.records.all.clone();
    world.look(|expected, app, targets| expected.lacking(app, &records, targets))
}

/// Returns Weir's reason, if it refuses.
fn run_to_the_end(world: &mut World) -> Result<Option<String>, String> {
    let mut endings = Vec::new();
    if !world.is_file_loaded() {
        endings.extend(world.run(&Start::clean(Verb::Run))?);
    }
    // To adopt an edit loses nothing, so the check can go on. To adopt a broken Write phase would.
    let is_over_an_edit = |reason: String| reason.contains("--adopt") && !reason.contains("Write phase");
    if endings.pop_if(|done| world.is_edited && refusal(done).is_some_and(is_over_an_edit)).is_some() {
        world.has_overridden = true;
        world.weir("state app.yaml --flow load --adopt", None)?;
        endings.extend(world.run(&Start::clean(Verb::Run))?);
    }
    if world.is_other_unfinished {
        endings.push(world.weir("run other.yaml", None)?);
    }
    match endings.iter().find(|done| done.code != Some(0)) {
        Some(done) => refusal(done).map(Some).ok_or("a clean run fails, and names no remedy".into()),
        None => Ok(None),
    }
}

/// The runs that may have error rows, oldest first. One that was killed may not have counted its own.
fn runs_of(world: &mut World) -> Result<Vec<u64>, String> {
    let runs = world.weir("history app.yaml --json", None)?.lines();
    let may_have_rows = |run: &&serde_json::Value| {
        let has_counted_some = run["flows"].as_array().into_iter().flatten().any(|flow| flow["error_rows"] != 0);
        run["replays"].is_null() && (run["status"] != "succeeded" || has_counted_some)
    };
    Ok(runs.iter().rev().filter(may_have_rows).filter_map(|run| run["run"].as_u64()).collect())
}

/// A record whose call was cut off need be in no target, if it is an error row that says so.
fn allow_for_unanswered_calls(world: &mut World, runs: &[u64]) -> Result<(), String> {
    let unanswered =
        |rows: Vec<(Id, String)>| rows.into_iter().filter(|(_, message)| message.contains(NO_ANSWER)).map(|(id, _)| id);
    let mut ids = BTreeSet::new();
    // These take in the rows that were replayed after an edit had removed their call.
    let mut ever = BTreeSet::new();
    for run in runs {
        ids.extend(unanswered(error_rows(world, *run)?));
        ever.extend(unanswered(listed_error_rows(world, *run, " --all")?));
    }
    let was_answered = |id: &&Id| !world.may_have_cut_calls && !world.api.remote().unanswered.contains(id);
    if let Some(id) = ever.iter().find(was_answered) {
        return Err(format!("an answer is forgotten: that for record {id}"));
    }
    world.expected.may_forget_keys |= !ids.is_empty();
    world.expected.rejected.extend(&ever);
    world.expected.withdraw(ids);
    Ok(())
}

/// Returns Weir's reason, if it refuses.
fn replay_all(world: &mut World, runs: &[u64]) -> Result<Option<String>, String> {
    let start = Start::clean(Verb::Replay);
    for run in runs {
        let mut done = world.replay(&start, &format!(" --run {run}"))?;
        let Some(reason) = refusal(&done) else { continue };
        if reason.contains("aggregate") || targets_lack_rows_of(world, *run)? {
            // A forced replay leaves the totals as they are, and the other targets can still be checked.
            let rejected = world.expected.rejected.clone();
            world.expected.excuse(world.app.targets.iter().copied().filter(|target| target.is_aggregate()), rejected);
            world.has_overridden = true;
            done = world.replay(&start, &format!(" --run {run} --force"))?;
        }
        if let Some(reason) = refusal(&done) {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}

/// What a refusal asks the user to check before `--force`: that no target has a run's error rows, or newer ones.
fn targets_lack_rows_of(world: &mut World, run: u64) -> Result<bool, String> {
    let mut rows = error_rows(world, run)?;
    // These fail again, wherever their call has arrived.
    rows.retain(|(_, message)| !message.contains(NO_ANSWER));
    world.look(|expected, app, targets| {
        let mut published = Vec::new();
        for target in &app.targets {
            published.extend(targets.ids(*target)?);
        }
        Ok(rows.iter().all(|(id, _)| !published.contains(id) && !expected.is_withdrawn(*id)))
    })
}

/// The record and the message of each of a run's error rows that wait.
fn error_rows(world: &mut World, run: u64) -> Result<Vec<(Id, String)>, String> {
    listed_error_rows(world, run, "")
}

fn listed_error_rows(world: &mut World, run: u64, options: &str) -> Result<Vec<(Id, String)>, String> {
    let rows = world.weir(&format!("errors app.yaml --run {run} --json{options}"), None)?.lines();
    let read = |row: &serde_json::Value| {
        Some((row["fields"]["id"].to_string().trim_matches('"').parse().ok()?, row["message"].as_str()?.to_owned()))
    };
    Ok(rows.iter().filter_map(read).collect())
}
