//! What runs have shown of the programs: where the time, a random choice or a late reply makes a difference.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::fresh::Place;
use crate::digest::Digest;
use crate::program::Program;
use crate::supervisor::clock::Start;
use crate::variant::OtherStream;

/// A place in a program's code at which it gets an input: its start, or after a request of some shape.
pub(super) type Site = Digest;

/// What runs have shown that the programs depend on. A program is known by [`Program::kind`].
#[derive(Default)]
pub(super) struct Dependencies {
    /// The sites after which the time makes a difference.
    pub(super) sensitive_sites: FxHashSet<Site>,
    /// Those of them at which a reading has come after the next request, as it can if that is not
    /// awaited at once. There we cannot wait to see whether the clock is read.
    pub(super) late_sites: FxHashSet<Site>,
    /// The programs to which the random stream makes one, or which have fresh values.
    pub(super) random: FxHashSet<Digest>,
    pub(super) fresh: FxHashMap<Digest, FxHashSet<Place>>,
}

/// After so many streams with which it is alike, a segment is taken to make no choice.
pub(super) const TO_NOTICE: u8 = 6;

/// The code that a program runs between two of its outputs, known by their shapes.
pub(super) type Segment = Digest;

#[derive(Default)]
pub(super) struct Choices {
    pub(super) streams: BTreeSet<OtherStream>,
    /// For each segment, the other streams with which it has been alike.
    pub(super) alike: FxHashMap<Segment, FxHashSet<u64>>,
    /// The segments that have been seen to choose.
    pub(super) choosing: FxHashSet<Segment>,
    /// Those whose choices have been collected, each for one process and line.
    pub(super) sampled: FxHashSet<(Segment, Program, usize, usize)>,
}

impl Choices {
    pub(super) fn note_alike(&mut self, segment: Segment, start: Start) {
        self.alike.entry(segment).or_default().insert(start.stream);
    }

    /// Whether a run of these segments from this `start` would tell more of one. Those after a choice are
    /// left out, since few streams reach them.
    pub(super) fn would_test(&self, segments: &[Segment], start: Start) -> bool {
        let mut reached = segments.iter().take_while(|segment| !self.choosing.contains(segment));
        reached.any(|segment| {
            self.alike.get(segment).is_none_or(|streams| {
                streams.len() < TO_NOTICE.into() && !streams.contains(&start.stream)
            })
        })
    }
}

/// Why a reply is late.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lateness {
    /// It takes as long as any request may.
    Ordinary,
    Stall,
}

#[derive(Default)]
pub(super) struct Timers {
    /// Where each kind of delay makes a difference.
    pub(super) sites: FxHashSet<(Site, Lateness)>,
    /// The programs that set timers which can run out with no fault.
    pub(super) short: FxHashSet<Digest>,
    /// For each [`Lateness`], the courses that have been repeated with it.
    pub(super) probed: [FxHashSet<Digest>; 2],
}
