//! Transaction ids that are the same in every run.
//!
//! A server never gives an id twice, and others may use it too. So we take an id of our own, a
//! *boundary*, before each step, and number a transaction by the step in which it has got its id.

/// The first simulated id of a run, and of the setup. Real ids seldom come near the former, so an id
/// that is simulated already is told from a real one.
pub(crate) const FIRST_OF_RUN: i64 = 2_000_000_000;
pub(crate) const FIRST_OF_SETUP: i64 = 1_000;

pub(crate) struct TransactionIds {
    first: i64,
    /// In ascending order.
    boundaries: Vec<i64>,
    /// The real ids that have been asked about.
    seen: Vec<i64>,
}

impl TransactionIds {
    pub(crate) fn new(first: i64) -> TransactionIds {
        TransactionIds { first, boundaries: Vec::new(), seen: Vec::new() }
    }

    /// Gives the real ids from `boundary` on the next simulated id, unless they have a later one.
    pub(crate) fn add_boundary(&mut self, boundary: i64) {
        self.boundaries.extend((self.boundaries.last() < Some(&boundary)).then_some(boundary));
    }

    pub(crate) fn remove_last_boundary(&mut self) {
        self.boundaries.pop();
    }

    /// `id` may lack its upper 32 bits, as a row's `xmin` does.
    pub(crate) fn simulated(&mut self, id: i64) -> i64 {
        if self.first == FIRST_OF_RUN
            && self.boundaries.len() as i64 >= id - self.first
            && id >= self.first
        {
            return id;
        }
        let latest = self.boundaries.last().copied().unwrap_or(id);
        let real = latest + i64::from(id.wrapping_sub(latest) as i32);
        self.seen.extend((!self.seen.contains(&real)).then_some(real));
        self.number(real)
    }

    /// The first real id that has been given this simulated one. With none, one that has committed long ago.
    pub(crate) fn real(&self, simulated: i64) -> i64 {
        const FROZEN: i64 = 2;
        self.seen.iter().copied().find(|real| self.number(*real) == simulated).unwrap_or(FROZEN)
    }

    fn number(&self, real: i64) -> i64 {
        self.first + self.boundaries.partition_point(|boundary| *boundary <= real) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_order_whatever_the_gaps() {
        let numbers = |boundaries: [i64; 2], real: [i64; 3]| {
            let mut ids = TransactionIds::new(FIRST_OF_RUN);
            boundaries.into_iter().for_each(|boundary| ids.add_boundary(boundary));
            real.map(|id| ids.simulated(id) - FIRST_OF_RUN)
        };
        assert_eq!(numbers([800, 802], [799, 801, 803]), [0, 1, 2]);
        assert_eq!(numbers([9000, 9500], [731, 9007, 9640]), [0, 1, 2]);
        assert_eq!(numbers([(1 << 32) + 800, (1 << 32) + 802], [799, 801, 803]), [0, 1, 2]);
    }

    #[test]
    fn a_simulated_id_stays_as_it_is_and_leads_back() {
        let mut ids = TransactionIds::new(FIRST_OF_RUN);
        ids.add_boundary(800);
        let simulated = ids.simulated(801);
        assert_eq!((ids.simulated(simulated), ids.real(simulated)), (simulated, 801));
    }
}
