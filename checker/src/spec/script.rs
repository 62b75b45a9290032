//! The lines of a script: operations, and the words that every protocol shares.

use std::fmt;
use std::time::Duration;

use reparent_scenarios::{
    self as file, Catalog, Error, Located, Setting, abridged, nearest, position, same_name,
};
use smol_str::SmolStr;

/// A script and how many processes run it.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub name: String,
    /// The number of processes.
    pub copies: usize,
    /// What each does.
    pub script: Vec<Line>,
    /// Whether it runs by itself. Its script is then one operation that repeats.
    pub is_daemon: bool,
    /// Whether it has any number of copies. `copies` is then 0.
    pub is_unbounded: bool,
    /// The independent part of the system that a daemon belongs to. This is a promise: no process
    /// outside the part depends on the part's daemons, and no violation involves two parts.
    pub component: Option<usize>,
}

impl Actor {
    /// The indexes of the calls in its script.
    pub fn calls(&self) -> impl Iterator<Item = usize> {
        self.script.iter().filter_map(|line| line.call())
    }

    /// The names of its processes in traces: `app`, or `app#2` for a copy.
    pub(crate) fn process_names(&self) -> impl Iterator<Item = String> {
        let Actor { name, copies, .. } = self;
        (1..=*copies)
            .map(move |copy| if *copies == 1 { name.clone() } else { format!("{name}#{copy}") })
    }
}

/// An operation in its place in a scenario.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The position of its form among the operations.
    pub form: usize,
    /// The words that stand for the form's placeholders.
    pub arguments: Vec<String>,
    /// The results that the scenario allows it, if it says.
    pub asserts: Option<Asserted>,
    /// Whether it is part of the setup.
    pub in_setup: bool,
    /// Its line in the file.
    pub line: usize,
    /// Its words there, without the assertion.
    pub text: String,
}

/// The results after `=>`, such as `ok or P0001`. It displays as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asserted(Vec<SmolStr>);

impl Asserted {
    /// Whether this result is one of them.
    pub fn allows(&self, result: &str) -> bool {
        self.0.iter().any(|allowed| allowed == result)
    }

    /// The result, if there is only one.
    pub fn only(&self) -> Option<&str> {
        if let [only] = &self.0[..] { Some(only) } else { None }
    }
}

impl fmt::Display for Asserted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" or "))
    }
}

/// The forms of the operations that a script may have, and the results that it may assert.
pub struct Vocabulary<'a> {
    /// Each is words with single spaces between them, of which those in capitals are placeholders.
    pub forms: Vec<&'a str>,
    /// The results that have names.
    pub results: Vec<&'a str>,
    /// Whether an SQLSTATE, an exit code, an HTTP status or the name of an exception is a result too.
    pub takes_codes: bool,
}

impl Vocabulary<'_> {
    pub(crate) fn of(catalog: &Catalog) -> Self {
        let [forms, results] = [catalog.operations, catalog.results]
            .map(|terms| terms.iter().map(|it| it.name).collect());
        Vocabulary { forms, results, takes_codes: false }
    }

    fn asserted(&self, text: &str) -> Result<Asserted, Error> {
        let words = Vec::from_iter(text.split_whitespace());
        let results = words.split(|word| word.eq_ignore_ascii_case("or"));
        results.map(|words| self.result(&words.join(" "))).collect::<Result<_, _>>().map(Asserted)
    }

    fn result(&self, name: &str) -> Result<SmolStr, Error> {
        let is_sqlstate = name.len() == 5
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && name.contains(|c: char| c.is_ascii_digit());
        let is_exit = name.strip_prefix("exit ").is_some_and(|code| code.parse::<u8>().is_ok());
        let is_status = name.parse::<u16>().is_ok_and(|status| (400..600).contains(&status));
        let class = name.rsplit(['.', ':']).next().unwrap_or(name);
        let is_exception = class.starts_with(char::is_uppercase) && !name.contains(' ');
        match position("result", &name.into(), &self.results) {
            Ok(index) => Ok(self.results[index].into()),
            Err(_) if self.takes_codes && is_sqlstate => Ok(name.to_uppercase().into()),
            Err(_) if self.takes_codes && (is_exit || is_status || is_exception) => Ok(name.into()),
            Err(error) => Err(error),
        }
    }
}

/// One line of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// Runs the call of this index.
    Run(usize),
    /// Waits until every copy of the actor of this index has ended.
    After(usize),
    /// Drops the process's memory.
    Restart,
    /// Lets time pass.
    Wait(Duration),
}

impl Line {
    /// The index of its call, if it runs one.
    pub fn call(self) -> Option<usize> {
        if let Line::Run(call) = self { Some(call) } else { None }
    }
}

const SHARED_FORMS: [&str; 3] = ["after ACTOR", "restart", "wait DURATION"];

