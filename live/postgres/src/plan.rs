//! A scenario of `sql` whose every name is known. It has not met a server yet.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reparent_apps::program::{Code, Program};
use reparent_apps::terms::{NO_RACE_ERROR, OF_TREE, STALL};
use reparent_apps::timeout::Timeout;
use reparent_apps::values::times_in;
use reparent_apps::workload::{Query, Workload};
use reparent_checker::{Line, Property, Spec, Vocabulary, is_placeholder};
use reparent_scenarios::{
    Budget, Copies, Error, FINISHES, Located, Overrides, RESULTS, Scenario, Setting, Source,
    resolve, same_name,
};

use crate::catalog::{CATALOG, ISOLATION, NOW, RETRIES, ROLE, STALL_LENGTH};
use crate::isolation::Isolation;
use crate::proxy::psql::code_of;
use crate::rewrite::change::Changes;
use crate::rewrite::tokens::tokens;

/// Each takes a connection of the server's, and a throwaway server has a hundred.
const MAX_PROCESSES: usize = 32;
/// The checker keeps sets of properties in 64 bits.
const MAX_QUERIES: usize = 50;
const MAX_RETRIES: u64 = 100;
const DEFAULT_STALL: Duration = Duration::from_secs(3600);

/// A scenario that is ready to be loaded.
#[derive(Clone)]
pub struct Plan {
    workload: Workload,
    pub(crate) schema: Vec<Program>,
    /// One for each form, with no arguments.
    pub(crate) operations: Vec<Program>,
    pub(crate) tree: Option<Query>,
    pub(crate) always: Vec<Query>,
    pub(crate) finally: Vec<Query>,
    /// `None` for the level that the schema gives.
    pub(crate) isolation: Option<Isolation>,
    /// The role of the actors, unless they own the tables.
    pub(crate) role: Option<Located<String>>,
    pub(crate) retries: usize,
    pub(crate) timeout: Duration,
    pub(crate) given_stall: Option<Duration>,
    /// When the simulated clock starts, if the scenario says so.
    pub(crate) epoch: Option<i64>,
    pub(crate) changes: Changes,
    /// Whether an operation begins only when no other is under way.
    pub(crate) is_serial: bool,
}

impl std::ops::Deref for Plan {
    type Target = Workload;

    fn deref(&self) -> &Workload {
        &self.workload
    }
}

impl Plan {
    /// Resolves `scenario`, and reads the files that it names.
    pub fn new(scenario: &Scenario, overrides: &Overrides) -> Result<Plan, Error> {
        Plan::resolve(scenario, overrides).map_err(|error| error.within(&scenario.name))
    }

    /// The folder that the paths and commands of `scenario` are relative to.
    pub fn folder(scenario: &Scenario) -> PathBuf {
        let beside = Path::new(&scenario.name).parent().filter(|folder| folder.is_dir());
        let folder = scenario.sql.folder.as_ref().map_or("", |folder| &folder.value);
        PathBuf::from_iter(beside.unwrap_or(Path::new(".")).join(folder).components())
    }

    fn resolve(scenario: &Scenario, overrides: &Overrides) -> Result<Plan, Error> {
        refuse_unsupported(scenario)?;
        let (sql, folder) = (&scenario.sql, Plan::folder(scenario));
        let forms = Vec::from_iter(sql.operations.iter().map(|(form, _)| form.value.as_str()));
        let results = CATALOG.results.iter().map(|result| result.name).collect();
        let vocabulary = Vocabulary { forms: forms.clone(), results, takes_codes: true };
        let spec = Spec::resolve(
            CATALOG,
            &vocabulary,
            properties(scenario)?,
            scenario.clone(),
            overrides,
        )?;
        refuse_unsupported_lines(&spec)?;
        // A hunt makes scenarios that each run a few of the operations.
        if !scenario.actors.iter().any(|actor| actor.name.line == 0) {
            refuse_misplaced_keys(&spec)?;
        }
        spec.refuse_unknown_pins(&[])?;

        let program = |source: &Located<Source>, label: &str| {
            Ok::<_, Error>(Program {
                code: code_of(source, sql, &folder)?,
                arguments: Vec::new(),
                label: label.into(),
                folder: folder.clone(),
                place: (scenario.name.clone(), source.line),
            })
        };
        let operations = sql.operations.iter().map(|(form, source)| program(source, &form.value));
        let operations = operations.collect::<Result<Vec<_>, _>>()?;
        let programs = spec.calls.iter().map(|call| {
            let names =
                forms[call.form].split(' ').filter(|word| is_placeholder(word)).map(String::from);
            let arguments = names.zip(call.arguments.iter().cloned()).collect();
            Program { arguments, label: call.text.clone(), ..operations[call.form].clone() }
        });
        let queries = |all: &[(Located<String>, Located<String>)]| {
            Vec::from_iter(
                all.iter().map(|(name, sql)| Query { name: name.value.clone(), sql: sql.clone() }),
            )
        };
        let mut plan = Plan {
            schema: sql
                .schema
                .iter()
                .map(|source| program(source, "the schema"))
                .collect::<Result<_, _>>()?,
            tree: sql.tree.clone().map(|sql| Query { name: "tree".into(), sql }),
            always: queries(&sql.always),
            finally: queries(&sql.finally),
            isolation: None,
            role: None,
            retries: 0,
            timeout: Timeout::default().each,
            given_stall: None,
            epoch: None,
            changes: Changes::new(&sql.changes, &forms)?,
            is_serial: false,
            workload: Workload { programs: programs.collect(), processes: spec.processes(), spec },
            operations,
        };
        for setting in &scenario.settings {
            match resolve("setting", &setting.name, CATALOG.settings)? {
                ISOLATION => plan.isolation = Some(setting.one_of(&Isolation::NAMED)?),
                ROLE => {
                    plan.role = Some(Located {
                        value: setting.name_in_quotes()?.into(),
                        line: setting.name.line,
                    })
                }
                RETRIES => plan.retries = setting.number(0..=MAX_RETRIES)? as usize,
                STALL_LENGTH => plan.given_stall = Some(setting.duration()?),
                NOW => plan.epoch = Some(time(setting)?),
                _ => plan.timeout = setting.duration()?,
            }
        }
        if plan.budget(STALL) == Some(Budget::Unlimited) {
            return Err(Error::new("`stall` must be a number, since time could pass for ever"));
        }
        Ok(plan)
    }

