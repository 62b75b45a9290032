//! Saving violations as scenario files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use reparent_checker::{PropertyResult, Status, Trace, pinned};
use reparent_reports::study::{RaceFlaw, Repairs, Study, Witness};
use reparent_reports::{Cause, Entry, Findings, Flaw};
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

    /// Saves the scenario of each flaw that no other covers, and notes its file.
    pub(crate) fn save_flaws(mut self, flaws: &mut [Flaw]) -> Result<(), Error> {
        for flaw in flaws.iter_mut().filter(|flaw| flaw.covered_by.is_none()) {
            let name = &flaw.scenario.name;
            flaw.saved = Some(self.write(name, name, &to_toml(&flaw.scenario))?);
        }
        Ok(())
    }

    /// Saves the run of each cause, and notes its file.
    pub(crate) fn save_causes(mut self, causes: &mut [Cause]) -> Result<(), Error> {
        for cause in causes {
            cause.saved = Some(self.save(&cause.scenario, &cause.trace, &cause.verdicts)?);
        }
        Ok(())
    }

    /// Saves the violations that it keeps, and notes each one's file.
    pub(crate) fn save_all(mut self, findings: &mut Findings) -> Result<(), Error> {
        for Entry { result, saved, client, .. } in
            findings.run.iter_mut().flat_map(|run| &mut run.entries)
        {
            self.is_of_client = !client.is_empty();
            for found in &result.properties {
                if let Some(trace) =
                    found.trace.as_ref().filter(|trace| trace.has_steps && self.keeps(found.status))
                {
                    saved.insert(
                        found.property.clone(),
                        self.save(&result.scenario, trace, &result.properties)?,
                    );
                }
            }
        }
        for mutant in &mut findings.mutants {
            let status = mutant.status();
            if let Some(catch) = mutant.catches.first_mut().filter(|_| self.keeps(status)) {
                let mut scenario = catch.scenario.clone();
                scenario.name = format!("without-{}", mutant.rule.name);
                catch.saved = Some(self.save(&scenario, &catch.trace, &catch.verdicts)?);
            }
        }
        let (ending, witnesses) = match &mut findings.study {
            Some(Study::Weakenings(all)) => {
                ("weakened", Vec::from_iter(all.iter_mut().filter_map(|it| it.catches.first_mut())))
            }
            Some(Study::Repairs(Repairs { failed, without_race, .. })) => (
                "unrepaired",
                failed.iter_mut().map(|it| &mut it.witness).chain(without_race).collect(),
            ),
            _ => return Ok(()),
        };
        // No flag makes these changes, so only a file can tell their traces again.
        for Witness { scenario, trace, verdicts, saved, .. } in witnesses {
            let mut scenario = scenario.clone();
            scenario.name = Path::new(&scenario.name)
                .with_extension(format!("{ending}.toml"))
                .to_string_lossy()
                .into();
            *saved = Some(self.save(&scenario, trace, verdicts)?);
        }
        Ok(())
    }

    /// Saves the scenario of each flaw, once if it has several, and notes its file.
    pub(crate) fn save_races(mut self, flaws: &mut [RaceFlaw]) -> Result<(), Error> {
        let mut files = HashMap::new();
        for flaw in flaws {
            let verbs = flaw.operations.iter().filter_map(|form| form.split(' ').next());
            let stem = verbs
                .map(|verb| verb.replace(|c: char| !c.is_alphanumeric(), "-"))
                .join("-against-");
            let text = to_toml(&self.relocated(flaw.witness.scenario.clone())?);
            if !files.contains_key(&text) {
                let file =
                    self.write(&stem, &format!("{stem}.{}", flaw.witness.property), &text)?;
                files.insert(text.clone(), file);
            }
            flaw.witness.saved = files.get(&text).cloned();
        }
        Ok(())
    }

    /// `scenario` as a file in this folder, from which its own files and commands can still be found.
    pub(crate) fn relocated(&self, mut scenario: Scenario) -> Result<Scenario, Error> {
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
