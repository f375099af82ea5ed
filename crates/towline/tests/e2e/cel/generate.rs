//! Random CEL expressions, from the forms in `grammar.txt`.

use std::collections::HashMap;

use fastrand::Rng;

pub(super) struct Generator {
    /// By type.
    forms: HashMap<&'static str, Vec<&'static str>>,
    rng: Rng,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        let mut forms = HashMap::from([("nothing", vec![""])]);
        for section in include_str!("grammar.txt").split("\n\n").skip(1) {
            let mut lines = section.lines();
            let type_ = lines.next().unwrap().trim_matches(['«', '»']);
            forms.insert(type_, lines.flat_map(|line| line.split(" ¦ ")).collect());
        }
        Self { forms, rng: Rng::with_seed(seed) }
    }

    pub(super) fn expression(&mut self) -> String {
        let depth = self.rng.usize(2..=4);
        self.expand("case", depth)
    }

    /// With no depth left, it takes a form that has no parts, if the type has one.
    fn expand(&mut self, type_: &str, depth: usize) -> String {
        let all = &self.forms[type_];
        let simple: Vec<_> = all.iter().copied().filter(|form| !form.contains('«')).collect();
        let forms = if depth == 0 && !simple.is_empty() { &simple } else { all };
        let mut pieces = forms[self.rng.usize(..forms.len())].split('«');
        let mut expression = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (type_, text) = piece.split_once('»').unwrap();
            expression += &self.expand(type_, depth.saturating_sub(1));
            expression += text;
        }
        expression
    }
}
