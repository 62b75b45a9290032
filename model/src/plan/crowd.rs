//! Actors with any number of copies, and the scenarios that give each a number.

use reparent_scenarios::{Copies, Error, Located, same_name};

use super::{Line, Plan};
use crate::Protocol;
use crate::term::RESULTS;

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
            // Others may wait for it, and a script cannot be empty.
            if written.script.is_empty() {
                written.script.push(Located::nowhere("restart".into()));
            }
            scenario.actors.extend((!is_out(index)).then_some(written));
        }
        let kept = self.actors.iter().enumerate().filter(|(index, _)| !is_out(*index));
        let mut calls = kept.flat_map(|(_, actor)| &actor.script).filter_map(|line| line.call());
        if calls.all(|call| self.calls[call].asserts.is_none()) {
            for table in [&mut scenario.expect, &mut scenario.expect_hardened] {
                table.retain(|(name, _)| !same_name(&name.value, RESULTS.name));
            }
        }
        self.sibling(&scenario)
    }
}
