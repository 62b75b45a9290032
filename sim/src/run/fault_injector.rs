//! Every random draw of a run: delays, lag, and which faults strike.
//!
//! A process's draws depend on the seed, the process and the time, and not on what was drawn
//! before. So when a run is shrunk, the operations that remain fare as they did.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::Rng;
use rand_pcg::Pcg64Mcg;
use reparent_model::fault::{CLOCK_SKEW, LOST_REQUEST};
use reparent_model::{Nondeterminism, Pause, Term};
use reparent_scenarios::Budget;

use super::fault_profile::{FaultProfile, FaultRates, LONGEST_LAG};
use crate::processes::seeded_rng;

/// How long a client waits for a reply.
pub(super) const TIMEOUT: Duration = Duration::from_millis(500);
const LATENCY_US: std::ops::Range<u64> = 1_000..4_000;
const LONGEST_SKEW_US: i64 = 2_000_000;

pub(super) struct FaultInjector {
    seed: u64,
    profile: FaultProfile,
    /// What is left of each fault.
    faults: Vec<(Term, Budget)>,
    phase: u64,
    rates: FaultRates,
    /// Each process's generator, and the time that it is for.
    rngs: Vec<Option<(Duration, Pcg64Mcg)>>,
    /// How often each kind of trouble has struck.
    pub(super) troubles: BTreeMap<&'static str, u64>,
}

/// A request's way to the store and back.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RoundTrip {
    pub(super) out: Duration,
    pub(super) back: Duration,
    pub(super) per_item: Duration,
    pub(super) is_lost: bool,
}

impl FaultInjector {
    pub(super) fn new(
        seed: u64,
        profile: FaultProfile,
        faults: &[(Term, Budget)],
        processes: usize,
    ) -> Self {
        FaultInjector {
            rates: profile.rates(seed, Duration::ZERO, faults.iter().map(|(fault, _)| *fault)),
            seed,
            profile,
            faults: faults.to_vec(),
            phase: 0,
            rngs: vec![None; processes],
            troubles: BTreeMap::new(),
        }
    }

    /// The random draws of a process at this moment.
    pub(super) fn at(&mut self, process: usize, now: Duration) -> ProcessRng<'_> {
        let (phase, _) = self.profile.phase(now);
        if std::mem::replace(&mut self.phase, phase) != phase {
            self.rates =
                self.profile.rates(self.seed, now, self.faults.iter().map(|(fault, _)| *fault));
        }
        ProcessRng { injector: self, process, now }
    }

    fn position(&self, fault: Term) -> Option<usize> {
        self.faults.iter().position(|(on, _)| on.name == fault.name)
    }

    /// Charges a strike to the fault's budget, if that allows it.
    fn spend(&mut self, fault: Term) -> bool {
        match self.position(fault).map(|index| &mut self.faults[index].1) {
            None | Some(Budget::AtMost(0)) => return false,
            Some(Budget::AtMost(left)) => *left -= 1,
            Some(Budget::Unlimited) => {}
        }
        self.note(fault.name);
        true
    }

    fn note(&mut self, trouble: &'static str) {
        *self.troubles.entry(trouble).or_default() += 1;
    }
}

pub(super) struct ProcessRng<'a> {
    injector: &'a mut FaultInjector,
    process: usize,
    now: Duration,
}

impl<'a> ProcessRng<'a> {
    fn rng(&mut self) -> &mut Pcg64Mcg {
        let (seed, process, now) = (self.injector.seed, self.process, self.now);
        let rng = &mut self.injector.rngs[process];
        rng.take_if(|(then, _)| *then != now);
        &mut rng
            .get_or_insert_with(|| {
                (now, seeded_rng((seed, process as u64, now.as_micros() as u64)))
            })
            .1
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng().gen_bool(chance)
    }

