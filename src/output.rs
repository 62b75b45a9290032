//! Writing to the terminal and to files.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reparent_scenarios::Error;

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

/// Prints a line that is not a result. There is nowhere to report a failure to.
pub(crate) fn note(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// A bar on stderr, which is drawn only on a terminal.
pub(crate) fn progress(steps: usize, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg} {elapsed}");
    let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
    bar.with_message(unit).with_finish(ProgressFinish::AndClear)
}

/// Writes a file whole or not at all, making its folder if need be.
pub(crate) fn write_file(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
        file.write_all(text.as_bytes())?;
        file.commit()
    };
    write().map_err(|error| {
        Error::new(format!("cannot write: {error}")).within(&path.to_string_lossy())
    })
}
