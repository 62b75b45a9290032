//! What a loaded schema defines, and so what a statement may do through the names that it uses.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use reparent_apps::failure::Result;
use reparent_apps::time::{MILLISECOND, SECOND};

use crate::connect::connection::Connection;
use crate::rewrite::effects::{Effects, TextFootprint};
use crate::rewrite::locks::{Uses, pauses_in_view};
use crate::rewrite::routine::{Paused, is_expression, with_pauses, with_pauses_before_locks};
use crate::rewrite::simulation::with_keywords;
use crate::rewrite::tokens::{Token, place_of, spliced, statements, tokens};

/// A table, a view or a sequence, by its position in [`Schema::relations`].
pub(crate) type RelationId = usize;

/// Some columns, each as its table and its position there.
pub(crate) type Columns = BTreeSet<(RelationId, usize)>;

pub(crate) struct Relation {
    pub(crate) oid: String,
    pub(crate) name: String,
    /// Its name in SQL, with its schema.
    pub(crate) qualified: String,
    /// Its `relkind`.
    pub(crate) kind: char,
    /// The oids of its partitions and children, and of the sequences that its columns draw from.
    dependents: Vec<String>,
    /// What runs when it is read: a view's query, and policies.
    on_read: String,
    /// What runs when it is written: triggers, defaults, checks and rules.
    on_write: String,
    /// Whether it has row-level security, from which its owner is exempt.
    pub(crate) exempts_owner: bool,
    /// Whether it has a deferrable unique or exclusion constraint.
    has_deferred_key: bool,
    /// False for a materialized view that has not been filled, and so cannot be read.
    pub(crate) is_populated: bool,
    pub(crate) has_deferred_exclusion: bool,
    /// Whether it has a unique key that is checked at each row, other than a primary key of one column.
    pub(crate) has_natural_key: bool,
    pub(crate) has_policies: bool,
    /// Whether a cascade could find its rows by an index with further columns, and so not in their stored order.
    pub(crate) has_ordered_cascade: bool,
    /// The columns of a table, unless one has privileges of its own.
    columns: Option<Vec<String>>,
    /// What comes before the query in a statement that replaces it, if it is a view through which nothing can be written.
    replacement: Option<String>,
}

pub(crate) struct Function {
    /// Its name with its schema and its argument types.
    pub(crate) signature: String,
    pub(crate) name: String,
    pub(crate) language: String,
    pub(crate) is_volatile: bool,
    is_immutable: bool,
    /// Whether nothing but its body keeps the server from putting that in place of a call.
    is_inlinable: bool,
    /// Whether it is volatile, and some of its statements can get no pause.
    pub(crate) has_gap: bool,
    /// Whether it is compiled, and of a kind that is given the name of a table as text.
    takes_table_name: bool,
    /// Empty if it is compiled.
    pub(crate) body: String,
    definition: String,
}

/// All that a text may do, through the functions, views and policies that it reaches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) effects: Effects,
    pub(crate) relations: BTreeSet<RelationId>,
    /// The positions of the functions.
    pub(crate) functions: BTreeSet<usize>,
}

impl Footprint {
    pub(crate) fn add(&mut self, other: &Footprint) {
        self.effects |= other.effects;
        self.relations.extend(&other.relations);
        self.functions.extend(&other.functions);
    }
}

pub(crate) struct Schema {
    pub(crate) relations: Vec<Relation>,
    pub(crate) functions: Vec<Function>,
    /// What SQL can run without naming it: operators, casts, aggregates and domains.
    implicit: TextFootprint,
    /// Whether anything is checked at a commit.
    pub(crate) has_deferred: bool,
    /// How far apart two times must be for each column to tell them apart.
    pub(crate) time_resolution: i64,
    on_write: HashMap<RelationId, Footprint>,
}

