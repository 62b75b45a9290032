//! One free run: the actors' real processes, from a reset to their ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reparent_apps::failure::{Failure, Result};
use reparent_apps::judge::answer::Answer;
use reparent_apps::judge::serial::{Endings, LineEnding, SequenceStart};
use reparent_apps::program::Code;
use reparent_apps::readiness::wait;
use reparent_apps::supervisor::child::Child;

use reparent_apps::supervisor::http::REAL_LINGER;
use reparent_apps::supervisor::launcher::Exit;
use reparent_apps::supervisor::process::BETWEEN_SHORT_LOOKS;
use reparent_apps::workload::Query;
use reparent_checker::Violation;
use reparent_scenarios::FINISHES;

use super::plain::Plain;
use super::relay::Relay;
use super::timing::Timing;
use crate::graph::tables::Data;
use crate::plan::Plan;
use crate::proxy::startup::Port;
use crate::proxy::transcript::{Transcript, is_retried};

/// A request that has had no answer for so long is not waited for, since it may well wait for a lock.
const FOR_SERVER: Duration = Duration::from_millis(3);
/// How long the others are held for a process that is between two requests, and for one that is starting.
const FOR_CLIENT: Duration = Duration::from_millis(20);
const FOR_START: Duration = Duration::from_secs(3);

/// What a run has come to.
pub(super) struct Run {
    pub(super) endings: Endings,
    pub(super) data: Data,
    pub(super) tree: Option<Arc<Answer>>,
    /// Of `results`, `finishes`, `[always]` and `[finally]`.
    pub(super) violations: Vec<Violation>,
    pub(super) is_stuck: bool,
}

pub(super) struct Actors<'a> {
    pub(super) plan: &'a Plan,
    /// The resident processes that have nothing to do.
    idle: HashMap<&'a Code, Vec<(Child, Port)>>,
    pub(super) plain: Plain,
    /// How long a server may sleep after its response, and still have work to do.
    pub(super) linger: Duration,
}

/// A process in an operation.
struct Operation {
    line: usize,
    attempt: usize,
    child: Child,
    port: Port,
    relays: Vec<Relay>,
    transcript: Transcript,
    has_order: bool,
    has_sent: bool,
    /// When it was started, or last had a reply.
    since: Instant,
    exit: Option<Exit>,
}

impl Operation {
    fn is_holding(&self) -> bool {
        self.relays.iter().any(Relay::is_holding)
    }

    /// Whether the others need not be held for it.
    fn is_settled(&self) -> bool {
        let sent = self.relays.iter().filter_map(|relay| relay.sent).max();
        self.is_holding()
            || sent.map_or_else(
                || self.since.elapsed() > if self.has_sent { FOR_CLIENT } else { FOR_START },
                |sent| sent.elapsed() > FOR_SERVER,
            )
    }

    /// A server's response, once the server has come to rest.
    fn response(&self, linger: Duration) -> Option<Exit> {
        let has_lingered = self.child.responded()?.max(self.since).elapsed() > FOR_CLIENT + linger;
        let is_asking = self.is_holding() || self.relays.iter().any(|relay| relay.sent.is_some());
        self.child.response().filter(|_| has_lingered && !is_asking && self.child.is_idle())
    }

    fn release(&mut self) {
        (self.has_sent, self.since) = (true, Instant::now());
        self.relays.iter_mut().for_each(Relay::release);
    }
}

