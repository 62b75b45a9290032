//! A protocol whose operations a real client runs.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use reparent_model::Definition;
use reparent_model::drivable::{Drivable, DriverCall, Witness};
use reparent_model::dynamo::{self, Attribute, PARTIAL_REPLY, Request, Table};
use reparent_model::runner::AnyOp;
use reparent_model::{Call, Cx, Exchange, Narration, Plan, Precision, Protocol, Store, Term};
use reparent_scenarios::{
    Copies, Error, Expectation, Overrides, Scenario, Setting, Variant, same_name,
};
use serde_json::{Value, json};

use super::Misbehaviour;
use super::client::Client;
use super::session::{ClientAction, Input};
use crate::api::{self, CallStatus, Layout, next_step, withholdable};
use reparent_apps::histories::HistoryId;

/// More than an operation that ends would take.
const MAX_TURNS: usize = 10_000;

/// The protocol `P`, with a real client in the place of its code.
pub(crate) struct Driven<P> {
    pub(crate) port: P,
    client: Arc<Client>,
    /// Which of the client's settings it has, and the table that the client has made for them.
    setup: usize,
    layout: Arc<Layout>,
    prepared: Table,
}

/// A process is all that has happened to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ClientProcess<Kept> {
    driver: usize,
    history: Option<HistoryId>,
    /// How far its monotonic clock has run ahead.
    lapsed_ms: i64,
    kept: Kept,
}

/// `scenario` with `client` in the place of the code of the `port`, which is `P`, or why it cannot be run so.
pub fn plan<P: Drivable>(
    client: &Arc<Client>,
    port: &Definition,
    scenario: &Scenario,
) -> Result<Result<Arc<Plan>, String>, Error> {
    let port = Plan::new(port, scenario, &Overrides::default())?;
    if let Some(why) = cannot_run::<P>(client, &port) {
        return Ok(Err(why));
    }
    let (client, refusal) = (Arc::clone(client), Arc::new(OnceLock::new()));
    let refused = Arc::clone(&refusal);
    let configure = move |settings: &[(Term, &Setting)], calls: &[Call<P::Op>]| {
        let port = P::new(settings, calls)?;
        let terms = port.terms().map_err(|why| Error::new(refused.get_or_init(|| why)))?;
        let (setup, api::Endpoint { layout, table }) = client
            .prepare(Value::from_iter(terms))
            .map_err(|why| Error::new(format!("the client {why}")))?;
        let (client, layout) = (Arc::clone(&client), layout.expect("it has been prepared"));
        Ok(Driven { port, client, setup, layout, prepared: table })
    };
    let plan = Plan::new(&Definition::configured_by(configure), scenario, &Overrides::default());
    refusal.get().map_or_else(|| plan.map(Ok), |why: &String| Ok(Err(why.clone())))
}

fn cannot_run<P: Drivable>(client: &Client, port: &Plan) -> Option<String> {
    let Scenario { variant, with, without, actors, reach, expect, .. } = &port.spec.scenario;
    if variant.value != Variant::AsWritten || !with.is_empty() || !without.is_empty() {
        return Some("it changes the port's rules, and a real client has its own".into());
    }
    if actors.iter().any(|actor| actor.copies.value == Copies::Any) {
        return Some("a real client needs a number of copies".into());
    }
    let causes = expect.iter().flat_map(|(_, expected)| match expected {
        Expectation::Violated(causes) => &causes[..],
        _ => &[],
    });
    let is_unseen = |name: &&str| P::UNSEEN.iter().any(|term| same_name(term.name, name));
    if let Some(name) = causes.chain(reach).map(|name| &*name.value).find(is_unseen) {
        return Some(format!("`{name}` does not show in a real client's requests"));
    }
    let lack = |op: &AnyOp| {
        let order = P::order(op.value.get());
        match driver_of(client, &order).map(|driver| &client.drivers[driver.unwrap_or(0)]) {
            Ok(driver) if driver.has(order.operation) => None,
            Ok(own) => Some(format!("the driver of {own} has no `{}`", order.operation)),
            Err(why) => Some(why),
        }
    };
    port.ops.iter().find_map(lack)
}

