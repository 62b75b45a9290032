//! What a statement of a dump or a migration becomes here.
//!
//! Such a script expects a superuser, a database of its own name, its roles and its own version of
//! the server. These edits only help it to load. The server's own checks keep it from doing harm.

use itertools::Itertools;
use pg_escape::{quote_identifier, quote_literal};
use reparent_apps::failure::{Failure, Result};

use crate::rewrite::routine::{Block, body_statements};
use crate::rewrite::tokens::{
    Kind, Token, one_line, place_of, spliced, statements, tokens, word_at,
};

/// The first version that has the privilege MAINTAIN, and the parameter `transaction_timeout`.
const HAS_MAINTAIN: u32 = 17;
const ROLE: [&str; 3] = ["role", "user", "group"];
/// The objects whose owner decides what an actor may do.
const OWNED: [&str; 10] = [
    "table",
    "sequence",
    "view",
    "materialized",
    "function",
    "procedure",
    "aggregate",
    "schema",
    "type",
    "domain",
];

/// Where a script is being loaded.
pub(super) struct Target {
    pub(super) database: String,
    pub(super) owner: String,
    pub(super) version: u32,
    pub(super) is_superuser: bool,
    /// Whether objects get the owners that the script names. Otherwise our one owner has them all.
    pub(super) keeps_owners: bool,
}

/// What the loader must know of a statement.
pub(super) struct Reading {
    /// Whether it makes or changes something inside a database.
    pub(super) is_work: bool,
    pub(super) may_name_role: bool,
    pub(super) altered_database: Option<String>,
    pub(super) table_owner: Option<String>,
}

pub(super) fn read(sql: &str) -> Result<Reading> {
    let all = tokens(sql).unwrap_or_default();
    let all = statements(&all).first().copied().unwrap_or_default();
    let [verb, object] = [0, 1].map(|index| word_at(all, index));
    // A prepared transaction would outlive the check, and keep its database from being dropped.
    if [verb, object] == ["prepare", "transaction"] {
        return Err(Failure::input("it uses two-phase commit, which is not supported"));
    }
    let is_shared = ROLE.contains(&object)
        || object == "database"
        || is_skipped(all)
        || is_membership(all)
        || granted_database(all).is_some();
    let is_passive =
        ["", "set", "reset", "show", "select", "begin", "commit", "rollback"].contains(&verb);
    let naming = [
        "grant",
        "revoke",
        "do",
        "call",
        "policy",
        "authorization",
        "owner",
        "owned",
        "role",
        "user",
    ];
    Ok(Reading {
        is_work: !is_shared && !is_passive,
        may_name_role: verb != "copy" && all.iter().any(|token| naming.contains(&token.word())),
        altered_database: database_in(all).and_then(|index| all[index].name()).map(String::from),
        table_owner: new_owner(all).filter(|_| object == "table").map(String::from),
    })
}

/// The text to run for `sql`.
pub(super) fn adapted(sql: &str, target: &Target) -> String {
    if let Some(block) = Block::of(sql).filter(|block| block.language == "plpgsql") {
        let edit = |place: std::ops::Range<usize>| {
            let code = match edit(&block.body[place.clone()], target)? {
                Edit::Skip => "NULL;".into(),
                Edit::Sql(sql) => sql + ";",
                Edit::Plpgsql(code) => code,
            };
            Some((place, code))
        };
        let edits =
            Vec::from_iter(body_statements("plpgsql", &block.body).into_iter().filter_map(edit));
        return if edits.is_empty() {
            sql.into()
        } else {
            block.with_body(&spliced(&block.body, edits))
        };
    }
    match edit(sql, target) {
        None => sql.into(),
        Some(Edit::Skip) => String::new(),
        Some(Edit::Sql(sql)) => sql,
        Some(Edit::Plpgsql(code)) => format!("DO {}", quote_literal(&format!("BEGIN {code} END"))),
    }
}

