//! Where a server is, as libpq would read it from a URL, from keywords and from the environment.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use reparent_scenarios::Error;

/// Each keyword that is understood, with its environment variable.
const KEYWORDS: [(&str, &str); 13] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("dbname", "PGDATABASE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
];
/// libpq's other variables that ask for more safety, each with the values that ask for none.
/// To ignore one would be to connect where the user has forbidden it.
const DEMANDS: [(&str, &[&str]); 9] = [
    ("PGGSSENCMODE", &["disable", "prefer"]),
    ("PGREQUIREAUTH", &[]),
    ("PGREQUIREPEER", &[]),
    ("PGREQUIRESSL", &["0"]),
    ("PGSSLCERTMODE", &["allow"]),
    ("PGSSLCRL", &[]),
    ("PGSSLCRLDIR", &[]),
    ("PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("PGTARGETSESSIONATTRS", &["any", "read-write", "primary"]),
];
const CHANNEL_BINDINGS: [&str; 3] = ["disable", "prefer", "require"];
const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_SECONDS: u64 = 5;

/// A server, and how to log in to it. It displays without the password.
#[derive(Clone)]
pub struct Address {
    /// A host's name, or the folder of a socket.
    pub host: String,
    pub port: u16,
    /// The role to log in as.
    pub user: String,
    /// The database to log in to.
    pub database: String,
    keywords: BTreeMap<String, String>,
}

impl Address {
    /// Whether `on` is meant for PostgreSQL.
    pub fn is_meant(on: &str) -> bool {
        let scheme = on.trim().split_once("://").map_or(on.trim(), |(scheme, _)| scheme);
        ["postgres", "postgresql"].contains(&&*scheme.to_lowercase()) || scheme.contains('=')
    }

    /// Reads the value of `--on`. No error repeats it, since it may hold a password.
    pub fn parse(on: &str) -> Result<Address, Error> {
        let misread = || {
            Error::new(
                "--on should look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ : / \
                 or ? in the password percent-encoded; or like \"host=HOST user=USER\"; or be \
                 `postgres`, to go by the PG variables alone",
            )
        };
        let given = Some(on.trim()).filter(|on| Address::is_meant(on)).and_then(|on| {
            match on.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
                Some((_, rest)) => url_keywords(rest),
                None if on.contains('=') => spaced_keywords(on),
                None => Some(Vec::new()),
            }
        });
        let of_environment = KEYWORDS
            .iter()
            .filter_map(|(keyword, name)| Some((keyword.to_string(), std::env::var(name).ok()?)));
        let all = of_environment.chain(given.ok_or_else(misread)?);
        let mut keywords = BTreeMap::from_iter(all.filter(|(_, value)| !value.is_empty()));
        keywords.remove("application_name");
        let known = KEYWORDS.map(|(keyword, _)| keyword);
        if keywords.keys().any(|keyword| !known.contains(&keyword.as_str())) {
            return Err(Error::new(format!("--on takes only the options {}", known.join(", "))));
        }
        for (keyword, valid) in
            [("sslmode", &SSL_MODES[..]), ("channel_binding", &CHANNEL_BINDINGS)]
        {
            if let Some(value) = keywords.get(keyword).filter(|value| !valid.contains(&&***value)) {
                return Err(Error::unknown(keyword, value, valid.iter().copied()));
            }
        }
        for (name, harmless) in DEMANDS {
            if std::env::var(name)
                .is_ok_and(|value| !value.is_empty() && !harmless.contains(&&*value))
            {
                return Err(Error::new(format!(
                    "{name} is set, and --on cannot obey it; unset it"
                )));
            }
        }
        let has_host = keywords.contains_key("host") || keywords.contains_key("hostaddr");
        if !has_host && std::env::var_os("PGSERVICE").is_some() {
            return Err(Error::new("PGSERVICE is not read; give the host in --on or in PGHOST"));
        }
        let port = keywords.get("port").map_or(Ok(DEFAULT_PORT), |port| port.parse());
        let port = port.map_err(|_| misread())?;
        let has_socket = |folder: &&str| Path::new(folder).join(socket_name(port)).exists();
        let local = || SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost").into();
        let host = keywords.get("host").or(keywords.get("hostaddr")).cloned().unwrap_or_else(local);
        if host.contains(',') {
            return Err(Error::new("--on takes one host"));
        }
        let login = || Some(nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??.name);
        let user = keywords.get("user").cloned().or_else(login).unwrap_or_default();
        let database = keywords.get("dbname").cloned().unwrap_or("postgres".into());
        Ok(Address { host, port, user, database, keywords })
    }

    /// The server behind a socket in this folder. The environment has no say.
    pub(crate) fn of_socket(folder: &Path, user: &str) -> Address {
        let (host, keywords) = (folder.to_string_lossy().into_owned(), BTreeMap::new());
        let (user, database) = (user.into(), "postgres".into());
        Address { host, port: DEFAULT_PORT, user, database, keywords }
    }

    /// The same login on another server of ours.
    pub(crate) fn on(&self, server: &Address) -> Address {
        Address { host: server.host.clone(), ..self.clone() }
    }

    /// The same server, for another role.
    pub(crate) fn with_login(&self, user: &str, password: &str) -> Address {
        let mut address = Address { user: user.into(), ..self.clone() };
        address.keywords.insert("password".into(), password.into());
        address
    }

    /// The same port, over TCP on this machine.
    pub(crate) fn on_loopback(&self) -> Address {
        Address { host: "localhost".into(), ..self.clone() }
    }

    /// Whether a login must prove that no one stands between us and the server's TLS.
    pub fn requires_channel_binding(&self) -> bool {
        self.get("channel_binding") == Some("require")
    }

    /// The value of one of libpq's keywords.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.keywords.get(keyword).map(String::as_str)
    }

    /// The file that a keyword names, or else the one of this name in the home folder if it exists.
    pub(crate) fn file(&self, keyword: &str, at_home: &str) -> Option<PathBuf> {
        let at_home = || Some(std::env::home_dir()?.join(at_home)).filter(|path| path.exists());
        self.get(keyword).map(PathBuf::from).or_else(at_home)
    }

    pub(crate) fn socket(&self) -> Option<PathBuf> {
        let is_socket = self.host.starts_with('/') && self.get("hostaddr").is_none();
        is_socket.then(|| Path::new(&self.host).join(socket_name(self.port)))
    }

    /// libpq's `sslmode`.
    pub fn ssl_mode(&self) -> &str {
        let is_system = self.get("sslrootcert") == Some("system");
        self.get("sslmode").unwrap_or(if is_system { "verify-full" } else { "prefer" })
    }

    /// How long to wait for a connection.
    pub fn connect_timeout(&self) -> std::time::Duration {
        let seconds = self.get("connect_timeout").and_then(|seconds| seconds.parse().ok());
        std::time::Duration::from_secs(
            seconds.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_CONNECT_SECONDS),
        )
    }

    /// The password that is given, or else the one in the password file.
    pub fn password(&self) -> Option<String> {
        self.get("password").map(String::from).or_else(|| {
            let text = std::fs::read_to_string(self.file("passfile", ".pgpass")?).ok()?;
            let host = if self.socket().is_some() { "localhost" } else { &self.host };
            let wanted = [host, &self.port.to_string(), &self.database, &self.user];
            text.lines().find_map(|line| {
                // The file escapes a colon and a backslash, and cannot hold these two characters.
                let line = line.replace(r"\\", "\0").replace(r"\:", "\n");
                let restore = |field: &str| field.replace('\0', "\\").replace('\n', ":");
                let mut fields = line.splitn(wanted.len() + 1, ':').map(restore);
                let fits = |wanted: &&str| {
                    fields.next().is_some_and(|field| field == "*" || field == *wanted)
                };
                wanted.iter().all(fits).then(|| fields.next())?
            })
        })
    }
}

