//! One run, on a server and on the model at once.
//!
//! The model may go several ways where the server goes one: which rows a blocked scan holds, which
//! waiter gets a row, who loses a deadlock. So this keeps every state of the model that explains
//! all that the server has done. When none is left, the two differ.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use reparent_checker::{ModelError, State, Step, Violation};
use reparent_model::postgres::EXTRA_ABORT;
use reparent_model::runner::{TypedStep, TypedSystem};
use reparent_model::{Exchange, Pause, Store, Term};
use reparent_reports::views::server_replay::{Difference, Tally};
use reparent_scenarios::Error;

use crate::server::{Reached, Reply, Request, Server, StagedRequest};

const REPEAT: Term = Term {
    name: "idempotency-token",
    about: "A committed transaction is not sent again. Its token is taken to fetch the first reply.",
};

/// Why a run stops short.
pub(crate) enum Halt {
    Differs(Difference),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Failed(error)
    }
}

impl From<ModelError> for Halt {
    fn from(error: ModelError) -> Halt {
        Halt::Failed(Error::new(error.to_string()))
    }
}

/// The difference that has ended a run, if one has.
pub(crate) fn difference(ended: Result<(), Halt>) -> Result<Option<Difference>, Error> {
    match ended {
        Ok(()) => Ok(None),
        Err(Halt::Differs(difference)) => Ok(Some(difference)),
        Err(Halt::Failed(error)) => Err(error),
    }
}

/// Whether two steps are one step of one process, whatever the store makes of it.
pub(crate) fn is_alike<S: Store>(one: &TypedStep<S>, other: &TypedStep<S>) -> bool {
    let fault = |taken: &TypedStep<S>| taken.step.fault.filter(|fault| *fault != EXTRA_ABORT);
    let is_paused = |taken| matches!(reached(taken), Some(Reached::Pause(_)));
    (one.process, &one.request, fault(one)) == (other.process, &other.request, fault(other))
        && (one.step.request == other.step.request || is_paused(one) || is_paused(other))
        && (one.request.is_some() || one.step == other.step)
}

/// How far the model takes the request of a step. `None` if it has none, or leaves it waiting.
fn reached<S: Store>(taken: &TypedStep<S>) -> Option<Reached<S::Reply>> {
    taken.reply.clone().map(Reached::Reply).or(taken.pause.map(Reached::Pause))
}

/// Whether the model leaves the request of a step waiting for a lock.
pub(crate) fn waits<S: Store>(taken: &TypedStep<S>) -> bool {
    taken.request.is_some() && reached(taken).is_none()
}

/// The first pause of the request that the first of `route` sends or goes on with. A server must
/// know of it in advance, since it goes on by itself after a wait.
pub(crate) fn next_pause<S: Store>(route: &[TypedStep<S>]) -> Option<Pause> {
    let mut of_process = route.iter().filter(|taken| taken.process == route[0].process);
    match reached(of_process.find(|taken| !waits(taken))?) {
        Some(Reached::Pause(pause)) if pause.is_optional() => Some(pause),
        _ => None,
    }
}

/// A state of the model, and how it has got there since the last step.
struct Candidate<S: Store> {
    at: State,
    trail: Vec<TypedStep<S>>,
}

impl<S: Store> Candidate<S> {
    fn then(&self, taken: TypedStep<S>) -> Self {
        Candidate { at: taken.to.clone(), trail: [&self.trail[..], &[taken]].concat() }
    }
}

pub(crate) struct Lockstep<'a, V: Server> {
    pub(crate) system: &'a mut TypedSystem<V::Model>,
    server: &'a mut V,
    /// Never empty. The first is the one that is told.
    places: Vec<State>,
    /// The requests that the server has not answered, by process.
    blocked: BTreeMap<usize, Request<V>>,
    pub(crate) steps: Vec<Step>,
    pub(crate) violations: Vec<Violation>,
    pub(crate) tally: Tally,
}

impl<'a, V: Server> Lockstep<'a, V> {
    pub(crate) fn new(system: &'a mut TypedSystem<V::Model>, server: &'a mut V) -> Self {
        let (start, violations) = system.graph.start();
        Lockstep {
            places: vec![start.clone()],
            violations: violations.to_vec(),
            system,
            server,
            blocked: BTreeMap::new(),
            steps: Vec::new(),
            tally: Tally::default(),
        }
    }

    pub(crate) fn place(&self) -> &State {
        &self.places[0]
    }

    pub(crate) fn is_blocked(&self, process: usize) -> bool {
        self.blocked.contains_key(&process)
    }