/// The text for a psql script, which a superuser runs in a database of any name.
pub(super) fn exported(sql: &str, target: &Target) -> String {
    let database = r#":"DBNAME""#.into();
    match edit(sql, &Target { database, owner: String::new(), is_superuser: true, ..*target }) {
        Some(Edit::Skip) => String::new(),
        Some(Edit::Sql(edited)) => edited,
        // A dump's owners need not exist there, and a superuser is bound by no policy anyway.
        Some(Edit::Plpgsql(_)) if !target.keeps_owners => String::new(),
        Some(Edit::Plpgsql(_)) | None => sql.into(),
    }
}

enum Edit {
    Skip,
    Sql(String),
    /// Statements that call the functions of `loading.sql`.
    Plpgsql(String),
}

fn edit(sql: &str, target: &Target) -> Option<Edit> {
    let all = tokens(sql)?;
    let all = *statements(&all).first()?;
    let text = |edits: Vec<_>| {
        let place = place_of(all);
        Edit::Sql(spliced(&sql[..place.end], edits)[place.start..].into())
    };
    if is_skipped(all) {
        return Some(Edit::Skip);
    } else if let Some(code) = of_owners(sql, all, target) {
        return Some(if code.is_empty() { Edit::Skip } else { Edit::Plpgsql(code) });
    } else if let Some(code) = privileged(sql, all).filter(|_| !target.is_superuser) {
        return Some(Edit::Plpgsql(code));
    } else if let Some(name) = database_in(all).or(granted_database(all)) {
        return Some(text(vec![(all[name].place.clone(), target.database.clone())]));
    }
    match [0, 1, 2].map(|index| word_at(all, index)) {
        ["create", "schema", _] if all.len() == 3 && all[2].name() == Some("public") => {
            Some(Edit::Skip)
        }
        ["alter", "database", _] => Some(Edit::Skip),
        ["create", "role", "postgres"] if target.is_superuser => Some(Edit::Skip),
        ["set", "transaction_timeout", _] if target.version < HAS_MAINTAIN => Some(Edit::Skip),
        ["grant" | "revoke", ..] | ["alter", "default", _]
            if all.iter().any(|token| token.word() == "maintain") =>
        {
            Some(without_maintain(&sql[place_of(all)], target).map_or(Edit::Skip, Edit::Sql))
        }
        _ => None,
    }
}

