//! Driver processes, each left where its last history ended, and bringing one to another history.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reparent_apps::histories::HistoryId;
use serde_json::Value;

use super::Misbehaviour;
use super::messages::Hello;
use super::session::{ClientAction, Input, Session};
use crate::api::Endpoint;

/// The most processes for one command.
const MAX_SESSIONS: usize = 12;
/// Another is started once replays have taken this many times as long as starting the others.
const WORTH_ANOTHER: u32 = 4;

/// The last step of a history.
pub(crate) struct Link {
    pub(crate) history: HistoryId,
    pub(crate) input: Input,
    pub(crate) turn: Arc<ClientAction>,
}

pub(crate) struct Pool {
    kinds: Vec<Kind>,
    timeout: Duration,
    setups: Vec<(Value, Endpoint)>,
    /// The operations that have been run twice, to see that they go the same way.
    tested: HashSet<(usize, &'static str)>,
}

/// The processes of one command.
struct Kind {
    command: String,
    /// With where each stands. The least recently used is first.
    idle: Vec<(Option<HistoryId>, Session)>,
    starting: Duration,
    replaying: Duration,
}

impl Kind {
    /// The process that is furthest along `path`, and how much of it that has done.
    async fn take(
        &mut self,
        path: &[Link],
        timeout: Duration,
    ) -> Result<(usize, Session), Misbehaviour> {
        let done = |at: Option<HistoryId>| path.iter().position(|link| Some(link.history) == at);
        let on_path =
            self.idle.iter().enumerate().filter_map(|(index, (at, _))| Some((done(*at)?, index)));
        if let Some((last, index)) = on_path.max() {
            return Ok((last + 1, self.idle.remove(index).1));
        }
        let is_worth_it = self.replaying > self.starting * WORTH_ANOTHER;
        if !self.idle.is_empty() && (!is_worth_it || self.idle.len() == MAX_SESSIONS) {
            return Ok((0, self.idle.remove(0).1));
        }
        let began = Instant::now();
        let session = Session::start(&self.command, timeout).await?;
        self.starting += began.elapsed();
        Ok((0, session))
    }
}

/// Where two turns first differ, as each has it.
fn contrast(first: &ClientAction, second: &ClientAction) -> Misbehaviour {
    const CONTEXT: usize = 60;
    let [first, second] = [first, second].map(|turn| Vec::from_iter(format!("{turn:?}").chars()));
    let alike = first.iter().zip(&second).take_while(|(one, other)| one == other).count();
    let part = |all: &[char]| {
        String::from_iter(all[alike.saturating_sub(CONTEXT)..].iter().take(2 * CONTEXT))
    };
    format!(
        "is not deterministic. After the same replies it has gone on with `…{}…` and with `…{}…`",
        part(&first),
        part(&second)
    )
}

impl Pool {
    pub(crate) fn new(commands: &[String], timeout: Duration) -> Pool {
        let kind = |command: &String| Kind {
            command: command.clone(),
            idle: Vec::new(),
            starting: Duration::ZERO,
            replaying: Duration::ZERO,
        };
        Pool {
            kinds: commands.iter().map(kind).collect(),
            timeout,
            setups: Vec::new(),
            tested: HashSet::new(),
        }
    }

    pub(crate) async fn greet(&mut self) -> Result<Vec<Hello>, Misbehaviour> {
        let mut all = Vec::new();
        for kind in &mut self.kinds {
            let started = kind.take(&[], self.timeout).await;
            let (_, session) =
                started.map_err(|why| format!("the client `{}` {why}", kind.command))?;
            all.push(session.hello.clone());
            kind.idle.push((None, session));
        }
        Ok(all)
    }

    pub(crate) async fn prepare(&mut self, settings: Value) -> Result<Endpoint, Misbehaviour> {
        let (_, mut session) = self.kinds[0].take(&[], self.timeout).await?;
        let mut endpoint = Endpoint::default();
        session.begin("prepare", &settings, &mut endpoint).await?;
        self.kinds[0].idle.push((None, session));
        endpoint.layout.as_ref().ok_or("creates no table")?;
        self.setups.push((settings, endpoint.clone()));
        Ok(endpoint)
    }

    /// Finds out what comes of `input` after `path`.
    pub(crate) async fn extend(
        &mut self,
        path: &[Link],
        history: HistoryId,
        input: &Input,
    ) -> Result<ClientAction, Misbehaviour> {
        let Input::Birth { driver, setup } = *path.first().map_or(input, |link| &link.input) else {
            unreachable!("a history begins with a birth")
        };
        let turn = self.run((driver, setup), path, history, input).await?;
        let operation = |input: &Input| match input {
            Input::Run(operation, _) => Some(*operation),
            _ => None,
        };
        let under_way =
            operation(input).or(path.iter().rev().find_map(|link| operation(&link.input)));
        if matches!(turn, ClientAction::Returns { .. })
            && under_way.is_some_and(|operation| self.tested.insert((driver, operation)))
        {
            let again = self.run((driver, setup), path, history, input).await?;
            if again != turn {
                return Err(contrast(&turn, &again));
            }
        }
        Ok(turn)
    }

    /// A process that fails is killed, and not used again.
    async fn run(
        &mut self,
        (driver, setup): (usize, usize),
        path: &[Link],
        history: HistoryId,
        input: &Input,
    ) -> Result<ClientAction, Misbehaviour> {
        let (kind, (settings, endpoint)) = (&mut self.kinds[driver], &self.setups[setup]);
        let (done, mut session) = kind.take(path, self.timeout).await?;
        let mut give = async |input: &Input| match input {
            Input::Birth { .. } => session.begin("reset", settings, &mut endpoint.clone()).await,
            _ => session.give(input, endpoint).await,
        };
        let began = Instant::now();
        for link in &path[done..] {
            let turn = give(&link.input).await?;
            if turn != *link.turn {
                return Err(contrast(&link.turn, &turn));
            }
        }
        kind.replaying += began.elapsed();
        let turn = give(input).await?;
        kind.idle.push((Some(history), session));
        Ok(turn)
    }
}
