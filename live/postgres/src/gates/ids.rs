//! Transaction ids that are the same in every run.
//!
//! A server never gives an id twice, and others may use it too. So the ids that our sessions are seen
//! to hold are numbered in their order, with even numbers. Any other id, such as a short
//! subtransaction's or the end of a snapshot, has the odd number between its neighbours.

use reparent_apps::values::FIRST_TRANSACTION_ID;

/// The first simulated id of the setup.
pub(crate) const FIRST_OF_SETUP: i64 = 1_000;

pub(crate) struct TransactionIds {
    first: i64,
    /// In ascending order.
    held: Vec<i64>,
}

impl TransactionIds {
    pub(crate) fn new(first: i64) -> TransactionIds {
        TransactionIds { first, held: Vec::new() }
    }

    /// Notes an id that a session holds. Returns whether it is new.
    pub(crate) fn add(&mut self, id: i64) -> bool {
        let is_new = self.held.last().is_none_or(|latest| self.widened(id) > *latest);
        self.held.extend(is_new.then_some(self.widened(id)));
        is_new
    }

    pub(crate) fn simulated(&self, id: i64) -> i64 {
        let own = FIRST_TRANSACTION_ID..=FIRST_TRANSACTION_ID + 2 * self.held.len() as i64 + 1;
        match self.held.binary_search(&self.widened(id)) {
            _ if own.contains(&id) => id,
            Ok(index) => self.first + 2 * index as i64 + 2,
            Err(index) => self.first + 2 * index as i64 + 1,
        }
    }

    /// The real id that this one stands for. With none, one that has committed long ago.
    pub(crate) fn real(&self, simulated: i64) -> i64 {
        const FROZEN: i64 = 2;
        self.held.iter().copied().find(|real| self.simulated(*real) == simulated).unwrap_or(FROZEN)
    }

    /// An id may lack its upper 32 bits, as a row's `xmin` does.
    fn widened(&self, id: i64) -> i64 {
        self.held.last().map_or(id, |latest| latest + i64::from(id.wrapping_sub(*latest) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_order_whatever_the_gaps() {
        let numbers = |held: [i64; 2], real: [i64; 4]| {
            let mut ids = TransactionIds::new(FIRST_TRANSACTION_ID);
            assert!(held.into_iter().all(|id| ids.add(id)) && !ids.add(held[0]));
            real.map(|id| ids.simulated(id) - FIRST_TRANSACTION_ID)
        };
        assert_eq!(numbers([800, 802], [799, 800, 801, 802]), [1, 2, 3, 4]);
        assert_eq!(numbers([9000, 9500], [731, 9000, 9007, 9500]), [1, 2, 3, 4]);
        assert_eq!(numbers([(1 << 32) + 800, (1 << 32) + 802], [799, 800, 801, 802]), [1, 2, 3, 4]);
    }

    #[test]
    fn a_simulated_id_stays_as_it_is_and_leads_back() {
        let mut ids = TransactionIds::new(FIRST_TRANSACTION_ID);
        ids.add(801);
        let simulated = ids.simulated(801);
        assert_eq!((ids.simulated(simulated), ids.real(simulated)), (simulated, 801));
    }
}
