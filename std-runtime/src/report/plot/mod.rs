//! A plot as plain data, and its SVG.

mod axis;
mod svg;

pub use axis::{Axis, round_step};
pub use plotters::style::RGBColor as Color;

pub type Point = (f64, f64);

pub const INK: Color = Color(0x22, 0x26, 0x2b);
pub const GREY: Color = Color(0x8a, 0x91, 0x99);
pub const WHITE: Color = Color(0xff, 0xff, 0xff);
pub const BLUE: Color = color(0);
pub const ORANGE: Color = color(1);

/// The `index`th of 20 colours. The first six are Okabe and Ito's, which colour-blind readers can tell apart, and
/// the second ten are tints of the first.
pub const fn color(index: usize) -> Color {
    let colors: [u32; 10] =
        [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x5d3a9b, 0x8c8c1a, 0x882235, 0x555b61];
    let [_, red, green, blue] = colors[index % 10].to_be_bytes();
    tint(Color(red, green, blue), if index % 20 < 10 { 1.0 } else { 0.45 })
}

/// From white, at a strength of 0, to the colour itself.
pub const fn tint(Color(red, green, blue): Color, strength: f64) -> Color {
    const fn mix(channel: u8, strength: f64) -> u8 {
        (255.5 - (255 - channel) as f64 * strength) as u8
    }
    Color(mix(red, strength), mix(green, strength), mix(blue, strength))
}

/// Something drawn. Places are in the axes' units, and sizes in pixels.
pub enum Mark {
    /// It breaks where a point is not finite, or is off the axes.
    Line { points: Vec<Point>, color: Color, width: f64 },
    /// Each place has an x, and the lowest and the highest y.
    Band { places: Vec<(f64, f64, f64)>, color: Color },
    /// A filled rectangle.
    Box { corners: [Point; 2], color: Color },
    /// A filled circle.
    Disc { center: Point, radius: f64, color: Color },
    /// A short label.
    Text { center: Point, text: String, color: Color },
    /// A dashed line across the plot.
    Rule { y: f64 },
    /// A dashed line from its bottom to its top.
    Upright { x: f64 },
}

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    /// From the back to the front.
    pub marks: Vec<Mark>,
    pub legend: Vec<(String, Color)>,
    /// A diagram is square, and shows no axes.
    pub is_diagram: bool,
}

impl Plot {
    pub fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, marks: Vec::new(), legend: Vec::new(), is_diagram: false }
    }
}
