//! The lines of a Python application that its requests come from.

use std::path::Path;

use itertools::Itertools;

use super::replay::Freshness;
use super::{HistoryId, Runner};
use crate::failure::Result;
use crate::resource::Resource;

/// The packages that only pass a request on, to the database or to the application.
const DRIVERS: &str = "anyio asgiref asyncpg click django fastapi gunicorn peewee.py pg8000 psycopg psycopg2 psycopg_c \
    psycopg_pool sqlalchemy sqlmodel starlette uvicorn";
/// The innermost frame is often in a small library, which the application itself has called.
const PACKAGES_SHOWN: usize = 2;

/// The innermost frame of each of the first few packages, in the last stack that `faulthandler` has `printed`.
fn places(printed: &str, folder: &Path) -> Vec<String> {
    let stack = printed.rsplit_once("Stack (most recent call first):").unwrap_or_default().1;
    let frames = stack.lines().filter_map(|line| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let installed = file.rsplit_once("-packages/");
        let file = match installed {
            Some((_, installed)) => installed,
            None if file.starts_with('<') || file.contains("/lib/python3") => return None,
            None => Path::new(file).strip_prefix(folder).map_or(Some(file), Path::to_str)?,
        };
        Some((
            file.split('/').next()?,
            format!("{file}:{}", rest.split(' ').next()?),
            installed.is_some(),
        ))
    });
    let shown = frames
        .filter(|(package, ..)| !DRIVERS.split(' ').contains(package))
        .unique_by(|(package, ..)| *package);
    // What calls the application's own code is its framework.
    let shown = shown.take_while_inclusive(|(.., is_installed)| *is_installed);
    shown.map(|(_, place, _)| place).take(PACKAGES_SHOWN).collect()
}

impl<R: Resource> Runner<'_, R> {
    /// Where the output of a history is sent from, the innermost place first. It takes a run, which
    /// serves the earlier outputs too.
    pub fn source(&mut self, id: HistoryId) -> Result<&[String]> {
        if self.roots[self[id].root].is_python && !self.sources.contains_key(&id) {
            self.retrying(|histories| histories.find_sources(id))?;
        }
        Ok(self.sources.entry(id).or_default())
    }

    fn find_sources(&mut self, id: HistoryId) -> Result<()> {
        let (root, folder) =
            (self[id].root, self.program(id).folder.canonicalize().unwrap_or_default());
        let mut run = self.begin(root, self.roots[root].start)?;
        run.process.write_stacks();
        for at in self.tree.path(id) {
            self.give_kept(&mut run, at)?;
            if self.deviation(&mut run, at, Freshness::Known)?.is_some() {
                break;
            }
            // With several requests under way, the last stack may be another's.
            let printed =
                if run.process.is_concurrent { String::new() } else { run.process.stderr() };
            self.sources.insert(at, places(&printed, &folder));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drivers_and_the_standard_library_are_passed_over() {
        let printed = r#"Stack (most recent call first):
  File "/shop/earlier.py", line 1 in main
Stack (most recent call first):
  File "<string>", line 1 in <module>
  File "/v/lib/python3.12/site-packages/psycopg/cursor.py", line 97 in execute
  File "/usr/lib/python3.12/contextlib.py", line 81 in inner
  File "/v/lib/python3.12/site-packages/treebeard/mp_tree.py", line 12 in move
  File "/v/lib/python3.12/site-packages/treebeard/models.py", line 7 in move
  File "/shop/pages/views.py", line 30 in post
"#;
        assert_eq!(
            places(printed, Path::new("/shop")),
            ["treebeard/mp_tree.py:12", "pages/views.py:30"]
        );
    }
}
