//! Every version that the endpoint has held, from which lag and the stream are injected.

use std::collections::BTreeMap;

use reparent_model::dynamo::{Change, Item, Key, Name, Request, Response, Schema};

#[derive(Default)]
pub(super) struct History(BTreeMap<Key, Versions>);

struct Versions {
    all: Vec<Option<Item>>,
    /// The first that a lagging read may still see.
    oldest: usize,
}

impl History {
    /// Notes what the endpoint has just returned for `key`.
    pub(super) fn note(&mut self, key: &Key, item: Option<Item>) {
        let versions = self.0.entry(key.clone()).or_insert(Versions { all: vec![None], oldest: 0 });
        if versions.all.last() != Some(&item) {
            versions.all.push(item);
        }
    }

    pub(super) fn catch_up(&mut self) {
        self.0.values_mut().for_each(|versions| versions.oldest = versions.all.len() - 1);
    }

    pub(super) fn stream(&self, schema: &Schema, key: &Key) -> Response {
        let pairs = self.0.get(key).into_iter().flat_map(|versions| versions.all.windows(2));
        let record = |pair: &[Option<Item>]| match pair {
            [Some(before), Some(after)] if schema.streams(before, after) => {
                Some(Change::new(key.clone(), pair[0].clone(), pair[1].clone()))
            }
            _ => None,
        };
        Response::Records(pairs.filter_map(record).collect())
    }

    /// Whether each item has had a version that gives its part of `response` to a read. If the
    /// read `may_lag`, that is any since it caught up; if not, its last.
    pub(super) fn bears_out(
        &self,
        schema: &Schema,
        request: &Request,
        response: &Response,
        may_lag: bool,
    ) -> bool {
        let has_had = |key: &Key, fits: &dyn Fn(Option<&Item>) -> bool| match self.0.get(key) {
            Some(Versions { all, oldest }) => all[if may_lag { *oldest } else { all.len() - 1 }..]
                .iter()
                .any(|version| fits(version.as_ref())),
            None => fits(None),
        };
        match (request, response) {
            (Request::Get { key, projection, .. }, Response::Item(item)) => {
                has_had(key, &|version| {
                    version.map(|version| version.project(projection.as_deref())) == *item
                })
            }
            (Request::Query { partition, after, .. }, Response::Page { items, next }) => {
                let is_in_page = |key: &&Key| {
                    key.partition == *partition
                        && after.as_ref().is_none_or(|after| key.sort > *after)
                        && next.as_ref().is_none_or(|next| key.sort <= *next)
                };
                let shown = BTreeMap::from_iter(items.iter().map(|(key, item)| (key, item)));
                let mut keys = self.0.keys().filter(is_in_page).chain(shown.keys().copied());
                keys.all(|key| has_had(key, &|version| version == shown.get(key).copied()))
            }
            (
                Request::QueryIndex { index, partition, prefix, after },
                Response::Keys { keys, next },
            ) => {
                let Some([_, by, order]) = schema.indexes().find(|[name, ..]| *name == index)
                else {
                    return false;
                };
                let is_listed = |key: &Key, item: Option<&Item>| {
                    let is_in_page = |sort: &Name| {
                        let entry = (sort.clone(), key.clone());
                        sort.starts_with(prefix.as_str())
                            && after.as_deref().is_none_or(|after| entry > *after)
                            && next.as_deref().is_none_or(|next| entry <= *next)
                    };
                    item.is_some_and(|version| {
                        version.text(by) == Some(partition)
                            && version.text(order).is_some_and(is_in_page)
                    })
                };
                let mut all = self.0.keys().chain(keys);
                all.all(|key| {
                    has_had(key, &|version| is_listed(key, version) == keys.contains(key))
                })
            }
            _ => false,
        }
    }
}
