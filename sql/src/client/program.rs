//! What is run for a schema or for one call of an operation.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use reparent_scenarios::{Error, Located, Source};

use crate::digest::{Digest, digest};
use crate::failure::Failure;
use crate::wire::message::{Message, field, sqlstate};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub(crate) code: Code,
    /// Each argument, with the name that its form has for it.
    pub(crate) arguments: Vec<(String, String)>,
    /// What it is called in messages.
    pub(crate) label: String,
    pub(crate) folder: PathBuf,
    /// The scenario's file, and the line there on which the code begins.
    pub(crate) place: (String, usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Code {
    /// A psql script, and the file that it is in, unless that is the scenario.
    Script {
        text: String,
        file: Option<PathBuf>,
    },
    Command(Vec<String>),
    /// A command that stays, and runs one operation after another.
    Resident(Vec<String>),
}

impl Code {
    pub(crate) fn of(source: &Located<Source>, folder: &Path) -> Result<Code, Error> {
        let code = match &source.value {
            Source::Text(text) => script(text),
            Source::File(file) => script_in(&folder.join(file))
                .map(|text| Code::Script { text, file: Some(file.into()) }),
            Source::Run(command) => words(command).map(Code::Command),
            Source::Resident(command) => words(command).map(Code::Resident),
        };
        code.map_err(|why| Error::new(why).at(source.line))
    }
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

fn words(command: &str) -> Result<Vec<String>, String> {
    let words = shell_words::split(command)
        .map_err(|error| format!("the command cannot be split into words: {error}"))?;
    let first = words.first().ok_or("the command is empty")?;
    // A word in quotes is an argument, whatever it has in it.
    let is_bare = |word: &&String| command.split_whitespace().any(|written| written == *word);
    let operators = ["&&", "||", "|", ";", "&", "<", ">", ">>", "2>&1"];
    let operator = words.iter().filter(is_bare).find(|word| operators.contains(&word.as_str()));
    let is_builtin = ["cd", "source", "export", "."].contains(&first.as_str());
    match operator.or((is_builtin || first.contains('=') && !first.contains('/')).then_some(first))
    {
        Some(word) => Err(format!(
            "a command runs with no shell, so it cannot have `{word}`. Set `folder` for where it runs, \
             begin it with `env` to set a variable, or write it as sh -c '…'"
        )),
        None => Ok(words),
    }
}

impl Program {
    pub(crate) fn is_script(&self) -> bool {
        matches!(self.code, Code::Script { .. })
    }

    pub(crate) fn is_resident(&self) -> bool {
        matches!(self.code, Code::Resident(_))
    }

    /// What the calls of one operation have in common.
    pub(crate) fn kind(&self) -> Digest {
        digest((&self.code, &self.folder, self.label.split(' ').next()))
    }

    /// Whether a resident process for one of the two programs can run the other.
    pub(crate) fn has_same_process(&self, other: &Program) -> bool {
        (&self.code, &self.folder) == (&other.code, &other.folder)
    }

    /// Whether what it sends depends on no reply, unless that is an error. psql looks at a reply
    /// only in a backslash command, or through a variable such as `:ROW_COUNT`.
    pub(crate) fn ignores_replies(&self) -> bool {
        let Code::Script { text, .. } = &self.code else { return false };
        let results = ["ROW_COUNT", "SQLSTATE", ":ERROR", "'ERROR", "LAST_ERROR"];
        !text.contains('\\') && !results.iter().any(|variable| text.contains(variable))
    }

    /// The first word of its command, unless it is a script.
    pub(crate) fn executable(&self) -> Option<&str> {
        match &self.code {
            Code::Script { .. } => None,
            Code::Command(words) | Code::Resident(words) => Some(&words[0]),
        }
    }

    pub(crate) fn command(&self, psql: &Path) -> std::io::Result<Command> {
        let mut command = match &self.code {
            Code::Script { text, file } => {
                let mut command = Command::new(psql);
                command.args(["--no-psqlrc", "--quiet", "--no-password", "--set=ON_ERROR_STOP=1"]);
                // Its complaints about the script are recognised by their words.
                command.env("LANGUAGE", "C");
                for (name, value) in &self.arguments {
                    command.arg(format!("--set={}={value}", variable(name)));
                }
                command
                    .arg("--file")
                    .arg(file.as_ref().map_or("-".into(), |it| Path::new(".").join(it)));
                let mut input = tempfile::tempfile()?;
                input.write_all(if file.is_none() { text.as_bytes() } else { b"" })?;
                input.rewind()?;
                command.stdin(input).stdout(Stdio::null());
                command
            }
            Code::Command(words) => {
                let argument = |word| self.arguments.iter().find(|(name, _)| name == word);
                let words =
                    words.iter().map(|word| argument(word).map_or(word, |(_, value)| value));
                let mut command = self.of_words(Vec::from_iter(words))?;
                command.stdin(Stdio::null()).stdout(Stdio::null());
                command
            }
            Code::Resident(words) => {
                let mut command = self.of_words(Vec::from_iter(words))?;
                command.stdin(Stdio::piped()).stdout(Stdio::piped());
                command
            }
        };
        command.current_dir(&self.folder);
        Ok(command)
    }

    fn of_words(&self, words: Vec<&String>) -> std::io::Result<Command> {
        let is_path = words[0].contains('/');
        let program = if is_path {
            std::path::absolute(self.folder.join(words[0]))?
        } else {
            words[0].into()
        };
        let mut command = Command::new(program);
        command.args(&words[1..]);
        Ok(command)
    }

    /// An error at the place of this program.
    pub(crate) fn error(&self, why: impl Into<String>) -> Error {
        Error::new(why).at(self.place.1).within(&self.place.0)
    }

    /// A refusal of something that this program does, with its name and its place.
    pub(crate) fn place(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Input(error) => self.error(format!("{}: {error}", self.label)).into(),
            failure => failure,
        }
    }

    /// The server's error at the line that has caused it, given the statement and what psql has printed.
    pub(crate) fn locate(
        &self,
        error: &Message,
        sql: &str,
        printed: &str,
        advice: Option<&str>,
    ) -> Error {
        let (mut why, code) = (error.complaint(), error.field(field::CODE));
        let is_at_start = error.field(field::POSITION) == "1" && code == sqlstate::SYNTAX_ERROR;
        match &self.code {
            Code::Script { .. } if code == sqlstate::PROTOCOL_VIOLATION => {
                why =
                    format!("a script has no parameter such as $1; there are {}", self.variables());
            }
            Code::Script { .. } if why.contains("at or near \":\"") => {
                why += &self.unset_variable_hint()
            }
            Code::Script { text, file: None }
                if is_at_start && !text.trim().contains([';', '\n']) =>
            {
                why += ". If this is a command, write { run = \"…\" }";
            }
            _ => why.extend(advice.map(|advice| format!(". {advice}"))),
        }
        let place = printed.lines().rev().find_map(|line| psql_message(line, ": ERROR"));
        let Some((file, last_line, _)) = place.filter(|_| self.is_script()) else {
            return self.error(format!("{}: {why}", self.label));
        };
        // psql gives the line on which the statement ends, and the server a position in it.
        let position = error.field(field::POSITION).parse().unwrap_or(1);
        let lines_after = sql.chars().skip(position).filter(|c| *c == '\n').count();
        self.error_in_script(file, last_line.saturating_sub(lines_after).max(1), &why)
    }

    /// A mistake in the script that psql itself has `printed`. It goes on after some, as if an `\if` were false.
    pub(crate) fn mistake(&self, printed: &str) -> Option<Error> {
        let Code::Script { text, .. } = &self.code else { return None };
        let mut messages = printed.lines().filter_map(|line| psql_message(line, ": error: "));
        messages.find_map(|(file, line, message)| {
            let unset =
                message.strip_prefix("unrecognized value \":").and_then(|it| it.split('"').next());
            let hint = match unset {
                // `\gset` unsets the variable of a NULL, and a script may rely on that being false.
                Some(name) if has_word_besides_variable(text, name) => return None,
                Some(_) => self.unset_variable_hint(),
                None if MISTAKES.iter().any(|mistake| message.contains(mistake)) => String::new(),
                None => return None,
            };
            Some(self.error_in_script(file, line, &format!("{message}{hint}")))
        })
    }

    fn unset_variable_hint(&self) -> String {
        format!(". A variable is not set; there are {}", self.variables())
    }

    fn variables(&self) -> String {
        let names = self.arguments.iter().map(|(name, _)| format!(":{} and ", variable(name)));
        format!("{}those that \\gset has read, unless they are NULL", String::from_iter(names))
    }

    fn error_in_script(&self, file: &str, line: usize, why: &str) -> Error {
        let error = Error::new(format!("{}: {why}", self.label));
        if file == "<stdin>" {
            return error.at(self.place.1 + line - 1).within(&self.place.0);
        }
        let file = PathBuf::from_iter(self.folder.join(file).components());
        error.at(line).within(&file.strip_prefix(".").unwrap_or(&file).to_string_lossy())
    }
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

/// The psql variable, and the JSON field, for an argument such as `NEW-PARENT`.
pub(crate) fn variable(argument: &str) -> String {
    argument.to_lowercase().replace('-', "_")
}
