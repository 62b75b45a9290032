//! How the clock and the random values fall in a run.

use crate::digest::digest;

/// Which random values the processes of a run draw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Randomness {
    /// The processes, as bits, that draw other values than they usually do.
    pub reseeded: u32,
    /// Whether every byte is complemented, so that each pair of values comes in the other order.
    pub is_mirrored: bool,
    pub other_stream: Option<OtherStream>,
}

impl Randomness {
    /// As it is for one process, which cannot tell whether the others are reseeded.
    pub fn of(self, process: usize) -> Randomness {
        Randomness { reseeded: self.reseeded >> process & 1, ..self }
    }

    pub(crate) fn salt(self) -> u8 {
        (self.reseeded != 0).into()
    }
}

/// One process has another random stream than its usual one, with which it has been seen to choose otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OtherStream {
    pub process: usize,
    /// From 1 to [`OtherStream::MAX`].
    pub number: u8,
}

impl OtherStream {
    pub const MAX: u8 = 48;
}

/// One way for the clock, the random values and the requests within a process to fall. It stays the same in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    /// Whether readings of the clock are so close that they are equal once they are rounded, and
    /// so are the processes' random numbers.
    pub has_ties: bool,
    /// Whether every reading gives the same time. No real clock does, so such a run serves only to compare hashes of the time.
    pub is_frozen: bool,
    pub randomness: Randomness,
    /// Whether the resource's first random numbers for each process are small, so that a rare branch is taken.
    pub has_small_numbers: bool,
    /// Whether each process gets its first random number at every draw, so that it does not matter how often it
    /// draws. Such a run serves only `as-if-serial`.
    pub repeats_numbers: bool,
    /// How much later than usual the run begins.
    pub delay: i64,
    /// How many more of its usual ticks the clock advances at each reading.
    pub extra_ticks: i64,
    /// The processes, as bits, whose latest request goes first when they have several at once.
    pub latest_first: u32,
    /// Whether a login takes time, as a request does, so that it can be overtaken or time out.
    pub has_slow_logins: bool,
}

impl Variant {
    /// What a process adds to each random number, in units of 2⁻³². Without ties, the first two are half
    /// the range apart, and so never choose alike. With ties, they choose alike among up to some
    /// thousands, and still differ in a code of five digits.
    ///
    /// A negative offset asks for a small number. Only the first few `statements` that draw get one, so
    /// that a loop which draws until it has something new comes to an end. Bit 40 asks for that number to be repeated.
    pub fn offset(&self, process: usize, statements: i64) -> i64 {
        const WITH_SMALL_NUMBERS: i64 = 4;
        let near = process as i64 * 214_013 + (i64::from(self.repeats_numbers) << 40);
        match self.has_ties {
            _ if self.has_small_numbers && statements <= WITH_SMALL_NUMBERS => !near,
            true => near,
            false => near + i64::from((process as u32).reverse_bits()),
        }
    }

    /// How far the clock advances at a reading, if the schema rounds times to this `resolution`.
    pub fn tick(&self, resolution: i64) -> i64 {
        let usual = if self.has_ties { 1 } else { resolution };
        if self.is_frozen { 0 } else { usual * (1 + self.extra_ticks) }
    }

    /// Whether ordinary code could fail in such a run for no fault of its own.
    pub fn serves_only_comparison(&self) -> bool {
        self.is_frozen || self.repeats_numbers
    }

    pub fn takes_latest(&self, process: usize) -> bool {
        self.latest_first & 1 << process != 0
    }
}

/// A seed for the resource's own random values, at one `place` of a run. Its sign says whether the
/// values are mirrored, and the rest fits a double.
pub fn seed(randomness: Randomness, place: impl std::hash::Hash) -> i64 {
    let seed = (digest((randomness.salt(), place)) % (1 << 52)) as i64 + 1;
    if randomness.is_mirrored { -seed } else { seed }
}
