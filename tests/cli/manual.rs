//! The commands that the README and the manual show.
//!
//! A page's blocks run in order, in one empty folder. A block of TOML or SQL whose first line is a
//! comment with a file's name is saved there. A command must exit 0, or as a comment `# exits N` says, and print each line that
//! is shown after it.
#![cfg(unix)]

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use crate::{Output, Workdir};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The pages whose commands need PostgreSQL, and so run with the tests that do.
pub(crate) const PAGES_OF_SQL: [&str; 3] = ["README.md", "docs/sql.md", "docs/repair.md"];
/// The pages whose commands need more than that. Each has a test beside those of its subject.
const PAGES_OF_REAL_PARTS: [&str; 3] = ["docs/applications.md", "docs/client.md", "docs/live.md"];

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let pages = docs.map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.chain(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name))).collect()
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> Vec<(String, String)> {
    let events = Vec::from_iter(Parser::new(page));
    let block = |pair: &[Event<'_>]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(text)] => {
            Some((language.to_string(), text.to_string()))
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// Runs the commands of a page that begin with `program`, with `actual` in its place, and counts them.
pub(crate) fn follow(page: &str, program: &str, actual: &str) -> usize {
    follow_in(&Workdir::new(), page, program, actual)
}

/// The same, in a folder that may have files already.
pub(crate) fn follow_in(workdir: &Workdir, page: &str, program: &str, actual: &str) -> usize {
    let mut count = 0;
    for (language, text) in blocks(page) {
        let sessions = match language.as_str() {
            "sh" => Vec::from_iter(text.lines()),
            "console" => Vec::from_iter(text.trim_start_matches("$ ").split("\n$ ")),
            "toml" | "sql" => {
                let name = text
                    .lines()
                    .next()
                    .and_then(|it| it.strip_prefix("# ").or(it.strip_prefix("-- ")));
                name.into_iter().for_each(|name| workdir.write(name, &text));
                continue;
            }
            _ => continue,
        };
        for session in sessions.into_iter().filter_map(|session| session.strip_prefix(program)) {
            let (arguments, shown) = session.split_once('\n').unwrap_or((session, ""));
            let code = arguments.split_once("# exits ").map_or("0", |(_, code)| &code[..1]);
            let typed = shown.lines().filter_map(|line| line.strip_prefix('(')?.split_once(") "));
            workdir.write("typed", String::from_iter(typed.flat_map(|(_, words)| [words, "\n"])));
            println!("{program}{arguments}");
            let output = Output::of(workdir.shell(&format!("exec <typed; {actual}{arguments}")));
            let lines = shown.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
            lines.fold(output.exits(code.parse().unwrap()), |output, line| output.says(&line));
            count += 1;
        }
    }
    count
}

#[test]
fn every_command_does_what_its_page_shows() {
    let count = |page: &PathBuf| follow(&read(page), "reparent ", "reparent ");
    let needs_server = |page: &&PathBuf| {
        PAGES_OF_SQL.iter().chain(&PAGES_OF_REAL_PARTS).any(|name| page.ends_with(name))
    };
    assert!(pages().iter().filter(|page| !needs_server(page)).map(count).sum::<usize>() > 10);
}

#[test]
#[ignore = "it builds the tutorial's crate"]
fn the_tutorial_does_what_it_shows() {
    let page = read("docs/tutorial.md");
    let manifest = shell_words::quote(&format!("{ROOT}/tutorial/Cargo.toml")).into_owned();
    // The build happens outside the tree, where `.cargo/config.toml` does not reach.
    let cargo =
        |verb| format!("RUSTFLAGS='--cfg madsim' cargo {verb} -q --manifest-path {manifest}");
    assert!(follow(&page, "cargo run", &cargo("run")) > 3);
    assert_eq!(follow(&page, "cargo test", &cargo("test")), 1);
}

#[test]
fn the_tutorial_quotes_its_crate() {
    let files = ["src/lib.rs", "src/main.rs", "src/race.toml", "tests/drive.rs"];
    let sources = files.map(|file| read(format!("tutorial/{file}")));
    assert!(sources[0].lines().count() < 150);
    let quoted = blocks(&read("docs/tutorial.md"));
    let quoted = Vec::from_iter(quoted.iter().filter(|(language, _)| language == "rust"));
    assert!(!quoted.is_empty());
    let squeezed = |text: &str| String::from_iter(text.split_whitespace());
    for (_, code) in quoted {
        assert!(squeezed(&sources.concat()).contains(&squeezed(code)), "{code}");
    }
}

#[test]
fn the_workflow_leaves_its_reports() {
    let workflow = read("docs/reparent.yml").replace("\\\n", "").replace("30m", "2s");
    let lines = workflow.lines().map(str::trim);
    let commands =
        Vec::from_iter(lines.filter_map(|line| line.strip_prefix("\"$RUNNER_TEMP/reparent\"")));
    assert_eq!(commands.len(), 2);
    for arguments in commands {
        let workdir = Workdir::with(
            "scenarios/race.toml",
            crate::RACE.replace("without = []", "without = ['pin-slow-pass']"),
        );
        let mut command = workdir.shell(&format!("reparent {arguments}"));
        command.envs([
            ("SCENARIOS", "scenarios"),
            ("SHARD", "1/2"),
            ("GITHUB_RUN_NUMBER", "7"),
            ("GITHUB_STEP_SUMMARY", "summary"),
        ]);
        Output::of(command).exits(1);
        for file in
            ["summary", "results/report.html", "results/junit.xml", "results/traces/race.toml"]
        {
            assert!(workdir.read(file).contains("never-undone"), "{file}");
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        for event in Parser::new_ext(&read(&page), Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.starts_with("https:") || target.exists(), "{dest_url} in {page:?}");
            let is_heading = |line: &str| {
                let name = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                line.starts_with('#') && name.replace(['`', ','], "") == anchor
            };
            assert!(
                anchor.is_empty() || read(target).lines().any(is_heading),
                "{dest_url} in {page:?}"
            );
        }
    }
}
