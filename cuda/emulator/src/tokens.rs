//! PTX text, as words and marks.

use crate::Fault;

/// Each comes with the number of its line.
pub fn tokenize(text: &str) -> Vec<(usize, &str)> {
    let is_mark = |c: char| "()[]{}<>,;:+@!".contains(c);
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        for mut word in line.split("//").next().unwrap_or_default().split_whitespace() {
            while !word.is_empty() {
                let (token, rest) = word.split_at(word.find(is_mark).unwrap_or(word.len()).max(1));
                tokens.push((number, token));
                word = rest;
            }
        }
    }
    tokens
}

#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub rest: &'a [(usize, &'a str)],
    pub line: usize,
}

impl<'a> Tokens<'a> {
    pub fn fault(&self, message: String) -> Fault {
        format!("line {}: {message}", self.line)
    }

    pub fn next(&mut self) -> Result<&'a str, Fault> {
        let (&(line, token), rest) = self.rest.split_first().ok_or("the text ends early")?;
        *self = Self { rest, line };
        Ok(token)
    }

    pub fn take(&mut self, wanted: &str) -> bool {
        self.rest.first().is_some_and(|&(_, token)| token == wanted) && self.next().is_ok()
    }

    pub fn expect(&mut self, wanted: &str) -> Result<(), Fault> {
        let token = self.next()?;
        if token == wanted { Ok(()) } else { Err(self.fault(format!("expected `{wanted}`, not `{token}`"))) }
    }

    pub fn number(&mut self) -> Result<u32, Fault> {
        let token = self.next()?;
        token.parse().map_err(|_| self.fault(format!("expected a number, not `{token}`")))
    }

    /// One or more items between commas, and then `end`.
    pub fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        self.expect(end).map(|()| items)
    }

    /// The types and names in `(.space .type name, …)`.
    pub fn signature(&mut self, space: &str) -> Result<Vec<(&'a str, &'a str)>, Fault> {
        self.expect("(")?;
        if self.take(")") {
            return Ok(Vec::new());
        }
        self.list(")", |tokens| tokens.expect(space).and_then(|()| Ok((tokens.next()?, tokens.next()?))))
    }
}
