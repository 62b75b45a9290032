//! Ending the processes that have left their groups, and all others if we are killed ourselves.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

const VARIABLE: &str = "REPARENT_COMMAND";

/// Once its input ends, as it does with this process, it kills each process that has the variable. One may fork meanwhile.
const SCRIPT: &str = r#"
read -r line
for round in 1 2 3; do
  marked=$(grep -lsxzF "$0" /proc/[0-9]*/environ | cut -d / -f 3)
  [ -n "$marked" ] || exit 0
  kill -KILL $marked
done
"#;

/// Has the process of `command` and all that it starts killed when this one ends, however it does.
pub(super) fn watch(command: &mut Command) {
    static WATCHDOG: LazyLock<(String, Option<Child>)> = LazyLock::new(|| {
        let mark = format!("{:032x}", rand::random::<u128>());
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", SCRIPT, &format!("{VARIABLE}={mark}")])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir("/");
        let watchdog = shell
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        (mark, watchdog.ok())
    });
    command.env(VARIABLE, &WATCHDOG.0);
}