impl<'a> Actors<'a> {
    pub(super) fn new(plan: &'a Plan, plain: Plain) -> Actors<'a> {
        Actors { plan, idle: HashMap::new(), plain, linger: REAL_LINGER }
    }

    /// Runs all the scripts at once.
    pub(super) fn race(&mut self, timing: &mut Timing) -> Result<Run> {
        let plan = self.plan;
        timing.begin_run(plan.processes.len());
        self.run(SequenceStart::AsLoaded, Some(timing), &|process, lines| {
            plan.next_line(process, &|other| lines[other]).ok()?
        })
    }

    /// Runs these lines one at a time. Each is a process, and a line of its script.
    pub(super) fn in_order(
        &mut self,
        order: &[(usize, usize)],
        sequences: SequenceStart,
    ) -> Result<Run> {
        self.run(sequences, None, &|process, lines| {
            let (due, line) = order.iter().find(|(process, line)| lines[*process] <= *line)?;
            (*due == process).then_some(*line)
        })
    }

    /// `next` gives the line that a process may begin, given the line after the last that each has ended.
    fn run(
        &mut self,
        sequences: SequenceStart,
        mut timing: Option<&mut Timing>,
        next: &dyn Fn(usize, &[usize]) -> Option<usize>,
    ) -> Result<Run> {
        if let Some(why) = self.plain.timeout().deadline.why_over() {
            return Err(Failure::undecided(why));
        }
        self.plain.reset(sequences)?;
        let (plan, count) = (self.plan, self.plan.processes.len());
        let (mut lines, mut running) = (vec![0; count], Vec::from_iter((0..count).map(|_| None)));
        let mut run = Run {
            endings: vec![Vec::new(); count],
            data: Data::new(),
            tree: None,
            violations: Vec::new(),
            is_stuck: false,
        };
        loop {
            for (process, operation) in running.iter_mut().enumerate() {
                if let Some(ending) = self.advance(process, operation)? {
                    run.violations
                        .extend(ending.outcome.contradicts(plan.call(process, ending.line)));
                    lines[process] = ending.line + 1;
                    run.endings[process].push(ending);
                }
            }
            for (process, operation) in
                running.iter_mut().enumerate().filter(|(_, operation)| operation.is_none())
            {
                *operation =
                    next(process, &lines).map(|line| self.start(process, line, 0)).transpose()?;
            }
            let Some(latest) = running.iter().flatten().map(|operation| operation.since).max()
            else {
                break;
            };
            let waiting =
                Vec::from_iter((0..count).filter(|process| {
                    running[*process].as_ref().is_some_and(Operation::is_holding)
                }));
            if !waiting.is_empty() && running.iter().flatten().all(Operation::is_settled) {
                let mut release =
                    |process: usize| running[process].iter_mut().for_each(Operation::release);
                match &mut timing {
                    Some(timing) => {
                        run.violations.extend(self.rows_found(&plan.always)?);
                        timing.release(&waiting, release);
                    }
                    None => release(waiting[0]),
                }
            } else if latest.elapsed() > plan.timeout && self.plain.has_waiter()? {
                run.violations.push(Violation::new(
                    FINISHES,
                    format!("an operation has waited for a lock for {:?}", plan.timeout),
                ));
                return Ok(Run { is_stuck: true, ..run });
            }
            self.plain.timeout().check(latest, &|| "a free run had not ended".into())?;
            let mut interests = Vec::new();
            for Operation { child, port, relays, .. } in running.iter().flatten() {
                interests.extend(
                    relays
                        .iter()
                        .flat_map(Relay::interests)
                        .chain(child.interest())
                        .chain([port.interest()]),
                );
            }
            wait(&mut interests, BETWEEN_SHORT_LOOKS);
        }
        run.violations
            .extend([self.rows_found(&plan.always)?, self.rows_found(&plan.finally)?].concat());
        Ok(Run { data: self.plain.data()?, tree: self.tree()?, ..run })
    }

    pub(super) fn tree(&mut self) -> Result<Option<Arc<Answer>>> {
        let Some(query) = &self.plan.tree else { return Ok(None) };
        let tree = self.plain.answer(self.plan, query)?;
        tree.map(Some).ok_or_else(|| {
            Failure::undecided("a session that is no actor's has locked a table of `tree`")
        })
    }

    fn rows_found(&mut self, queries: &[Query]) -> Result<Vec<Violation>> {
        let (plan, mut violations) = (self.plan, Vec::new());
        for query in queries.iter().filter(|query| plan.judges(&query.name)) {
            violations.extend(
                self.plain.answer(plan, query)?.and_then(|answer| answer.violation(plan, query)),
            );
        }
        Ok(violations)
    }

    fn start(&mut self, process: usize, line: usize, attempt: usize) -> Result<Operation> {
        let program = self.plan.program(process, line);
        let (child, port) = match self.idle.get_mut(&program.code).and_then(Vec::pop) {
            Some(resident) => resident,
            None => Port::open()
                .and_then(|port| Ok((self.plain.launcher.spawn(program, port.number)?, port)))?,
        };
        let (relays, transcript, since) = (Vec::new(), Transcript::default(), Instant::now());
        Ok(Operation {
            line,
            attempt,
            child,
            port,
            relays,
            transcript,
            has_order: false,
            has_sent: false,
            since,
            exit: None,
        })
    }

    /// Takes in all that an operation's process and its sessions have done. Gives its ending, once it has one.
    fn advance(
        &mut self,
        process: usize,
        running: &mut Option<Operation>,
    ) -> Result<Option<LineEnding>> {
        let Some(operation) = running else { return Ok(None) };
        let program = self.plan.program(process, operation.line);
        if !operation.has_order && operation.child.is_ready(program)? {
            operation.has_order = true;
            operation.child.order(program);
        }
        if operation.has_order && operation.exit.is_none() {
            operation.exit =
                operation.child.exit(program)?.or_else(|| operation.response(self.linger));
        }
        operation.relays.extend(std::iter::from_fn(|| operation.port.accept()).map(Relay::new));
        for relay in &mut operation.relays {
            let was_asking = relay.sent.is_some();
            relay
                .pump(&self.plain, &mut operation.transcript)
                .map_err(|failure| program.place(failure))?;
            if was_asking && relay.sent.is_none() {
                operation.since = Instant::now();
            }
            operation.exit.iter().for_each(|_| relay.end());
        }
        operation.relays.retain(|relay| !relay.is_over());
        let is_over =
            |operation: &mut Operation| operation.exit.is_some() && operation.relays.is_empty();
        let Some(Operation { line, attempt, child, port, transcript, exit: Some(exit), .. }) =
            running.take_if(is_over)
        else {
            return Ok(None);
        };
        if child.is_resident() {
            self.idle.entry(&program.code).or_default().push((child, port));
        }
        let outcome = transcript.outcome(&exit);
        if is_retried(&outcome) && attempt < self.plan.retries {
            *running = Some(self.start(process, line, attempt + 1)?);
            return Ok(None);
        }
        Ok(Some(LineEnding { line, outcome, is_struck: false }))
    }
}