/// The driver that a process has from this order on, if it changes.
fn driver_of(client: &Client, order: &DriverCall) -> Result<Option<usize>, String> {
    let of = |version| {
        let found = client.drivers.iter().position(|driver| driver.is_version(version));
        found.ok_or_else(|| format!("it needs another --client, of version {version}"))
    };
    order.version.map(of).transpose()
}

fn plain(value: &Attribute) -> Value {
    match value {
        Attribute::Number(number) => (*number).into(),
        Attribute::Flag(flag) => (*flag).into(),
        text => text.to_string().into(),
    }
}

impl<P: Drivable> Driven<P> {
    async fn drive(&self, cx: &Cx<Self>, op: &P::Op) -> Result<P::Outcome, Misbehaviour> {
        let (order, mut process) = (P::order(op), cx.recall(ClientProcess::clone));
        if let Some(driver) = driver_of(&self.client, &order)? {
            process = ClientProcess { driver, ..ClientProcess::default() };
        }
        if !self.client.drivers[process.driver].has(order.operation) {
            return Err(format!("is needed for `{}`, which its driver lacks", order.operation));
        }
        if let Some(lapse) = self.port.lapse(op).filter(|_| process.history.is_some()) {
            process.lapsed_ms += choose(cx, 2).await as i64 * (lapse.as_millis() as i64 + 1);
        }
        let birth = Input::Birth { driver: process.driver, setup: self.setup };
        let past = process
            .history
            .map_or_else(|| self.client.advance(None, birth).map(|born| born.0), Ok)?;
        let now = match &order.series {
            Some(series) => cx.timestamp(series).await,
            None => cx.now().await.as_millis() as i64,
        };
        let mut line =
            json!({ "do": "run", "operation": order.operation, "now": DriverCall::EPOCH_MS + now });
        line["monotonic"] = (DriverCall::EPOCH_MS + now + process.lapsed_ms).into();
        order.arguments.iter().for_each(|(name, value)| line[name] = plain(value));

        // What the client has not been shown is forgotten at each turn.
        let take_turn = async |(past, input, mut witness, turns): (_, _, P::Witness, usize)| {
            let (history, turn) = match self.client.advance(Some(past), input) {
                Ok(_) if turns == MAX_TURNS => return Break(Err("does not end it".into())),
                Ok(next) => next,
                Err(fault) => return Break(Err(fault)),
            };
            let answer = match &*turn {
                ClientAction::Returns { result, entity } => {
                    let concluded = witness.concludes(result, entity.as_deref());
                    return Break(concluded.map(|all| (history, all)).map_err(unjudged));
                }
                ClientAction::Sends(calls) => {
                    let index = choose(cx, calls.len()).await;
                    match self.serve(cx, &calls[index], &mut witness).await {
                        Ok(reply) => Input::Reply(index, reply),
                        Err(why) => return Break(Err(unjudged(why))),
                    }
                }
                ClientAction::Seed => {
                    Input::Line(json!({ "seed": cx.fresh_id().await }).to_string())
                }
                ClientAction::Pick(among) => {
                    Input::Line(json!({ "pick": choose(cx, *among).await }).to_string())
                }
                ClientAction::Stream(key) => {
                    let records = cx.stream(key.clone()).await.ok();
                    let records = records
                        .map(|all| all.iter().map(|item| self.layout.record(item)).collect_vec());
                    Input::Line(json!({ "records": records }).to_string())
                }
            };
            Continue((history, answer, witness, turns + 1))
        };
        let start = (
            past,
            Input::Run(order.operation, line.to_string()),
            P::Witness::new(op, process.driver > 0, process.kept.clone()),
            0,
        );
        let (history, (outcome, met, kept)) = cx.iterate(start, take_turn).await?;
        met.into_iter().for_each(|situation| cx.meet(situation));
        let process = ClientProcess { history: Some(history), kept, ..process };
        cx.remember(|memory| *memory = process.clone());
        Ok(outcome)
    }

