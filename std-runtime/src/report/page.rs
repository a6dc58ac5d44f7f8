//! An HTML page that needs no other file and runs no script. All text enters it here, and is escaped.

use html_escape::encode_double_quoted_attribute as escaped;

use super::plot::Plot;
use crate::base::Result;

pub(super) struct Figure {
    /// The name of its file, if it is saved.
    pub name: String,
    pub caption: String,
    pub plot: Plot,
}

/// A table's column.
pub(super) struct Column {
    pub title: String,
    pub cells: Vec<String>,
    pub is_numeric: bool,
}

pub(super) struct Page(String);

impl Page {
    pub fn new(title: &str) -> Self {
        let title = escaped(title);
        let style = include_str!("page.css");
        Self(format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>\n"
        ))
    }

    pub fn heading(&mut self, text: &str) {
        self.element("h2", "", text);
    }

    pub fn paragraph(&mut self, text: &str) {
        self.element("p", "", text);
    }

    pub fn warning(&mut self, text: &str) {
        self.element("p", " class=\"warning\"", text);
    }

    pub fn code(&mut self, text: &str) {
        self.element("pre", "", text);
    }

    pub fn facts<'a>(&mut self, facts: impl IntoIterator<Item = (&'a str, String)>) {
        self.0 += "<dl>\n";
        for (name, value) in facts {
            self.0 += &format!("<div><dt>{}</dt><dd>{}</dd></div>\n", escaped(name), escaped(&value));
        }
        self.0 += "</dl>\n";
    }

    pub fn table(&mut self, columns: &[Column]) {
        let class = |column: &Column| if column.is_numeric { " class=\"number\"" } else { "" };
        self.0 += "<div class=\"table\"><table>\n<tr>\n";
        columns.iter().for_each(|column| self.element("th", class(column), &column.title));
        for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
            self.0 += "</tr>\n<tr>\n";
            columns.iter().for_each(|column| self.element("td", class(column), &column.cells[row]));
        }
        self.0 += "</tr>\n</table></div>\n";
    }

    /// A heading and its figures, or nothing if there are none.
    pub fn section(&mut self, heading: &str, figures: &[Figure]) -> Result<()> {
        if figures.is_empty() {
            return Ok(());
        }
        self.heading(heading);
        self.0 += "<div class=\"figures\">\n";
        for Figure { name, caption, plot } in figures {
            let svg = plot.to_svg()?;
            let url = data_url(&svg);
            let link = format!("<a download=\"{}.svg\" href=\"{url}\">Save&nbsp;SVG</a>", escaped(name));
            self.0 +=
                &format!("<figure>\n{svg}<figcaption>{} {link}</figcaption>\n</figure>\n", escaped(caption));
        }
        self.0 += "</div>\n";
        Ok(())
    }

    pub fn finish(self) -> String {
        self.0 + "</body>\n</html>\n"
    }

    fn element(&mut self, tag: &str, attributes: &str, text: &str) {
        self.0 += &format!("<{tag}{attributes}>{}</{tag}>\n", escaped(text));
    }
}

fn data_url(svg: &str) -> String {
    // Quotes in text are entities, so these can only be around attributes.
    let line = svg.replace('"', "'").replace('\n', "");
    let encode = |text: String, sign: char| text.replace(sign, &format!("%{:02X}", sign as u8));
    format!("data:image/svg+xml,{}", "%#&<>".chars().fold(line, encode))
}