    /// The steps that a process can be made to take.
    pub(crate) fn next_steps(
        &mut self,
        process: usize,
    ) -> Result<Vec<TypedStep<V::Model>>, ModelError> {
        let mut next_steps = self.system.steps(&self.places[0], process)?;
        next_steps.retain(|taken| taken.step.fault != Some(EXTRA_ABORT));
        Ok(next_steps)
    }

    pub(crate) async fn set_up(&mut self) -> Result<(), Halt> {
        let (empty, exchanges) = (self.system.empty.clone(), self.system.setup.clone());
        self.server.load(&empty).await?;
        self.recite("setup", &exchanges).await?;
        self.server.catch_up();
        Ok(())
    }

    /// Sends the requests of a process that has the store to itself.
    pub(crate) async fn recite(
        &mut self,
        actor: &str,
        exchanges: &[Exchange<V::Model>],
    ) -> Result<(), Halt> {
        let process = self.system.processes();
        for Exchange { request, reply, .. } in exchanges {
            let stand_in = self
                .server
                .send(StagedRequest {
                    process,
                    request,
                    expected: Some(reply),
                    fault: None,
                    pause: None,
                })
                .await?;
            self.tally.note_request(stand_in);
            let answered = self.server.settle().await?.pop().map(|(_, reached)| reached);
            if answered != Some(Reached::Reply(reply.clone())) {
                return Err(Halt::Differs(Difference {
                    at: format!("{actor}: {}", V::Model::name(request)),
                    model: vec![V::tell(reply)],
                    server: vec![told::<V>(answered.as_ref())],
                }));
            }
        }
        Ok(self.server.hang_up(process).await?)
    }

    /// Takes the first step of `route`, and all those of the waiters that the server then lets go on.
    pub(crate) async fn take(&mut self, route: &[TypedStep<V::Model>]) -> Result<(), Halt> {
        let taken = &route[0];
        let mut candidates = Vec::new();
        for place in &self.places {
            let mut alike = self.system.steps(place, taken.process)?;
            alike.retain(|other| is_alike(taken, other));
            alike.sort_by_key(|other| other.to != taken.to);
            let start = Candidate { at: place.clone(), trail: Vec::new() };
            candidates.extend(alike.into_iter().map(|other| start.then(other)));
        }
        if let Some(request) = &taken.request {
            let (process, expected) = (taken.process, taken.reply.as_ref());
            let turn = StagedRequest {
                process,
                request,
                expected,
                fault: taken.step.fault,
                pause: next_pause(route),
            };
            self.tally.note_request(self.server.send(turn).await?);
            self.blocked.insert(process, request.clone());
        } else if taken.is_repeat {
            self.tally.note_request(Some(REPEAT));
        }
        let mut told_so_far = 0;
        loop {
            candidates = self.follow_server(taken, candidates, told_so_far).await?;
            let trail = &candidates[0].trail[told_so_far..];
            let ended =
                Vec::from_iter(trail.iter().filter(|next| next.hangs_up).map(|next| next.process));
            told_so_far += trail.len();
            if ended.is_empty() {
                break;
            }
            // The rest of the step is told as the first candidate has it.
            let shared = candidates[0].trail.clone();
            candidates.iter_mut().for_each(|candidate| candidate.trail.clone_from(&shared));
            for process in ended {
                self.blocked.remove(&process);
                self.server.hang_up(process).await?;
            }
        }
        let candidates = self.keep_blocked_alike(candidates)?;
        for taken @ TypedStep { step, violations, reply, pause, .. } in &candidates[0].trail {
            self.tally.waits += u64::from(waits(taken));
            self.tally.pauses +=
                u64::from(reply.is_none() && pause.is_some_and(Pause::is_optional));
            self.tally.extra_aborts += u64::from(step.fault == Some(EXTRA_ABORT));
            self.steps.push(step.clone());
            self.violations.extend_from_slice(violations);
        }
        self.places = candidates.into_iter().map(|candidate| candidate.at).unique().collect();
        Ok(())
    }

