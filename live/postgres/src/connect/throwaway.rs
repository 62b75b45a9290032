//! A server of our own, behind a socket in a folder that no one else can enter.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::{User, geteuid};
use reparent_apps::cleanup::Cleanup;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::timeout::Timeout;
use reparent_checker::Deadline;
use reparent_scenarios::Error;

use super::address::Address;
use super::binaries;
use super::connection::{Connection, Row};

const SUPERUSER: &str = "postgres";
/// A socket's whole path must fit in about 100 bytes.
const MAX_PARENT_BYTES: usize = 64;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(5);
const SETTINGS: [&str; 7] = [
    "listen_addresses=",
    "fsync=off",
    "full_page_writes=off",
    "autovacuum=off",
    "shared_buffers=32MB",
    "max_wal_size=64MB",
    "log_min_messages=fatal",
];

/// The locale that gives letters their case. Text is still sorted by its bytes, on every system alike.
const CHARACTER_LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };

/// Runs the server until its own input ends, which it does even if this process is killed.
const WATCHDOG: &str = r#"
{ "$@"; : >ended; } >log 2>&1 </dev/null &
read -r line
read -r server <data/postmaster.pid && kill -QUIT "$server"
wait
cd / && rm -rf -- "$0"
"#;

/// A running server, which is gone once this is dropped.
pub struct Throwaway {
    /// Where its superuser logs in.
    pub address: Address,
    /// All that its databases share, as it was at the start.
    shared: Vec<Row>,
    _server: Cleanup,
    _folder: Cleanup,
}

impl Throwaway {
    /// Starts one from the installed binaries; `None` if there are none.
    pub fn start() -> Result<Option<Throwaway>, Error> {
        let launch = |_| Throwaway::launch().map_err(|failure| Error::new(failure.to_string()));
        binaries::server_folder().ok().map(launch).transpose()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        shared_state(&self.address).is_ok_and(|shared| shared == self.shared)
    }

    pub(super) fn launch() -> Result<Throwaway> {
        let options = [
            "-U",
            SUPERUSER,
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--locale",
            "C",
            "--lc-ctype",
            CHARACTER_LOCALE,
        ];
        Throwaway::launch_after("initdb", &options, &Deadline::default())
    }

    /// Another server with the committed contents of this one, which goes on meanwhile.
    pub(crate) fn copy(&self, deadline: &Deadline) -> Result<Throwaway> {
        let options = [
            "-h",
            &self.address.host,
            "-U",
            SUPERUSER,
            "-c",
            "fast",
            "-X",
            "fetch",
            "--no-manifest",
        ];
        Throwaway::launch_after("pg_basebackup", &options, deadline)
    }

    /// Starts one on the data that this `program` of the server's has made.
    fn launch_after(program: &str, options: &[&str], deadline: &Deadline) -> Result<Throwaway> {
        let binaries = binaries::server_folder()?;
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::input(format!("cannot start the PostgreSQL in {}: {why}", binaries.display()))
        };
        let owner = unprivileged_user();
        let (folder, _folder) = private_folder(owner.as_ref()).map_err(|error| refuse(&error))?;
        let command = |program: &Path| {
            let mut command = Command::new(program);
            // A group of its own keeps the terminal's Ctrl-C from it.
            command.current_dir(&folder).process_group(0).env_clear().env("PATH", "/usr/bin:/bin");
            // With no locale, a server on macOS starts a thread to look one up, and refuses to go on.
            command.env("LC_ALL", "C");
            command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
            if let Some(owner) = &owner {
                command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
            }
            command
        };
        let log = || std::fs::read_to_string(folder.join("log")).unwrap_or_default();
        let errors = std::fs::File::create(folder.join("log")).map_err(|error| refuse(&error))?;
        let mut making = command(&binaries.join(program));
        making
            .args(["-D", "data", "--no-sync"])
            .args(options)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(errors);
        let mut making = making.spawn().map_err(|error| match &owner {
            Some(owner) => refuse(&format!("as the user {}: {error}", owner.name)),
            None => refuse(&error),
        })?;
        while making.try_wait().is_ok_and(|status| status.is_none()) {
            _ = deadline.is_over().then(|| making.kill());
            std::thread::sleep(BETWEEN_ATTEMPTS);
        }
        if !making.wait().is_ok_and(|status| status.success()) {
            return Err(refuse(&log().trim()));
        }
        // The server's own user must be able to write a log of this name.
        std::fs::remove_file(folder.join("log")).map_err(|error| refuse(&error))?;
        let mut server = command(Path::new("/bin/sh"));
        server.args(["-c", WATCHDOG]).arg(&folder).arg(binaries.join("postgres"));
        // The option is a list, in which a comma would end the folder's name.
        let sockets = format!("\"{}\"", folder.to_string_lossy().replace('"', "\"\""));
        server
            .args(["-D", "data", "-k", &sockets])
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        server.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut watchdog = server.spawn().map_err(|error| refuse(&error))?;
        let _server = Cleanup::new(move || drop(watchdog.wait()));

        let (address, began) = (Address::of_socket(&folder, SUPERUSER), Instant::now());
        loop {
            if let Ok(shared) = shared_state(&address) {
                return Ok(Throwaway { address, shared, _server, _folder });
            } else if folder.join("ended").exists() || began.elapsed() > Timeout::default().each {
                return Err(refuse(&log()));
            }
            std::thread::sleep(BETWEEN_ATTEMPTS);
        }
    }
}

/// It is not interrupted, since a server that is still starting cannot be stopped.
fn shared_state(address: &Address) -> Result<Vec<Row>> {
    let timeout = Timeout::default();
    Connection::open(address, &address.database, &[], &timeout)?
        .rows(include_str!("../queries/shared.sql"))
}

/// Whom to run the server as, if we are root, which PostgreSQL refuses to be.
fn unprivileged_user() -> Option<User> {
    let user = |name| User::from_name(name).ok().flatten();
    geteuid().is_root().then(|| user("postgres").or_else(|| user("nobody")))?
}

fn private_folder(owner: Option<&User>) -> std::io::Result<(PathBuf, Cleanup)> {
    let is_open = |folder: &Path| {
        folder.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 1 != 0)
    };
    let is_usable = |parent: &PathBuf| {
        parent.to_str().is_some_and(|name| name.len() <= MAX_PARENT_BYTES)
            && (owner.is_none() || parent.ancestors().all(is_open))
    };
    let parent =
        std::env::temp_dir().canonicalize().ok().filter(is_usable).unwrap_or("/tmp".into());
    let mut builder = tempfile::Builder::new();
    let folder = builder
        .prefix("reparent-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    if let Some(owner) = owner {
        std::os::unix::fs::chown(&folder, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
    }
    Ok((folder.path().into(), Cleanup::new(move || drop(folder))))
}
