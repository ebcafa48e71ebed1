//! The headline figures as bars, in SVG.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Subject;
use super::measure::{Measure, Samples};
use crate::figure::rounded;

const PANELS: [(&str, Measure); 2] =
    [("CPU µs a streamed frame", Measure::FrameCpuUs), ("CPU µs a 1 KB request", Measure::WholeCpuUs)];
const CAPTION: &str =
    "Less is better. One core each, simulated engine. Only saltgate limits, meters and bills.";
const PANEL_WIDTH: i32 = 430;
const NAME_WIDTH: i32 = 160;
const BAR_WIDTH: i32 = 200;
const ROW_HEIGHT: i32 = 26;
const TOP: i32 = 52;
/// A bar more than this many times the shortest is cut off, or it would flatten the rest.
const LONGEST: f64 = 12.0;
const OURS: RGBColor = RGBColor(0, 114, 178);
const THEIRS: RGBColor = RGBColor(170, 170, 170);

pub fn draw(samples: &Samples) -> anyhow::Result<String> {
    let rows = samples.subjects().filter(|&subject| subject != Subject::Direct).count() as i32;
    let (mut svg, bottom) = (String::new(), TOP + rows * ROW_HEIGHT);
    let area =
        SVGBackend::with_string(&mut svg, (2 * PANEL_WIDTH as u32, bottom as u32 + 24)).into_drawing_area();
    area.fill(&WHITE)?;
    let write = |text: &str, size: u32, side, at| {
        area.draw_text(text, &TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center)), at)
    };
    for ((title, measure), left) in PANELS.into_iter().zip([NAME_WIDTH, PANEL_WIDTH + NAME_WIDTH]) {
        write(title, 19, HPos::Left, (left, 22))?;
        let mut bars: Vec<_> = samples
            .subjects()
            .filter_map(|subject| Some((subject, samples.median(subject, measure)?)))
            .collect();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let full = bars.iter().map(|bar| bar.1).rfind(|&us| us <= LONGEST * bars[0].1).unwrap_or(1.0);
        for ((subject, us), middle) in bars.into_iter().zip((TOP..).step_by(ROW_HEIGHT as usize)) {
            let right = left + (f64::from(BAR_WIDTH) * (us / full).min(1.08)) as i32;
            let colour = if subject.is_ours() { OURS } else { THEIRS };
            area.draw(&Rectangle::new([(left, middle - 9), (right, middle + 9)], colour.filled()))?;
            if us > full {
                area.draw(&PathElement::new(
                    [(right - 26, middle + 11), (right - 18, middle - 11)],
                    WHITE.stroke_width(5),
                ))?;
            }
            write(&subject.to_string(), 16, HPos::Right, (left - 8, middle))?;
            write(&rounded(us), 16, HPos::Left, (right + 6, middle))?;
        }
    }
    write(CAPTION, 15, HPos::Center, (PANEL_WIDTH, bottom + 4))?;
    area.present()?;
    drop(area);
    Ok(svg)
}
