//! An HTML page that needs no other file and runs no script. All text enters it in this folder, and is escaped.

mod tables;

use html_escape::encode_double_quoted_attribute as escaped;
pub(super) use tables::MAX_LISTED;

use super::plot::Plot;
use crate::base::Result;

pub(super) struct Figure {
    /// The name of its file, if it is saved.
    pub name: String,
    pub caption: String,
    pub plot: Plot,
}

/// One of the few figures that a reader looks for first.
pub(super) struct Headline {
    pub name: &'static str,
    pub value: String,
    /// What it is a figure of, in a few words.
    pub detail: String,
}

pub(super) struct Page {
    html: String,
    headings: Vec<String>,
    /// Where links to the headings go, if the page has any.
    contents_at: Option<usize>,
}

impl Page {
    pub fn new(title: &str) -> Self {
        let title = escaped(title);
        let style = include_str!("page.css");
        let html = format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>\n"
        );
        Self { html, headings: Vec::new(), contents_at: None }
    }

    /// A link to each heading, those to come too.
    pub fn contents(&mut self) {
        self.contents_at = Some(self.html.len());
    }

    pub fn heading(&mut self, text: &str) {
        self.element("h2", &format!(" id=\"{}\"", anchor(text)), text);
        self.headings.push(text.into());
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

    pub fn headlines(&mut self, headlines: &[Headline]) {
        if headlines.is_empty() {
            return;
        }
        self.html += "<dl class=\"headlines\">\n";
        for Headline { name, value, detail } in headlines {
            self.html += "<div>\n";
            self.element("dt", "", name);
            self.element("dd", "", value);
            self.element("dd", " class=\"detail\"", detail);
            self.html += "</div>\n";
        }
        self.html += "</dl>\n";
    }

    pub fn facts<'a>(&mut self, facts: impl IntoIterator<Item = (&'a str, String)>) {
        self.html += "<dl class=\"facts\">\n";
        for (name, value) in facts {
            self.html += &format!("<div><dt>{}</dt><dd>{}</dd></div>\n", escaped(name), escaped(&value));
        }
        self.html += "</dl>\n";
    }

    /// A heading and its figures, or nothing if there are none.
    pub fn section(&mut self, heading: &str, figures: &[Figure]) -> Result<()> {
        if figures.is_empty() {
            return Ok(());
        }
        self.heading(heading);
        self.html += "<div class=\"figures\">\n";
        figures.iter().try_for_each(|figure| self.figure(figure))?;
        self.html += "</div>\n";
        Ok(())
    }

    /// Sets the figures and tables that `fill` adds side by side, as far as the screen has room.
    pub fn panels(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.html += "<div class=\"panels\">\n";
        fill(self)?;
        self.html += "</div>\n";
        Ok(())
    }

    pub fn figure(&mut self, Figure { name, caption, plot }: &Figure) -> Result<()> {
        let svg = plot.to_svg()?;
        let url = data_url(&svg);
        let link = format!("<a download=\"{}.svg\" href=\"{url}\">Save&nbsp;SVG</a>", escaped(name));
        let caption = escaped(caption);
        self.html +=
            &format!("<figure class=\"plot\">\n{svg}<figcaption>{caption} {link}</figcaption>\n</figure>\n");
        Ok(())
    }

    pub fn finish(mut self) -> String {
        if let Some(place) = self.contents_at {
            let link = |text: &String| format!("<a href=\"#{}\">{}</a>\n", anchor(text), escaped(text));
            let links = String::from_iter(self.headings.iter().map(link));
            self.html.insert_str(place, &format!("<nav>\n{links}</nav>\n"));
        }
        self.html + "</body>\n</html>\n"
    }

    fn element(&mut self, tag: &str, attributes: &str, text: &str) {
        self.html += &format!("<{tag}{attributes}>{}</{tag}>\n", escaped(text));
    }
}

fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "-")
}

fn data_url(svg: &str) -> String {
    // Quotes in text are entities, so these can only be around attributes.
    let line = svg.replace('"', "'").replace('\n', "");
    let encode = |text: String, sign: char| text.replace(sign, &format!("%{:02X}", sign as u8));
    format!("data:image/svg+xml,{}", "%#&<>".chars().fold(line, encode))
}
