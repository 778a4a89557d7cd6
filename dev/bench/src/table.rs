//! The results, as Markdown and as a chart.

use std::fmt::Write;

/// Multiples of the native run's, for the peer and for Vakt.
pub struct Row {
    pub name: String,
    pub time: [f64; 2],
    pub memory: [f64; 2],
}

pub struct Table {
    pub title: String,
    pub peer: &'static str,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn add_mean(&mut self) {
        let mean = |value: &dyn Fn(&Row) -> f64| {
            (self.rows.iter().map(|row| value(row).ln()).sum::<f64>() / self.rows.len() as f64).exp()
        };
        let (time, memory) = ([0, 1].map(|at| mean(&|row| row.time[at])), [0, 1].map(|at| mean(&|row| row.memory[at])));
        self.rows.push(Row { name: "geometric mean".into(), time, memory });
    }

    pub fn markdown(&self) -> String {
        let Self { title, peer, .. } = self;
        let mut text = format!(
            "| {title} | {peer} | Vakt | speed-up | {peer}'s memory | Vakt's memory |\n|---|--:|--:|--:|--:|--:|\n"
        );
        for Row { name, time: [theirs, ours], memory: [their_memory, our_memory] } in &self.rows {
            let speedup = theirs / ours;
            _ = writeln!(
                text,
                "| {name} | {theirs:.1} | {ours:.1} | {speedup:.1} | {their_memory:.1} | {our_memory:.1} |"
            );
        }
        text
    }

    pub fn chart(&self) -> String {
        const COLOURS: [&str; 2] = ["#9aa0a6", "#1a73e8"];
        let scale = 480.0 / self.rows.iter().flat_map(|row| row.time).fold(1.0, f64::max);
        let (Self { title, peer, .. }, [theirs, ours], height) = (self, COLOURS, 44 + 34 * self.rows.len());
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 660 {height}' width='660' font-family='sans-serif' \
             font-size='12'>\n<rect width='660' height='{height}' fill='white'/>\n<text x='120' y='22' font-size='14'>\
             {title}: CPU time as a multiple of the native run, <tspan fill='{theirs}'>{peer}</tspan> and \
             <tspan fill='{ours}'>Vakt</tspan></text>\n"
        );
        for (top, row) in (36..).step_by(34).zip(&self.rows) {
            _ = writeln!(svg, "<text x='112' y='{}' text-anchor='end'>{}</text>", top + 18, row.name);
            for ((y, time), colour) in [top, top + 14].into_iter().zip(row.time).zip(COLOURS) {
                let width = time * scale;
                _ = write!(svg, "<rect x='120' y='{y}' width='{width:.0}' height='13' fill='{colour}'/>");
                _ = writeln!(svg, "<text x='{:.0}' y='{}'>{time:.1}</text>", width + 125.0, y + 11);
            }
        }
        svg + "</svg>\n"
    }
}
