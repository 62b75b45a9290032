//! What a step reads and writes of all that processes have in common.

use std::ops::BitOrAssign;

use super::intern::RegionId;

/// Two sets of variables, a bit for each.
///
/// Two writes conflict only if one of them also reads. So a variable that is written without
/// being read is one whose writes commute, as two new entries of an index do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Footprint {
    reads: u64,
    writes: u64,
}

/// One bit of a footprint.
#[derive(Clone, Copy)]
pub(super) struct Variable(u32);

impl Variable {
    /// Every change of the store writes it, and the monitor reads it.
    pub(super) const STORE: Variable = Variable(0);
    pub(super) const MONITOR: Variable = Variable(1);
    pub(super) const CLOCK: Variable = Variable(2);
    pub(super) const BUDGETS: Variable = Variable(3);
    /// The situations that explain a violation which comes after them.
    pub(super) const CAUSES: Variable = Variable(4);
    const FIRST_REGION: u32 = 5;

    /// Past the last bit, regions share them. That only adds conflicts.
    pub(super) fn of(region: RegionId) -> Variable {
        let bits = (u64::BITS - Self::FIRST_REGION) as usize;
        Variable(Self::FIRST_REGION + (usize::from(region) % bits) as u32)
    }
}

impl Footprint {
    pub(super) const EVERYTHING: Footprint = Footprint { reads: u64::MAX, writes: u64::MAX };

    pub(super) fn read(&mut self, variable: Variable) {
        self.reads |= 1 << variable.0;
    }

    pub(super) fn write(&mut self, variable: Variable) {
        self.writes |= 1 << variable.0;
    }

    pub(super) fn update(&mut self, variable: Variable) {
        self.read(variable);
        self.write(variable);
    }

    /// Whether the order of two steps with these footprints can matter.
    #[inline]
    pub(super) fn conflicts(self, other: Footprint) -> bool {
        (self.writes & other.reads) | (self.reads & other.writes) != 0
    }

    /// Adds `other`, and says whether that made a difference.
    pub(super) fn grow(&mut self, other: Footprint) -> bool {
        let before = *self;
        *self |= other;
        *self != before
    }
}

impl BitOrAssign for Footprint {
    #[inline]
    fn bitor_assign(&mut self, other: Footprint) {
        self.reads |= other.reads;
        self.writes |= other.writes;
    }
}
