//! Saving violations as scenario files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use reparent_checker::{PropertyResult, Status, Trace, pinned};
use reparent_reports::Witness;
use reparent_reports::views::check::{Entry, Run};
use reparent_reports::views::explain::Explanation;
use reparent_reports::views::hunt::{Cause, Flaw, Hunt};
use reparent_reports::views::mutate::Mutants;

use reparent_reports::views::repair::Repairs;
use reparent_reports::views::report::Report;
use reparent_scenarios::{Error, Located, Scenario, Source, to_toml};
use soft_canonicalize::soft_canonicalize;

use crate::flags::Traces;
use crate::output::write_file;

const DEFAULT_FOLDER: &str = "traces";

/// A folder of traces. It never replaces a file with different contents: a trace that is there
/// may be the only record of a failure, or a test that someone has edited.
pub(crate) struct Archive {
    folder: PathBuf,
    keeps_expected: bool,
    is_of_client: bool,
    taken: HashSet<PathBuf>,
}

impl Archive {
    pub(crate) fn new(traces: &Traces) -> Self {
        let folder = traces.folder.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER));
        Archive { keeps_expected: traces.folder.is_some(), ..Archive::at(folder) }
    }

    pub(crate) fn at(folder: &Path) -> Self {
        Archive {
            folder: folder.into(),
            keeps_expected: false,
            is_of_client: false,
            taken: HashSet::new(),
        }
    }

    /// Saves a run under the name of its scenario, or under this `name`, and notes its file.
    fn keep(&mut self, witness: &mut Witness, name: Option<String>) -> Result<(), Error> {
        let mut scenario = witness.scenario.clone();
        scenario.name = name.unwrap_or(scenario.name);
        witness.saved = Some(self.save(&scenario, &witness.trace, &witness.verdicts)?);
        Ok(())
    }

    /// The same for a run of changed code. No flag makes such changes, so only a file can tell it again.
    fn keep_changed(&mut self, witness: &mut Witness, how: &str) -> Result<(), Error> {
        let name = Path::new(&witness.scenario.name).with_extension(format!("{how}.toml"));
        self.keep(witness, Some(name.to_string_lossy().into()))
    }

    /// `scenario` as a file in this folder, from which its own files and commands can still be found.
    fn relocated(&self, mut scenario: Scenario) -> Result<Scenario, Error> {
        let mut sources =
            scenario.sql.schema.iter().chain(scenario.sql.operations.iter().map(|(_, code)| code));
        if sources.any(|source| !matches!(&source.value, Source::Text(text) if !text.contains("\\i") && !text.contains("\\copy"))) {
            let resolve = |path: &Path| soft_canonicalize(path).map_err(|error| Error::new(error.to_string()));
            let (theirs, ours) = (resolve(&reparent_postgres::Plan::folder(&scenario).join("."))?, resolve(&self.folder)?);
            let way = pathdiff::diff_paths(&theirs, ours).unwrap_or(theirs);
            scenario.sql.folder = Some(Located::from(&*way.to_string_lossy())).filter(|way| !way.value.is_empty());
        }
        Ok(scenario)
    }

    fn keeps(&self, status: Status) -> bool {
        self.keeps_expected || status == Status::Unexpected
    }

    /// Saves `trace`, and returns the file's path. The file is named after the scenario if that
    /// name is free, then after the property too, and then numbered.
    fn save(
        &mut self,
        scenario: &Scenario,
        trace: &Trace,
        verdicts: &[PropertyResult],
    ) -> Result<String, Error> {
        let violation = trace.violation.as_ref().expect("only violations are saved");
        let pinned = self.relocated(pinned(trace, scenario, verdicts))?;
        let text = format!(
            "# {}: {}\n# `reparent replay` tells these steps; `reparent check` explores on from them.\n{}{}",
            violation.property.name,
            violation.message.replace(char::is_control, " "),
            if self.is_of_client {
                "# They are a real client's, so both need `--client`.\n"
            } else {
                ""
            },
            to_toml(&pinned),
        );
        let stem = Path::new(&scenario.name).file_stem().unwrap_or_default().to_string_lossy();
        self.write(&stem, &format!("{stem}.{}", violation.property.name), &text)
    }

    /// Writes `text` under the first free name of `stem`, `longer`, and `longer` with a number.
    pub(crate) fn write(&mut self, stem: &str, longer: &str, text: &str) -> Result<String, Error> {
        let numbered = (2..).map(|number| format!("{longer}.{number}"));
        let names = [stem, longer].into_iter().map(String::from).chain(numbered);
        let mut paths = names.map(|name| self.folder.join(name + ".toml"));
        let is_free = |path: &PathBuf| {
            let is_same = || std::fs::read(path).is_ok_and(|there| there == text.as_bytes());
            !self.taken.contains(path) && (!path.exists() || is_same())
        };
        let path = paths.find(is_free).expect("the numbers do not run out");
        write_file(&path, text)?;
        let shown = path.to_string_lossy().into_owned();
        self.taken.insert(path);
        Ok(shown)
    }
}

