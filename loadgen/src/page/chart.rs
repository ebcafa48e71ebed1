//! A line chart, drawn as SVG.

use plotters::prelude::*;
use serde::Serialize;

const SIZE: (u32, u32) = (520, 300);
/// Told apart by people with any kind of colour vision too.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(204, 121, 167), RGBColor(0, 158, 115)];
const RULE: RGBColor = RGBColor(90, 90, 90);
const GRID: RGBColor = RGBColor(230, 230, 230);
/// A line with no more points than this has each marked.
const FEW_POINTS: usize = 30;

pub struct Chart {
    title: String,
    axes: [String; 2],
    lines: Vec<(String, Vec<(f64, f64)>)>,
    rule: Option<(String, f64)>,
}

#[derive(Serialize)]
pub(super) struct Drawing<'a> {
    title: &'a str,
    svg: String,
    /// Names, and their colours as CSS.
    legend: Vec<(String, String)>,
}

impl Chart {
    pub fn new(title: &str, across: &str, up: &str) -> Self {
        Self { title: title.to_owned(), axes: [across, up].map(str::to_owned), lines: Vec::new(), rule: None }
    }

    pub fn line(mut self, name: &str, mut points: Vec<(f64, f64)>) -> Self {
        points.retain(|(x, y)| x.is_finite() && y.is_finite());
        self.lines.extend((!points.is_empty()).then(|| (name.to_owned(), points)));
        self
    }

    /// A level across the chart, such as a limit.
    pub fn rule(self, name: &str, level: Option<f64>) -> Self {
        Self { rule: level.map(|level| (name.to_owned(), level)), ..self }
    }

    pub(super) fn has_points(&self) -> bool {
        !self.lines.is_empty()
    }

    pub(super) fn draw(&self) -> anyhow::Result<Drawing<'_>> {
        let points = self.lines.iter().flat_map(|(_, points)| points);
        let (right, top) =
            points.fold((0.0_f64, 0.0_f64), |(right, top), &(x, y)| (right.max(x), top.max(y)));
        // A level far above the data would flatten it, so that is only named.
        let level = self.rule.as_ref().map(|&(_, level)| level).filter(|&level| level <= 4.0 * top);
        let [right, top] =
            [right, top.max(level.unwrap_or(0.0))].map(|most| if most > 0.0 { most * 1.04 } else { 1.0 });
        let css = |RGBColor(red, green, blue): RGBColor| format!("rgb({red} {green} {blue})");
        let (mut svg, mut legend) = (String::new(), Vec::new());
        {
            let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let mut builder = ChartBuilder::on(&area);
            builder.margin(12).x_label_area_size(42).y_label_area_size(62);
            let mut chart = builder.build_cartesian_2d(0.0..right, 0.0..top)?;
            let label = |value: &f64| ((value * 1e6).round() / 1e6).to_string();
            let mut mesh = chart.configure_mesh();
            mesh.x_labels(7)
                .y_labels(6)
                .max_light_lines(0)
                .bold_line_style(GRID)
                .label_style(("sans-serif", 15));
            mesh.x_desc(&self.axes[0])
                .y_desc(&self.axes[1])
                .x_label_formatter(&label)
                .y_label_formatter(&label)
                .draw()?;
            for ((name, points), colour) in self.lines.iter().zip(COLOURS.into_iter().cycle()) {
                let line = LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2));
                chart.draw_series(line.point_size(if points.len() <= FEW_POINTS { 3 } else { 0 }))?;
                legend.push((name.clone(), css(colour)));
            }
            chart.draw_series(DashedLineSeries::new(
                level.into_iter().flat_map(|y| [(0.0, y), (right, y)]),
                6,
                4,
                RULE.into(),
            ))?;
            area.present()?;
        }
        legend.extend(
            self.rule.iter().map(|(name, level)| (format!("{name}: {level} {}", self.axes[1]), css(RULE))),
        );
        Ok(Drawing { title: &self.title, svg, legend })
    }
}
