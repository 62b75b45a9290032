//! Scripts, which psql runs: reading one, and finding the line of an error in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use reparent_apps::program::{Code, Program, variable};
use reparent_scenarios::{Error, HttpRequest, Located, Source, Sql, position};

use crate::wire::message::{Message, field, sqlstate};

pub(crate) fn code_of(source: &Located<Source>, sql: &Sql, folder: &Path) -> Result<Code, Error> {
    let code = match &source.value {
        Source::Text(text) => script(text),
        Source::File(file) => {
            script_in(&folder.join(file)).map(|text| Code::Script { text, file: Some(file.into()) })
        }
        Source::Run(command) => Code::words(command).map(Code::Command),
        Source::Resident(command) => Code::words(command).map(Code::Resident),
        Source::Http(request) => {
            return Ok(Code::Http(server_of(request, source.line, sql)?, Some(request.clone())));
        }
    };
    code.map_err(|why| Error::new(why).at(source.line))
}

/// The command of the server that a `request` on this `line` goes to.
fn server_of(
    request: &HttpRequest,
    line: usize,
    Sql { servers, .. }: &Sql,
) -> Result<Vec<String>, Error> {
    let names = Vec::from_iter(servers.iter().map(|(name, _)| &*name.value));
    let refuse = |why: &str| Err(Error::new(why).at(line));
    let index = match (&request.server, servers.len()) {
        (_, 0) => {
            return refuse(
                "`http` needs a server, as in `servers.api = { run = \"uvicorn app:app --port PORT\" }`",
            );
        }
        (Some(name), _) => position("server", &Located { value: name.clone(), line }, &names)?,
        (None, 1) => 0,
        (None, _) => return refuse("there are several servers, so the request needs `server`"),
    };
    let command = &servers[index].1;
    Code::words(&command.value).map_err(|why| Error::new(why).at(command.line))
}

fn script(text: &str) -> Result<Code, String> {
    let name = text.trim();
    if name.to_lowercase().ends_with(".sql")
        && !name.contains(|c: char| c.is_whitespace() || c == '\\')
    {
        return Err(format!(
            "`{name}` is taken for SQL; to run that file, write {{ file = \"{name}\" }}"
        ));
    }
    Ok(Code::Script { text: text.into(), file: None })
}

/// The text of a file that psql is to run.
fn script_in(path: &Path) -> Result<String, String> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| match path.join("toc.dat").exists() {
        true => format!("{name} {IS_ARCHIVE}"),
        false => format!("cannot read {name}: {error}"),
    })?;
    match &bytes[..] {
        [b'P', b'G', b'D', b'M', b'P', ..] | [b't', b'o', b'c', b'.', b'd', b'a', b't', 0, ..] => {
            Err(format!("{name} {IS_ARCHIVE}"))
        }
        [0x1f, 0x8b, ..] => Err(format!("{name} is compressed; unpack it with gunzip")),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, ..] => {
            Err(format!("{name} is in UTF-16, which psql cannot read; save it as UTF-8"))
        }
        _ => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

const IS_ARCHIVE: &str =
    "is an archive of pg_dump; make SQL of it with `pg_restore --file structure.sql`";

/// psql looks at a reply only in a backslash command, or through a variable such as `:ROW_COUNT`.
pub(super) fn ignores_replies(script: &str) -> bool {
    let results = ["ROW_COUNT", "SQLSTATE", ":ERROR", "'ERROR", "LAST_ERROR"];
    !script.contains('\\') && !results.iter().any(|variable| script.contains(variable))
}

pub(super) fn command(psql: &Path, script: &Program, file: Option<&Path>) -> Command {
    let mut command = Command::new(psql);
    command.args(["--no-psqlrc", "--quiet", "--no-password", "--set=ON_ERROR_STOP=1"]);
    // Its complaints about the script are recognised by their words.
    command.env("LANGUAGE", "C");
    for (name, value) in &script.arguments {
        command.arg(format!("--set={}={value}", variable(name)));
    }
    command.arg("--file").arg(file.map_or("-".into(), |file| Path::new(".").join(file)));
    command
}

