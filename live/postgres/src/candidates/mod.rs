//! The changes that could be made to the code which a search has run.

mod rows;

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::failure::Result;
use reparent_apps::histories::HistoryId;
use reparent_scenarios::{Change, ChangeKind};

use crate::graph::statements::Class;
use crate::isolation::Isolation;
use crate::rewrite::change::edited;
use crate::rewrite::edit::{chains, lockable_queries, shape};
use crate::rewrite::routine::{Block, body_statements};
use crate::rewrite::tokens::tokens;
use crate::sandbox::Sandbox;
use crate::search::loaded::Loaded;
use crate::search::semantics::Semantics;

impl Loaded {
    /// Each change that takes a protection away from the code of the last search.
    pub fn weakenings(&self) -> Vec<Change> {
        self.candidates(&[ChangeKind::DropLockingClause, ChangeKind::DropLock], |operation| {
            let lower = match operation.level {
                Isolation::ReadCommitted => None,
                Isolation::RepeatableRead => Some(ChangeKind::ReadCommitted),
                Isolation::Serializable => Some(ChangeKind::RepeatableRead),
            };
            operation
                .has_block
                .then_some(ChangeKind::DropTransaction)
                .into_iter()
                .chain(lower)
                .collect()
        })
    }

    /// Each change that adds a protection. That includes the level which an operation has already, since the change adds a retry.
    pub fn strengthenings(&self) -> Vec<Change> {
        self.candidates(&[ChangeKind::ForUpdate], |operation| {
            let kinds = [
                (!operation.is_one_block).then_some(ChangeKind::AddTransaction),
                Some(ChangeKind::AddLock),
                (operation.level < Isolation::Serializable).then_some(ChangeKind::RepeatableRead),
                Some(ChangeKind::Serializable),
            ];
            kinds.into_iter().flatten().collect()
        })
    }

    /// The changes of these `kinds` that apply to some statement, and those `of_operation`.
    fn candidates(
        &self,
        kinds: &[ChangeKind],
        of_operation: impl Fn(&Operation) -> Vec<ChangeKind>,
    ) -> Vec<Change> {
        let of_statement = |sql: &str, operation: Option<&str>, function: Option<&str>| {
            let changes = |kind: &ChangeKind| {
                let parts = match kind {
                    ChangeKind::ForUpdate => lockable_queries(sql),
                    _ => std::iter::once(0..sql.len()).collect(),
                };
                let kind = *kind;
                parts
                    .into_iter()
                    .map(move |place| Change {
                        kind,
                        operation: operation.map(Into::into),
                        function: function.map(Into::into),
                        statement: Some(shape(&sql[place])),
                        columns: Vec::new(),
                    })
                    .collect_vec()
            };
            Vec::from_iter(
                kinds.iter().flat_map(changes).filter(|change| edited(change, sql, "").is_some()),
            )
        };
        let of_body = |language: &str,
                       body: &str,
                       operation: Option<&str>,
                       function: Option<&str>| {
            let places = body_statements(language, body).into_iter();
            Vec::from_iter(places.flat_map(|place| of_statement(&body[place], operation, function)))
        };
        let all = self.with(|semantics| {
            let (mut all, mut functions) = (Vec::new(), BTreeSet::<usize>::new());
            let activity = self.activity.lock();
            for (&call, sent) in &activity.sent {
                let mut operation = Operation {
                    level: activity.levels.get(&call).copied().unwrap_or_default(),
                    has_block: false,
                    is_one_block: true,
                };
                for (_, history) in activity.exits.iter().filter(|(other, _)| *other == call) {
                    operation.note(semantics, *history)?;
                }
                let (form, graph) = (Some(self.plan.form(call)), &mut semantics.sandbox.graph);
                for id in sent {
                    functions.extend(&graph.statements[*id].footprint.functions);
                    for table in graph.observed.written_by.get(id).into_iter().flatten() {
                        functions.extend(&graph.schema.footprint_of_write(*table).functions);
                    }
                    let sql = &graph.statements.statement(*id).sql;
                    match Block::of(sql) {
                        Some(block) => {
                            all.extend(of_body(&block.language, &block.body, form, None))
                        }
                        None if graph.statements[*id].is_work() => {
                            all.extend(of_statement(sql, form, None))
                        }
                        None => {}
                    }
                }
                let whole = |kind| Change::of_operation(kind, self.plan.form(call));
                all.extend(of_operation(&operation).into_iter().map(whole));
            }
            for function in functions
                .iter()
                .map(|position| &semantics.sandbox.graph.schema.functions[*position])
            {
                all.extend(of_body(&function.language, &function.body, None, Some(&function.name)));
            }
            Ok(all)
        });
        all.unwrap_or_default().into_iter().unique().collect()
    }
}

/// How an operation uses transactions.
struct Operation {
    level: Isolation,
    has_block: bool,
    /// Whether it does all its work between one BEGIN and its end.
    is_one_block: bool,
}

impl Operation {
    fn note(&mut self, semantics: &mut Semantics<'_>, history: HistoryId) -> Result<()> {
        let Sandbox { histories, graph, .. } = &mut *semantics.sandbox;
        let requests = Vec::from_iter(histories.requests(history));
        let (mut is_in_block, mut has_worked, mut is_over) = (false, false, false);
        for statement in requests.into_iter().rev().flat_map(|request| &request.statements) {
            let id = graph.statements.add(statement, &graph.schema)?;
            let analysis = &graph.statements[id];
            let all = tokens(&statement.sql).unwrap_or_default();
            let is_partial = all.iter().any(|token| token.word() == "to");
            match analysis.class {
                Class::Begin => (is_in_block, self.has_block) = (true, true),
                Class::Commit | Class::Rollback if !is_partial => {
                    (is_in_block, is_over) = (chains(&all), has_worked)
                }
                _ if analysis.executes && analysis.is_work() => {
                    has_worked = true;
                    self.is_one_block &= is_in_block && !is_over;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
