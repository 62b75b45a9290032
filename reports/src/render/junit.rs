//! A document as JUnit XML. What is not as expected is a failure, and what is inconclusive an error.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use reparent_checker::Status;

use crate::document::{Case, Section, Suite};

pub(super) fn junit(sections: &[Section<'_>]) -> String {
    let mut report = Report::new("reparent");
    report.add_test_suites(sections.iter().flat_map(|section| &section.suites).map(suite));
    report.to_string().expect("writing into a string cannot fail")
}

/// XML has no way to write these two, and the library removes only control characters.
fn legal(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn suite(Suite { name, title, cases }: &Suite) -> TestSuite {
    let mut suite = TestSuite::new(legal(name));
    suite.add_properties(title.iter().map(|title| ("title".into(), legal(title))));
    for mut case in cases.iter().map(case) {
        case.set_classname(legal(name));
        suite.add_test_case(case);
    }
    suite
}

fn case(Case { name, status, message, details }: &Case) -> TestCase {
    let mut outcome = match status {
        Some(Status::AsExpected) => {
            let mut case = TestCase::new(legal(name), TestCaseStatus::success());
            case.set_system_out(legal(format!("{message}\n{details}").trim_end()));
            return case;
        }
        Some(Status::Undecided) => TestCaseStatus::non_success(NonSuccessKind::Error),
        Some(Status::Unexpected) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        None => TestCaseStatus::skipped(),
    };
    outcome.set_message(legal(message)).set_description(legal(details));
    TestCase::new(legal(name), outcome)
}
