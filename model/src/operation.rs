//! An operation as a coroutine: it asks for effects, and a runner answers.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use reparent_checker::ModelError;
use reparent_scenarios::Term;

use crate::channel::{Answer, Channel, Effect, Mailbox};
use crate::erased::protocol::Running;
use crate::erased::value::{AnyMemory, AnyOp, AnyOutcome, AnyReply, AnyRequest};
use crate::program::Program;

/// More effects than any operation that ends would ask for.
const MAX_EFFECTS: usize = 1_000_000;

/// What an operation does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Yield<Request, Outcome> {
    /// It waits for an answer.
    Asks(Effect<Request>),
    /// It is over.
    Returns(Outcome),
}

/// What carries out an operation's effects, for [`Operation::drive`]. Each is explained on [`crate::Cx`].
#[expect(async_fn_in_trait, missing_docs, reason = "no runner sends its future to another thread")]
pub trait Environment {
    /// `None` if a request has to wait, and no one could end the wait.
    async fn send(
        &mut self,
        requests: Vec<AnyRequest>,
    ) -> Result<Option<Vec<AnyReply>>, ModelError>;
    async fn sleep(&mut self, duration: Duration);
    async fn back_off(&mut self, duration: Duration);
    fn timestamp(&mut self, series: &str) -> i64;
    fn now(&mut self) -> Duration;
    fn fresh_id(&mut self) -> i64;
    fn pick(&mut self, options: usize) -> usize;

    fn is_past(&mut self, deadline: Duration) -> bool {
        self.now() >= deadline
    }

    fn meet(&mut self, _situations: Vec<Term>) {}

    /// Whether the process crashes, where it is about to send, sleep or take a timestamp.
    fn crashes(&mut self) -> bool {
        false
    }
}

/// One run of one operation.
pub struct Operation<'a> {
    op: Cow<'a, AnyOp>,
    mailbox: Rc<RefCell<Mailbox>>,
    future: Running<'a>,
}

impl<'a> Operation<'a> {
    /// Prepares `op` to run in a process with this memory.
    pub fn new(program: &'a Program, op: &'a AnyOp, memory: AnyMemory) -> Self {
        let (mailbox, channel) = connect(program, memory);
        Operation { op: Cow::Borrowed(op), mailbox, future: program.protocol.run(channel, op) }
    }

    /// The same for one of the program's calls. It keeps the program alive, and so can outlive its caller.
    pub(crate) fn of_call(program: &Arc<Program>, call: usize, memory: AnyMemory) -> Self {
        let (mailbox, channel) = connect(program, memory);
        let (op, program) = (Cow::Owned(program.ops[call].clone()), Arc::clone(program));
        let run = async move { program.protocol.run(channel, &program.ops[call]).await };
        Operation { op, mailbox, future: Box::pin(run) }
    }

    /// Runs until the operation asks or returns. The first call has no answer; each later one does.
    pub fn resume(
        &mut self,
        answer: Option<Answer<AnyReply>>,
    ) -> Result<Yield<AnyRequest, AnyOutcome>, ModelError> {
        self.mailbox.borrow_mut().answer = answer;
        let (op, context) = (&*self.op, &mut Context::from_waker(Waker::noop()));
        let polled =
            ModelError::catch(format_args!("`{op}`"), || Ok(self.future.as_mut().poll(context)))?;
        let mailbox = &mut *self.mailbox.borrow_mut();
        match (polled, mailbox.failure.take(), mailbox.asked.take()) {
            (Poll::Ready(outcome), ..) => Ok(Yield::Returns(outcome)),
            (_, Some(failure), _) => Err(ModelError::new(failure(op))),
            (_, _, Some(effect)) => Ok(Yield::Asks(effect)),
            _ => Err(ModelError::new(format!(
                "`{op}` is not deterministic: it awaits something other than `Cx`"
            ))),
        }
    }

    /// Runs it in `environment` to its outcome. `None` if it crashes or waits for ever.
    pub async fn drive(
        &mut self,
        environment: &mut impl Environment,
    ) -> Result<Option<AnyOutcome>, ModelError> {
        let mut answer = None;
        for _ in 0..MAX_EFFECTS {
            let next = self.resume(answer.take())?;
            environment.meet(self.take_met());
            let effect = match next {
                Yield::Asks(effect) => effect,
                Yield::Returns(outcome) => return Ok(Some(outcome)),
            };
            let is_step =
                matches!(effect, Effect::Send(_) | Effect::Timestamp(_) | Effect::Sleep(_));
            if is_step && environment.crashes() {
                return Ok(None);
            }
            answer = Some(match effect {
                Effect::Send(requests) => match environment.send(requests).await? {
                    Some(replies) => Answer::Replies(replies),
                    None => return Ok(None),
                },
                Effect::Sleep(duration) => {
                    environment.sleep(duration).await;
                    Answer::Number(0)
                }
                Effect::BackOff(duration) => {
                    environment.back_off(duration).await;
                    Answer::Number(0)
                }
                Effect::Timestamp(series) => Answer::Number(environment.timestamp(&series)),
                Effect::Now => Answer::Number(environment.now().as_micros() as i64),
                Effect::IsPast(deadline) => Answer::Number(environment.is_past(deadline).into()),
                Effect::FreshId => Answer::Number(environment.fresh_id()),
                Effect::Pick(options) => Answer::Number(environment.pick(options) as i64),
            });
        }
        Err(ModelError::endless(&self.op))
    }

    /// The situations marked since the last call.
    pub fn take_met(&mut self) -> Vec<Term> {
        std::mem::take(&mut self.mailbox.borrow_mut().met)
    }

    /// Ends the run, and gives back the process's memory.
    pub fn into_memory(self) -> AnyMemory {
        drop(self.future);
        Rc::into_inner(self.mailbox)
            .expect("only the future shares the mailbox")
            .into_inner()
            .memory
    }

    pub(crate) fn memory(&self) -> AnyMemory {
        self.mailbox.borrow().memory.clone()
    }

    pub(crate) fn keep_digest(&mut self, summarises: bool) {
        let mut mailbox = self.mailbox.borrow_mut();
        (mailbox.digest, mailbox.summarises) = (Some(0), summarises);
    }

    pub(crate) fn digest(&self) -> Option<u128> {
        self.mailbox.borrow().digest
    }
}

fn connect(program: &Program, memory: AnyMemory) -> (Rc<RefCell<Mailbox>>, Channel) {
    let mailbox = Rc::new(RefCell::new(Mailbox::new(memory)));
    (Rc::clone(&mailbox), Channel { shared: program.context.clone(), mailbox })
}
