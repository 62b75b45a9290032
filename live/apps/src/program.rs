//! What is run for a schema or for one call of an operation.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use reparent_scenarios::{Error, HttpRequest};

use crate::digest::{Digest, digest};
use crate::failure::Failure;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub code: Code,
    /// Each argument, with the name that its form has for it.
    pub arguments: Vec<(String, String)>,
    /// What it is called in messages.
    pub label: String,
    pub folder: PathBuf,
    /// The scenario's file, and the line there on which the code begins.
    pub place: (String, usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// A script for the resource's own interpreter, and the file that it is in, unless that is the scenario.
    Script {
        text: String,
        file: Option<PathBuf>,
    },
    Command(Vec<String>),
    /// A command that stays, and runs one operation after another.
    Resident(Vec<String>),
    /// The command of a server, which is started for this one request, or with none only for what it does as it starts.
    Http(Vec<String>, Option<Box<HttpRequest>>),
}

impl Code {
    /// A command line, which runs with no shell.
    pub fn words(command: &str) -> Result<Vec<String>, String> {
        let words = shell_words::split(command)
            .map_err(|error| format!("the command cannot be split into words: {error}"))?;
        let first = words.first().ok_or("the command is empty")?;
        // A word in quotes is an argument, whatever it has in it.
        let is_bare = |word: &&String| command.split_whitespace().any(|written| written == *word);
        let operators = ["&&", "||", "|", ";", "&", "<", ">", ">>", "2>&1"];
        let operator = words.iter().filter(is_bare).find(|word| operators.contains(&word.as_str()));
        let is_builtin = ["cd", "source", "export", "."].contains(&first.as_str());
        match operator
            .or((is_builtin || first.contains('=') && !first.contains('/')).then_some(first))
        {
            Some(word) => Err(format!(
                "a command runs with no shell, so it cannot have `{word}`. Set `folder` for where it runs, \
             begin it with `env` to set a variable, or write it as sh -c '…'"
            )),
            None => Ok(words),
        }
    }
}

impl Program {
    pub fn is_script(&self) -> bool {
        matches!(self.code, Code::Script { .. })
    }

    /// If it is a request, the start of its server with no request.
    pub fn first_start(&self) -> Option<Program> {
        let Code::Http(words, _) = &self.code else { return None };
        Some(Program {
            code: Code::Http(words.clone(), None),
            arguments: Vec::new(),
            ..self.clone()
        })
    }

    pub fn is_first_start(&self) -> bool {
        matches!(self.code, Code::Http(_, None))
    }

    pub fn is_resident(&self) -> bool {
        matches!(self.code, Code::Resident(_))
    }

    /// What the calls of one operation have in common.
    pub fn kind(&self) -> Digest {
        digest((&self.code, &self.folder, self.label.split(' ').next()))
    }

    /// Whether a resident process for one of the two programs can run the other.
    pub fn has_same_process(&self, other: &Program) -> bool {
        (&self.code, &self.folder) == (&other.code, &other.folder)
    }

    /// The first word of its command, unless it is a script.
    pub fn executable(&self) -> Option<&str> {
        match &self.code {
            Code::Script { .. } => None,
            Code::Command(words) | Code::Resident(words) | Code::Http(words, _) => Some(&words[0]),
        }
    }

    /// A script is run by the `interpreter`, which is given its file if it has one. A server is to listen on `http_port`.
    pub(crate) fn command(
        &self,
        interpreter: impl FnOnce(Option<&Path>) -> Command,
        http_port: u16,
    ) -> std::io::Result<Command> {
        let mut command = match &self.code {
            Code::Script { text, file } => {
                let mut command = interpreter(file.as_deref());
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
            Code::Http(words, _) => {
                let with_port = |word: &String| match word.strip_suffix("PORT") {
                    Some(start) if start.is_empty() || start.ends_with([':', '=']) => {
                        format!("{start}{http_port}")
                    }
                    _ => word.clone(),
                };
                let words = Vec::from_iter(words.iter().map(with_port));
                let mut command = self.of_words(Vec::from_iter(&words))?;
                command.stdin(Stdio::null()).env("PORT", http_port.to_string());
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
    pub fn error(&self, why: impl Into<String>) -> Error {
        Error::new(why).at(self.place.1).within(&self.place.0)
    }

    /// A refusal of something that this program does, with its name and its place.
    pub fn place(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Input(error) => self.error(format!("{}: {error}", self.label)).into(),
            failure => failure,
        }
    }
}

/// A script's variable, and the JSON field, for an argument such as `NEW-PARENT`.
pub fn variable(argument: &str) -> String {
    argument.to_lowercase().replace('-', "_")
}
