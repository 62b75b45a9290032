//! The steps that one process can take: the meaning of a scenario.
//!
//! A step is one request landing or a part of that, a timestamp, the start or end of a wait, or a
//! crash. An operation starts with its first step and returns with its last, and whatever else it
//! asks of its handle is answered within the step before. But where time passes, it may also stall
//! before it reads the clock, and that reading is then a step.

use reparent_checker::Line;

use super::engine::{Done, Engine};
use super::monitoring::Event;
use super::network::Network;
use super::state::{Action, ContinuationId, Phase, Process, ProcessStep, Shared};
use crate::channel::{Answer, Effect};
use crate::fault::{CLOCK_SKEW, CRASH};
use crate::operation::Yield;

/// Every step that `process` can take.
pub(super) fn all(
    engine: &mut Engine,
    shared: &Shared,
    process: &Process,
    out: &mut Vec<ProcessStep>,
) -> Done {
    of_script(engine, shared, process, out)?;
    let from = ProcessStep::blank(shared, process);
    for index in 0..process.late.len() {
        Network(engine).land_late(&from, index, out)?;
    }
    let is_daemon = engine.actor(process).is_daemon;
    let is_working = !matches!(process.phase, Phase::Idle(_) | Phase::Waiting { .. });
    if !matches!(engine.line(process), None | Some(Line::After(_)))
        && (is_working || !is_daemon)
        && !process.is_paused()
        && let Some(mut step) = engine.struck(&from, Some(CRASH))
    {
        engine.compare_with_observed(&mut step, None);
        if is_working {
            engine.end_operation(&mut step, None);
        }
        engine.go_to(&mut step.process, if is_daemon { 0 } else { u16::MAX }, engine.no_memory);
        out.push(step.doing(Action::Crash));
    }
    Ok(())
}

/// The steps by which `process` gets on with its script.
pub(super) fn of_script(
    engine: &mut Engine,
    shared: &Shared,
    process: &Process,
    out: &mut Vec<ProcessStep>,
) -> Done {
    let mut step = ProcessStep::blank(shared, process);
    let Phase::Idle(memory) = process.phase else { return proceed(engine, step, out) };
    match engine.line(process) {
        Some(Line::Run(call)) => {
            step.begins = Some(call);
            step.process.watch = engine.judge(&mut step, call, process.watch, Event::Started);
            let root = engine.continuations.root(&engine.program, call, memory)?;
            let mut begun = Vec::new();
            engine.arrive(step.doing(Action::Local(call)), root, &mut begun)?;
            for mut step in begun {
                step.stalls = false;
                if step.returns.is_some() { out.push(step) } else { proceed(engine, step, out)? }
            }
        }
        Some(Line::Wait(duration)) => {
            let until = engine.tables.clocks[shared.clock].now + duration;
            step.process.phase = Phase::Waiting { memory, until };
            out.push(step.doing(Action::Wait(duration)));
        }
        Some(Line::After(_) | Line::Restart) | None => {}
    }
    Ok(())
}

/// Does whatever the process is waiting on.
fn proceed(engine: &mut Engine, mut step: ProcessStep, out: &mut Vec<ProcessStep>) -> Done {
    match step.process.phase {
        Phase::Sending { .. } => Network(engine).send(step, out)?,
        Phase::Waiting { memory, until } => {
            engine.wake(&mut step, until);
            let next = step.process.line + 1;
            engine.go_to(&mut step.process, next, memory);
            out.push(step);
        }
        Phase::Sleeping { at, until } => {
            engine.wake(&mut step, until);
            engine.answer(step, at, Answer::Number(0), out)?;
        }
        Phase::Timing(at) => read_clock(engine, step, at, out)?,
        Phase::Idle(_) | Phase::Ended => {}
    }
    Ok(())
}

/// Gives the process its timestamp, or answers the question about the time at which it has stalled.
fn read_clock(
    engine: &mut Engine,
    mut step: ProcessStep,
    at: ContinuationId,
    out: &mut Vec<ProcessStep>,
) -> Done {
    let Yield::Asks(Effect::Timestamp(series)) = engine.continuations.get(at).next.clone() else {
        step.action =
            Action::ReadClock(engine.tables.clocks[step.shared.clock].now.as_millis() as i64);
        for number in engine.settle(&mut step, at).into_iter().flatten() {
            engine.answer(step.clone(), at, Answer::Number(number), out)?;
        }
        return Ok(());
    };
    let (true_time, skewed) = engine.with_clock(&mut step, |clock| clock.timestamp(&series));
    let skewed = skewed.into_iter().map(|time| (time, Some(CLOCK_SKEW)));
    for (time, fault) in std::iter::once((true_time, None)).chain(skewed) {
        if let Some(step) = engine.struck(&step, fault) {
            engine.answer(step.doing(Action::ReadClock(time)), at, Answer::Number(time), out)?;
        }
    }
    Ok(())
}
