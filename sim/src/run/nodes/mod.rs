//! A run as madsim nodes: one for the store, and one for each process.

mod link;
mod process;
mod quiescence;
mod server;
mod simulation;
mod time;

use std::sync::Arc;
use std::time::Duration;

use madsim::net::Endpoint;
use madsim::runtime::{Handle, Runtime};
use reparent_checker::ModelError;

use super::{Run, RunConfig};
use server::{Message, STORE, address};
use simulation::Simulation;

/// Longer than any timer that a run can leave pending.
const DRAIN: Duration = Duration::from_secs(3 * 365 * 24 * 60 * 60);

pub(crate) fn run(config: RunConfig) -> Result<Run, ModelError> {
    let simulate = || {
        let mut network = madsim::Config::default();
        // Latencies are drawn by the fault injector; madsim's own are uniform.
        network.net.send_latency = Duration::ZERO..Duration::from_nanos(1);
        let runtime = Runtime::with_seed_and_config(config.seed, network);
        runtime.block_on(run_nodes(Simulation::new(config)?))
    };
    // madsim seeds a thread's hash maps once, so a reused thread would remember earlier seeds.
    let on_fresh_thread = || std::thread::scope(|scope| scope.spawn(simulate).join());
    ModelError::catch("the protocol", || {
        on_fresh_thread().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

async fn run_nodes(simulation: Arc<Simulation>) -> Result<Run, ModelError> {
    let handle = Handle::current();
    let store = handle.create_node().ip(STORE.ip()).build();
    let endpoint = store.spawn(Endpoint::bind(STORE)).await;
    let endpoint = endpoint.expect("the store's node is alive").expect("the store's port is free");
    store.spawn(server::serve(Arc::clone(&simulation), endpoint.clone()));
    let mut nodes = vec![store];
    for index in 0..simulation.config.processes.len() {
        let node = handle.create_node().ip(address(index + 1)).build();
        let simulation = Arc::clone(&simulation);
        // An operation is not `Send`, so it is started from inside its node.
        node.spawn(async move { madsim::task::spawn_local(process::run(simulation, index)).await });
        nodes.push(node);
    }
    // A poll is woken only by what its store thinks could matter. So before a run counts as quiet,
    // each gets one more try.
    while simulation.until_over().await && simulation.state().quiescence.needs_last_call() {
        server::post(&endpoint, Message::LastCall).await;
    }
    let run = simulation.finish();
    // A node that is left alive, or a timer that is left pending, leaks.
    nodes.iter().rev().for_each(|node| handle.kill(node.id()));
    time::sleep(DRAIN).await;
    run
}
