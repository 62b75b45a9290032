//! The exception that a failed process has printed.
//!
//! Most runtimes exit with 1 both when the code refuses a request and when it crashes. The class of
//! the exception tells the two apart. Its message is left out, since that may quote the data.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Each has the name in its first group. The first pattern that matches decides, by its last match.
const PATTERNS: [&str; 8] = [
    // A member of one of Python's exception groups
    r"(?m)^ +\| ([\w.<>]+)(?::.*)?\n +\+-{16}",
    // Python
    r"(?m)^Traceback \(most recent call last\):\n(?:[ \t].*\n)+([\w.<>]+)",
    // Java. Its causes follow, and the last is the root.
    r#"(?m)^(?:Exception in thread "[^"]*"|Caused by:) ([\w.$]+)"#,
    // Ruby. Its causes follow too, but a script's own refusal has only one line.
    r"(?m)^\S+:\d+:in .*\(([A-Z][\w:]*)\)$",
    // Go and Rust
    r"(?m)^(?:thread .* )?(panic)(?:ked at|:)",
    // psql, where no SQL has failed
    r"(?m)^psql:.*: error: (.*\\gset)$",
    // Node, whose stack begins with the class
    r"(?m)^([A-Za-z_][\w.]*)(?: \[\w+\])?(?::.*)?\n\s+at ",
    // .NET, PHP, Elixir and Django's commands
    r"(?m)^(?:.*(?:Uncaught |exception\. |\*\* \())?([\w.\\]*(?:Error|Exception))\b",
];

pub(super) fn exception(stderr: &str) -> Option<&str> {
    static COMPILED: LazyLock<[Regex; 8]> = LazyLock::new(|| {
        PATTERNS.map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    (!stderr.is_empty()).then_some(())?;
    COMPILED.iter().find_map(|pattern| Some(pattern.captures_iter(stderr).last()?.get(1)?.as_str()))
}

#[cfg(test)]
mod tests {
    use super::exception;

    #[test]
    fn each_runtime_has_its_class_found() {
        let python = "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\n";
        for (stderr, class) in [
            (
                &*format!(
                    "{python}KeyError: 1\n\nDuring handling…\n\n{python}app.Page.DoesNotExist: x\n"
                ),
                "app.Page.DoesNotExist",
            ),
            (
                "Exception in thread \"main\" java.lang.IllegalStateException: 4\n\tat A.main(A.java:1)\n",
                "java.lang.IllegalStateException",
            ),
            (
                "a.rb:3:in `find': no row (ActiveRecord::RecordNotFound)\n\tfrom a.rb:9\n",
                "ActiveRecord::RecordNotFound",
            ),
            (
                "  | ExceptionGroup: 1 sub-exception\n  +-+---------------- 1 ----------------\n    | TypeError: x\n    +------------------------------------\n",
                "TypeError",
            ),
            ("panic: runtime error: index out of range\n", "panic"),
            ("psql:<stdin>:1: error: no rows returned for \\gset\n", "no rows returned for \\gset"),
            (
                "/a.js:1\nx.y\n^\n\nTypeError: no y\n    at f (/a.js:1:3)\n\nNode.js v20\n",
                "TypeError",
            ),
            ("NotFound: page 4\n    at f (/a.js:1:3)\n", "NotFound"),
            ("CommandError: no such page\n", "CommandError"),
        ] {
            assert_eq!(exception(stderr), Some(class), "{stderr}");
        }
        assert_eq!(exception("404: no such folder\n"), None);
    }
}
