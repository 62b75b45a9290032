//! The top-level keys of a scenario, in the words of starter files and of the JSON Schema.

/// Each key, and what it means.
pub const KEYS: [(&str, &str); 20] = [
    ("format", "The version of the file format."),
    ("title", "The race, in a sentence."),
    ("protocol", "The design to run."),
    ("variant", "\"as-written\", or \"hardened\", which turns every repair on."),
    ("without", "Rules to break."),
    ("with", "Single repairs, or rejected alternatives, to turn on."),
    ("reach", "Situations that some run must meet, so that a pass is not vacuous."),
    ("setup", "Operations that run first, alone and without faults."),
    ("observed", "For `explain`: lines of the end state that was found, in the words of `replay`."),
    ("slow", "Whether a bundled scenario runs only when named, or under --slow."),
    ("sustain", "How long the scripts repeat in a simulation, such as \"2h\"."),
    ("against", "A few words for a summary: what the design withstands here."),
    ("residual", "A few words for a summary: a weakness that the design admits."),
    ("flaw", "A few words for a summary: a weakness that the design does not list."),
    (
        "actors",
        "Each is one process, and runs its lines in order. A line is an operation, \
         `OPERATION => RESULT`, `after ACTOR`, `restart` or `wait 2s`.",
    ),
    ("copies", "How many processes run an actor's script, if more than one."),
    ("faults", "Absent: off. true: unlimited. A number: at most that many in a run."),
    ("settings", "The protocol's own settings."),
    (
        "expect",
        "A property that is not named must hold. Otherwise: \"violated\", \
         { violated = \"situation\" } or \"ignored\".",
    ),
    ("trace", "Steps that every run begins with, and the property that they violate."),
];
