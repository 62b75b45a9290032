//! Measurements as a picture: a panel for each time that a protocol measures.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use plotters::coord::Shift;
use plotters::prelude::*;
use thousands::Separable;

use super::{Latencies, Sweep, figure};

const PANEL: (u32, u32) = (1000, 420);
const LEGEND_WIDTH: u32 = 340;
const BARE: (u32, u32) = (480, 300);
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which stay apart under colour blindness, with grey for their yellow.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(0, 0, 0),
    RGBColor(140, 140, 140),
];
/// A logarithmic axis has no zero.
const SHORTEST_MS: f64 = 0.001;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// The median and the 99th percentile of each time, against the first axis.
pub fn svg(latencies: &Latencies) -> String {
    let times = |sweep: &Sweep| sweep.metrics.iter().take_while(|metric| metric.is_time).count();
    let panels = latencies
        .sweeps
        .iter()
        .flat_map(|sweep| (0..times(sweep)).map(move |metric| (sweep, metric)));
    let panels: Vec<_> = panels.collect();
    let mut svg = String::new();
    let mut draw = || -> Drawn {
        let page =
            SVGBackend::with_string(&mut svg, (PANEL.0, PANEL.1 * panels.len().max(1) as u32))
                .into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (sweep, metric)) in
            page.split_evenly((panels.len().max(1), 1)).iter().zip(&panels)
        {
            panel(area, sweep, *metric)?;
        }
        page.present()
    };
    draw().expect("drawing into a string cannot fail");
    svg
}

/// For each combination of the other axes, its points: a size, with the median and the 99th percentile.
type Series = IndexMap<String, Vec<(f64, f64, f64)>>;

fn series(sweep: &Sweep, metric: usize) -> Series {
    let mut series = Series::new();
    for measurement in &sweep.measurements {
        let [p50, _, p99, _] = measurement.spreads[metric].0.map(|time| time.max(SHORTEST_MS));
        let point = (measurement.values[0].max(1) as f64, p50, p99);
        series.entry(sweep.label(measurement, 1)).or_default().push(point);
    }
    series
}

/// A plot alone, for a page that has its own title. With it come each line's label and colour.
pub(crate) fn bare(sweep: &Sweep, metric: usize) -> (String, Vec<(String, String)>) {
    let mut svg = String::new();
    let drawn = chart(
        &SVGBackend::with_string(&mut svg, BARE).into_drawing_area().margin(10, 0, 0, 24),
        sweep,
        metric,
    );
    drawn.expect("drawing into a string cannot fail");
    let colours = COLOURS.iter().cycle().map(|RGBColor(r, g, b)| format!("#{r:02X}{g:02X}{b:02X}"));
    (svg, series(sweep, metric).into_keys().zip(colours).collect())
}

fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, sweep: &Sweep, index: usize) -> Drawn {
    let (metric, profile) =
        (&sweep.metrics[index], sweep.profile.name.replace(char::is_control, " "));
    let title = format!("{}, {}: {}", sweep.catalog.name, metric.term.name, metric.term.about);
    area.draw(&Text::new(title, (20, 14), (FONT, 20)))?;
    area.draw(&Text::new(
        format!("Simulated with the profile {profile}. Dots: p50. Rings: p99."),
        (20, 38),
        (FONT, 16),
    ))?;
    let (plot, legend) = area.margin(64, 10, 10, 10).split_horizontally(PANEL.0 - LEGEND_WIDTH);
    for (place, label) in series(sweep, index).keys().enumerate() {
        let (top, colour) = (10 + 20 * place as i32, COLOURS[place % COLOURS.len()]);
        legend.draw(&PathElement::new([(14, top + 5), (34, top + 5)], colour.stroke_width(3)))?;
        legend.draw(&Text::new(label.as_str(), (42, top), (FONT, 15)))?;
    }
    chart(&plot, sweep, index)
}

fn chart(plot: &DrawingArea<SVGBackend<'_>, Shift>, sweep: &Sweep, index: usize) -> Drawn {
    let (metric, series) = (&sweep.metrics[index], series(sweep, index));
    let points = || series.values().flatten();
    let sizes = BTreeSet::from_iter(points().map(|point| point.0 as u64));
    let sizes = Vec::from_iter(sizes.into_iter().map(|size| size as f64));
    let times = ticks(points().flat_map(|point| [point.1, point.2]));
    let axis = |ticks: Vec<f64>, margin: f64| {
        (ticks[0] / margin..ticks[ticks.len() - 1] * margin).log_scale().with_key_points(ticks)
    };
    // Lines that would hide each other are drawn a little apart.
    let span = (sizes[sizes.len() - 1] / sizes[0]).max(2.0);
    let shift = |place: usize| span.powf((place as f64 - (series.len() - 1) as f64 / 2.0) / 80.0);
    let every = sizes.len().div_ceil(6);
    let labelled =
        sizes.iter().enumerate().filter(|(at, _)| at % every == 0 || at + 1 == sizes.len());
    let mut chart =
        ChartBuilder::on(plot).x_label_area_size(44).y_label_area_size(76).build_cartesian_2d(
            axis(labelled.map(|(_, size)| *size).collect(), shift(series.len() + 3)),
            axis(times, 1.05),
        )?;
    (chart.configure_mesh())
        .max_light_lines(0)
        .label_style((FONT, 15))
        .x_desc(sweep.axes[0].term.name)
        .x_label_formatter(&|size| size.round().separate_with_commas())
        .y_label_formatter(&|time| figure(metric, *time))
        .draw()?;
    for (place, points) in series.values().enumerate() {
        let colour = COLOURS[place % COLOURS.len()];
        let points = Vec::from_iter(points.iter().map(|it| (it.0 * shift(place), it.1, it.2)));
        chart.draw_series(
            points.iter().map(|it| Circle::new((it.0, it.2), 3, colour.stroke_width(1))),
        )?;
        chart.draw_series(
            LineSeries::new(
                points.iter().map(|point| (point.0, point.1)),
                colour.filled().stroke_width(2),
            )
            .point_size(3),
        )?;
        chart.draw_series(DashedLineSeries::new(
            points.iter().map(|point| (point.0, point.2)),
            5,
            4,
            colour.into(),
        ))?;
    }
    Ok(())
}

/// Round times from just below the least of `values` to just above the most, on a logarithmic axis.
fn ticks(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let (least, most) = values.fold((f64::MAX, 0.0), |(a, b), value| (value.min(a), value.max(b)));
    let steps: &[f64] = match most / least {
        ..8.0 => &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
        ..200.0 => &[1.0, 2.0, 5.0],
        _ => &[1.0],
    };
    let decades = least.log10().floor() as i32..=most.log10().ceil() as i32 + 1;
    let all =
        Vec::from_iter(decades.flat_map(|it| steps.iter().map(move |step| step * 10f64.powi(it))));
    let first = all.partition_point(|tick| *tick <= least).saturating_sub(1);
    all[first..=all.partition_point(|tick| *tick < most).max(first + 1)].to_vec()
}
