//! Walking a JSON document of any size. Its outer containers are stepped through here, and each
//! record within them is left to serde.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::error::{Problem, Result};
use super::pattern::{Pattern, plain_string};
use super::text::Text;
use super::unescaped::{Container, escape};

/// Deeper containers are skipped whole, and so have to fit the window.
const STEPPED_DEPTH: u32 = 3;
/// A value whose strings are not escaped may be this long.
const UNESCAPED_BYTES: usize = 120 << 10;

pub struct Json<'a>(pub Text<'a>);

/// A value, and how many bytes it took.
pub type Parsed<T> = serde_json::Result<(T, usize)>;

/// The value that `bytes` begin with.
#[inline]
pub fn first<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Parsed<T> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

/// A record of whole numbers, which can be made from a [`Pattern`] as well as by serde.
pub trait Numeric: DeserializeOwned {
    /// Where its numbers are, in the order that [`Self::new`] takes them.
    const PATHS: &[&str];

    fn new(next: impl FnMut() -> Option<i64>) -> Self;
}

impl Json<'_> {
    /// The next byte that is not white space, or `None` at the end.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.0.rest();
            let trimmed = rest.trim_ascii_start();
            let (blank, next) = (rest.len() - trimmed.len(), trimmed.first().copied());
            self.0.pass(blank);
            if next.is_some() || !self.0.read_more()? {
                return Ok(next);
            }
        }
    }

    #[inline]
    fn take(&mut self, wanted: u8) -> Result<bool> {
        let found = self.peek()?.ok_or(Problem::CutShort)? == wanted;
        self.0.pass(found.into());
        Ok(found)
    }

    fn expect(&mut self, wanted: u8) -> Result<()> {
        if self.take(wanted)? {
            Ok(())
        } else {
            Err(damaged(self.0.line(), &format!("expected `{}`", wanted as char)))
        }
    }

    /// Lets `parse` take one value. It is called again with more bytes if it runs out of them, so
    /// it must act only once [`first`] has succeeded.
    #[inline]
    pub fn with<T>(&mut self, mut parse: impl FnMut(&[u8]) -> Parsed<T>) -> Result<T> {
        loop {
            // A number that ends with the window may go on.
            if self.peek()?.is_some() && self.0.rest().len() < 64 {
                self.0.read_more()?;
            }
            match parse(self.0.rest()) {
                Ok((value, length)) => {
                    self.0.pass(length);
                    return Ok(value);
                }
                Err(error) if !error.is_eof() && !is_at_end(&error, self.0.rest()) => {
                    let message = error.to_string();
                    let message =
                        message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
                    return Err(damaged(
                        self.0.line() + error.line().saturating_sub(1) as u64,
                        message,
                    ));
                }
                Err(_) if !self.0.read_more()? => return Err(Problem::CutShort),
                Err(_) => {}
            }
        }
    }

    /// Like [`Self::with`], for an object or array whose strings may not be escaped.
    #[inline]
    pub fn with_unescaped<T>(
        &mut self,
        container: Container,
        mut parse: impl FnMut(&[u8]) -> Parsed<T>,
    ) -> Result<T> {
        if !matches!(self.peek()?, Some(b'{' | b'[')) {
            return self.escaping(container, parse);
        }
        match parse(self.0.rest()) {
            Ok((value, length)) => {
                self.0.pass(length);
                Ok(value)
            }
            Err(_) => self.escaping(container, parse),
        }
    }

    /// Escapes the strings of a value and then parses it. If that fails, the error is the file's.
    #[cold]
    fn escaping<T>(
        &mut self,
        container: Container,
        mut parse: impl FnMut(&[u8]) -> Parsed<T>,
    ) -> Result<T> {
        if self.0.rest().len() < UNESCAPED_BYTES {
            self.0.read_more()?;
        }
        let rest = self.0.rest();
        let bytes = &rest[..rest.len().min(UNESCAPED_BYTES)];
        if matches!(bytes.first(), Some(b'{' | b'[' | b'"'))
            && let Some((escaped, length)) = escape(bytes, container)
            && let Ok((value, _)) = parse(&escaped)
        {
            self.0.pass(length);
            return Ok(value);
        }
        self.with(parse)
    }

    /// Like [`Self::skip`], for a member of an object whose strings may not be escaped.
    pub fn skip_unescaped(&mut self) -> Result<()> {
        let skip = |json: &mut Self, container| {
            json.with_unescaped(container, |bytes| first::<IgnoredAny>(bytes)).map(drop)
        };
        match self.peek()? {
            Some(b'[') => self.elements(|json| skip(json, Container::Array)),
            Some(b'{') => self.members(|json, _| skip(json, Container::Object)),
            _ => skip(self, Container::Object),
        }
    }

    /// Skips a value, and returns its number of elements if it is an array, or else 0.
    pub fn skip_counting(&mut self) -> Result<u64> {
        if self.peek()? != Some(b'[') {
            return self.skip().map(|()| 0);
        }
        let mut count = 0;
        self.elements(|json| {
            count += 1;
            json.skip_within(0)
        })?;
        Ok(count)
    }

    #[inline]
    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.with(|bytes| first(bytes))
    }

    /// A comma before the end is allowed: PAPI writes one.
    #[inline]
    fn container(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        while !self.take(close)? {
            each(self)?;
            if !self.take(b',')? {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// Calls `each` at every element of an array, which it has to take.
    pub fn elements(&mut self, each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.container(*b"[]", each)
    }

    /// Calls `each` at every value of an object, which it has to take.
    pub fn members(&mut self, mut each: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        let mut key = String::new();
        self.container(*b"{}", |json| {
            if let Some(plain) = plain_string(json.0.rest()) {
                plain.clone_into(&mut key);
                json.0.pass(key.len() + 2);
            } else {
                key = json.value()?;
            }
            json.expect(b':')?;
            each(json, &key)
        })
    }

    /// Gives `each` every element of an array.
    pub fn records<T: DeserializeOwned>(&mut self, mut each: impl FnMut(T)) -> Result<()> {
        self.elements(|json| json.value().map(&mut each))
    }

    /// Like [`Self::records`], and several times as fast.
    pub fn numeric_records<T: Numeric>(&mut self, mut each: impl FnMut(T)) -> Result<()> {
        let (mut pattern, mut places) = (Pattern::default(), Vec::<Option<usize>>::new());
        self.elements(|json| {
            if let Some(length) = pattern.take(json.0.rest()) {
                let mut places = places.iter();
                each(T::new(|| Some(pattern.slots[(*places.next()?)?].number)));
                json.0.pass(length);
                return Ok(());
            }
            json.with(|bytes| {
                let (record, length) = first(bytes)?;
                if pattern.learn(&bytes[..length]) {
                    let place = |&path| pattern.slots.iter().position(|slot| slot.path == path);
                    places = T::PATHS.iter().map(place).collect();
                }
                Ok((each(record), length))
            })
        })
    }

    pub fn skip(&mut self) -> Result<()> {
        self.skip_within(STEPPED_DEPTH)
    }

    fn skip_within(&mut self, depth: u32) -> Result<()> {
        match self.peek()? {
            Some(b'[') if depth > 0 => self.elements(|json| json.skip_within(0)),
            Some(b'{') if depth > 0 => self.members(|json, _| json.skip_within(depth - 1)),
            _ => self.value::<IgnoredAny>().map(drop),
        }
    }
}

/// serde calls a number that is cut short, like `1.` or `-`, invalid.
fn is_at_end(error: &serde_json::Error, bytes: &[u8]) -> bool {
    let last_line = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    error.column() >= last_line.len()
        && error.line() > memchr::memchr_iter(b'\n', bytes).count()
        && error.is_syntax()
}

fn damaged(line: u64, message: &str) -> Problem {
    Problem::at(
        line,
        format!("{message}. Correct the JSON there, or copy the file again from the original"),
    )
}

/// A value that tools write now as a number and now as text.
#[derive(Default)]
pub enum Loose<'a> {
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    List(Vec<Loose<'a>>),
    Object(Vec<(Loose<'a>, Loose<'a>)>),
    #[default]
    Nothing,
}

impl Loose<'_> {
    #[inline]
    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(*number),
            Self::Real(number) if number.fract() == 0.0 => Some(*number as i64),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    #[inline]
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// An object's value for `key`.
    pub fn get(&self, key: &str) -> &Self {
        let Self::Object(members) = self else { return &Loose::Nothing };
        members
            .iter()
            .find(|(name, _)| name.text() == key)
            .map_or(&Loose::Nothing, |(_, value)| value)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Loose<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LooseVisitor)
    }
}

struct LooseVisitor;

impl<'de> Visitor<'de> for LooseVisitor {
    type Value = Loose<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Loose::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Loose::Integer(number as i64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Loose::Real(number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.to_owned().into()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(Loose::Nothing)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Loose::Nothing)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Loose::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(8);
        while let Some(member) = object.next_entry()? {
            members.push(member);
        }
        Ok(Loose::Object(members))
    }
}
