//! Condition, update and projection expressions, read into the model's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::LazyLock;

use itertools::Itertools;
use reparent_model::dynamo::{Attribute, Comparison, Condition, Edit, Name, Operand};

use super::values::{self, Attributes};
use super::{Result, invalid, unsupported};

/// DynamoDB's limit. It also bounds the depth of the parser's recursion.
const MAX_BYTES: usize = 4096;
const MAX_NESTING: usize = 100;

static RESERVED: LazyLock<BTreeSet<&str>> =
    LazyLock::new(|| include_str!("reserved-words.txt").split_whitespace().collect());

/// Reads the expressions of one request, which share their placeholders.
pub(super) struct Reader<'a> {
    names: Option<&'a BTreeMap<String, String>>,
    values: Option<&'a Attributes>,
    used: BTreeSet<String>,
    tokens: VecDeque<String>,
    depth: usize,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '#' | ':')
}

fn tokens(text: &str) -> VecDeque<String> {
    let (mut tokens, mut rest) = (VecDeque::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match rest.get(..2) {
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            Some("<=" | ">=" | "<>") => 2,
            _ => first.len_utf8(),
        };
        tokens.push_back(rest[..length].into());
        rest = rest[length..].trim_start();
    }
    tokens
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        names: Option<&'a BTreeMap<String, String>>,
        values: Option<&'a Attributes>,
    ) -> Self {
        Reader { names, values, used: BTreeSet::new(), tokens: VecDeque::new(), depth: 0 }
    }

    pub(super) fn condition(&mut self, text: &str) -> Result<Condition> {
        self.whole(text, Self::either)
    }

    pub(super) fn projection(&mut self, text: &str) -> Result<Vec<Name>> {
        let names = self.whole(text, |parser| parser.list(",", Self::path))?;
        refuse_overlap(names.iter())?;
        Ok(names.into_iter().sorted().collect())
    }

    pub(super) fn update(&mut self, text: &str) -> Result<Vec<Edit>> {
        let mut edits = self.whole(text, Self::clauses)?;
        refuse_overlap(edits.iter().map(Edit::attribute))?;
        edits.sort_by_key(|edit| edit.attribute().clone());
        Ok(edits)
    }

    /// Refuses placeholders that no expression has used.
    pub(super) fn finish(self) -> Result<()> {
        if self.names.is_some_and(BTreeMap::is_empty)
            || self.values.is_some_and(Attributes::is_empty)
        {
            return invalid("a map of placeholders must not be empty");
        }
        let names = self.names.into_iter().flat_map(BTreeMap::keys);
        let mut given = names.chain(self.values.into_iter().flat_map(Attributes::keys));
        let unused = given.find(|name| !self.used.contains(*name));
        unused.map_or(Ok(()), |name| invalid(format!("`{name}` is unused in expressions")))
    }

    fn whole<T>(&mut self, text: &str, read: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        if text.len() > MAX_BYTES {
            return invalid("an expression is longer than 4 KB");
        }
        self.tokens = tokens(text);
        let read = read(self)?;
        if self.tokens.is_empty() { Ok(read) } else { self.syntax_error() }
    }

    fn syntax_error<T>(&self) -> Result<T> {
        invalid(format!(
            "syntax error at `{}`",
            self.tokens.front().map_or("the end", |token| token)
        ))
    }

    fn takes(&mut self, token: &str) -> bool {
        let is_next = self.tokens.front().is_some_and(|next| next.eq_ignore_ascii_case(token));
        is_next && self.tokens.pop_front().is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.takes(token) { Ok(()) } else { self.syntax_error() }
    }

    fn list<T>(&mut self, between: &str, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = vec![read(self)?];
        while self.takes(between) {
            all.push(read(self)?);
        }
        Ok(all)
    }

    /// The name of the function that is called next, if one is.
    fn function(&mut self) -> Option<String> {
        let is_word = self.tokens.front()?.starts_with(char::is_alphabetic);
        (is_word && self.tokens.get(1)? == "(").then(|| self.tokens.drain(..2).next())?
    }

    fn path(&mut self) -> Result<Name> {
        let is_path =
            |word: &&String| word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '#');
        let Some(word) = self.tokens.front().filter(is_path).cloned() else {
            return self.syntax_error();
        };
        self.tokens.pop_front();
        if self.takes(".") || self.takes("[") {
            return unsupported(format!("a path into `{word}`"));
        }
        if RESERVED.contains(&*word.to_uppercase()) {
            return invalid(format!("`{word}` is a reserved word"));
        }
        if !word.contains(['#', ':']) {
            return Ok(word.into());
        }
        let Some(name) = self.names.and_then(|names| names.get(&word)) else {
            return invalid(format!("`{word}` is not defined"));
        };
        self.used.insert(word);
        Ok(name.into())
    }

    fn value(&mut self) -> Result<Attribute> {
        let Some(word) = self.tokens.front().filter(|word| word.starts_with(':')).cloned() else {
            return self.syntax_error();
        };
        self.tokens.pop_front();
        let Some(value) = self.values.and_then(|values| values.get(&word)) else {
            return invalid(format!("`{word}` is not defined"));
        };
        self.used.insert(word);
        values::read(value)
    }

    fn operand(&mut self) -> Result<Operand> {
        match self.function().as_deref() {
            Some("if_not_exists") => {
                let name = self.path()?;
                self.expect(",")?;
                let otherwise = self.nested(Self::operand)?;
                self.expect(")")?;
                Ok(Operand::IfAbsent(name, otherwise.into()))
            }
            Some(other) => unsupported(format!("the function `{other}` here")),
            None if self.tokens.front().is_some_and(|word| word.starts_with(':')) => {
                self.value().map(Operand::Value)
            }
            None => self.path().map(Operand::Stored),
        }
    }

    fn nested<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return unsupported(format!("an expression that is over {MAX_NESTING} levels deep"));
        }
        self.depth += 1;
        let read = read(self);
        self.depth -= 1;
        read
    }

    fn either(&mut self) -> Result<Condition> {
        let join = |all: Vec<_>, many: fn(Vec<Condition>) -> Condition| {
            all.into_iter().exactly_one().unwrap_or_else(|all| many(all.collect()))
        };
        let both = |parser: &mut Self| Ok(join(parser.list("AND", Self::term)?, Condition::All));
        Ok(join(self.list("OR", both)?, Condition::Any))
    }

    fn term(&mut self) -> Result<Condition> {
        if self.takes("NOT") {
            return Ok(Condition::Not(self.nested(Self::term)?.into()));
        }
        if self.has_redundant_parentheses() {
            return invalid("an expression has redundant parentheses");
        }
        let condition = match self.function().as_deref() {
            Some("attribute_exists") => Condition::Has(self.path()?),
            Some("attribute_not_exists") => Condition::lacks(&self.path()?),
            Some("begins_with") => match (self.path()?, self.expect(",")?, self.operand()?) {
                (name, (), Operand::Value(Attribute::Text(prefix))) => {
                    Condition::BeginsWith(name, prefix)
                }
                (_, (), Operand::Value(_)) => return invalid("begins_with needs a string"),
                _ => return unsupported("begins_with of two attributes"),
            },
            Some(other) => return unsupported(format!("the function `{other}` here")),
            None if self.takes("(") => self.nested(Self::either)?,
            None => return self.comparison(),
        };
        self.expect(")")?;
        Ok(condition)
    }

    /// Whether `((` is next, and `))` closes it.
    fn has_redundant_parentheses(&self) -> bool {
        let mut depth = 0;
        let mut depths = self.tokens.iter().map(|token| {
            depth += i32::from(token == "(") - i32::from(token == ")");
            depth
        });
        depths.next_tuple() == Some((1, 2))
            && depths.find(|depth| *depth < 2).and(depths.next()) == Some(0)
    }

    fn comparison(&mut self) -> Result<Condition> {
        const SIGNS: [&str; 6] = ["<", "<=", "=", "<>", ">=", ">"];
        let left = self.operand()?;
        if let Some(word) = ["BETWEEN", "IN"].into_iter().find(|word| self.takes(word)) {
            return unsupported(format!("the operator {word}"));
        }
        let Some(sign) = SIGNS.into_iter().find(|sign| self.takes(sign)) else {
            return self.syntax_error();
        };
        let (name, value, is_flipped) = match (left, self.operand()?) {
            (Operand::Stored(name), Operand::Value(value)) => (name, value, false),
            (Operand::Value(value), Operand::Stored(name)) => (name, value, true),
            _ => return unsupported("a comparison that is not of one attribute with one value"),
        };
        let comparison = match (sign, is_flipped) {
            ("=", _) => Comparison::Equal,
            ("<>", _) => return Ok(Condition::differs(&name, value)),
            _ if !matches!(value, Attribute::Text(_) | Attribute::Number(_)) => {
                return invalid(format!("`{sign}` needs a string or a number"));
            }
            ("<", false) | (">", true) => Comparison::Below,
            ("<=", false) | (">=", true) => Comparison::AtMost,
            (">=", false) | ("<=", true) => Comparison::AtLeast,
            _ => Comparison::Above,
        };
        Ok(Condition::Compare(name, comparison, value))
    }

    fn clauses(&mut self) -> Result<Vec<Edit>> {
        let (mut verbs, mut edits) = (vec!["SET", "REMOVE", "ADD", "DELETE"], Vec::new());
        while let Some(next) = verbs.iter().position(|verb| self.takes(verb)) {
            edits.extend(match verbs.remove(next) {
                "SET" => self.list(",", Self::assignment)?,
                "REMOVE" => self.list(",", |parser| parser.path().map(Edit::Remove))?,
                "ADD" => self.list(",", Self::addition)?,
                other => return unsupported(format!("the clause {other}")),
            });
        }
        if edits.is_empty() { self.syntax_error() } else { Ok(edits) }
    }

    fn assignment(&mut self) -> Result<Edit> {
        let name = self.path()?;
        self.expect("=")?;
        let left = self.operand()?;
        let Some(sign) = ["+", "-"].into_iter().find(|sign| self.takes(sign)) else {
            return Ok(match left {
                Operand::Value(value) => Edit::Set(name, value),
                computed => Edit::Compute(name, computed.into()),
            });
        };
        let both = [left, self.operand()?];
        if both.iter().any(
            |term| matches!(term, Operand::Value(value) if !matches!(value, Attribute::Number(_))),
        ) {
            return invalid(format!("`{sign}` needs numbers"));
        }
        let join = if sign == "+" { Operand::Sum } else { Operand::Difference };
        Ok(Edit::Compute(name, join(both.into()).into()))
    }

    fn addition(&mut self) -> Result<Edit> {
        match (self.path()?, self.value()?) {
            (name, Attribute::Number(amount)) => Ok(Edit::Add(name, amount)),
            (name, Attribute::Texts(more)) => Ok(Edit::Include(name, more)),
            _ => invalid("ADD needs a number or a set"),
        }
    }
}

fn refuse_overlap<'a>(names: impl Iterator<Item = &'a Name>) -> Result<()> {
    let twice = names.duplicates().next();
    twice.map_or(Ok(()), |name| invalid(format!("an expression names `{name}` twice")))
}
