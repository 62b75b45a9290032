//! Measurements as a table for a spreadsheet.

use indexmap::{IndexMap, IndexSet};
use reparent_model::benchmark::Spread;

use super::{Latencies, column, unit};

/// A row for each metric of each measurement.
pub fn csv(latencies: &Latencies) -> String {
    let axes = latencies.sweeps.iter().flat_map(|sweep| sweep.axes);
    let axes: IndexSet<_> = axes.map(|axis| column(axis, 0).0).collect();
    let before = ["protocol", "variant", "simulated_with_profile"].into_iter();
    let after = ["samples", "metric", "unit"].into_iter().chain(Spread::STATISTICS);
    let mut rows = vec![Vec::from_iter(
        before.chain(axes.iter().map(String::as_str)).chain(after).map(String::from),
    )];
    for sweep in &latencies.sweeps {
        for measurement in &sweep.measurements {
            let own = sweep.axes.iter().zip(&measurement.values);
            let own: IndexMap<_, _> = own.map(|(axis, value)| column(axis, *value)).collect();
            for (metric, Spread(figures)) in sweep.metrics.iter().zip(&measurement.spreads) {
                let mut row = [sweep.catalog.name, measurement.variant.name(), &sweep.profile.name]
                    .map(text)
                    .to_vec();
                row.extend(
                    axes.iter()
                        .map(|axis| own.get(axis).map(ToString::to_string).unwrap_or_default()),
                );
                row.extend([
                    measurement.samples.to_string(),
                    text(metric.term.name),
                    unit(metric).into(),
                ]);
                row.extend(figures.map(|figure| figure.to_string()));
                rows.push(row);
            }
        }
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.write_record(row)).expect("the rows are of one length");
    String::from_utf8(writer.into_inner().expect("memory takes it all"))
        .expect("only text was written")
}

/// A cell that a spreadsheet does not take for a formula.
fn text(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.into() }
}