    /// Waits for the server, and extends the candidates in each way that gives just its replies.
    /// Of their trails, so many steps have been matched with replies before.
    async fn follow_server(
        &mut self,
        taken: &TypedStep<V::Model>,
        candidates: Vec<Candidate<V::Model>>,
        matched: usize,
    ) -> Result<Vec<Candidate<V::Model>>, Halt> {
        let replies = BTreeMap::from_iter(self.server.settle().await?);
        let fits = |next: &TypedStep<V::Model>| {
            reached(next).is_none_or(|reached| Some(&reached) == replies.get(&next.process))
        };
        let answered = |candidate: &Candidate<V::Model>| {
            let answered = candidate.trail[matched..].iter().filter(|next| reached(next).is_some());
            Vec::from_iter(answered.map(|next| next.process).sorted())
        };
        let (mut found, mut refused) = (IndexMap::new(), Vec::new());
        for candidate in candidates {
            match candidate.trail[matched..].iter().find(|next| !fits(next)) {
                Some(misfit) => refused.push(misfit.clone()),
                None => {
                    _ = found
                        .entry((candidate.at.clone(), answered(&candidate)))
                        .or_insert(candidate)
                }
            }
        }
        let mut next = 0;
        while let Some(((at, done), candidate)) = found.get_index(next) {
            let mut further = Vec::new();
            for process in self.blocked.keys().filter(|process| !done.contains(process)) {
                for next in self.system.steps(at, *process)? {
                    match next.request.is_some() {
                        true if fits(&next) => further.push(candidate.then(next)),
                        true => refused.push(next),
                        false => {}
                    }
                }
            }
            for candidate in further {
                found.entry((candidate.at.clone(), answered(&candidate))).or_insert(candidate);
            }
            next += 1;
        }
        found.retain(|(_, done), _| done.len() == replies.len());
        if found.is_empty() {
            refused.retain(|next| {
                next.step.fault != Some(EXTRA_ABORT)
                    && (next.pause.is_none() || next.to == taken.to)
            });
            return Err(self.differs(taken, &refused, &replies));
        }
        self.blocked.retain(|process, _| !replies.contains_key(process));
        let mut candidates = Vec::from_iter(found.into_values());
        let aborts = |candidate: &Candidate<_>| {
            candidate.trail.iter().any(|taken| taken.step.fault == Some(EXTRA_ABORT))
        };
        candidates.sort_by_key(aborts);
        Ok(candidates)
    }

    /// The candidates in which whoever the server blocks cannot go on either.
    fn keep_blocked_alike(
        &mut self,
        candidates: Vec<Candidate<V::Model>>,
    ) -> Result<Vec<Candidate<V::Model>>, Halt> {
        let (mut kept, mut free) = (Vec::new(), None);
        for candidate in candidates {
            let next_steps =
                self.blocked.keys().map(|process| self.system.steps(&candidate.at, *process));
            let next_steps: Vec<_> = next_steps.flatten_ok().try_collect()?;
            match next_steps.into_iter().find(|taken| taken.step.fault.is_none()) {
                Some(taken) => free = Some(taken),
                None => kept.push(candidate),
            }
        }
        match free.filter(|_| kept.is_empty()) {
            Some(taken) => {
                Err(self.differs(&taken, std::slice::from_ref(&taken), &BTreeMap::new()))
            }
            None => Ok(kept),
        }
    }

    fn differs(
        &self,
        at: &TypedStep<V::Model>,
        allowed: &[TypedStep<V::Model>],
        replies: &BTreeMap<usize, Reached<Reply<V>>>,
    ) -> Halt {
        let line = |request, reached: Option<&_>| {
            format!("{}: {}", V::Model::name(request), told::<V>(reached))
        };
        let model = allowed
            .iter()
            .filter_map(|next| Some(line(next.request.as_ref()?, reached(next).as_ref())));
        let mut model = Vec::from_iter(model.unique());
        if model.is_empty() {
            model.push(told::<V>(None));
        }
        let server =
            self.blocked.iter().map(|(process, request)| line(request, replies.get(process)));
        let at = format!("{}: {}", at.step.actor, at.step.request);
        Halt::Differs(Difference { at, model, server: server.collect() })
    }

    /// Compares all that is committed.
    pub(crate) async fn compare_contents(&mut self) -> Result<(), Halt> {
        let held = self.server.contents().await?;
        let expected = V::contents_of(&self.system.store(&self.places[0]));
        let system = &mut *self.system;
        let alike = self.places.iter().filter(|place| V::contents_of(&system.store(place)) == held);
        let alike = Vec::from_iter(alike.cloned());
        if !alike.is_empty() {
            self.places = alike;
            return Ok(());
        }
        let names = expected.keys().merge(held.keys()).dedup();
        let names = Vec::from_iter(names.filter(|name| expected.get(*name) != held.get(*name)));
        let [model, server] = [&expected, &held].map(|contents| {
            let line = |name: &&String| {
                format!("{name}: {}", contents.get(*name).map_or("absent", |text| text))
            };
            names.iter().map(line).collect()
        });
        Err(Halt::Differs(Difference { at: "what is then committed".into(), model, server }))
    }
}

fn told<V: Server>(reached: Option<&Reached<Reply<V>>>) -> String {
    match reached {
        Some(Reached::Reply(reply)) => V::tell(reply),
        Some(Reached::Pause(pause)) => format!("pauses ({pause})"),
        None => "waits for a lock".into(),
    }
}
