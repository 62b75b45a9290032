//! Guessing from names what a violation needs. A guess is only ever tried, so it may be wrong.

use std::collections::BTreeSet;

use reparent_scenarios::Located;

pub(super) struct Names(BTreeSet<String>);

/// The words of an operation or a subject. `user/chat` has two.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', '/'])
}

impl Names {
    /// The first word of each subject.
    pub(super) fn of(subjects: &[String]) -> Names {
        Names(subjects.iter().filter_map(|subject| words(subject).next()).map(Into::into).collect())
    }

    pub(super) fn occur_in(&self, operation: &str) -> bool {
        words(operation).any(|word| self.0.contains(word))
    }

    pub(super) fn add(&mut self, operation: &str) {
        self.0.extend(words(operation).skip(1).map(Into::into));
    }

    /// The lines of `setup` that touch one of these names, or on a name that such a line has.
    pub(super) fn needed(mut self, setup: &[Located<String>]) -> Vec<Located<String>> {
        let mut needed = Vec::new();
        for line in setup.iter().rev() {
            if words(&line.value).nth(1).is_none_or(|subject| self.0.contains(subject)) {
                self.add(&line.value);
                needed.push(line.clone());
            }
        }
        needed.reverse();
        needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_needs_its_ancestors_and_not_its_siblings() {
        let setup = ["create org", "create a under org", "create b under org", "acquire a chat"];
        let setup = setup.map(|line| Located::nowhere(line.to_owned()));
        let needed = Names::of(&["a/chat".into()]).needed(&setup);
        assert_eq!(needed, [0, 1, 3].map(|line| setup[line].clone()));
    }
}
