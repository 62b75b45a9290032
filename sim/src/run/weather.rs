//! Every random draw of a run: delays, lag, and which faults strike.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use reparent_model::{Chance, Term};
use reparent_scenarios::Budget;

/// How long a client waits for a reply.
pub(super) const TIMEOUT: Duration = Duration::from_millis(500);

const LATENCY_US: std::ops::Range<u64> = 1_000..4_000;
/// About the length of a few operations, so that a pause can span another process's work.
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

/// The mix of trouble differs from seed to seed, since no one mix finds every race.
pub(super) struct Weather {
    rng: StdRng,
    /// What is left of each fault.
    faults: Vec<(Term, Budget)>,
    fault_rate: f64,
    pause_rate: f64,
    longest_lag: Duration,
}

impl Weather {
    pub(super) fn new(seed: u64, faults: &[(Term, Budget)]) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut one_of = |options: [f64; 3]| *options.choose(&mut rng).expect("there are options");
        let (fault_rate, pause_rate) = (one_of([0.02, 0.1, 0.3]), one_of([0.02, 0.1, 0.25]));
        let longest_lag = Duration::from_secs_f64(one_of([0.02, 0.2, 2.0]));
        Weather { rng, faults: faults.to_vec(), fault_rate, pause_rate, longest_lag }
    }

    /// The time that a message takes one way, with now and then a pause.
    pub(super) fn latency(&mut self) -> Duration {
        let pause = if self.rng.gen_bool(self.pause_rate) {
            self.up_to(LONGEST_PAUSE)
        } else {
            Duration::ZERO
        };
        Duration::from_micros(self.rng.gen_range(LATENCY_US)) + pause
    }

    /// When a process starts.
    pub(super) fn start_delay(&mut self) -> Duration {
        self.up_to(LONGEST_PAUSE / 2)
    }

    /// How long a late write is held up: until about when its client gives up on it, or well after.
    pub(super) fn hold_up(&mut self) -> Duration {
        TIMEOUT * 9 / 10 + self.up_to(TIMEOUT)
    }

    pub(super) fn pick(&mut self, options: usize) -> usize {
        self.rng.gen_range(0..options as u64) as usize
    }

    /// Whether `fault` strikes here. If it does, that is charged to its budget.
    pub(super) fn strikes(&mut self, fault: Term) -> bool {
        self.allows(fault) && self.rng.gen_bool(self.fault_rate) && self.spend(fault)
    }

    /// The choices of the store for one request.
    /// Unless it is `exposed`, no fault strikes it.
    pub(super) fn for_request(&mut self, now: Duration, exposed: bool) -> Draw<'_> {
        Draw { weather: self, now, exposed, lag: None, struck: None }
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng.gen_range(0..=longest.as_micros() as u64))
    }

    fn allows(&self, fault: Term) -> bool {
        self.faults.iter().any(|(on, _)| on.name == fault.name)
    }

    fn spend(&mut self, fault: Term) -> bool {
        match self.faults.iter_mut().find(|(on, _)| on.name == fault.name) {
            None | Some((_, Budget::AtMost(0))) => false,
            Some((_, Budget::Unlimited)) => true,
            Some((_, Budget::AtMost(left))) => {
                *left -= 1;
                true
            }
        }
    }
}

/// One request is served by one replica, so it has one lag, and suffers one kind of fault at most.
pub(super) struct Draw<'a> {
    weather: &'a mut Weather,
    now: Duration,
    exposed: bool,
    lag: Option<Duration>,
    pub(super) struck: Option<Term>,
}

impl Chance for Draw<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn allows(&self, fault: Term) -> bool {
        self.weather.allows(fault)
    }

    fn strikes(&mut self, fault: Term) -> bool {
        let strikes = self.exposed && self.struck.is_none() && self.weather.strikes(fault);
        self.struck = self.struck.or(strikes.then_some(fault));
        strikes
    }

    fn lag(&mut self, fault: Term, replaced_at: &[Duration]) -> Option<usize> {
        let lag = *self.lag.get_or_insert_with(|| self.weather.up_to(self.weather.longest_lag));
        let version = replaced_at.partition_point(|replaced| *replaced + lag <= self.now);
        let may_strike = |draw: &mut Self| {
            draw.struck.map_or_else(|| draw.weather.spend(fault), |other| other == fault)
        };
        if version == replaced_at.len() || !may_strike(self) {
            return None;
        }
        self.struck = Some(fault);
        Some(version)
    }

    fn pick(&mut self, options: usize) -> usize {
        self.weather.pick(options)
    }
}
