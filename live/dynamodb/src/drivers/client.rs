//! The drivers of one run, and the tree of their processes' histories.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use reparent_apps::histories::tree::{HistoryId, Tree};
use reparent_scenarios::Error;
use serde_json::Value;

use super::Misbehaviour;
use super::messages::Hello;
use super::pool::{Link, Pool};
use super::session::{ClientAction, Input};
use crate::api::Endpoint;

type Work = Box<dyn FnOnce(&tokio::runtime::Runtime, &mut Pool) + Send>;

/// The last input of a history, and what the process has done then.
type Seen = (Input, Result<Arc<ClientAction>, Misbehaviour>);

/// The drivers of one run, and all that they have been seen to do.
pub struct Client {
    /// The first is the client under test.
    pub(crate) drivers: Vec<Hello>,
    /// The settings so far, each with the table that the first driver has made for them.
    setups: Mutex<Vec<(Value, Endpoint)>>,
    histories: Mutex<Tree<Input, (), Seen>>,
    worker: Worker,
}

/// The thread that talks to drivers. A simulation's own threads have a fake clock.
struct Worker {
    inbox: Option<mpsc::Sender<Work>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    fn run<T: Send + 'static>(&self, work: impl AsyncFnOnce(&mut Pool) -> T + Send + 'static) -> T {
        let (done, result) = mpsc::channel();
        let work: Work = Box::new(move |runtime, pool| _ = done.send(runtime.block_on(work(pool))));
        self.inbox.iter().zip([work]).for_each(|(inbox, work)| _ = inbox.send(work));
        result.recv().expect("the thread of the drivers has not panicked")
    }
}

impl Drop for Worker {
    /// Waits until the drivers are killed.
    fn drop(&mut self) {
        self.inbox = None;
        self.thread.take().map(JoinHandle::join);
    }
}

impl Client {
    /// Starts a driver for each command. One that is silent for as long as `timeout` hangs.
    pub fn start(commands: &[String], timeout: Duration) -> Result<Arc<Client>, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|why| Error::new(format!("cannot start tokio: {why}")))?;
        let (mut pool, (inbox, work)) = (Pool::new(commands, timeout), mpsc::channel::<Work>());
        let thread = std::thread::spawn(move || {
            work.into_iter().for_each(|work| work(&runtime, &mut pool));
        });
        let worker = Worker { inbox: Some(inbox), thread: Some(thread) };
        let drivers = worker.run(async |pool| pool.greet().await).map_err(Error::new)?;
        Ok(Arc::new(Client {
            drivers,
            setups: Mutex::default(),
            histories: Mutex::default(),
            worker,
        }))
    }

    /// The number of these settings, and the table that the first driver makes for them.
    pub(crate) fn prepare(&self, settings: Value) -> Result<(usize, Endpoint), Misbehaviour> {
        let setups = &mut *self.setups.lock();
        let known = setups.iter().position(|(known, _)| *known == settings);
        if known.is_none() {
            let wanted = settings.clone();
            setups.push((settings, self.worker.run(async |pool| pool.prepare(wanted).await)?));
        }
        let number = known.unwrap_or(setups.len() - 1);
        Ok((number, setups[number].1.clone()))
    }

    /// What a process does when it is given `input` after `past`.
    pub(crate) fn advance(
        &self,
        past: Option<HistoryId>,
        input: Input,
    ) -> Result<(HistoryId, Arc<ClientAction>), Misbehaviour> {
        let tree = &mut *self.histories.lock();
        let id = tree.child(past, input.clone()).unwrap_or_else(|| {
            let link = |history| {
                let (input, turn) = Seen::clone(&tree[history]);
                Some(Link { history, input, turn: turn.ok()? })
            };
            let path =
                Vec::from_iter(past.into_iter().flat_map(|past| tree.path(past)).filter_map(link));
            let (id, given) = (HistoryId::from(tree.ids().count()), input.clone());
            let turn = self.worker.run(async move |pool| pool.extend(&path, id, &given).await);
            tree.link(past, input.clone(), id);
            tree.add(past.map(|past| (past, ())), (input, turn.map(Arc::new)))
        });
        Ok((id, tree[id].1.clone()?))
    }
}