/// Reads a script, adding its operations to `calls`. Setup has no `actors` to wait for.
pub(crate) fn read(
    vocabulary: &Vocabulary<'_>,
    lines: &[Located<String>],
    actors: Option<&[file::Actor]>,
    calls: &mut Vec<Call>,
) -> Result<Vec<Line>, Error> {
    let read =
        |text: &Located<String>| line(vocabulary, text, actors, calls).map_err(|e| e.at(text.line));
    lines.iter().map(read).collect()
}

fn line(
    vocabulary: &Vocabulary<'_>,
    text: &Located<String>,
    actors: Option<&[file::Actor]>,
    calls: &mut Vec<Call>,
) -> Result<Line, Error> {
    let (operation, result) = match text.value.split_once("=>") {
        Some((operation, result)) => (operation, Some(result.trim())),
        None => (text.value.as_str(), None),
    };
    if operation.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return Err(Error::new("an operation cannot contain control characters"));
    }
    let words: Vec<&str> = operation.split_whitespace().collect();
    if let Some(line) = shared(&words, actors)? {
        return match result {
            Some(_) => Err(Error::new(format!("`{}` has no result to assert", words[0]))),
            None => Ok(line),
        };
    }
    let mut forms = vocabulary.forms.iter().enumerate();
    let found = forms.find_map(|(index, form)| Some((index, arguments(form, &words)?)));
    let (form, arguments) = found.ok_or_else(|| unknown_operation(&words, &vocabulary.forms))?;
    calls.push(Call {
        form,
        asserts: result.map(|text| vocabulary.asserted(text)).transpose()?,
        in_setup: actors.is_none(),
        line: text.line,
        text: words.join(" "),
        arguments: arguments.iter().map(ToString::to_string).collect(),
    });
    Ok(Line::Run(calls.len() - 1))
}

fn shared(words: &[&str], actors: Option<&[file::Actor]>) -> Result<Option<Line>, Error> {
    let Some((verb, rest)) = words.split_first() else { return Ok(None) };
    let rest = rest.join(" ");
    Ok(match (verb.to_lowercase().as_str(), rest.is_empty()) {
        ("restart", true) => Some(Line::Restart),
        ("wait", false) => Some(Line::Wait(Setting::parse_duration(&rest).ok_or_else(|| {
            Error::new(format!("`{rest}` is not a duration such as 500ms or 2s, up to a year"))
        })?)),
        ("after", false) => {
            let actors =
                actors.ok_or_else(|| Error::new("setup runs alone, so it cannot use `after`"))?;
            let names = actors.iter().map(|actor| actor.name.value.as_str());
            let index = names.clone().position(|name| same_name(name, &rest));
            Some(Line::After(index.ok_or_else(|| Error::unknown("actor", &rest, names))?))
        }
        _ => None,
    })
}

/// Whether a word of a form stands for an argument.
pub fn is_placeholder(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_uppercase())
}

/// The arguments in `words`, if they have this `form`.
pub fn arguments<'a>(form: &str, words: &[&'a str]) -> Option<Vec<&'a str>> {
    let mut arguments = Vec::new();
    let mut words = words.iter();
    for expected in form.split(' ') {
        let word = words.next()?;
        if is_placeholder(expected) {
            arguments.push(*word);
        } else if !same_name(expected, word) {
            return None;
        }
        if expected.ends_with('…') {
            arguments.extend(words.by_ref());
        }
    }
    words.next().is_none().then_some(arguments)
}

fn unknown_operation(words: &[&str], operations: &[&str]) -> Error {
    let forms = || operations.iter().copied().chain(SHARED_FORMS);
    fn verb_of(form: &str) -> &str {
        form.split(' ').next().unwrap_or(form)
    }
    let verb = nearest(words.first().unwrap_or(&""), forms().map(verb_of));
    let near: Vec<_> = forms().filter(|form| Some(verb_of(form)) == verb).collect();
    let (text, near) = (words.join(" "), near.join("` or `"));
    let text = abridged(&text);
    Error::new(format!("unknown operation `{text}`; the nearest is `{near}`"))
}

/// Refuses actors that wait for each other, since they would silently do nothing.
pub(crate) fn refuse_circular_waits(
    written: &[file::Actor],
    actors: &[Actor],
) -> Result<(), Error> {
    let mut can_end = vec![false; actors.len()];
    let blocked_at = |actor: &Actor, can_end: &[bool]| {
        actor.script.iter().position(|line| matches!(line, Line::After(other) if !can_end[*other]))
    };
    while let Some(next) = (0..actors.len())
        .find(|&index| !can_end[index] && blocked_at(&actors[index], &can_end).is_none())
    {
        can_end[next] = true;
    }
    for (actor, written) in actors.iter().zip(written) {
        if let Some(index) = blocked_at(actor, &can_end) {
            let Located { value, line } = &written.script[index];
            let message = format!("`{value}` would wait for ever: the `after` lines form a circle");
            return Err(Error::new(message).at(*line));
        }
    }
    Ok(())
}
