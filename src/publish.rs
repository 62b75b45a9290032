//! Findings to stdout, and to the files that were asked for.

use std::path::{Path, PathBuf};

use reparent_reports::{Detail, Findings, Format, render};
use reparent_scenarios::Error;

use crate::output::{print, print_marked, write_file};

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Files {
    /// Also writes the results as one web page, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also writes the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also writes the results as Markdown, with Mermaid diagrams
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl Files {
    pub(crate) fn wanted(&self) -> impl Iterator<Item = (Format, &PathBuf)> {
        let all = [
            (Format::Html, &self.html),
            (Format::Junit, &self.junit),
            (Format::Markdown, &self.markdown),
        ];
        all.into_iter().filter_map(|(format, path)| Some((format, path.as_ref()?)))
    }

    /// Refuses, before any work is done, a path that would lose a file or a report.
    pub(crate) fn refuse_bad(&self, plot: Option<&PathBuf>, inputs: &[&Path]) -> Result<(), Error> {
        let paths: Vec<_> = self.wanted().map(|(_, path)| path).chain(plot).collect();
        for (index, path) in paths.iter().enumerate() {
            let file = resolved(path);
            let why = if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
            {
                "a report is not written to a .toml file, which may be a scenario; the flag needs a file of its own"
            } else if inputs.iter().any(|input| input.is_file() && resolved(input) == file) {
                "a report is not written over the command's own input"
            } else if file.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
                "this is a folder, and a report needs a file"
            } else if path.as_os_str() == "-" {
                "`--format` prints a report"
            } else if paths[..index].iter().any(|other| resolved(other) == file) {
                "two reports cannot share this file"
            } else {
                continue;
            };
            return Err(Error::new(why).within(&path.to_string_lossy()));
        }
        Ok(())
    }

    /// Prints and writes all that it can, and returns what failed.
    pub(crate) fn publish(
        &self,
        findings: &dyn Findings,
        format: Format,
        detail: Detail,
    ) -> Vec<Error> {
        let render = |format| render(findings, format, detail);
        let written: Vec<_> =
            self.wanted().map(|(format, path)| write_file(path, &render(format))).collect();
        let printed = if format == Format::Text { print_marked } else { print }(&render(format));
        written.into_iter().chain([printed]).filter_map(Result::err).collect()
    }
}

/// The file that a path leads to, though it may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    soft_canonicalize::soft_canonicalize(path).unwrap_or(path.into())
}
