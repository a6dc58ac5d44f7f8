//! Draws a plot with plotters.

use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::element::DashedPathElement;
use plotters::prelude::{
    Cartesian2d, ChartBuilder, Circle, Color as _, DrawingArea, DrawingAreaErrorKind, IntoDrawingArea,
    IntoFont, PathElement, Polygon, Rectangle, SVGBackend, TRANSPARENT, Text, TextStyle,
};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Axis, Color, GREY, INK, Mark, Plot, Point, WHITE, tint};
use crate::base::{Error, Result};
use crate::report::units::extent;

const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 300.0;
const FONT_SIZE: f64 = 12.5;
/// On the wide side, since only the viewer knows the font.
const CHARACTER_WIDTH: f64 = 6.7;
const LEGEND_MARGIN: f64 = 16.0;
const LEGEND_LINE: f64 = 17.0;
const SWATCH: f64 = 15.0;
/// A longer line is thinned, so that no run makes a large file.
const MAX_POINTS: usize = 500;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// plotters draws on whole units. With four to a pixel, curves stay smooth in print.
fn units(pixels: f64) -> i32 {
    (4.0 * pixels).round() as i32
}

fn font(color: Color) -> TextStyle<'static> {
    // plotters takes a line's height, which it puts at 1.24 times the font's size.
    ("sans-serif", 1.24 * f64::from(units(FONT_SIZE))).into_font().color(&color)
}

impl Plot {
    /// A whole SVG document, which can also stand inside HTML.
    pub fn to_svg(&self) -> Result<String> {
        let legend = lay_out(&self.legend);
        let height = HEIGHT + legend.last().map_or(0.0, |line| line.at.1 + LEGEND_LINE - 4.0);
        let (size, mut svg) = ((units(WIDTH) as u32, units(height) as u32), String::new());
        self.draw(&SVGBackend::with_string(&mut svg, size).into_drawing_area(), &legend)
            .map_err(|error| Error::custom(error.to_string()))?;
        let body = svg.split_once('\n').map_or("", |(_, body)| body);
        Ok(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {} {}\" \
             stroke-linejoin=\"round\">\n{}",
            size.0,
            size.1,
            body.replace(" opacity=\"1\"", "").replace(" stroke=\"none\"", "")
        ))
    }

    fn draw(&self, root: &DrawingArea<SVGBackend, Shift>, legend: &[LegendLine]) -> Drawn {
        root.fill(&WHITE)?;
        let (above, below) = root.split_vertically(units(HEIGHT));
        let mut builder = ChartBuilder::on(&above);
        if self.is_diagram {
            let side = units((WIDTH - HEIGHT) / 2.0);
            builder.margin_left(side).margin_right(side);
        } else {
            builder.margin(units(4.0)).margin_top(units(12.0)).margin_right(units(22.0));
            builder.x_label_area_size(units(40.0));
            builder.y_label_area_size(units(32.0 + 8.0 * self.y.label_len().max(2) as f64));
        }
        let mut chart = builder.build_cartesian_2d(self.x.clone(), self.y.clone())?;
        if !self.is_diagram {
            chart
                .configure_mesh()
                .disable_x_mesh()
                .light_line_style(TRANSPARENT)
                .bold_line_style(tint(GREY, 0.22).stroke_width(3))
                .axis_style(INK.stroke_width(3))
                .set_all_tick_mark_size(units(3.5))
                .label_style(font(INK))
                .x_desc(&self.x.title)
                .y_desc(&self.y.title)
                .draw()?;
        }
        self.marks.iter().try_for_each(|mark| self.draw_mark(chart.plotting_area(), mark))?;
        legend.iter().try_for_each(|line| line.draw(&below))?;
        root.present()
    }

    /// The pieces of a line that are on the axes, each continued to the edge at which it leaves them.
    fn visible(&self, points: &[Point]) -> Vec<Vec<Point>> {
        let is_on = |&(x, y): &Point| self.x.holds(x) && self.y.holds(y);
        let at_edge = |on: Point, off: Point| {
            let (from, to) = (self.y.share(on.1), self.y.share(off.1));
            let part = (to.clamp(0.0, 1.0) - from) / (to - from);
            // The axis itself holds the y at its end.
            (self.x.holds(off.0) && part.is_finite()).then_some((on.0 + part * (off.0 - on.0), off.1))
        };
        let mut pieces = vec![Vec::new()];
        for (index, point) in points.iter().enumerate() {
            let (before, last) = (index.checked_sub(1).map(|index| points[index]), pieces.len() - 1);
            if is_on(point) {
                pieces[last]
                    .extend(before.filter(|before| !is_on(before)).and_then(|off| at_edge(*point, off)));
                pieces[last].push(*point);
            } else if let Some(on) = before.filter(is_on) {
                pieces[last].extend(at_edge(on, *point));
                pieces.push(Vec::new());
            }
        }
        pieces
    }

    fn draw_mark(&self, area: &DrawingArea<SVGBackend, Cartesian2d<Axis, Axis>>, mark: &Mark) -> Drawn {
        let dashed =
            |ends: [Point; 2]| DashedPathElement::new(ends, units(7.0), units(5.0), GREY.stroke_width(4));
        match *mark {
            Mark::Line { ref points, color, width } => {
                self.visible(&thinned(points)).iter().try_for_each(|piece| match piece[..] {
                    [] => Ok(()),
                    [point] => area.draw(&Circle::new(point, units(1.5 * width), color.filled())),
                    _ => area.draw(&PathElement::new(piece.clone(), color.stroke_width(units(width) as u32))),
                })
            }
            Mark::Band { ref places, color } => area.draw(&Polygon::new(outline(places), color.mix(0.18))),
            Mark::Box { corners, color } => area.draw(&Rectangle::new(corners, color.filled())),
            Mark::Disc { center, radius, color } => {
                area.draw(&Circle::new(center, units(radius), color.filled()))
            }
            Mark::Text { center, ref text, color } => area.draw(&Text::new(
                text.as_str(),
                center,
                font(color).pos(Pos::new(HPos::Center, VPos::Center)),
            )),
            Mark::Rule { y } if self.y.holds(y) => {
                area.draw(&dashed([(self.x.range().start, y), (self.x.range().end, y)]))
            }
            Mark::Upright { x } if self.x.holds(x) => {
                area.draw(&dashed([(x, self.y.range().start), (x, self.y.range().end)]))
            }
            Mark::Rule { .. } | Mark::Upright { .. } => Ok(()),
        }
    }
}

