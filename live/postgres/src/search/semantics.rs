//! The smallest moves of one actor, each from one [`World`] to the next.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::MutexGuard;
use reparent_apps::digest::digest;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::histories::Runner;
use reparent_apps::histories::{HistoryId, Input, Lateness};
use reparent_apps::judge::outcome::OperationOutcome;
use reparent_apps::judge::serial::LineEnding;
use reparent_apps::locked::Locked;
use reparent_apps::supervisor::launcher::Exit;
use reparent_apps::supervisor::process::Output;
use reparent_apps::variant::Variant;
use reparent_scenarios::ChangeKind;
use smallvec::SmallVec;

use super::world::Idling;
use super::world::{Exited, Operation, Served, World};
use crate::graph::state::StateId;
use crate::graph::state::{Activity, Session};
use crate::graph::statements::Class;
use crate::graph::step::{Action, Move, OutcomeId, Progress, ReplyId, Slot};
use crate::graph::{Graph, Successors};
use crate::isolation::Isolation;
use crate::plan::Plan;
use crate::proxy::Endpoint;
use crate::proxy::transcript::{Transcript, explained, is_retried};
use crate::replica::Replica;
use crate::rewrite::change::{Earlier, Rewritten};
use crate::sandbox::Sandbox;
use crate::sandbox::Worker;
use crate::wire::message::{Message, error_in, field};
use crate::wire::request::{Origin, Request, Statement, Transaction, awaits_copy};

/// A client's readings of the clock between two of its requests lie within so many microseconds.
const CLIENT_READINGS: i64 = 16;

/// What a process needs next.
pub(crate) enum Pending {
    Server(Move),
    /// To take the reply that has arrived.
    Reply(Slot, ReplyId),
    /// To be given its next input, after which it may read the clock, or before which its timers may run.
    Input,
    /// A lock that another has.
    Lock(Slot),
    /// Nothing: its operation has just ended.
    Nothing(Exited),
}

impl Pending {
    /// The session whose statement it goes on with, if it begins none.
    pub(crate) fn goes_on(&self) -> Option<Slot> {
        match self {
            Pending::Reply(slot, _)
            | Pending::Lock(slot)
            | Pending::Server((slot, Action::Resume | Action::Sync)) => Some(*slot),
            _ => None,
        }
    }
}

/// A scenario on its sandbox.
pub(crate) struct Semantics<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) sandbox: MutexGuard<'a, Sandbox>,
    pub(crate) worker: &'a mut Worker,
}

