//! A run as madsim nodes: one for the store, and one for each process.

mod activity;
mod link;
mod process;
mod server;
mod stage;
mod time;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use madsim::net::Endpoint;
use madsim::runtime::{Handle, Runtime};
use reparent_model::Protocol;
use reparent_model::runner::Defect;

use super::{Order, Run};
use server::Message;
use stage::Stage;

const PORT: u16 = 8000;
const STORE: SocketAddr = SocketAddr::new(address(0), PORT);
/// Longer than any timer that a run can leave pending.
const DRAIN: Duration = Duration::from_secs(3 * 365 * 24 * 60 * 60);

/// The address of the node of this number, inside the simulation.
const fn address(node: usize) -> IpAddr {
    IpAddr::V4(Ipv4Addr::from_bits(0x0a00_0001 + node as u32))
}

pub(crate) fn run<P: Protocol>(order: Order<P>) -> Result<Run<P>, Defect> {
    let simulate = || {
        let mut config = madsim::Config::default();
        // Latencies are drawn by the weather; madsim's own are uniform.
        config.net.send_latency = Duration::ZERO..Duration::from_nanos(1);
        let runtime = Runtime::with_seed_and_config(order.seed, config);
        runtime.block_on(direct(Stage::new(order)?))
    };
    // madsim seeds a thread's hash maps once, so a reused thread would remember earlier seeds.
    let on_fresh_thread = || std::thread::scope(|scope| scope.spawn(simulate).join());
    Defect::catch("the protocol", || {
        on_fresh_thread().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?
}

async fn direct<P: Protocol>(stage: Arc<Stage<P>>) -> Result<Run<P>, Defect> {
    let handle = Handle::current();
    let store = handle.create_node().ip(STORE.ip()).build();
    let endpoint = store.spawn(Endpoint::bind(STORE)).await;
    let endpoint = endpoint.expect("the store's node is alive").expect("the store's port is free");
    store.spawn(server::serve(Arc::clone(&stage), endpoint.clone()));
    let mut nodes = vec![store];
    for index in 0..stage.order.cast.len() {
        let node = handle.create_node().ip(address(index + 1)).build();
        let stage = Arc::clone(&stage);
        // An operation is not `Send`, so it is started from inside its node.
        node.spawn(async move { madsim::task::spawn_local(process::live(stage, index)).await });
        nodes.push(node);
    }
    // A poll is woken only by what its store thinks could matter. So before a run counts as quiet,
    // each gets one more try.
    while stage.until_over().await && stage.books().activity.needs_last_call() {
        server::post(&endpoint, Message::<P>::LastCall).await;
    }
    let run = stage.finish();
    // A node that is left alive, or a timer that is left pending, leaks.
    nodes.iter().rev().for_each(|node| handle.kill(node.id()));
    time::sleep(DRAIN).await;
    run
}
