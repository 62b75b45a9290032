//! A short name for a long history.

use std::hash::Hash;

use siphasher::sip128::{Hasher128, SipHasher13};

/// With 128 bits, no search is large enough for two to collide.
pub type Digest = u128;

pub fn digest(value: impl Hash) -> Digest {
    let mut hasher = SipHasher13::new();
    value.hash(&mut hasher);
    hasher.finish128().as_u128()
}