    /// Whether the two leave the same database when they are loaded.
    pub fn loads_like(&self, other: &Plan) -> bool {
        fn loaded(plan: &Plan) -> Vec<impl PartialEq + use<>> {
            let setup =
                plan.spec.setup.iter().filter_map(|line| Some(&plan.programs[line.call()?]));
            let programs = plan
                .schema
                .iter()
                .chain(setup)
                .cloned()
                .chain(plan.operations.iter().filter_map(Program::first_start));
            programs.map(|program| (program.code, program.arguments, program.folder)).collect()
        }
        let role = |plan: &Plan| plan.role.as_ref().map(|role| role.value.clone());
        loaded(self) == loaded(other) && self.epoch == other.epoch && role(self) == role(other)
    }

    /// How many microseconds pass in a stall.
    pub(crate) fn stall(&self) -> i64 {
        self.given_stall.unwrap_or(DEFAULT_STALL).as_micros() as i64
    }

    /// Whether something may read the real clock that no run would show to do so in time. The server takes
    /// `'now'` for the real time, wherever it turns out to be a time. And a hunt makes up its calls only later.
    pub(crate) fn needs_real_clock(&self) -> bool {
        let mut operations = self.spec.scenario.sql.operations.iter();
        let has_command = operations.any(|(_, code)| {
            matches!(code.value, Source::Run(_) | Source::Resident(_) | Source::Http(_))
        });
        self.gives("'now'") || self.processes.is_empty() && has_command
    }

    /// Whether a script, a command or an argument has this text in it.
    pub(crate) fn gives(&self, text: &str) -> bool {
        self.schema.iter().chain(&self.programs).any(|program| {
            program.label.contains(text)
                || match &program.code {
                    Code::Script { text: script, .. } => script.contains(text),
                    Code::Command(words) | Code::Resident(words) => words.join(" ").contains(text),
                    Code::Http(_, request) => format!("{request:?}").contains(text),
                }
        })
    }

    /// Whether the text of the operations or of the properties has this word.
    pub fn mentions(&self, word: &str) -> bool {
        self.mentioned().contains(word)
    }

    fn mentioned(&self) -> HashSet<String> {
        let operations = self.spec.scenario.sql.operations.iter();
        let folder = Plan::folder(&self.spec.scenario);
        let code = operations.filter_map(|(_, source)| {
            match code_of(source, &self.spec.scenario.sql, &folder).ok()? {
                Code::Script { text, .. } => Some(text),
                Code::Command(_) | Code::Resident(_) | Code::Http(..) => None,
            }
        });
        let queries = self.always.iter().chain(&self.finally).map(|query| query.sql.value.clone());
        let words = |text: String| {
            let all = tokens(&text).unwrap_or_default().into_iter();
            Vec::from_iter(all.map(|token| token.text.trim_matches('\'').to_owned()))
        };
        code.chain(queries).flat_map(words).collect()
    }

    /// Those words, and the arguments of the actors' lines.
    pub(crate) fn words(&self) -> HashSet<String> {
        let arguments = self.spec.calls.iter().flat_map(|call| &call.arguments);
        self.mentioned().into_iter().chain(arguments.map(ToString::to_string)).collect()
    }
}

