//! Help with writing scenarios: a starter file, and a JSON Schema for editors.

use reparent_scenarios::{Catalog, MAX_LIST, Scenario, Term, json_schema, to_commented_toml};
use serde_json::{Map, Value, json};

use crate::words::command;

/// The names that a protocol offers under a key, and what they are.
fn choices(catalog: &Catalog, key: &str) -> Vec<Term> {
    match key {
        "without" => catalog.breakable(),
        "with" => catalog.optional(),
        "reach" => catalog.situations.to_vec(),
        "actors" => catalog.operations.to_vec(),
        "faults" => catalog.all_faults(),
        "settings" => catalog.settings.to_vec(),
        "expect" => catalog.judged(),
        _ => Vec::new(),
    }
}

/// `scenario` as a file of one's own, with what each key means and what can go there.
pub fn starter(catalog: &Catalog, mut scenario: Scenario, file: &str) -> String {
    let wrap = |text: &str, first, rest| {
        let options = textwrap::Options::new(100).initial_indent(first).subsequent_indent(rest);
        textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
    };
    let schema = json_schema();
    let comment = |key: &str| {
        let about = schema["properties"][key]["description"].as_str().unwrap_or_default();
        let (mut lines, terms) = (vec![wrap(about, "# ", "# ")], choices(catalog, key));
        if ["actors", "faults", "settings", "expect"].contains(&key) {
            lines.extend(
                terms
                    .iter()
                    .map(|term| wrap(&format!("{term}: {}", term.about), "#   ", "#       ")),
            );
        } else if !terms.is_empty() {
            lines.push(wrap(
                &Vec::from_iter(terms.iter().map(|term| term.name)).join(", "),
                "#   ",
                "#   ",
            ));
        }
        lines.join("\n")
    };
    (scenario.purpose, scenario.slow) = (None, false);
    let names = format!("# `{}` says what each name means.\n", command(["list", catalog.name]));
    first_line(catalog, file) + &names + &to_commented_toml(&scenario, &comment)
}

/// The comment that a starter begins with.
pub fn first_line(catalog: &Catalog, file: &str) -> String {
    let file = file.replace(char::is_control, " ");
    format!("# A scenario of {}. To run it: {}\n", catalog.name, command(["check", &file]))
}

/// A schema for scenarios of these protocols. It knows names only in their usual spelling.
pub fn schema(catalogs: &[Catalog]) -> String {
    let mut schema = json_schema();
    let protocols = one_of(catalogs.iter().map(|it| Term { name: it.name, about: it.title }));
    schema["properties"]["protocol"]["allOf"] = json!([protocols]);
    schema["allOf"] = catalogs.iter().map(names).collect();
    format!("{schema:#}\n")
}

/// What depends on the protocol.
fn names(catalog: &Catalog) -> Value {
    let keyed = |key: &str, values: &Value| {
        let terms = choices(catalog, key).into_iter();
        let properties: Map<_, _> =
            terms.map(|term| (term.to_string(), described(values.clone(), term.about))).collect();
        json!({"type": "object", "properties": properties, "additionalProperties": false})
    };
    let listed = |key| list(one_of(choices(catalog, key)));
    let budget = json!({"type": ["boolean", "integer"], "minimum": 0, "maximum": u16::MAX});
    let causes = json!({
        "type": "object",
        "required": ["violated"],
        "properties": {"violated": listed("reach")},
        "additionalProperties": false,
    });
    let expectation = json!({"anyOf": [{"enum": ["holds", "violated", "ignored"]}, causes]});
    let mut expect = keyed("expect", &expectation);
    // A protocol whose operations come from the file has properties from there too.
    if catalog.operations.is_empty() {
        expect["additionalProperties"] = expectation;
    }
    expect["properties"]["hardened"] =
        described(expect.clone(), "What is expected under --variant hardened.");
    let forms = catalog.operations.iter().map(|form| form.name).chain([
        "after ACTOR",
        "restart",
        "wait 2s",
    ]);
    let script = list(json!({"type": "string", "examples": Vec::from_iter(forms)}));
    json!({
        "if": {"required": ["protocol"], "properties": {"protocol": {"const": catalog.name}}},
        "then": {"properties": {
            "without": listed("without"),
            "with": listed("with"),
            "reach": listed("reach"),
            "setup": script,
            "actors": {"additionalProperties": script},
            "faults": keyed("faults", &budget),
            "settings": keyed("settings", &json!({})),
            "expect": expect,
        }},
    })
}

fn described(mut schema: Value, about: &str) -> Value {
    schema["description"] = about.into();
    schema
}

fn one_of(terms: impl IntoIterator<Item = Term>) -> Value {
    let options = Vec::from_iter(
        terms.into_iter().map(|term| described(json!({"const": term.name}), term.about)),
    );
    if options.is_empty() { json!({"not": {}}) } else { json!({"anyOf": options}) }
}

/// One string alone is a list of one.
fn list(item: Value) -> Value {
    json!({"anyOf": [{"type": "array", "maxItems": MAX_LIST, "items": item}, item]})
}
