//! What `hunt` makes its scenarios from.

use crate::Term;

/// The pieces of a protocol's generated scenarios. In a setup or a phrase, `;` separates lines.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Workloads {
    /// Each scenario has one of these.
    pub setups: &'static [&'static str],
    /// A script is one or two of these.
    pub phrases: &'static [&'static str],
    /// A scenario may have one of these lines under `[settings]`.
    pub settings: &'static [&'static str],
    /// The situations that can explain a violation, the most telling first.
    pub causes: &'static [Term],
    /// Pairs of causes, of which the first is met only in runs that meet the second.
    pub special_cases: &'static [(Term, Term)],
}

impl Workloads {
    /// With no settings and no named causes.
    pub const fn new(setups: &'static [&'static str], phrases: &'static [&'static str]) -> Self {
        Workloads { setups, phrases, settings: &[], causes: &[], special_cases: &[] }
    }

    /// With these settings to try.
    #[must_use]
    pub const fn settings(self, settings: &'static [&'static str]) -> Self {
        Workloads { settings, ..self }
    }

    /// With these of [`crate::Protocol::SITUATIONS`] to group violations by.
    #[must_use]
    pub const fn causes(self, causes: &'static [Term]) -> Self {
        Workloads { causes, ..self }
    }

    /// With these special cases, which their general causes would otherwise hide.
    #[must_use]
    pub const fn special_cases(self, special_cases: &'static [(Term, Term)]) -> Self {
        Workloads { special_cases, ..self }
    }
}
