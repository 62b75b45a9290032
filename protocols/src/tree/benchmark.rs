//! What `latency` times: a move of a subtree, while others move leaves elsewhere in the tree.

use std::time::Duration;

use reparent_model::Term;
use reparent_model::benchmark::{Axis, Benchmark, Workload};

use super::client::Tree;

const AXES: &[Axis] = &[
    Axis {
        term: Term { name: "units", about: "The units of the subtree that moves" },
        defaults: &[1, 10, 100, 1_000],
        range: (1, 100_000),
        is_time: false,
    },
    Axis {
        term: Term {
            name: "rivals",
            about: "The processes that move leaves meanwhile, with pauses of 20 ms on average",
        },
        defaults: &[0, 2],
        range: (0, 32),
        is_time: false,
    },
];

/// The cache changes in the move's own transaction, so there is no stale window to gauge.
pub(super) fn benchmark() -> Benchmark<Tree> {
    let metrics = &[Term { name: "move", about: "From the call of the move to its return." }];
    Benchmark { axes: AXES, workload, gauge: None, metrics }
}

/// The subtree has three levels, and about as many groups as a group has units.
fn workload(values: &[u64]) -> Workload {
    let &[units, rivals] = values else { unreachable!("there are two axes") };
    let groups = (units - 1).isqrt();
    let members = units - 1 - groups;
    let mut setup = vec!["add {org-a,org-b}".to_owned(), "add top under org-a".into()];
    setup.extend((groups > 0).then(|| format!("add group-{{1..{groups}}} under top")));
    setup.extend(
        (members > 0).then(|| format!("add unit-{{1..{members}}} under group-{{1..{groups}}}")),
    );
    let mut actors = "admin = ['wait 20ms', 'move top under org-b']".to_owned();
    for rival in 1..=rivals {
        setup.push(format!("add leaf-{rival} under org-a"));
        let [there, back] =
            ["b", "a"].map(|org| format!("'wait 20ms', 'move leaf-{rival} under org-{org}'"));
        actors += &format!("\nrival-{rival} = [{there}, {back}]");
    }
    let scenario =
        format!("protocol = 'tree'\nsustain = '30m'\nsetup = {setup:?}\n[actors]\n{actors}");
    Workload { scenario, poll_interval: Duration::ZERO }
}
