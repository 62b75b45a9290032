//! Writing to the terminal and to files.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::builder::styling::AnsiColor;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use reparent_apps::progress::requests;
use reparent_checker::{Deadline, Options};
use reparent_scenarios::Error;

/// All that is wrong with the input, so that one run names every bad file.
pub(crate) struct Errors(pub(crate) Vec<Error>);

impl From<Error> for Errors {
    fn from(error: Error) -> Self {
        Errors(vec![error])
    }
}

/// Prints results. A reader that has left, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result<(), Error> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot print the results: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a report, with its marks in colour if the terminal and `NO_COLOR` allow that.
pub(crate) fn print_marked(text: &str) -> Result<(), Error> {
    if anstream::AutoStream::choice(&std::io::stdout()) == anstream::ColorChoice::Never {
        return print(text);
    }
    let paint = |text: String, (mark, colour): (char, AnsiColor)| {
        let style = colour.on_default();
        text.replace(mark, &format!("{style}{mark}{style:#}"))
    };
    print(
        &[('✓', AnsiColor::Green), ('△', AnsiColor::Yellow), ('✗', AnsiColor::Red)]
            .into_iter()
            .fold(text.into(), paint),
    )
}

/// Has Ctrl-C, SIGTERM and SIGHUP request this stop. A second one ends the process.
pub(crate) fn stop_on_interrupt(deadline: &Deadline) {
    let shared = deadline.clone();
    // It fails if the program that embeds us has a handler of its own, which then decides.
    _ = ctrlc::set_handler(move || {
        if shared.is_interrupted() {
            reparent_apps::cleanup::clean_up(130);
        }
        shared.interrupt();
        note("Interrupted. What is decided follows; Ctrl-C again ends at once.");
    });
}

/// Prints a line that is not a result. There is nowhere to report a failure to.
pub(crate) fn note(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// A bar on stderr. Where that is no terminal, as in CI, a line now and then.
pub(crate) struct Progress {
    bar: ProgressBar,
    /// Dropping it ends the thread that prints the lines.
    _alive: mpsc::Sender<()>,
}

impl Progress {
    const BETWEEN_LINES: Duration = Duration::from_secs(5);

    pub(crate) fn new(total: Option<u64>, unit: &'static str) -> Progress {
        Progress::with_detail(total, unit, String::new)
    }

    /// It also shows how many states the searches with these `options` have visited.
    pub(crate) fn of_search(total: usize, unit: &'static str, options: &Options) -> Progress {
        let visited = Arc::clone(&options.visited);
        let states = move || format!(", {} states", HumanCount(visited.load(Ordering::Relaxed)));
        Progress::with_detail(Some(total as u64), unit, states)
    }

    fn with_detail(
        total: Option<u64>,
        unit: &'static str,
        detail: impl Fn() -> String + Clone + Send + Sync + 'static,
    ) -> Progress {
        let before = requests();
        let detail = move || match requests() - before {
            0 => detail(),
            count => format!("{}, {} requests", detail(), HumanCount(count)),
        };
        let (bar, template) = match total {
            Some(total) => (
                ProgressBar::new(total),
                "{bar:30} {human_pos}/{human_len} {msg} {elapsed}{detail}",
            ),
            None => (ProgressBar::no_length(), "{human_pos} {msg} {elapsed}{detail}"),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let live = detail.clone();
        let style = style.with_key("detail", move |_: &ProgressState, out: &mut dyn fmt::Write| {
            _ = out.write_str(&live());
        });
        let bar = bar.with_style(style).with_message(unit).with_finish(ProgressFinish::AndClear);
        let (_alive, ended) = mpsc::channel();
        if bar.is_hidden() {
            let (bar, total) =
                (bar.clone(), total.map(|total| format!(" of {total}")).unwrap_or_default());
            std::thread::spawn(move || {
                while ended.recv_timeout(Self::BETWEEN_LINES) == Err(RecvTimeoutError::Timeout) {
                    let (done, seconds) = (bar.position(), bar.elapsed().as_secs());
                    note(format_args!("{done}{total} {unit} after {seconds} s{}", detail()));
                }
            });
        } else {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Progress { bar, _alive }
    }

    pub(crate) fn advance(&self) {
        self.bar.inc(1);
    }
}

/// Writes a file whole or not at all, making its folder if need be.
pub(crate) fn write_file(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        // Such as `/dev/stdout`, which must not be replaced.
        if path.metadata().is_ok_and(|there| !there.is_file()) {
            return std::fs::write(path, text);
        }
        let path = &path.canonicalize().unwrap_or(path.into());
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
        file.write_all(text.as_bytes())?;
        file.commit()
    };
    write().map_err(|error| {
        Error::new(format!("cannot write: {error}")).within(&path.to_string_lossy())
    })
}
