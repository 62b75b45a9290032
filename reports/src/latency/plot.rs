//! Measurements as a picture: a panel for each time that a protocol measures.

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
        format!("Simulated with the profile {profile}. Solid: p50. Dashed: p99."),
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
    let range = |values: Vec<f64>| {
        let (least, most) =
            values.into_iter().fold((f64::MAX, 0.0), |(a, b), value| (value.min(a), value.max(b)));
        (10f64.powf(least.log10().floor()) / 1.2..10f64.powf(most.log10().ceil()) * 1.2).log_scale()
    };
    let points = || series.values().flatten();
    let (sizes, times) = (
        points().map(|point| point.0).collect(),
        points().flat_map(|point| [point.1, point.2]).collect(),
    );
    let mut chart = ChartBuilder::on(plot)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(range(sizes), range(times))?;
    (chart.configure_mesh())
        .max_light_lines(0)
        .x_labels(6)
        .y_labels(6)
        .label_style((FONT, 15))
        .x_desc(sweep.axes[0].term.name)
        .x_label_formatter(&|size| size.round().separate_with_commas())
        .y_label_formatter(&|time| figure(metric, *time))
        .draw()?;
    for (place, points) in series.values().enumerate() {
        let colour = COLOURS[place % COLOURS.len()];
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