fn socket_name(port: u16) -> String {
    format!(".s.PGSQL.{port}")
}

fn url_keywords(url: &str) -> Option<Vec<(String, String)>> {
    let (place, options) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = place.split_once('/').unwrap_or((place, ""));
    let (login, host) = authority.split_once('@').unwrap_or(("", authority));
    // With an @ anywhere else, part of a password could be taken for the host, and printed.
    let is_split_wrongly = login.is_empty() && url.contains('@') && host.contains(':');
    (!host.contains('@') && !database.contains('@') && !is_split_wrongly).then_some(())?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let with_port = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let (host, port) = with_port.unwrap_or((host, ""));
    let host = host.trim_matches(['[', ']']);
    let parts = [
        ("user", user),
        ("password", password),
        ("host", host),
        ("port", port),
        ("dbname", database),
    ];
    let options =
        options.split('&').filter(|option| !option.is_empty()).map(|option| option.split_once('='));
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let all = parts.into_iter().map(Some).chain(options);
    all.map(|pair| pair.and_then(|(keyword, value)| Some((decode(keyword)?, decode(value)?))))
        .collect()
}

fn spaced_keywords(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |word: &String| word.splitn(2, '=').map(String::from).collect_tuple();
    shell_words::split(text).ok()?.iter().map(pair).collect()
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgreSQL at {}:{}", self.host, self.port)
    }
}