/// Results with violations that belong in files.
pub(crate) trait Save {
    /// Saves those that `archive` keeps, and notes each one's file.
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error>;
}

impl Save for Run {
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error> {
        for Entry { result, saved, client, .. } in &mut self.entries {
            archive.is_of_client = !client.is_empty();
            for found in &result.properties {
                if let Some(trace) =
                    found.trace.as_ref().filter(|it| it.has_steps && archive.keeps(found.status))
                {
                    let file = archive.save(&result.scenario, trace, &result.properties)?;
                    saved.insert(found.property.clone(), file);
                }
            }
        }
        Ok(())
    }
}

impl Save for Mutants {
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|mutant| {
            match (mutant.rule(), archive.keeps(mutant.status()), mutant.catches.first_mut()) {
                (Some(rule), true, Some(catch)) => {
                    archive.keep(catch, Some(format!("without-{rule}")))
                }
                (None, _, Some(catch)) => archive.keep_changed(catch, "weakened"),
                _ => Ok(()),
            }
        })
    }
}

impl Save for Report {
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error> {
        self.check.save(archive)?;
        self.mutate.iter_mut().try_for_each(|mutants| mutants.save(archive))
    }
}

impl Save for Repairs {
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error> {
        let mut all =
            self.failed.iter_mut().map(|it| &mut it.witness).chain(&mut self.without_race);
        all.try_for_each(|witness| archive.keep_changed(witness, "unrepaired"))
    }
}

impl Save for Explanation {
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error> {
        self.causes.iter_mut().try_for_each(|cause| archive.keep(&mut cause.witness, None))
    }
}

/// A hunt saves scenarios, with no step pinned. One that has several flaws is saved once.
impl Save for Hunt {
    fn save(&mut self, archive: &mut Archive) -> Result<(), Error> {
        let mut files = HashMap::new();
        for Flaw { cause, witness, .. } in
            self.flaws.iter_mut().filter(|it| it.covered_by.is_none())
        {
            let (mut stem, mut longer) =
                (witness.scenario.name.clone(), witness.scenario.name.clone());
            if let Cause::Operations { forms, .. } = cause {
                let verbs = forms.iter().filter_map(|form| form.split(' ').next());
                stem = verbs
                    .map(|it| it.replace(|c: char| !c.is_alphanumeric(), "-"))
                    .join("-against-");
                longer = format!("{stem}.{}", witness.property());
            }
            let text = to_toml(&archive.relocated(witness.scenario.clone())?);
            if !files.contains_key(&text) {
                files.insert(text.clone(), archive.write(&stem, &longer, &text)?);
            }
            witness.saved = files.get(&text).cloned();
        }
        Ok(())
    }
}