/// The ends, and the lowest and highest point of each stretch between them, so that spikes stay.
fn thinned(points: &[Point]) -> Vec<Point> {
    if points.len() <= MAX_POINTS {
        return points.into();
    }
    let (first, last, inner) = (points[0], points[points.len() - 1], &points[1..points.len() - 1]);
    let extremes = inner.chunks(inner.len().div_ceil(MAX_POINTS / 2)).flat_map(|stretch| {
        let by_y = |a: &Point, b: &Point| a.1.total_cmp(&b.1);
        let points = || stretch.iter().copied();
        let mut pair = Vec::from_iter(points().min_by(by_y).into_iter().chain(points().max_by(by_y)));
        pair.sort_by(|a, b| a.0.total_cmp(&b.0));
        pair
    });
    [first].into_iter().chain(extremes).chain([last]).collect()
}

/// Along the top of a band, and back along its bottom.
fn outline(places: &[(f64, f64, f64)]) -> Vec<Point> {
    let stretches = places.chunks(places.len().div_ceil(MAX_POINTS / 2).max(1)).filter_map(|stretch| {
        let span = extent(stretch.iter().flat_map(|&(_, low, high)| [low, high]))?;
        Some((stretch[stretch.len() / 2].0, span))
    });
    let stretches = Vec::from_iter(stretches);
    let top = stretches.iter().map(|&(x, (_, high))| (x, high));
    top.chain(stretches.iter().rev().map(|&(x, (low, _))| (x, low))).collect()
}

/// A legend's entry, or a further line of a long one.
struct LegendLine {
    at: Point,
    swatch: Option<Color>,
    text: String,
}

impl LegendLine {
    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Drawn {
        let at = |right: f64, down: f64| (units(self.at.0 + right), units(self.at.1 + down));
        if let Some(color) = self.swatch {
            area.draw(&Rectangle::new([at(0.0, -5.0), at(10.0, 5.0)], color.filled()))?;
        }
        let style = font(INK).pos(Pos::new(HPos::Left, VPos::Center));
        area.draw(&Text::new(self.text.as_str(), at(SWATCH, 0.0), style))
    }
}

/// Flows the entries from left to right, and then down.
fn lay_out(entries: &[(String, Color)]) -> Vec<LegendLine> {
    let room = ((WIDTH - 2.0 * LEGEND_MARGIN - SWATCH) / CHARACTER_WIDTH) as usize;
    let (mut lines, mut at) = (Vec::new(), (LEGEND_MARGIN, 10.0));
    for (label, color) in entries {
        let pieces = wrapped(label, room);
        let is_long = pieces.len() > 1;
        for (index, text) in pieces.into_iter().enumerate() {
            // Scripts from U+2E80 on are about twice as wide.
            let characters: f64 = text.chars().map(|c| if c < '\u{2e80}' { 1.0 } else { 2.0 }).sum();
            let width = if is_long { WIDTH } else { SWATCH + CHARACTER_WIDTH * characters };
            if at.0 > LEGEND_MARGIN && at.0 + width > WIDTH - LEGEND_MARGIN {
                at = (LEGEND_MARGIN, at.1 + LEGEND_LINE);
            }
            lines.push(LegendLine { at, swatch: (index == 0).then_some(*color), text });
            at.0 += width + 14.0;
        }
    }
    lines
}

/// Breaks at spaces.
fn wrapped(text: &str, room: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_inclusive(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() <= room => line.push_str(word),
            _ => lines.push(word.into()),
        }
    }
    lines
}
