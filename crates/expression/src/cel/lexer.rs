//! Splits an expression into tokens.

use super::value::Value;
use crate::Error;

/// A longer symbol comes before its prefix.
const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "[", "]", "{", "}", "(", ")", ".", ",", "-", "!",
    "?", ":", "+", "*", "/", "%",
];

#[derive(Clone, Debug)]
pub(super) enum Token<'s> {
    /// Also the keyword `in`.
    Symbol(&'static str),
    Name(&'s str),
    /// Its range depends on the sign, which is a token of its own.
    Int(u64),
    Literal(Value),
    End,
}

/// Each token with its offset. The last is `End`.
pub(super) fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Error> {
    let mut lexer = Lexer { rest: source };
    let mut tokens = Vec::new();
    loop {
        lexer.skip_blanks();
        let offset = source.len() - lexer.rest.len();
        if lexer.rest.is_empty() {
            tokens.push((offset, Token::End));
            return Ok(tokens);
        }
        let token = lexer.token().map_err(|problem| syntax_error(source, offset, problem))?;
        tokens.push((offset, token));
    }
}

pub(super) fn syntax_error(source: &str, offset: usize, problem: &str) -> Error {
    let before = source.get(..offset).unwrap_or(source);
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    Error::Syntax(format!("{problem} (line {line}, column {column})"))
}

type Lexed<T> = Result<T, &'static str>;

struct Lexer<'s> {
    rest: &'s str,
}

impl<'s> Lexer<'s> {
    fn take(&mut self, bytes: usize) -> Option<&'s str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'s str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        self.take(end).unwrap_or_default()
    }

    fn take_char(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.take(next.len_utf8());
        Some(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.starts_with(prefix) && self.take(prefix.len()).is_some()
    }

    fn skip_blanks(&mut self) {
        self.take_while(|c| c.is_ascii_whitespace());
        while self.eat("//") {
            self.take_while(|c| c != '\n');
            self.take_while(|c| c.is_ascii_whitespace());
        }
    }

    fn token(&mut self) -> Lexed<Token<'s>> {
        if matches!(self.rest.as_bytes(), [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]) {
            return self.number();
        }
        if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| self.eat(symbol)) {
            return Ok(Token::Symbol(symbol));
        }
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        let prefix = word.to_ascii_lowercase();
        if self.rest.starts_with(['"', '\'']) && matches!(&*prefix, "" | "r" | "b" | "br") {
            return self.quoted(prefix.contains('r'), prefix.contains('b')).map(Token::Literal);
        }
        match word {
            "" if self.rest.starts_with('`') => Err("names in backquotes are not supported"),
            "" => Err("unexpected character"),
            "in" => Ok(Token::Symbol("in")),
            "true" => Ok(Token::Literal(Value::Bool(true))),
            "false" => Ok(Token::Literal(Value::Bool(false))),
            "null" => Ok(Token::Literal(Value::Null)),
            name => Ok(Token::Name(name)),
        }
    }

    fn number(&mut self) -> Lexed<Token<'s>> {
        const INVALID: &str = "the number is malformed or out of range";
        let start = self.rest;
        let radix = if self.eat("0x") { 16 } else { 10 };
        let digits = self.take_while(|c| c.is_digit(radix));
        if radix == 10 && self.fraction_and_exponent() {
            let text = start.strip_suffix(self.rest).unwrap_or(start);
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            return Ok(Token::Literal(Value::Double(number.ok_or(INVALID)?)));
        }
        let number = u64::from_str_radix(digits, radix).map_err(|_| INVALID)?;
        let is_unsigned = self.eat("u") || self.eat("U");
        Ok(if is_unsigned { Token::Literal(Value::Uint(number)) } else { Token::Int(number) })
    }

    /// Takes them, and tells whether there was either.
    fn fraction_and_exponent(&mut self) -> bool {
        let before = self.rest.len();
        if let [b'.', b'0'..=b'9', ..] = self.rest.as_bytes() {
            self.take(1);
            self.take_while(|c| c.is_ascii_digit());
        }
        if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] | [b'e' | b'E', b'0'..=b'9', ..] =
            self.rest.as_bytes()
        {
            self.take(2);
            self.take_while(|c| c.is_ascii_digit());
        }
        self.rest.len() < before
    }

    fn quoted(&mut self, is_raw: bool, is_bytes: bool) -> Lexed<Value> {
        const UNCLOSED: &str = "the string is not closed";
        let quotes = ["\"\"\"", "'''", "\"", "'"];
        let quote = quotes.into_iter().find(|quote| self.eat(quote)).ok_or(UNCLOSED)?;
        let mut bytes = Vec::new();
        while !self.eat(quote) {
            match self.take_char().ok_or(UNCLOSED)? {
                '\n' | '\r' if quote.len() == 1 => return Err(UNCLOSED),
                '\r' => {
                    self.eat("\n");
                    bytes.push(b'\n');
                }
                '\\' if !is_raw => {
                    self.escape(is_bytes, &mut bytes).ok_or("the string has an invalid escape")?;
                }
                other => push_char(&mut bytes, other),
            }
        }
        Ok(if is_bytes {
            Value::Bytes(bytes.into())
        } else {
            String::from_utf8_lossy(&bytes).as_ref().into()
        })
    }

    fn escape(&mut self, is_bytes: bool, bytes: &mut Vec<u8>) -> Option<()> {
        let code = match self.take_char()? {
            'a' => 7,
            'b' => 8,
            't' => 9,
            'n' => 10,
            'v' => 11,
            'f' => 12,
            'r' => 13,
            same @ ('\\' | '\'' | '"' | '`' | '?') => same.into(),
            'x' | 'X' => self.code(2, 16)?,
            'u' if !is_bytes => self.code(4, 16)?,
            'U' if !is_bytes => self.code(8, 16)?,
            first @ '0'..='3' => first.to_digit(8)? * 64 + self.code(2, 8)?,
            _ => return None,
        };
        if is_bytes {
            bytes.push(code.try_into().ok()?);
        } else {
            push_char(bytes, char::from_u32(code)?);
        }
        Some(())
    }

    fn code(&mut self, digits: usize, radix: u32) -> Option<u32> {
        self.take(digits)?.chars().try_fold(0, |code, c| Some(code * radix + c.to_digit(radix)?))
    }
}

fn push_char(bytes: &mut Vec<u8>, character: char) {
    bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
}