    async fn serve(
        &self,
        cx: &Cx<Self>,
        call: &api::Call,
        witness: &mut P::Witness,
    ) -> Result<api::Reply, String> {
        let (mut replies, mut withheld) = (Vec::new(), None);
        let meet = |met: Vec<Term>| met.into_iter().for_each(|situation| cx.meet(situation));
        loop {
            let mut keys = withholdable(call, &self.layout, &replies);
            // Each key is a choice, which would multiply the states even where none can be withheld.
            keys.retain(|_| cx.allows(PARTIAL_REPLY));
            if let Some(key) = choose(cx, keys.len() + 1).await.checked_sub(1).map(|at| &keys[at])
                && cx.send(Request::Withhold(key.clone())).await.is_err()
            {
                withheld = Some(key.clone());
            }
            let requests = match next_step(call, &self.layout, &replies, withheld.as_ref()) {
                CallStatus::Asks(requests) => requests,
                CallStatus::Done(reply) => return Ok(reply),
            };
            for request in &requests {
                meet(witness.sends(&P::view_request(request))?);
            }
            let answers: Vec<dynamo::Reply> = cx.send_all(requests.clone()).await;
            for (request, reply) in requests.into_iter().zip(&answers) {
                let exchange = Exchange::new(request, reply.clone(), Vec::new());
                meet(witness.hears(&P::view_exchange(&exchange)));
            }
            replies.extend(answers);
        }
    }
}

fn unjudged(why: String) -> Misbehaviour {
    format!("cannot be judged: {why}")
}

async fn choose<P: Protocol>(cx: &Cx<P>, among: usize) -> usize {
    cx.pick(&Vec::from_iter(0..among)).await.unwrap_or_default()
}

impl<P: Drivable> Protocol for Driven<P> {
    const NAME: &'static str = P::NAME;
    const TITLE: &'static str = P::TITLE;
    const OPERATIONS: &'static [Term] = P::OPERATIONS;
    const RESULTS: &'static [Term] = P::RESULTS;
    const PROPERTIES: &'static [Term] = P::PROPERTIES;
    const RULES: &'static [Term] = P::RULES;
    const REPAIRS: &'static [Term] = P::REPAIRS;
    const ALTERNATIVES: &'static [Term] = P::ALTERNATIVES;
    const FAULTS: &'static [Term] = P::FAULTS;
    const SITUATIONS: &'static [Term] = P::SITUATIONS;
    const SETTINGS: &'static [Term] = P::SETTINGS;

    type Store = Table;
    type Op = P::Op;
    type Outcome = P::Outcome;
    type Memory = ClientProcess<<P::Witness as Witness<P>>::Kept>;
    type Monitor = Viewing<P::Monitor>;

    fn operation(form: Term, arguments: &[&str]) -> Result<P::Op, Error> {
        P::operation(form, arguments)
    }

    fn new(_: &[(Term, &Setting)], _: &[Call<P::Op>]) -> Result<Self, Error> {
        Err(Error::new("it needs a client"))
    }

    fn notes(&self) -> Vec<String> {
        let note = format!(
            "The code is the real {}. Its clock stands still during an operation.",
            self.client.drivers.iter().join(" and ")
        );
        [note].into_iter().chain(self.port.notes()).collect()
    }

    fn misnamed(&self) -> Vec<(usize, String)> {
        self.port.misnamed()
    }

    fn inspect(&self, process: &Self::Memory) -> Vec<(String, String)> {
        let unknown = |_| (self.client.drivers[process.driver].to_string(), "not known".into());
        Vec::from_iter(process.history.map(unknown))
    }

    fn store(&self, precision: Precision) -> Table {
        let items = self.prepared.items("").map(|(key, item)| (key.clone(), item.clone()));
        Table::new(self.port.schema(self.layout.schema(), precision), items)
    }

    async fn run(&self, cx: &Cx<Self>, op: &P::Op) -> P::Outcome {
        match self.drive(cx, op).await {
            Ok(outcome) => outcome,
            Err(fault) => cx.give_up(format!("in `{op}`, the client {fault}")).await,
        }
    }

    fn name_request(&self, request: &Request) -> String {
        match request {
            Request::Withhold(_) => Table::name(request),
            _ => self.port.name_request(&P::view_request(request)),
        }
    }

    fn narrate(&self, exchange: &Exchange<Table>) -> Narration {
        match (&exchange.request, &exchange.reply) {
            (Request::Withhold(_), Err(_)) => {
                Narration::new("left for the client to ask for again")
            }
            (Request::Withhold(_), Ok(_)) => Narration::new("not this time"),
            _ => self.port.narrate(&P::view_exchange(exchange)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Viewing<M>(pub(super) M);
