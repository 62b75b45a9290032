//! Latency profiles: percentiles for each kind of request.

use std::path::Path;
use std::time::Duration;

use crate::error::{Error, same_name};
use crate::located::Located;
use crate::reader::{Node, read_text};
use crate::setting::Setting;

/// The table that covers every kind without one of its own.
const DEFAULT: &str = "default";
/// Latencies are drawn between this quantile and its opposite, so that none is without bound.
const RAREST: f64 = 1e-4;
const FASTEST: Duration = Duration::from_micros(2);
const SLOWEST: Duration = Duration::from_secs(3600);

/// How long requests take.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The bundled name, or the path it was read from.
    pub name: String,
    /// Where its figures come from.
    pub source: Option<String>,
    kinds: Vec<(Located<String>, Latency)>,
}

/// The distribution of a round trip.
#[derive(Clone, Debug)]
pub struct Latency {
    /// Each percentile as its log-odds and the logarithm of its seconds, in order.
    points: Vec<(f64, f64)>,
    min: Duration,
    max: Duration,
    per_item: Duration,
}

fn log_odds(quantile: f64) -> f64 {
    (quantile / (1.0 - quantile)).ln()
}

impl Latency {
    /// The latency that this share of requests stay within, to the microsecond.
    ///
    /// Between two percentiles, and beyond the outermost, the distribution is log-logistic.
    pub fn at(&self, quantile: f64) -> Duration {
        let odds = log_odds(quantile.clamp(RAREST, 1.0 - RAREST));
        let log = match self.points[..] {
            [(_, only)] => only,
            _ => {
                let above = self.points.partition_point(|(other, _)| *other < odds);
                let above = above.clamp(1, self.points.len() - 1);
                let ((x0, y0), (x1, y1)) = (self.points[above - 1], self.points[above]);
                y0 + (y1 - y0) * (odds - x0) / (x1 - x0)
            }
        };
        Duration::from_micros((log.exp() * 1e6).round() as u64).clamp(self.min, self.max)
    }

    /// The time that the store spends on each row or item, on top of the round trip.
    pub fn per_item(&self) -> Duration {
        self.per_item
    }

    fn read(kind: &Setting) -> Result<Latency, Error> {
        let mut latency =
            Latency { points: Vec::new(), min: FASTEST, max: SLOWEST, per_item: Duration::ZERO };
        let mut given = Vec::new();
        for entry in kind.entries()?.into_iter().flat_map(dotted) {
            let key = entry.name.value.to_lowercase().replace('_', "-");
            let time = entry.duration()?;
            let is_cost = key == "per-item";
            if time > SLOWEST || time < FASTEST && !is_cost {
                return Err(entry.must_be("from 2us to 1h"));
            }
            let percent = key.strip_prefix('p').and_then(|percent| percent.parse::<f64>().ok());
            match (key.as_str(), percent.filter(|percent| 0.0 < *percent && *percent < 100.0)) {
                _ if is_cost => latency.per_item = time,
                ("min", _) => given.push((0.0, time, entry)),
                ("max", _) => given.push((100.0, time, entry)),
                (_, Some(percent)) => given.push((percent, time, entry)),
                _ => {
                    let keys = ["p50", "p95", "p99", "min", "max", "per-item"];
                    return Err(Error::unknown("key", &entry.name.value, keys).at(entry.name.line));
                }
            }
        }
        given.sort_by(|a, b| a.0.total_cmp(&b.0));
        for ((percent, time, lower), (next, later, higher)) in
            given.iter().zip(given.iter().skip(1))
        {
            if later < time || percent == next {
                return Err(higher.must_be(&format!("above `{}`, and no faster", lower.name.value)));
            }
        }
        for (percent, time, _) in given {
            match percent {
                0.0 => latency.min = time,
                100.0 => latency.max = time,
                _ => latency.points.push((log_odds(percent / 100.0), time.as_secs_f64().ln())),
            }
        }
        if latency.points.is_empty() {
            return Err(kind.must_be("a table with a percentile, such as p50 = \"4ms\""));
        }
        Ok(latency)
    }
}

/// TOML reads `p99.9 = …` as a table `p99` with the key `9`. This joins the two again.
fn dotted(entry: Setting) -> Vec<Setting> {
    let Ok(mut joined) = entry.entries() else { return vec![entry] };
    for inner in &mut joined {
        inner.name.value = format!("{}.{}", entry.name.value, inner.name.value);
    }
    joined
}

impl Profile {
    /// Reads the profile file at `path`.
    pub fn read(path: &Path) -> Result<Profile, Error> {
        Profile::parse(&path.to_string_lossy(), &read_text(path)?)
    }

    /// Reads a profile from `text`. Errors name it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Profile, Error> {
        let read = |mut root: Node| {
            let source = root.take("source").map(Node::read).transpose()?;
            let kind = |kind: Setting| Ok((kind.name.clone(), Latency::read(&kind)?));
            let kinds = Setting::all(root.read()?).map(kind).collect::<Result<_, Error>>()?;
            Ok(Profile { name: name.into(), source, kinds })
        };
        Node::parse(text).and_then(read).map_err(|error| error.within(name))
    }

    /// Refuses a kind of request that is not among the `known`.
    pub fn refuse_unknown(&self, known: &[&str]) -> Result<(), Error> {
        let known = || known.iter().copied().chain([DEFAULT]);
        let is_unknown =
            |kind: &&Located<String>| known().all(|name| !same_name(name, &kind.value));
        match self.kinds.iter().map(|(kind, _)| kind).find(is_unknown) {
            Some(Located { value, line }) => {
                Err(Error::unknown("kind of request", value, known()).at(*line).within(&self.name))
            }
            None => Ok(()),
        }
    }

    /// The latency of this kind of request.
    pub fn of(&self, kind: &str) -> Result<&Latency, Error> {
        let find = |name| self.kinds.iter().find(|(kind, _)| same_name(&kind.value, name));
        let found = find(kind).or_else(|| find(DEFAULT)).map(|(_, latency)| latency);
        found.ok_or_else(|| {
            Error::new(format!("there is no `[{kind}]`, and no `[{DEFAULT}]`")).within(&self.name)
        })
    }
}