/// The server's error at the line that has caused it, given the statement and what psql has printed.
pub(crate) fn locate(
    program: &Program,
    error: &Message,
    sql: &str,
    printed: &str,
    advice: Option<&str>,
) -> Error {
    let (mut why, code) = (error.complaint(), error.field(field::CODE));
    let is_at_start = error.field(field::POSITION) == "1" && code == sqlstate::SYNTAX_ERROR;
    match &program.code {
        Code::Script { .. } if code == sqlstate::PROTOCOL_VIOLATION => {
            why = format!("a script has no parameter such as $1; there are {}", variables(program));
        }
        Code::Script { .. } if why.contains("at or near \":\"") => {
            why += &unset_variable_hint(program)
        }
        Code::Script { text, file: None } if is_at_start && !text.trim().contains([';', '\n']) => {
            why += ". If this is a command, write { run = \"…\" }";
        }
        _ => why.extend(advice.map(|advice| format!(". {advice}"))),
    }
    let place = printed.lines().rev().find_map(|line| psql_message(line, ": ERROR"));
    let Some((file, last_line, _)) = place.filter(|_| program.is_script()) else {
        return program.error(format!("{}: {why}", program.label));
    };
    // psql gives the line on which the statement ends, and the server a position in it.
    let position = error.field(field::POSITION).parse().unwrap_or(1);
    let lines_after = sql.chars().skip(position).filter(|c| *c == '\n').count();
    error_in_script(program, file, last_line.saturating_sub(lines_after).max(1), &why)
}

/// A mistake in the script that psql itself has `printed`. It goes on after some, as if an `\if` were false.
pub(crate) fn mistake(program: &Program, printed: &str) -> Option<Error> {
    let Code::Script { text, .. } = &program.code else { return None };
    let mut messages = printed.lines().filter_map(|line| psql_message(line, ": error: "));
    messages.find_map(|(file, line, message)| {
        let unset =
            message.strip_prefix("unrecognized value \":").and_then(|rest| rest.split('"').next());
        let hint = match unset {
            // `\gset` unsets the variable of a NULL, and a script may rely on that being false.
            Some(name) if has_word_besides_variable(text, name) => return None,
            Some(_) => unset_variable_hint(program),
            None if MISTAKES.iter().any(|mistake| message.contains(mistake)) => String::new(),
            None => return None,
        };
        Some(error_in_script(program, file, line, &format!("{message}{hint}")))
    })
}

fn unset_variable_hint(program: &Program) -> String {
    format!(". A variable is not set; there are {}", variables(program))
}

fn variables(program: &Program) -> String {
    let names = program.arguments.iter().map(|(name, _)| format!(":{} and ", variable(name)));
    format!("{}those that \\gset has read, unless they are NULL", String::from_iter(names))
}

fn error_in_script(program: &Program, file: &str, line: usize, why: &str) -> Error {
    let error = Error::new(format!("{}: {why}", program.label));
    if file == "<stdin>" {
        return error.at(program.place.1 + line - 1).within(&program.place.0);
    }
    let file = PathBuf::from_iter(program.folder.join(file).components());
    error.at(line).within(&file.strip_prefix(".").unwrap_or(&file).to_string_lossy())
}

/// Parts of psql's own errors that no order of the statements can cause.
const MISTAKES: [&str; 7] = [
    "invalid command",
    "unrecognized value",
    "no matching \\if",
    "without finding closing",
    "cannot occur after",
    "unterminated quoted string",
    "missing required argument",
];

/// The file, the line and the text of a message such as `psql:move.sql:3: error: …`.
fn psql_message<'a>(printed: &'a str, severity: &str) -> Option<(&'a str, usize, &'a str)> {
    let (place, message) = printed.strip_prefix("psql:")?.split_once(severity)?;
    let (file, line) = place.rsplit_once(':')?;
    Some((file, line.parse().ok()?, message))
}

/// Whether `script` has `name` as a word that is no `:name`, as it has a column of that name.
fn has_word_besides_variable(script: &str, name: &str) -> bool {
    let mut words = script.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    words.any(|word| word.eq_ignore_ascii_case(name))
}