    pub(super) fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng().gen_range(0..=longest.as_micros() as u64))
    }

    pub(super) fn pick(&mut self, options: usize) -> usize {
        self.rng().gen_range(0..options as u64) as usize
    }

    /// Whether `fault` strikes here. If it does, that is charged to its budget.
    pub(super) fn strikes(&mut self, fault: Term) -> bool {
        let rate =
            self.injector.position(fault).map_or(0.0, |index| self.injector.rates.by_fault[index]);
        self.happens(rate) && self.injector.spend(fault)
    }

    /// The trip of a request of this kind. A request that a partition or throttling holds up is
    /// lost only if the scenario allows that; otherwise it arrives late, as over TCP or by a retry.
    pub(super) fn trip(&mut self, kind: &str) -> RoundTrip {
        if let FaultProfile::Profiled(latencies) = self.injector.profile.clone() {
            let latency = &latencies.latencies[kind];
            let both = latency.at(self.rng().r#gen());
            let out = Duration::from_micros(both.as_micros() as u64 / 2);
            return RoundTrip {
                out,
                back: both - out,
                per_item: latency.per_item(),
                is_lost: false,
            };
        }
        let mut trip =
            RoundTrip { out: self.one_way(), back: self.one_way(), ..RoundTrip::default() };
        let FaultRates { partition: (share, healed), throttle_rate, .. } = self.injector.rates;
        let FaultInjector { seed, phase, .. } = *self.injector;
        if self.now < healed
            && seeded_rng((seed, "partition", phase, self.process as u64)).gen_bool(share)
        {
            self.injector.note("partition");
            trip.is_lost = self.injector.spend(LOST_REQUEST);
            trip.out += if trip.is_lost { Duration::ZERO } else { healed - self.now };
        } else if self.happens(throttle_rate) {
            self.injector.note("throttling");
            trip.is_lost = self.happens(throttle_rate) && self.injector.spend(LOST_REQUEST);
            trip.out += self.up_to(TIMEOUT);
        } else {
            trip.is_lost = self.strikes(LOST_REQUEST);
        }
        trip
    }

    fn one_way(&mut self) -> Duration {
        Duration::from_micros(self.rng().gen_range(LATENCY_US)) + self.pause()
    }

    /// No time, or now and then a delay.
    pub(super) fn pause(&mut self) -> Duration {
        if !self.happens(self.injector.rates.pause_rate) {
            return Duration::ZERO;
        }
        self.injector.note("delay");
        self.up_to(self.injector.rates.longest_pause)
    }

    /// How long a store stays at a pause.
    pub(super) fn pause_in_request(&mut self) -> Duration {
        self.up_to(self.injector.rates.longest_pause)
    }

    /// When a process with a script of its own starts.
    pub(super) fn start_delay(&mut self) -> Duration {
        self.up_to(self.injector.rates.longest_pause / 2)
    }

    /// How long a late write is held up: until about when its client gives up on it, or well after.
    pub(super) fn hold_up(&mut self) -> Duration {
        TIMEOUT * 9 / 10 + self.up_to(TIMEOUT)
    }

    /// The time to the process's next poll.
    pub(super) fn until_poll(&self) -> Duration {
        let (interval, phase) = self.injector.profile.polling(self.injector.seed, self.process);
        Duration::from_micros(interval - (self.now.as_micros() as u64 + phase) % interval)
    }

    /// How many microseconds the process's clock is ahead.
    pub(super) fn skew(&self) -> i64 {
        let FaultInjector { seed, profile, faults, .. } = &*self.injector;
        match matches!(profile, FaultProfile::Sustained(_))
            && faults.contains(&(CLOCK_SKEW, Budget::Unlimited))
        {
            true => seeded_rng((seed, "skew", self.process as u64))
                .gen_range(-LONGEST_SKEW_US..=LONGEST_SKEW_US),
            false => 0,
        }
    }

    /// The choices of the store for one request, at this time of the store's own. Unless the
    /// request is `exposed`, no fault strikes it.
    pub(super) fn for_request(self, date: Duration, exposed: bool) -> RequestChoices<'a> {
        RequestChoices { rng: self, date, exposed, may_pause: false, lag: None, struck: None }
    }
}

/// One request is served by one replica, so it has one lag, and suffers one kind of fault at most.
pub(super) struct RequestChoices<'a> {
    rng: ProcessRng<'a>,
    date: Duration,
    exposed: bool,
    pub(super) may_pause: bool,
    lag: Option<Duration>,
    pub(super) struck: Option<Term>,
}

impl Nondeterminism for RequestChoices<'_> {
    fn now(&self) -> Duration {
        self.date
    }

    fn allows(&self, fault: Term) -> bool {
        self.rng.injector.position(fault).is_some()
    }

    fn strikes(&mut self, fault: Term) -> bool {
        let strikes = self.exposed && self.struck.is_none() && self.rng.strikes(fault);
        self.struck = self.struck.or(strikes.then_some(fault));
        strikes
    }

    fn lag(&mut self, fault: Term, replaced_at: &[Duration]) -> Option<usize> {
        let longest = self.rng.injector.rates.longest_lag;
        let lag = *self.lag.get_or_insert_with(|| self.rng.up_to(longest));
        let version = replaced_at.partition_point(|replaced| *replaced + lag <= self.date);
        let may_strike = |draw: &mut Self| {
            draw.struck.map_or_else(|| draw.rng.injector.spend(fault), |other| other == fault)
        };
        if version == replaced_at.len() || !may_strike(self) {
            return None;
        }
        self.struck = Some(fault);
        Some(version)
    }

    fn pauses(&mut self, _: Pause) -> bool {
        let pauses = self.may_pause && self.rng.happens(self.rng.injector.rates.pause_rate);
        if pauses {
            self.rng.injector.note("pause in a request");
        }
        pauses
    }

    fn longest_lag(&self) -> Option<Duration> {
        Some(LONGEST_LAG)
    }

    /// Only near the end, or a large partition would take far more pages than it really does.
    fn cuts_page(&mut self, left: usize) -> bool {
        left < 16 && self.pick(2) == 1
    }

    fn pick(&mut self, options: usize) -> usize {
        self.rng.pick(options)
    }
}