impl Schema {
    pub(crate) fn read(connection: &mut Connection) -> Result<Schema> {
        let relation = |row: Vec<String>| {
            let [
                oid,
                name,
                qualified,
                kind,
                dependents,
                on_read,
                on_write,
                exempts,
                defers,
                populated,
                excludes,
                natural_key,
                policies,
                ordered_cascade,
                columns,
                replacement,
            ] = row.try_into().ok()?;
            let dependents = dependents.split_whitespace().map(String::from).collect();
            let (kind, exempts_owner) = (kind.chars().next()?, exempts == "t");
            Some(Relation {
                oid,
                name,
                qualified,
                kind,
                dependents,
                on_read,
                on_write,
                exempts_owner,
                has_deferred_key: defers == "t",
                is_populated: populated == "t",
                has_policies: policies == "t",
                has_ordered_cascade: ordered_cascade == "t",
                has_natural_key: natural_key == "t",
                has_deferred_exclusion: excludes == "t",
                columns: serde_json::from_str(&columns).ok(),
                replacement: Some(replacement).filter(|text| !text.is_empty()),
            })
        };
        let function = |row: Vec<String>| {
            let [
                name,
                language,
                volatility,
                takes_table_name,
                body,
                definition,
                signature,
                inlinable,
            ] = row.try_into().ok()?;
            let (is_volatile, is_immutable) = (volatility == "v", volatility == "i");
            let takes_table_name = takes_table_name == "t";
            Some(Function {
                name,
                language,
                is_volatile,
                is_immutable,
                is_inlinable: inlinable == "t",
                has_gap: false,
                takes_table_name,
                body: with_keywords(&body),
                definition,
                signature,
            })
        };
        connection.run(ATOMIC_BODIES)?;
        let relations = connection.texts(include_str!("../queries/relations.sql"))?;
        let functions = connection.texts(include_str!("../queries/functions.sql"))?;
        let implicit = connection.texts(include_str!("../queries/implicit.sql"))?.remove(0);
        let mut schema = Schema {
            relations: relations.into_iter().filter_map(relation).collect(),
            functions: functions.into_iter().filter_map(function).collect(),
            implicit: TextFootprint::of_text(&implicit[0]),
            has_deferred: implicit[1] == "t",
            time_resolution: if implicit[2] == "t" { SECOND } else { MILLISECOND },
            on_write: HashMap::new(),
        };
        let has_gap = |function: &Function| {
            function.is_volatile
                && !["internal", "c"].contains(&&*function.language)
                && schema.paused_body(function, &function.body).is_none_or(|paused| paused.has_gap)
        };
        for position in Vec::from_iter(schema.functions.iter().positions(has_gap)) {
            schema.functions[position].has_gap = true;
        }
        Ok(schema)
    }

    /// The body that a function runs with, if it can be split.
    pub(crate) fn paused_body(&self, function: &Function, body: &str) -> Option<Paused> {
        match self.shares_snapshot(function, body) {
            true => with_pauses_before_locks(body),
            false => with_pauses(&function.name, &function.language, body, &|all| self.uses(all)),
        }
    }

    /// Whether a body reads from the snapshot of its caller. One that is not volatile does. So does a single
    /// expression that the server inlines, and that shows if it reads through a function which is not volatile.
    fn shares_snapshot(&self, function: &Function, body: &str) -> bool {
        let reads_stably = || {
            let Footprint { effects, functions, .. } = self.footprint(TextFootprint::of_text(body));
            effects.contains(Effects::READS)
                && functions.iter().any(|position| !self.functions[*position].is_volatile)
        };
        !function.is_volatile || function.is_inlinable && is_expression(body) && reads_stably()
    }

    /// The statements that give a pause to the locks in the query of each view.
    pub(crate) fn paused_views(&self) -> impl Iterator<Item = String> {
        self.relations.iter().filter_map(|view| {
            let (head, all) = (view.replacement.as_ref()?, tokens(&view.on_read)?);
            let query = *statements(&all).first()?;
            let edits = pauses_in_view(query, self.uses(query));
            let text = &view.on_read[..place_of(query).end];
            (!edits.is_empty()).then(|| format!("{head} {};\n", spliced(text, edits)))
        })
    }

    pub(crate) fn relation(&self, oid: &str) -> Option<RelationId> {
        self.relations.iter().position(|relation| relation.oid == oid)
    }

    pub(crate) fn sequences(&self) -> impl Iterator<Item = RelationId> {
        (0..self.relations.len()).filter(|id| self.relations[*id].kind == 'S')
    }

    /// Whether a function or a view can take a lock that lasts as long as its session.
    pub(crate) fn has_session_locks(&self) -> bool {
        let views = self.relations.iter().map(|relation| TextFootprint::of_text(&relation.on_read));
        let mut all = self.functions.iter().map(mentions_of).chain(views);
        all.any(|mentions| mentions.effects.contains(Effects::LOCKS_SESSION))
    }