fn time(setting: &Setting) -> Result<i64, Error> {
    let time = setting.name_in_quotes().ok().and_then(|text| times_in(text).next());
    let time = time.filter(|time| *time > 0);
    time.ok_or_else(|| {
        setting.must_be("a time after 1970 in quotes, such as \"2030-12-31 23:59:00\"")
    })
}

fn properties(scenario: &Scenario) -> Result<Vec<Property>, Error> {
    let sql = &scenario.sql;
    let of_tree = OF_TREE.into_iter().filter(|_| sql.tree.is_some());
    let mut properties = Vec::from_iter(of_tree.chain([NO_RACE_ERROR]).map(Property::from));
    let always = sql.always.iter().map(|(name, _)| (name, "After every commit"));
    for (name, when) in always.chain(sql.finally.iter().map(|(name, _)| (name, "In the end"))) {
        let taken = properties.iter().map(|property| &*property.name).chain([
            FINISHES.name,
            RESULTS.name,
            "hardened",
        ]);
        let why = if { taken }.any(|other| same_name(other, &name.value)) {
            format!("another property is named `{}`", name.value)
        } else if name.value.is_empty()
            || !name.value.chars().all(|c| c.is_alphanumeric() || "-_ ".contains(c))
        {
            format!("`{}` must be a name of letters, digits and hyphens", name.value)
        } else if properties.len() >= MAX_QUERIES {
            format!("a scenario has at most {MAX_QUERIES} properties")
        } else {
            let about = format!("{when}, its query has no row.").into();
            properties.push(Property { name: name.value.as_str().into(), about });
            continue;
        };
        return Err(Error::new(why).at(name.line));
    }
    Ok(properties)
}

fn refuse_unsupported(scenario: &Scenario) -> Result<(), Error> {
    let any = scenario
        .actors
        .iter()
        .map(|actor| &actor.copies)
        .find(|copies| copies.value == Copies::Any);
    let reserved = scenario.sql.operations.iter().map(|(form, _)| form).find(|form| {
        let verb = form.value.split(' ').next().unwrap_or_default();
        verb.is_empty()
            || is_placeholder(verb)
            || ["after", "wait", "restart"].contains(&verb)
            || form.value.contains("=>")
    });
    let refusals = [
        (any.map(|copies| copies.line), "on a real server, `copies` must be a number"),
        (
            scenario.sustain.as_ref().map(|sustain| sustain.line),
            "`sustain` is for the bundled designs; give an actor more lines",
        ),
        (
            scenario.observed.first().map(|fact| fact.line),
            "`observed` is for the bundled designs; put the facts in `[finally]`",
        ),
        (
            reserved.map(|form| form.line),
            "an operation must begin with a word in lower case, other than `after`, `wait` and `restart`",
        ),
        (
            scenario.sql.schema.is_empty().then_some(scenario.protocol.line),
            "`schema` is missing; give it as SQL, or as { file = \"structure.sql\" }",
        ),
        (
            scenario.sql.operations.is_empty().then_some(scenario.protocol.line),
            "`[operations]` is missing; `reparent new sql` shows how to write it",
        ),
    ];
    refusals
        .into_iter()
        .try_for_each(|(line, why)| line.map_or(Ok(()), |line| Err(Error::new(why).at(line))))
}

fn refuse_unsupported_lines(spec: &Spec) -> Result<(), Error> {
    let scripts = spec.actors.iter().zip(&spec.scenario.actors);
    let mut lines = scripts.flat_map(|(actor, written)| actor.script.iter().zip(&written.script));
    if let Some((_, text)) = lines.find(|(line, _)| matches!(line, Line::Wait(_))) {
        return Err(
            Error::new("`wait` is for the bundled designs; order actors with `after`, and let time pass with the fault `stall`").at(text.line)
        );
    } else if spec.processes().len() > MAX_PROCESSES {
        return Err(Error::new(format!("a scenario of sql has at most {MAX_PROCESSES} processes")));
    }
    Ok(())
}

/// TOML puts a key into the table whose heading is above it, so `tree` below `[operations]` is an
/// operation, and nothing would judge the tree.
fn refuse_misplaced_keys(spec: &Spec) -> Result<(), Error> {
    let sql = &spec.scenario.sql;
    let keys = ["tree", "schema", "setup", "folder", "title", "protocol", "isolation", "role"];
    let forms = sql.operations.iter().map(|(form, _)| form).enumerate();
    let unused = forms.filter(|(form, _)| spec.calls.iter().all(|call| call.form != *form));
    let misplaced = unused
        .map(|(_, form)| form)
        .find(|form| keys.iter().any(|key| same_name(key, &form.value)));
    misplaced.map_or(Ok(()), |Located { value, line }| {
        let place = if ["isolation", "role"].contains(&&**value) {
            "under `[settings]`"
        } else {
            "above the first heading"
        };
        Err(Error::new(format!(
            "`{value}` is an operation here, and no line runs it; the key belongs {place}"
        ))
        .at(*line))
    })
}
