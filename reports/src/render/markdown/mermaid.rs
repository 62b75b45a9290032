//! A run as a Mermaid sequence diagram.

use crate::document::Example;
use crate::render::page::Lanes;
use crate::words::scenario::{effect, why_no_steps};

/// Mermaid refuses a longer source.
const MAX_BYTES: usize = 50_000;
const WIDTH: usize = 44;

/// The steps that explain the run, or why there is no diagram.
pub(super) fn diagram(example: &Example<'_>) -> Result<String, &'static str> {
    let trace = example.trace;
    if trace.steps.is_empty() {
        return Err(why_no_steps(trace));
    }
    let shows_all = trace.steps.iter().all(|step| !step.key);
    let shown = trace.steps.iter().enumerate().filter(|(_, step)| shows_all || step.key);
    let lanes = Lanes::of(shown.clone().map(|(_, step)| step));
    let mut lines = Vec::new();
    for (index, name) in lanes.actors.iter().chain(&lanes.stores).enumerate() {
        lines.push(format!("participant p{index} as {}", label(name)));
    }
    for (index, step) in shown {
        let (from, to) = lanes.ends(step);
        let (request, effect) =
            (label(&format!("{}. {}", index + 1, step.shown(None))), effect(step));
        let mut drawn = Vec::new();
        match to {
            Some(to) => {
                drawn.push(format!("p{from}->>p{to}: {request}"));
                drawn.extend(
                    (!effect.is_empty()).then(|| format!("p{to}-->>p{from}: {}", label(&effect))),
                );
            }
            None => drawn.push(format!("Note over p{from}: {request} {}", label(&effect))),
        }
        if example.offends(index) {
            let undone = step.undoes.map(|undone| format!(", and undoes step {}", undone + 1));
            drawn.insert(0, "rect rgba(220, 50, 47, 0.2)".into());
            drawn.push(format!("Note over p{from}: ✗ the violation{}", undone.unwrap_or_default()));
            drawn.push("end".into());
        }
        lines.extend(drawn);
    }
    let body: String = lines.iter().map(|line| format!("    {}\n", line.trim_end())).collect();
    let diagram = format!("sequenceDiagram\n{body}");
    if diagram.len() > MAX_BYTES { Err("The run is too long to draw.") } else { Ok(diagram) }
}

/// Text that Mermaid takes for nothing else, on short lines.
fn label(text: &str) -> String {
    let encode = |c: char| match c {
        c if c.is_control() => " ".into(),
        c if c.is_ascii_punctuation() && !",.-/()='".contains(c) => format!("#{};", u32::from(c)),
        c => c.to_string(),
    };
    let options =
        textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines = textwrap::wrap(text, options.break_words(false));
    Vec::from_iter(lines.iter().map(|line| line.chars().map(encode).collect::<String>()))
        .join("<br/>")
}