impl Semantics<'_> {
    pub(crate) fn runner(&mut self) -> Runner<'_, Endpoint> {
        Runner { histories: Locked::new(&mut self.sandbox), launcher: &self.worker.launcher }
    }

    /// Does `work` on this thread's server.
    pub(crate) fn on_replica<T>(
        &mut self,
        work: impl FnOnce(&mut Replica, &mut Locked<'_, Graph>) -> T,
    ) -> T {
        work(&mut self.worker.replica, &mut Locked::new(&mut self.sandbox))
    }

    /// As [`Replica::step`].
    pub(crate) fn step(&mut self, from: StateId, movement: Move) -> Result<Successors> {
        self.on_replica(|replica, graph| replica.step(graph, from, movement))
    }

    pub(crate) fn session(&self, world: &World, slot: Slot) -> Option<&Session> {
        self.sandbox.graph.session(world.server, slot)
    }

    pub(crate) fn transaction(&self, world: &World, slot: Slot) -> Transaction {
        self.session(world, slot).map_or(Transaction::None, |session| session.transaction)
    }

    /// The sessions of a process that differ from a new one.
    pub(crate) fn slots(&self, world: &World, process: usize) -> SmallVec<[Slot; 2]> {
        let all = self.sandbox.graph.states[world.server].sessions.iter();
        all.map(|(slot, _)| *slot).filter(|slot| slot.process() == process).collect()
    }

    /// Starts the operation on a line.
    pub(crate) fn begin(
        &mut self,
        world: &mut World,
        process: usize,
        line: usize,
    ) -> Result<usize> {
        let call = self.plan.script(process)[line].call().expect("only an operation is begun");
        let occasion = (process, line, world.processes[process].attempt);
        let variant = self.sandbox.graph.config(world.server).variant;
        let (program, now) = (&self.plan.programs[call], self.next_reading(world));
        let history = self.runner().root(program, occasion, variant, now)?;
        self.follow_client_clock(world, process, history)?;
        let state = &mut world.processes[process];
        state.line = line;
        state.operation = Some(Operation {
            call,
            history,
            served: Served::default(),
            skipping: 0,
            seems_in_block: false,
            has_worked: false,
            is_struck: false,
            idling: Idling::default(),
            postponed: Vec::new(),
            has_overlapped: false,
            has_chosen_task: false,
            has_timed_out: false,
        });
        Ok(call)
    }

    pub(crate) fn variant(&self, world: &World) -> Variant {
        self.sandbox.graph.config(world.server).variant
    }

    /// What a client would see if it read the clock now.
    fn next_reading(&self, world: &World) -> i64 {
        self.sandbox.graph.time(world.server) + self.tick(world)
    }

    pub(crate) fn tick(&self, world: &World) -> i64 {
        let graph = &self.sandbox.graph;
        graph.config(world.server).variant.tick(graph.timescale.resolution)
    }

    /// Advances the clock past what a client has read and slept on its way to this `history`.
    fn follow_client_clock(
        &mut self,
        world: &mut World,
        process: usize,
        history: HistoryId,
    ) -> Result<()> {
        let (history, tick) = (&self.sandbox.histories[history], self.tick(world));
        if let Some(operation) =
            world.processes[process].operation.as_mut().filter(|_| history.slept > 0)
        {
            operation.idling.note_sleep();
        }
        let reading =
            if (1..=CLIENT_READINGS).contains(&tick) { tick + CLIENT_READINGS } else { tick };
        let micros = i64::from(history.has_read_clock) * reading + history.slept;
        if micros > 0 && self.sandbox.uses_clock() {
            let elapse = (Slot::clock(process), Action::Elapse { micros, is_stall: false });
            world.server = self.step(world.server, elapse)?[0].1;
        }
        Ok(())
    }

    /// The request that an operation is in, if it is in one. An exit is one if a change has left a
    /// transaction to commit.
    pub(crate) fn request(&mut self, operation: &Operation) -> Result<Option<Arc<Rewritten>>> {
        let (changes, form) = (&self.plan.changes, self.plan.spec.calls[operation.call].form);
        let key = (operation.history, changes.digest ^ form as u128);
        if let Some(known) = self.sandbox.requests.get(&key) {
            return Ok(Some(Arc::clone(known)));
        }
        let Sandbox { histories, graph, .. } = &mut *self.sandbox;
        let mut is_work = |statement: &Statement| {
            let id = graph.statements.add(statement, &graph.schema);
            id.is_ok_and(|id| graph.statements[id].is_work())
        };
        let recent = histories
            .requests_since_break(operation.history)
            .take_while(|_| !changes.is_empty())
            .map(|(_, request)| request);
        let working = recent.filter(|request| request.statements.iter().any(&mut is_work));
        let working = Vec::from_iter(working.map(|request| request.connection).unique());
        let (request, (statements, seems_in_block)) = match &histories[operation.history].output {
            Output::Request(request) => {
                let mut earlier = Earlier::default();
                earlier.work_elsewhere =
                    working.iter().any(|connection| *connection != request.connection);
                // Only a change depends on what has come before.
                let sent = Vec::from_iter(
                    histories.requests(operation.history).take_while(|_| !changes.is_empty()),
                );
                let sent =
                    sent.iter().rev().filter(|earlier| earlier.connection == request.connection);
                for statement in sent.flat_map(|request| &request.statements) {
                    earlier = changes.after(form, earlier, statement, is_work(statement));
                }
                (
                    request.clone(),
                    changes.rewrite(
                        (form, &self.plan.programs[operation.call].arguments),
                        request,
                        earlier,
                        &mut is_work,
                    ),
                )
            }
            Output::Exit(exit)
                if exit.succeeded() && changes.has(form, ChangeKind::AddTransaction) =>
            {
                let connection = match working[..] {
                    [only] => only,
                    [] => return Ok(None),
                    _ => {
                        return Err(self.cannot_wrap(operation, "uses several connections"));
                    }
                };
                let request = Request {
                    connection,
                    statements: Vec::new(),
                    syncs: true,
                    origin: Origin::SimpleQuery,
                };
                (request, (vec![(Statement::new("COMMIT"), true)], None))
            }
            _ => return Ok(None),
        };
        let add = |(statement, is_added)| {
            Ok((graph.statements.add(&statement, &graph.schema)?, is_added))
        };
        let statements = statements.into_iter().map(add).collect::<Result<_>>()?;
        let rewritten = Arc::new(Rewritten { request, statements, seems_in_block });
        self.sandbox.requests.insert(key, Arc::clone(&rewritten));
        Ok(Some(rewritten))
    }

    fn cannot_wrap(&self, operation: &Operation, why: &str) -> Failure {
        let call = &self.plan.spec.calls[operation.call].text;
        Failure::input(format!("`{call}` cannot run in one transaction, because it {why}"))
    }

    /// Gives the client of a process every reply that is whole, and says what it needs then.
    pub(crate) fn pending(&mut self, world: &mut World, process: usize) -> Result<Pending> {
        loop {
            let operation = world.operation(process).clone();
            let rewritten = self.request(&operation)?;
            if let Some(need) = rewritten.as_ref().and_then(|rewritten| {
                self.pending_in_request(world, process, &operation, rewritten)
            }) {
                // An added COMMIT would answer with no error, though it has nothing to commit.
                if let Pending::Server((slot, Action::Send { .. })) = need
                    && matches!(self.sandbox.histories[operation.history].output, Output::Exit(_))
                    && self.transaction(world, slot) != Transaction::Block
                {
                    let why = "goes on after an error, or closes its connection with a lock";
                    return Err(self.cannot_wrap(&operation, why));
                }
                return Ok(need);
            }
            let slots = self.slots(world, process);
            match &self.sandbox.histories[operation.history].output {
                Output::Exit(exit) => {
                    return Ok(match slots.first() {
                        Some(slot) => Pending::Server((*slot, Action::Disconnect)),
                        None => Pending::Nothing(self.end(world, process, exit)),
                    });
                }
                Output::Close(connection) if slots.contains(&Slot::new(process, *connection)) => {
                    return Ok(Pending::Server((
                        Slot::new(process, *connection),
                        Action::Disconnect,
                    )));
                }
                _ if self.sandbox.histories.tells_time_after(operation.history)
                    || self.minds(operation.history, Lateness::Stall)
                    || self.sandbox.histories[operation.history].other_requests > 0 =>
                {
                    return Ok(Pending::Input);
                }
                _ => self.give_input(world, process)?,
            }
        }
    }

    /// Gives a client the reply to its request, or lets it go on after it has closed a connection.
    pub(crate) fn give_input(&mut self, world: &mut World, process: usize) -> Result<()> {
        match self.request(world.operation(process))? {
            Some(rewritten) => self.reply(world, process, &rewritten),
            None => self.give(world, process, Input::None),
        }
    }

    fn pending_in_request(
        &self,
        world: &World,
        process: usize,
        operation: &Operation,
        rewritten: &Rewritten,
    ) -> Option<Pending> {
        let Rewritten { request, statements, .. } = rewritten;
        let (slot, graph) = (Slot::new(process, request.connection), &self.sandbox.graph);
        if let Some(reply) = operation.served.arrived {
            return Some(Pending::Reply(slot, reply));
        }
        match self.session(world, slot).map(|session| &session.activity) {
            Some(Activity::Paused(_)) => return Some(Pending::Server((slot, Action::Resume))),
            Some(Activity::Waiting(_)) => return Some(Pending::Lock(slot)),
            _ => {}
        }
        let awaits_copy =
            operation.served.received.last().is_some_and(|last| awaits_copy(&graph.replies[*last]));
        let transaction = self.transaction(world, slot);
        match statements
            .get(operation.served.done)
            .filter(|_| operation.skipping & 1 << request.connection == 0)
        {
            _ if awaits_copy => None,
            Some(&(statement, is_added)) => {
                // An added SET must end its implicit transaction, or the next BEGIN would go on with it.
                let is_setting = is_added && graph.statements[statement].class == Class::Setting;
                let is_last =
                    is_setting || request.syncs && operation.served.done + 1 == statements.len();
                let syncs = graph.statements[statement].syncs_at_once(transaction, is_last);
                let form = self.plan.spec.calls[operation.call].form;
                let reads_clock = graph.statements[statement].executes
                    && self.sandbox.timed.contains(&(form, graph.statements[statement].shape));
                Some(Pending::Server((
                    slot,
                    Action::Send { statement, syncs, splits_rows: false, reads_clock },
                )))
            }
            None => (request.syncs && transaction == Transaction::Implicit)
                .then_some(Pending::Server((slot, Action::Sync))),
        }
    }

    /// Takes a step on the server, and gives each world that can come of it.
    pub(crate) fn apply(
        &mut self,
        world: &World,
        movement @ (mover, action): Move,
    ) -> Result<SmallVec<[(World, OutcomeId); 1]>> {
        let mut worlds = SmallVec::new();
        for (outcome, server) in self.step(world.server, movement)? {
            let mut world = World { server, ..world.clone() };
            let Sandbox { graph, timed, .. } = &mut *self.sandbox;
            for (slot, statement) in &graph.outcomes[outcome].untimed {
                let form = self.plan.spec.calls[world.operation(slot.process()).call].form;
                timed.insert((form, graph.statements[*statement].shape));
            }
            for index in 0..self.sandbox.graph.outcomes[outcome].progress.len() {
                let whole = &self.sandbox.graph.outcomes[outcome];
                let (slot, progress, _) = &whole.progress[index];
                if let Some(operation) = &mut world.processes[slot.process()].operation {
                    operation
                        .idling
                        .note(progress, whole.commit.is_some() && whole.writers.contains(slot));
                }
                let (slot, Progress::Done { reply, .. }, _) =
                    self.sandbox.graph.outcomes[outcome].progress[index]
                else {
                    continue;
                };
                if slot != mover {
                    world.operation(slot.process()).note_arrived(slot, reply);
                } else if !matches!(action, Action::Disconnect | Action::Elapse { .. }) {
                    self.take_reply(&mut world, slot, reply)?;
                }
            }
            worlds.push((world, outcome));
        }
        Ok(worlds)
    }

    /// Notes the reply to the statement, or the Sync, that a process is at.
    pub(crate) fn take_reply(
        &mut self,
        world: &mut World,
        slot: Slot,
        reply: ReplyId,
    ) -> Result<()> {
        let operation = world.operation(slot.process());
        let rewritten = self.request(operation)?.expect("a reply is to a request");
        let has_failed = error_in(&self.sandbox.graph.replies[reply]).is_some();
        let is_added =
            rewritten.statements.get(operation.served.done).is_some_and(|(_, is_added)| *is_added);
        operation.served.received.extend((!is_added || has_failed).then_some(reply));
        operation.skipping |= u16::from(has_failed) << slot.connection();
        (operation.served.done, operation.served.arrived) = (operation.served.done + 1, None);
        Ok(())
    }

    fn reply(&mut self, world: &mut World, process: usize, rewritten: &Rewritten) -> Result<()> {
        let Rewritten { request, seems_in_block, .. } = rewritten;
        let real = self.transaction(world, Slot::new(process, request.connection));
        let now = self.next_reading(world);
        let operation = world.operation(process);
        operation.seems_in_block = seems_in_block.unwrap_or(operation.seems_in_block);
        operation.skipping &= !(u16::from(request.syncs) << request.connection);
        let transaction =
            match self.plan.changes.hides_transaction(self.plan.spec.calls[operation.call].form) {
                true if !operation.seems_in_block => Transaction::None,
                true if real != Transaction::Failed => Transaction::Block,
                _ => real,
            };
        let received = std::mem::take(&mut operation.served.received);
        let replies = SmallVec::<[_; 2]>::from_iter(
            received.iter().map(|reply| Arc::clone(&self.sandbox.graph.replies[*reply])),
        );
        let input = || {
            let messages = replies.iter().flat_map(|reply| reply.iter().cloned());
            Input::Reply(request.reply(messages.collect(), transaction).into())
        };
        let key = digest((&received, transaction));
        let history = self.runner().extend(operation.history, key, now, input)?;
        (operation.history, operation.served.done) = (history, 0);
        self.take_up(world.operation(process));
        self.follow_client_clock(world, process, history)
    }

    /// Gives a client something other than a reply.
    pub(crate) fn give(
        &mut self,
        world: &mut World,
        process: usize,
        input: Input<Message>,
    ) -> Result<()> {
        let (now, operation) = (self.next_reading(world), world.operation(process));
        let history = self.runner().extend(operation.history, digest(&input), now, || input)?;
        operation.history = history;
        (operation.served.done, operation.served.received) = Default::default();
        if operation.postponed.is_empty() {
            (operation.skipping, operation.seems_in_block) = Default::default();
        }
        self.take_up(world.operation(process));
        self.follow_client_clock(world, process, history)
    }

    fn end(&self, world: &mut World, process: usize, exit: &Exit) -> Exited {
        let state = &mut world.processes[process];
        let Operation { call, history, is_struck, has_timed_out, served, .. } =
            state.operation.take().expect("it is in an operation");
        // All that can have been said after the exit is that an added COMMIT has failed.
        let error =
            served.received.iter().find_map(|reply| error_in(&self.sandbox.graph.replies[*reply]));
        let outcome = error.map_or_else(
            || match exit.succeeded() {
                true => OperationOutcome::new(exit, None),
                false => Transcript::of(&self.sandbox.histories, history).outcome(exit),
            },
            |error| explained(OperationOutcome::named(&error.field(field::CODE))),
        );
        let is_struck = is_struck || has_timed_out && !outcome.is_ok();
        let is_raised = self.plan.changes.level(self.plan.spec.calls[call].form)
            > Some(Isolation::ReadCommitted);
        // Each failure lets another operation through, so this many retries are enough.
        let lines = (0..self.plan.processes.len()).map(|process| self.plan.script(process).len());
        let retries = self.plan.retries.max(if is_raised { lines.sum() } else { 0 });
        let runs_again = is_retried(&outcome) && state.attempt < retries;
        if runs_again {
            state.attempt += 1;
        } else {
            state.endings.push(LineEnding {
                line: state.line,
                outcome: outcome.clone(),
                is_struck,
            });
            (state.line, state.attempt) = (state.line + 1, 0);
        }
        Exited { call, history, outcome, is_struck, runs_again }
    }
}
