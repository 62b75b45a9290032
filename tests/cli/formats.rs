//! JUnit, Markdown and CSV, as other programs read them.

use pulldown_cmark::{Event, Options, Parser, Tag};

use crate::traces::BREAK;
use crate::{RACE, Workdir};

const HOSTILE: &str = "=1+1 | <b>*x*</b> `y` [z](u) &amp; ]]> \", ~~w~~ $m$";

/// The race, with markup for its title and for an actor's name.
fn hostile() -> Workdir {
    let (_, untitled) = RACE.split_once('\n').unwrap();
    let renamed = untitled.replace("admin", &format!("'{HOSTILE}'"));
    Workdir::with("race.toml", format!("title = '{HOSTILE}'\n{renamed}"))
}

/// The kind and the case of each failure and error.
fn faults(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let faults = document.descendants().filter_map(|node| {
        let kind = Some(node.tag_name().name()).filter(|tag| ["failure", "error"].contains(tag))?;
        Some(format!("{kind} {}", node.parent()?.attribute("name")?))
    });
    faults.collect()
}

#[test]
fn junit_has_a_failure_exactly_when_the_exit_code_does() {
    let workdir = Workdir::with("race.toml", RACE);
    workdir.write("unmet.toml", RACE.replace("stale-write-refused", "shard-cloned"));
    workdir.write("fixed.toml", RACE.replace("\"holds\"", "\"violated\""));
    workdir.write("incident.toml", crate::explain::OLD_PARENT);
    let timed = "latency tree --units 1 --rivals 0 --samples 2";
    for (arguments, code, fault) in [
        ("check race.toml", 0, None),
        (BREAK, 1, Some("failure never-undone")),
        ("check fixed.toml", 1, Some("failure never-undone")),
        ("check unmet.toml", 1, Some("failure coverage")),
        ("check race.toml --max-states 5", 3, Some("error never-undone")),
        ("simulate unmet.toml --seeds 5", 0, None),
        ("mutate race.toml --rule pin-slow-pass", 0, None),
        ("mutate race.toml --rule check-clone", 1, Some("failure check-clone")),
        ("hunt tree --cases 1", 0, None),
        ("hunt tree --cases 1 --max-states 1", 3, Some("error conclusion")),
        ("explain incident.toml", 0, None),
        ("explain incident.toml --max-faults 0", 1, Some("failure conclusion")),
        ("replay traces/race.toml", 0, None),
        ("replay traces/race.toml --with pin-slow-pass", 1, Some("failure replay")),
        (&format!("{timed} --budget move.p50=1h"), 0, None),
        (&format!("{timed} --budget move.p50=2us"), 1, Some("failure move.p50")),
    ] {
        let text = workdir
            .run(&format!("{arguments} --junit out.xml --html out.html --markdown out.md"))
            .exits(code)
            .stdout;
        // A conclusion is the last paragraph of the text, and is on each page too.
        let conclusion = text.rsplit("\n\n").find(|it| it.starts_with(['✓', '✗', '?'])).unwrap();
        let opening = Vec::from_iter(conclusion.split_whitespace().skip(1).take(2)).join(" ");
        assert!(
            ["out.html", "out.md"].iter().all(|it| workdir.read(it).contains(&opening)),
            "{arguments}"
        );
        assert_eq!(
            faults(&workdir.read("out.xml")).first().map(|own| &**own),
            fault,
            "{arguments}"
        );
    }
}

#[test]
fn names_stay_text_in_junit() {
    let xml = hostile().run(&format!("{BREAK} --format junit")).exits(1).stdout;
    let document = roxmltree::Document::parse(&xml).unwrap();
    let first = |tag| document.descendants().find(|node| node.has_tag_name(tag)).unwrap();
    assert_eq!(first("property").attribute("value"), Some(HOSTILE));
    assert!(first("failure").text().unwrap().contains(&format!("{HOSTILE}: update META user")));

    let workdir = Workdir::with("race.toml", RACE.replace("A slow", "\\u0000\\uFFFF"));
    assert_eq!(faults(&workdir.run("check race.toml --format junit").exits(0).stdout), [""; 0]);
}

#[test]
fn names_stay_text_in_markdown() {
    let markdown = hostile().run(&format!("{BREAK} --format markdown")).exits(1).stdout;
    let (mut cells, mut diagrams) = (vec![String::new()], 0);
    for event in Parser::new_ext(&markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
        match event {
            Event::Text(text) => cells.last_mut().unwrap().push_str(&text),
            Event::End(_) => cells.push(String::new()),
            Event::Start(Tag::CodeBlock(kind)) => diagrams += usize::from(kind.is_fenced()),
            Event::Start(Tag::Heading { .. } | Tag::Paragraph | Tag::List(_) | Tag::Item) => {}
            Event::Start(Tag::Table(_) | Tag::TableHead | Tag::TableRow | Tag::TableCell) => {}
            Event::Start(Tag::HtmlBlock) => {}
            Event::Html(ours) if ours.contains("details>") => {}
            markup => panic!("{markup:?} in\n{markdown}"),
        }
    }
    assert!(cells.iter().any(|cell| cell == HOSTILE), "{markdown}");
    assert!(diagrams > 0);
}

#[test]
fn no_cell_is_a_formula() {
    let workdir = hostile();
    for (arguments, code) in [(BREAK, 1), ("replay traces/race.toml", 0)] {
        let table = workdir.run(&format!("{arguments} --format csv")).exits(code).stdout;
        let rows = csv::Reader::from_reader(table.as_bytes()).into_records();
        let rows = rows.collect::<Result<Vec<_>, _>>().unwrap();
        assert!(rows.iter().flatten().any(|cell| cell == format!("'{HOSTILE}")));
        assert!(!rows.iter().flatten().any(|cell| cell.starts_with(['=', '+', '-', '@'])));
    }
}

#[test]
fn a_table_shows_a_cut_and_a_skip() {
    let workdir = Workdir::with("race.toml", RACE);
    workdir
        .run("check race.toml tree/one-move --without pin-slow-pass --max-states 5 --format csv")
        .exits(3)
        .says(",coverage,inconclusive,undecided,")
        .says("tree/one-move,,,,,skipped,");
}

#[test]
fn a_report_has_what_each_command_gives() {
    let workdir = Workdir::new();
    let sizes = "--units 1 --rivals 0 --samples 2";
    let json = |arguments: &str| {
        let mut json = workdir.run(&format!("{arguments} --format json")).exits(0).json();
        assert_eq!(json.as_object_mut().unwrap().remove("version").unwrap(), 1);
        json
    };
    let report = json(&format!("report tree {sizes}"));
    assert_eq!(report["check"], json("check tree"));
    assert_eq!(report["mutate"], json("mutate tree"));
    assert_eq!(report["latency"], json(&format!("latency tree {sizes}")));
}
