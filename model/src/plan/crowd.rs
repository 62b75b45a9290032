//! Actors with any number of copies, and the scenarios that give each a number.

use reparent_scenarios::{Copies, Error};

use super::{Line, Overrides, Plan};
use crate::Protocol;

impl<P: Protocol> Plan<P> {
    /// Whether some actor has any number of copies.
    #[doc(hidden)]
    pub fn has_crowd(&self) -> bool {
        self.crowds().next().is_some()
    }

    /// The indexes of the actors that have.
    pub(crate) fn crowds(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.actors.len()).filter(|actor| self.actors[*actor].is_crowd)
    }

    /// The scenario with this many `copies` of each of them. One with none is left out.
    #[doc(hidden)]
    pub fn instance(&self, copies: impl Fn(usize) -> usize) -> Result<Self, Error> {
        let is_out = |actor: usize| self.actors[actor].is_crowd && copies(actor) == 0;
        let mut scenario = self.scenario.clone();
        for (index, mut written) in std::mem::take(&mut scenario.actors).into_iter().enumerate() {
            if written.copies.value == Copies::Any {
                written.copies.value = Copies::Exactly(copies(index));
            }
            for (line, place) in self.actors[index].script.iter().zip(&mut written.script) {
                if matches!(line, Line::After(other) if is_out(*other)) {
                    place.value.clear();
                }
            }
            written.script.retain(|line| !line.value.is_empty());
            scenario.actors.extend((!is_out(index)).then_some(written));
        }
        Plan::new(&scenario, &Overrides::default())
    }
}
