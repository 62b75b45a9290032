//! Values that a process makes anew in each run, from a source that we do not control.
//!
//! A Go program's ids and times are such, and so is any process's id. A value is *fresh* only if it is
//! seen to be: two runs on the same replies and the same clock send the same statement, with different
//! values in its place. The search keeps the first run's value, and a later run's is translated to it.

use std::collections::HashSet;

use crate::digest::{Digest, digest};
use crate::resource::{Message, Part, Request, Role};
use crate::spellings::{Translation, as_number, as_time, differing_pieces, is_distinctive};

/// Where a value is in a request: the request's shape, and the number of the part.
pub type Place = (Digest, usize);

/// One run's fresh values, each with the value that is kept for it.
#[derive(Clone, Default)]
pub struct FreshValues {
    to_kept: Translation,
    to_actual: Translation,
    /// Pairs that could turn up by coincidence, and so are never translated.
    short: HashSet<(Vec<u8>, Vec<u8>)>,
    /// The values that the run has been given, or has sent.
    known: HashSet<Vec<u8>>,
    /// Whether the run has met a value that may or may not stand for a fresh one.
    is_misled: bool,
}

/// A clock can show one value twice, whether as a timestamp or as seconds or milliseconds since 1970.
fn can_recur(value: &[u8]) -> bool {
    const SECONDS: std::ops::Range<i64> = 1_700_000_000..4_000_000_000;
    let is_epoch = |number| SECONDS.contains(&number) || SECONDS.contains(&(number / 1000));
    as_time(value).is_some() || as_number(value).is_some_and(is_epoch)
}

impl FreshValues {
    pub fn new(arguments: &[(String, String)]) -> FreshValues {
        let known = arguments.iter().map(|(_, value)| value.clone().into()).collect();
        FreshValues { known, ..FreshValues::default() }
    }

    /// Whether two runs may each have made one of these values. If a run already knew its value, it
    /// has chosen it, as by going through a map in a random order. That is another behaviour.
    fn may_be_made(&self, actual: &[u8], kept: &[u8]) -> bool {
        can_recur(actual) && can_recur(kept)
            || !self.known.contains(actual) && !self.known.contains(kept)
    }

    fn bind(&mut self, actual: &[u8], kept: &[u8]) {
        let pieces = differing_pieces(&self.to_kept.value(actual), kept);
        let is_long =
            |(actual, kept): &(Vec<u8>, Vec<u8>)| is_distinctive(actual) && is_distinctive(kept);
        for pair in pieces.into_iter().chain([(actual.into(), kept.into())]) {
            if is_long(&pair) {
                self.to_kept.insert(&pair.0, &pair.1);
                self.to_actual.insert(&pair.1, &pair.0);
            } else if pair.0 == actual {
                self.short.insert(pair);
            }
        }
    }

    /// Whether `actual` is the request that was `kept`, but for fresh values. Gives the places of the
    /// new ones, and allows only those that `may_be_fresh`.
    pub fn repeats<R: Request>(
        &mut self,
        actual: &R,
        kept: &R,
        may_be_fresh: &dyn Fn(Place) -> bool,
    ) -> Option<Vec<Place>> {
        let ((structure, actual), (kept_structure, kept_parts)) = (actual.parts(), kept.parts());
        (structure == kept_structure).then_some(())?;
        let (shape, mut places) = (kept.shape(), Vec::new());
        for (index, (actual, kept)) in std::iter::zip(actual, kept_parts).enumerate() {
            let pair = (actual.bytes, kept.bytes);
            let is_same = self.to_kept.value(&pair.0) == pair.1 || self.short.contains(&pair);
            if !is_same && (pair.0 != pair.1 || !can_recur(&pair.0)) {
                let is_fresh = kept.role != Role::Word && self.may_be_made(&pair.0, &pair.1);
                (is_fresh && may_be_fresh((shape, index))).then_some(())?;
                self.bind(&pair.0, &pair.1);
                places.push((shape, index));
            }
            if kept.role != Role::Word {
                self.known.extend(<[_; 2]>::from(pair));
            }
        }
        Some(places)
    }

    /// How `actual` differs from the request that was `kept`, if it does in more than long values that each run has made.
    pub(super) fn choice<R: Request>(&mut self, actual: &R, kept: &R) -> Option<Digest> {
        let ((structure, parts), (kept_structure, kept_parts)) = (actual.parts(), kept.parts());
        if structure != kept_structure {
            return Some(actual.shape());
        }
        let mut chosen = Vec::new();
        for (Part { role, bytes: actual }, Part { bytes: kept, .. }) in
            std::iter::zip(parts, kept_parts)
        {
            let is_made =
                role != Role::Word && is_distinctive(&actual) && self.may_be_made(&actual, &kept);
            match self.to_kept.value(&actual) {
                value if value == kept => {}
                _ if is_made => self.bind(&actual, &kept),
                value => chosen.push(value),
            }
        }
        (!chosen.is_empty()).then(|| digest(chosen))
    }

    /// A request that no run has sent before, with the values that are kept. There is none if that
    /// would take a guess.
    pub fn new_request<R: Request>(&mut self, mut request: R) -> Option<R> {
        let values = request.parts().1.into_iter().filter(|part| part.role != Role::Word);
        for Part { bytes, .. } in values {
            // A run that sends another run's value shows that the value was not made anew.
            let is_of_other_run = self.to_actual.value(&bytes) != bytes && !can_recur(&bytes);
            let is_short = self.short.iter().any(|(actual, kept)| [actual, kept].contains(&&bytes));
            self.is_misled |= is_of_other_run || is_short;
            self.known.insert(bytes);
        }
        if !self.to_kept.is_empty() {
            request.translate(&self.to_kept);
        }
        (!self.is_misled).then_some(request)
    }

    /// Whether the run has been given a reply that may not be the one that its own values would cause.
    pub fn is_misled(&self) -> bool {
        self.is_misled
    }

    /// A kept reply, with the fresh values as this run has made them.
    pub fn reply<M: Message>(&mut self, reply: &[M]) -> Vec<M> {
        for value in reply.iter().flat_map(M::values) {
            let number = as_number(&value);
            let is_alike =
                |kept: &[u8]| *kept == value || number.is_some() && as_number(kept) == number;
            self.is_misled |= self.short.iter().any(|(_, kept)| is_alike(kept));
            self.known.insert(value);
        }
        match self.to_actual.is_empty() {
            true => reply.to_vec(),
            false => reply.iter().map(|message| message.translated(&self.to_actual)).collect(),
        }
    }
}