    /// What a statement may do, as far as that decides its pauses.
    pub(crate) fn uses(&self, tokens: &[Token<'_>]) -> Uses {
        let mentions = TextFootprint::of(tokens);
        let own = self
            .footprint(TextFootprint { functions: BTreeSet::new(), ..mentions.clone() })
            .effects;
        let Footprint { effects, relations, .. } = self.footprint(mentions);
        let data =
            effects.intersects(Effects::READS | Effects::WRITES_OR_LOCKS | Effects::NOTICES_OTHERS);
        let by_name = relations
            .iter()
            .map(|id| &self.relations[*id])
            .into_group_map_by(|relation| &relation.name);
        let table = |(name, all): (&String, Vec<&Relation>)| {
            Some((
                name.clone(),
                all.iter().map(|relation| &relation.columns).all_equal_value().ok()?.clone()?,
            ))
        };
        Uses {
            data,
            own,
            relations: relations.len(),
            tables: by_name.into_iter().filter_map(table).collect(),
        }
    }

    pub(crate) fn footprint(&self, mentions: TextFootprint) -> Footprint {
        let (mut footprint, mut open) = (Footprint::default(), vec![mentions]);
        let mut implicit = Some(self.implicit.clone());
        while let Some(TextFootprint { effects, functions, names, drawn }) = open.pop() {
            footprint.effects |= effects;
            for (id, relation) in self.relations.iter().enumerate() {
                let is_named = names.contains(&relation.name);
                if is_named && relation.kind == 'S' {
                    footprint.effects |= Effects::READS_SEQUENCE;
                }
                if (is_named || drawn.contains(&relation.name)) && footprint.relations.insert(id) {
                    footprint.effects |= Effects::READS;
                    open.push(TextFootprint::of_text(&relation.on_read));
                    footprint.effects |= match relation.kind {
                        'f' => Effects::UNKNOWN,
                        // No snapshot hides what others have drawn, so reading it is no plain read.
                        'S' => Effects::WRITES_OR_LOCKS,
                        _ => Effects::empty(),
                    };
                }
            }
            for (id, function) in self.functions.iter().enumerate() {
                if functions.contains(&function.name) && footprint.functions.insert(id) {
                    open.push(mentions_of(function));
                    footprint.effects |=
                        if function.has_gap { Effects::UNPAUSED_READS } else { Effects::empty() };
                }
            }
            open.extend(implicit.take_if(|_| footprint.effects.contains(Effects::READS)));
        }
        // A lock that is given back within the step that has got it is never seen.
        if footprint.effects.contains(Effects::TRIES_ADVISORY | Effects::UNLOCKS) {
            footprint.effects |= Effects::OBSERVES;
        }
        if footprint.effects.contains(Effects::ANY_SEQUENCE) {
            footprint.relations.extend(self.sequences());
        }
        footprint
    }

    /// A relation with its partitions and its sequences, at any depth.
    pub(crate) fn with_dependents(&self, id: RelationId) -> BTreeSet<RelationId> {
        let dependents = self.relations[id].dependents.iter().filter_map(|oid| self.relation(oid));
        dependents.flat_map(|dependent| self.with_dependents(dependent)).chain([id]).collect()
    }

    /// What a write to a table may do besides.
    pub(crate) fn footprint_of_write(&mut self, id: RelationId) -> &Footprint {
        if !self.on_write.contains_key(&id) {
            let all = self.with_dependents(id);
            let texts = all.iter().flat_map(|id| [&self.relations[*id].on_write, "; "]);
            let mut footprint = self.footprint(TextFootprint::of_text(&String::from_iter(texts)));
            footprint.effects |= Effects::WRITES_OR_LOCKS | Effects::READS;
            if all.iter().any(|id| self.relations[*id].has_deferred_key) {
                footprint.effects |= Effects::DEFERRED_KEY;
            }
            footprint.relations.extend(all);
            self.on_write.insert(id, footprint);
        }
        &self.on_write[&id]
    }
}

fn mentions_of(function: &Function) -> TextFootprint {
    let effects = match &*function.language {
        "sql" | "plpgsql" => return TextFootprint::of_text(&function.definition),
        "c" | "internal" if function.is_immutable => return TextFootprint::default(),
        _ if function.is_volatile => Effects::UNKNOWN,
        _ => Effects::READS,
    };
    let dynamic = if function.takes_table_name { Effects::DYNAMIC } else { Effects::empty() };
    TextFootprint { effects: effects | dynamic, ..TextFootprint::default() }
}

/// The SQL that turns each parsed body into text, so that it can be given pauses.
pub(crate) const ATOMIC_BODIES: &str = include_str!("../queries/atomic_bodies.sql");
