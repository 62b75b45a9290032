//! Having a session plan its statements as on large tables.

/// Without these, a small table gets the plans of a large one, of which a statement wants few rows.
pub(super) const AVOIDED: [&str; 4] = ["seqscan", "bitmapscan", "hashjoin", "mergejoin"];

/// The statements after which a session plans in one way or the other.
pub(crate) fn settings(prefers_indexes: bool) -> [String; 4] {
    let value = if prefers_indexes { "off" } else { "DEFAULT" };
    AVOIDED.map(|plan| format!("SET enable_{plan} = {value}"))
}

/// How one session has been told to plan.
#[derive(Clone, Copy, Default)]
pub(super) struct Planner {
    /// Whether the plans that it has kept prefer indexes.
    pub(super) prefers_indexes: bool,
    /// Whether it has been given settings since it was reset. A rollback or a RESET may undo any of
    /// them, so each later statement gets them again.
    pub(super) is_set: bool,
}

impl Planner {
    /// What to run before a statement that is to be planned in this way.
    pub(super) fn choose(&mut self, prefers_indexes: bool) -> Vec<String> {
        let is_other =
            std::mem::replace(&mut self.prefers_indexes, prefers_indexes) != prefers_indexes;
        self.is_set |= prefers_indexes;
        let settings = self.is_set.then(|| settings(prefers_indexes)).into_iter().flatten();
        is_other.then(|| "DISCARD PLANS".into()).into_iter().chain(settings).collect()
    }

    /// A reset of the session undoes its settings, and keeps its plans.
    pub(super) fn after_reset(self) -> Planner {
        Planner { is_set: false, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_repeated_once_a_session_has_had_any() {
        let mut planner = Planner::default();
        let counts = [false, true, true, false, false].map(|way| planner.choose(way).len());
        assert_eq!(counts, [0, 5, 4, 5, 4]);
        planner.choose(true);
        assert_eq!(planner.after_reset().choose(false), ["DISCARD PLANS"]);
    }
}
