//! Serializable snapshot isolation.
//!
//! An outcome that no serial order gives has three overlapping transactions, of which the first
//! read what the second overwrote, the second read what the third overwrote, and the third
//! committed before the others. The first and the third may be one. The model fails the commit
//! that would complete such a chain, and no other. A real server also fails some that need not
//! fail, as its query plans decide, and with retries that leads to no further outcome.

use super::hashed::Hashed;
use super::{Expr, Failure, Row};

/// What an open transaction has read, and who has committed since its snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Dependencies {
    reads: Vec<(usize, Expr)>,
    overlapped: Vec<Hashed<Committed>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Committed {
    reads: Vec<(usize, Expr)>,
    /// Each row that it wrote, as it was and as it became, with its table.
    images: Vec<(usize, Row)>,
    /// How many commits there were between its snapshot and its own.
    overlapped: usize,
    /// How many commits before its own was the first to overwrite what it read.
    overwritten: Option<usize>,
}

fn overwrites(images: &[(usize, Row)], reads: &[(usize, Expr)]) -> bool {
    images.iter().any(|(written, row)| {
        reads.iter().any(|(read, filter)| read == written && filter.holds(row).unwrap_or(true))
    })
}

impl Dependencies {
    /// Notes a read of the rows of a table that meet `filter`, present or future.
    pub(super) fn read(&mut self, table: usize, filter: &Expr) {
        if !self.reads.iter().any(|known| known.0 == table && known.1 == *filter) {
            self.reads.push((table, filter.clone()));
        }
    }

    pub(super) fn overlap(&mut self, committed: &Hashed<Committed>) {
        self.overlapped.push(committed.clone());
    }

    pub(super) fn commit(self, images: Vec<(usize, Row)>) -> Result<Committed, Failure> {
        let others = || self.overlapped.iter().enumerate();
        let overwriters = || others().filter(|(_, other)| overwrites(&other.images, &self.reads));
        let earliest = overwriters().next().map(|(position, _)| position);

        // A first transaction that only reads is at risk only if its snapshot shows the third.
        let is_first = overwriters().any(|(position, second)| {
            second.overwritten.is_some_and(|back| !images.is_empty() || back > position)
        });
        let is_second = earliest.is_some_and(|third| {
            others().skip(third).any(|(position, first)| {
                overwrites(&images, &first.reads)
                    && (!first.images.is_empty() || third + first.overlapped < position)
            })
        });
        if is_first || is_second {
            return Err(Failure::Serialization);
        }
        let overlapped = self.overlapped.len();
        let overwritten = earliest.map(|position| overlapped - position);
        Ok(Committed { reads: self.reads, images, overlapped, overwritten })
    }
}