/// The code for a statement that decides who owns objects, or whose privileges they get.
fn of_owners(sql: &str, all: &[Token<'_>], target: &Target) -> Option<String> {
    let is_ours = |role: &str| format!("reparent_loading.prepare_owner({})", quote_literal(role));
    let statement = &sql[place_of(all)];
    if let Some(owner) = new_owner(all) {
        let (object, mut code) = (word_at(all, 1), Vec::new());
        if ["function", "procedure", "view"].contains(&object) {
            let (unbound, head) =
                (format!("{}_unbound", target.owner), &sql[place_of(&all[..all.len() - 1])]);
            let is_unbound = format!("reparent_loading.is_unbound({})", quote_literal(owner));
            code.push(format!(
                "IF {is_unbound} THEN PERFORM {}; {head} {unbound};",
                is_ours(&unbound)
            ));
        }
        if object == "database" {
            return Some(format!("PERFORM {};", is_ours(owner)));
        } else if target.keeps_owners && OWNED.contains(&object) {
            code.push(format!("IF {} THEN {statement};", is_ours(owner)));
        }
        return Some(if code.is_empty() { String::new() } else { code.join(" ELS") + " END IF;" });
    }
    match [0, 1, 2, 3].map(|index| word_at(all, index)) {
        ["set" | "reset", "session", "authorization", _] if !target.keeps_owners => {
            Some(String::new())
        }
        ["reset", "session", "authorization", _]
        | ["set", "session", "authorization", "default"] => Some("RESET ROLE;".into()),
        ["set", "session", "authorization", _] => {
            let (Kind::Word(role) | Kind::Quoted(role) | Kind::Literal(role)) = &all.get(3)?.kind
            else {
                return None;
            };
            Some(format!(
                "RESET ROLE; IF {} THEN SET ROLE {}; END IF;",
                is_ours(role),
                quote_identifier(role)
            ))
        }
        ["alter", "default", "privileges", "for"] => {
            let end = (6..all.len())
                .find(|index| ["in", "grant", "revoke"].contains(&all[*index].word()))?;
            let rest = &sql[place_of(&all[end..])];
            let Some(rest) = without_maintain(rest, target) else { return Some(String::new()) };
            let of_role = |role| {
                format!(
                    "IF {} THEN ALTER DEFAULT PRIVILEGES FOR ROLE {} {rest}; END IF;",
                    is_ours(role),
                    quote_identifier(role)
                )
            };
            // Unless a migration takes that role on, our owner makes the objects that it would.
            let of_owner = target.keeps_owners.then(|| format!("ALTER DEFAULT PRIVILEGES {rest};"));
            Some(all[5..end].iter().filter_map(Token::name).map(of_role).chain(of_owner).collect())
        }
        _ => None,
    }
}

/// `sql` without MAINTAIN among its privileges, if the server lacks that. `None` if it has no other.
fn without_maintain(sql: &str, target: &Target) -> Option<String> {
    let all = tokens(sql).unwrap_or_default();
    let privileges = &all[..all.iter().position(|token| token.word() == "on").unwrap_or(0)];
    let Some(index) = privileges
        .iter()
        .rposition(|token| token.word() == "maintain")
        .filter(|_| target.version < HAS_MAINTAIN)
    else {
        return Some(sql.into());
    };
    let removed = match (word_at(&all, index - 1), word_at(&all, index + 1)) {
        (",", _) => index - 1..=index,
        (_, ",") => index..=index + 1,
        _ => return None,
    };
    Some(spliced(sql, [(place_of(&all[removed]), String::new())]))
}

/// The position of the words ON DATABASE.
fn on_database(all: &[Token<'_>]) -> Option<usize> {
    all.windows(2).position(|pair| [pair[0].word(), pair[1].word()] == ["on", "database"])
}

/// The position of the database's name in a grant to roles. A grant to all would let the server's other users in.
fn granted_database(all: &[Token<'_>]) -> Option<usize> {
    let on = on_database(all)?;
    let is_to_roles =
        word_at(all, on + 3) == "to" && all.iter().all(|token| token.word() != "public");
    (word_at(all, 0) == "grant" && is_to_roles).then_some(on + 2)
}

/// Whether it is about other databases, or about replication to them.
fn is_skipped(all: &[Token<'_>]) -> bool {
    matches!(
        [0, 1, 2].map(|index| word_at(all, index)),
        ["create" | "drop", "database" | "publication" | "subscription", _]
            | ["alter", "publication" | "subscription", _]
            | [
                "comment",
                "on",
                "database" | "publication" | "subscription" | "extension" | "event" | "role"
            ]
    ) || ["grant", "revoke"].contains(&word_at(all, 0))
        && on_database(all).is_some()
        && granted_database(all).is_none()
}

fn is_membership(all: &[Token<'_>]) -> bool {
    ["grant", "revoke"].contains(&word_at(all, 0)) && all.iter().all(|token| token.word() != "on")
}

/// The role in `ALTER … OWNER TO role`, if the statement does nothing else.
fn new_owner<'a>(all: &'a [Token<'_>]) -> Option<&'a str> {
    let [before @ .., owner, to, role] = all else { return None };
    let does_more =
        before.last()?.word() == "," || before.iter().any(|token| token.word() == "rename");
    let is_own = ["current_user", "current_role", "session_user"].contains(&role.word());
    let is_change = [word_at(all, 0), owner.word(), to.word()] == ["alter", "owner", "to"];
    role.name().filter(|_| is_change && !does_more && !is_own)
}

/// The position of the database's name in a statement that sets a parameter for it.
fn database_in(all: &[Token<'_>]) -> Option<usize> {
    let name = match [0, 1, 3, 4].map(|index| word_at(all, index)) {
        ["alter", "database", ..] => 2,
        ["alter", "role" | "user", "in", "database"] => 5,
        _ => return None,
    };
    ["set", "reset"].contains(&word_at(all, name + 1)).then_some(name)
}

/// The calls that do what a statement does, if it needs a superuser and is safe on a given server.
fn privileged(sql: &str, all: &[Token<'_>]) -> Option<String> {
    match [0, 1, 2].map(|index| word_at(all, index)) {
        ["create" | "alter" | "drop", "extension" | "event", _] => Some(format!(
            "PERFORM reparent_loading.run({}, pg_catalog.current_setting('search_path'));",
            quote_literal(&one_line(&sql[place_of(all)]))
        )),
        [_, "user", "mapping"] => None,
        ["alter", "database" | "role" | "user", _]
            if all.iter().any(|token| token.word() == "set") =>
        {
            parameter(all)
        }
        [verb @ ("create" | "alter"), object, _] if ROLE.contains(&object) => role(verb, all),
        ["drop", object, _] if ROLE.contains(&object) => {
            let names = all[2..].iter().filter(|token| !["if", "exists"].contains(&token.word()));
            Some(
                names
                    .filter_map(Token::name)
                    .map(|name| {
                        format!("PERFORM reparent_loading.drop_role({});", quote_literal(name))
                    })
                    .collect(),
            )
        }
        _ => None,
    }
}

fn parameter(all: &[Token<'_>]) -> Option<String> {
    let set = all.iter().position(|token| token.word() == "set")?;
    let equals = (set..all.len()).find(|index| ["to", "="].contains(&all[*index].word()))?;
    let name = all[set + 1..equals].iter().filter_map(Token::name).join(".");
    let value = all[equals + 1..].iter().map(|token| match &token.kind {
        Kind::Literal(text) => format!("'{}'", text.replace('\'', "''")),
        _ => token.text.into(),
    });
    let role = match [word_at(all, 1), word_at(all, 2)] {
        ["database", _] | [_, "all"] => "NULL".into(),
        [_, "current_user" | "current_role" | "session_user"] => "current_user".into(),
        _ => quote_literal(all[2].name()?),
    };
    let (name, value) = (quote_literal(&name), quote_literal(&String::from_iter(value)));
    let is_general = database_in(all).is_none();
    Some(format!("PERFORM reparent_loading.set_parameter({role}, {is_general}, {name}, {value});"))
}

/// A role here cannot log in or act on the server, so its password and such attributes are left out.
fn role(verb: &str, all: &[Token<'_>]) -> Option<String> {
    let (name, options) = (all.get(2)?.name()?, &all[3..]);
    let is_other_form = ["rename", "reset", "add", "drop", "in"].contains(&word_at(options, 0));
    (verb == "create" || !is_other_form).then_some(())?;
    let kept = ["inherit", "noinherit", "bypassrls", "nobypassrls", "superuser"];
    let attributes = options.iter().map(Token::word).filter(|word| kept.contains(word));
    let mut code =
        define_role(verb, name, &String::from_iter(attributes.flat_map(|word| [" ", word])));
    let lists = options
        .iter()
        .positions(|token| ["role", "group", "user", "admin"].contains(&token.word()));
    for list in lists {
        let ends = (list + 1..options.len())
            .step_by(2)
            .take_while_inclusive(|at| word_at(options, at + 1) == ",");
        for other in ends.filter_map(|at| options[at].name()) {
            let is_group = word_at(options, list.wrapping_sub(1)) == "in";
            let [group, member] =
                if is_group { [other, name] } else { [name, other] }.map(quote_identifier);
            code += &format!("GRANT {group} TO {member};");
        }
    }
    Some(code)
}

fn define_role(verb: &str, name: &str, attributes: &str) -> String {
    format!(
        "PERFORM reparent_loading.define_role('{verb}', {}, '{attributes}');",
        quote_literal(name)
    )
}
