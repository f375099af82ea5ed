//! Matches Lua's patterns. Lua's own matcher cannot be interrupted, and some patterns take for ever.

use mlua::{Error, Result};

use super::budget::Budget;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEPS_BETWEEN_CHECKS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Capture {
    Open(usize),
    Text(usize, usize),
    Position(usize),
}

pub(super) struct Match {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) captures: Vec<Capture>,
}

/// The first match at or after `from`. With `is_anchored`, only one at `from` counts.
pub(super) fn search(
    subject: &[u8],
    pattern: &[u8],
    from: usize,
    is_anchored: bool,
    budget: &Budget,
) -> Result<Option<Match>> {
    let mut matcher = Matcher { subject, captures: Vec::new(), budget, steps: 0 };
    let last = if is_anchored { from.min(subject.len()) } else { subject.len() };
    for start in from..=last {
        if let Some(end) = matcher.rest(start, pattern, 0)? {
            return Ok(Some(Match { start, end, captures: matcher.captures }));
        }
    }
    Ok(None)
}

struct Matcher<'a> {
    subject: &'a [u8],
    captures: Vec<Capture>,
    budget: &'a Budget,
    steps: usize,
}

impl Matcher<'_> {
    /// Where the match ends if all of `pattern` matches at `at`.
    fn rest(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(Error::runtime("the pattern is too complex"));
        }
        loop {
            self.spend(1)?;
            let next = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', rest @ ..] => {
                    return self.open(Capture::Position(at), at, rest, depth);
                }
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => {
                    self.balanced(at, *open, *close)?.map(|end| (end, rest))
                }
                [b'%', b'b', ..] => return Err(malformed("%b needs two characters")),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?.map(|rest| (at, rest)),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                    self.repeated_capture(at, *digit)?.map(|end| (end, rest))
                }
                _ => {
                    let (class, rest) = split_class(pattern)?;
                    if let [repeat @ (b'?' | b'*' | b'+' | b'-'), rest @ ..] = rest {
                        return self.repeated(at, class, *repeat, rest, depth + 1);
                    }
                    self.is_in(at, class)?.then_some((at + 1, rest))
                }
            };
            let Some(next) = next else { return Ok(None) };
            (at, pattern) = next;
        }
    }

    fn repeated(
        &mut self,
        at: usize,
        class: &[u8],
        repeat: u8,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut end = at;
        if repeat == b'-' {
            loop {
                if let Some(found) = self.rest(end, rest, depth)? {
                    return Ok(Some(found));
                }
                if !self.is_in(end, class)? {
                    return Ok(None);
                }
                end += 1;
            }
        }
        let most = if repeat == b'?' { at + 1 } else { usize::MAX };
        while end < most && self.is_in(end, class)? {
            end += 1;
        }
        let least = at + usize::from(repeat == b'+');
        for start in (least..=end).rev() {
            if let Some(found) = self.rest(start, rest, depth)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn open(
        &mut self,
        new: Capture,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        if self.captures.len() >= MAX_CAPTURES {
            return Err(malformed("it has too many captures"));
        }
        self.captures.push(new);
        let found = self.rest(at, rest, depth + 1)?;
        if found.is_none() {
            self.captures.pop();
        }
        Ok(found)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let mut latest_first = self.captures.iter().enumerate().rev();
        let open = latest_first.find_map(|(index, capture)| match capture {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = open.ok_or_else(|| malformed("a ) closes no capture"))?;
        self.captures[index] = Capture::Text(start, at);
        let found = self.rest(at, rest, depth + 1)?;
        if found.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(found)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        if self.subject.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut level = 1;
        for (index, byte) in self.subject.iter().enumerate().skip(at + 1) {
            self.spend(1)?;
            if *byte == close {
                level -= 1;
            } else if *byte == open {
                level += 1;
            }
            if level == 0 {
                return Ok(Some(index + 1));
            }
        }
        Ok(None)
    }

    /// Returns the pattern after the set, if the subject enters that set here.
    fn frontier<'p>(&mut self, at: usize, pattern: &'p [u8]) -> Result<Option<&'p [u8]>> {
        if pattern.first() != Some(&b'[') {
            return Err(malformed("%f needs a set"));
        }
        let (set, rest) = split_class(pattern)?;
        self.spend(set.len())?;
        let byte =
            |index: Option<usize>| index.and_then(|it| self.subject.get(it)).map_or(0, |it| *it);
        let enters = !class_has(set, byte(at.checked_sub(1))) && class_has(set, byte(Some(at)));
        Ok(enters.then_some(rest))
    }

    fn repeated_capture(&mut self, at: usize, digit: u8) -> Result<Option<usize>> {
        let capture = digit.checked_sub(b'1').and_then(|it| self.captures.get(usize::from(it)));
        let text = match capture {
            Some(Capture::Text(start, end)) => &self.subject[*start..*end],
            Some(Capture::Position(_)) => return Ok(None),
            _ => return Err(malformed("it repeats a capture that it lacks")),
        };
        self.spend(text.len())?;
        Ok(self.subject[at..].starts_with(text).then_some(at + text.len()))
    }

    fn is_in(&mut self, at: usize, class: &[u8]) -> Result<bool> {
        self.spend(class.len())?;
        Ok(self.subject.get(at).is_some_and(|byte| class_has(class, *byte)))
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps < STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        self.steps = 0;
        self.budget.check()
    }
}

fn malformed(why: &str) -> Error {
    Error::runtime(format!("a pattern is malformed: {why}"))
}

/// Splits off what stands for one character: a literal, a `%` class or a set.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%', ..] => 2,
        [b'[', rest @ ..] => {
            let mut end = if rest.first() == Some(&b'^') { 2 } else { 1 };
            // The first member of a set may be a `]`.
            loop {
                end += if pattern.get(end) == Some(&b'%') { 2 } else { 1 };
                if pattern.get(end).is_none_or(|byte| *byte == b']') {
                    break end + 1;
                }
            }
        }
        _ => 1,
    };
    pattern.split_at_checked(length).ok_or_else(|| malformed("it ends too early"))
}

fn class_has(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => named_class_has(*letter, byte),
        [b'[', b'^', members @ .., b']'] => !set_has(members, byte),
        [b'[', members @ .., b']'] => set_has(members, byte),
        literal => literal == [byte],
    }
}

fn set_has(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (has, rest) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (named_class_has(*letter, byte), rest),
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [literal, rest @ ..] => (*literal == byte, rest),
        };
        if has {
            return true;
        }
        members = rest;
    }
}

fn named_class_has(letter: u8, byte: u8) -> bool {
    let has = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    has != letter.is_ascii_uppercase()
}
