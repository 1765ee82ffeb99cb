//! The pieces of the page. Each takes text and escapes it, so that nobody's text can become markup.

use plotters::style::RGBColor;

use super::chart::Line;

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A table whose rows begin with their heading. If it is too wide it scrolls, by the keyboard too.
pub(super) struct Table {
    html: String,
}

impl Table {
    pub fn new(id: &'static str, title: &str, columns: &[&str]) -> Self {
        let head: String = columns.iter().map(|it| format!("<th scope=col>{}</th>", escape(it))).collect();
        let title = escape(title);
        Self {
            html: format!(
                "<div class=table id={id} role=region aria-label=\"{title}\" tabindex=0><table>\
                 <thead><tr>{head}</tr></thead><tbody>\n"
            ),
        }
    }

    pub fn row(&mut self, heading: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells: String = cells.into_iter().map(|it| format!("<td>{}</td>", escape(it.as_ref()))).collect();
        self.html += &format!("<tr><th scope=row>{}</th>{cells}</tr>\n", escape(heading));
    }

    pub fn finish(self) -> String {
        self.html + "</tbody></table></div>\n"
    }
}

/// A table that is shown on demand.
pub(super) fn folded(title: &str, table: Table) -> String {
    format!("<details><summary>{}</summary>{}</details>\n", escape(title), table.finish())
}

pub(super) fn note(text: &str) -> String {
    format!("<p class=quiet>{}</p>\n", escape(text))
}

/// A chart with its legend, and a sentence on how to read it.
pub(super) fn figure(
    title: &str,
    reading: &str,
    lines: &[Line<'_>],
    draw: fn(&[Line<'_>]) -> String,
) -> String {
    let key = |&Line { name, colour: RGBColor(red, green, blue), .. }: &Line<'_>| {
        format!("<span><i style='background:rgb({red} {green} {blue})'></i>{}</span>", escape(name))
    };
    let legend: String = lines.iter().filter(|_| lines.len() > 1).map(key).collect();
    let title = escape(title);
    let body = if lines.iter().all(|line| line.points.is_empty()) {
        note("Nothing was recorded.")
    } else {
        format!("<div role=img aria-label=\"{title}\">{}</div>{}", draw(lines), note(reading))
    };
    format!("<figure><figcaption><h2>{title}</h2><div>{legend}</div></figcaption>{body}</figure>\n")
}
