//! `REGEXP`, matched in time proportional to the string's length.
//!
//! The matcher's working memory belongs to the thread and not to the pattern, so a core takes no lock.

use std::cell::RefCell;
use std::fmt;

use regex_automata::nfa::thompson::pikevm::{Cache, PikeVM};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_syntax::ast::{self, Ast, ClassSetItem, Flag, Flags};
use regex_syntax::hir::translate::Translator;
use regex_syntax::hir::{Hir, HirKind, Look};

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 64 << 10;
/// All patterns of one filter, compiled.
const MAX_FILTER_BYTES: usize = 1 << 20;
const MAX_DEPTH: u32 = 32;
/// Ignoring case takes a step for each character of a range.
const MAX_FOLDED_RANGE: u32 = 2048;

/// A cause and a suggestion.
type Refusal = (String, &'static str);

thread_local! {
    static CACHE: RefCell<Option<Cache>> = const { RefCell::new(None) };
}

pub(in crate::filter) struct Regexp {
    pattern: Box<str>,
    matcher: PikeVM,
    /// What every string that matches starts with, and the longest text that all contain. Either may be empty.
    pub prefix: Box<[u8]>,
    pub substring: Box<[u8]>,
}

impl Regexp {
    pub fn matches(&self, text: &[u8]) -> bool {
        CACHE.with_borrow_mut(|cache| {
            let cache = cache.get_or_insert_with(|| self.matcher.create_cache());
            cache.reset(&self.matcher);
            self.matcher.is_match(cache, text)
        })
    }

    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    pub fn states(&self) -> usize {
        self.matcher.get_nfa().states().len()
    }

    /// About how many words the compiled pattern takes.
    pub fn weight(&self) -> usize {
        self.matcher.get_nfa().memory_usage() / 8
    }
}

impl PartialEq for Regexp {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

impl fmt::Debug for Regexp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pattern.fmt(f)
    }
}

/// Compiles the patterns of one filter, within a limit on their sum.
#[derive(Default)]
pub(in crate::filter) struct Allowance {
    used_bytes: usize,
}

impl Allowance {
    pub fn compile(&mut self, pattern: &str) -> Result<Regexp, Refusal> {
        const SHORTEN: &str = "shorten it, or lower its counts in `{}`";
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err((format!("the pattern has more than {MAX_PATTERN_BYTES} bytes"), SHORTEN));
        }
        let hir = parse(&with_ascii_classes(pattern))?;
        let limits = thompson::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES));
        let too_large =
            |_| (format!("the pattern compiles to more than {} KiB", MAX_COMPILED_BYTES >> 10), SHORTEN);
        let matcher = thompson::Compiler::new()
            .configure(limits.which_captures(WhichCaptures::Implicit))
            .build_from_hir(&hir)
            .and_then(PikeVM::new_from_nfa)
            .map_err(too_large)?;
        // A pattern that compiles to little may still have been long to read.
        self.used_bytes += matcher.get_nfa().memory_usage().max(64 * pattern.len());
        if self.used_bytes > MAX_FILTER_BYTES {
            let cause = format!("the filter's patterns compile to more than {} MiB", MAX_FILTER_BYTES >> 20);
            return Err((cause, "use fewer, or LIKE where it will do"));
        }
        let (prefix, substring) = literals(&hir);
        Ok(Regexp { pattern: pattern.into(), matcher, prefix: prefix.into(), substring: substring.into() })
    }
}

/// `\d`, `\s`, `\w` and `\b` are ASCII, as in RE2. With all of Unicode, a few `\w`s would pass the limit.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut written, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            Some('d') => written += "[[:digit:]]",
            Some('D') => written += "[^[:digit:]]",
            Some('s') => written += "[[:space:]]",
            Some('S') => written += "[^[:space:]]",
            Some('w') => written += "[[:word:]]",
            Some('W') => written += "[^[:word:]]",
            Some(edge @ ('b' | 'B' | '<' | '>')) => written += &format!("(?-u:\\{edge})"),
            _ => written.extend([character].into_iter().chain(escaped)),
        }
    }
    written
}

fn parse(pattern: &str) -> Result<Hir, Refusal> {
    const SYNTAX: &str = "the syntax is RE2's, without `\\p`: no look-around and no back-references";
    let malformed = |cause: &dyn fmt::Display| (format!("the pattern is malformed ({cause})"), SYNTAX);
    let parsed = ast::parse::ParserBuilder::new().nest_limit(MAX_DEPTH).build().parse(pattern);
    let parsed = parsed.map_err(|error| malformed(error.kind()))?;
    ast::visit(&parsed, Survey::default())
        .map_err(|cause| (cause.to_owned(), "list the characters, or match `lower(x)`"))?;
    Translator::new().translate(pattern, &parsed).map_err(|error| malformed(error.kind()))
}

/// Refuses what would take long to compile.
#[derive(Default)]
struct Survey {
    ignores_case: bool,
    has_wide_class: bool,
}

const UNICODE_CLASS: &str = "the pattern has a Unicode class";

impl ast::Visitor for Survey {
    type Output = ();
    type Err = &'static str;

    fn visit_pre(&mut self, part: &Ast) -> Result<(), Self::Err> {
        let ignores_case = |flags: &Flags| flags.flag_state(Flag::CaseInsensitive) == Some(true);
        match part {
            Ast::Flags(set) => self.ignores_case |= ignores_case(&set.flags),
            Ast::Group(group) => self.ignores_case |= group.flags().is_some_and(ignores_case),
            Ast::ClassUnicode(_) => return Err(UNICODE_CLASS),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        self.has_wide_class |= match item {
            ClassSetItem::Range(range) => {
                u32::from(range.end.c).abs_diff(range.start.c.into()) > MAX_FOLDED_RANGE
            }
            ClassSetItem::Bracketed(class) => class.negated,
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Unicode(_) => return Err(UNICODE_CLASS),
            _ => false,
        };
        Ok(())
    }

    fn finish(self) -> Result<(), Self::Err> {
        if self.ignores_case && self.has_wide_class {
            return Err("the pattern ignores case, and has a wide range or a negation inside `[]`");
        }
        Ok(())
    }
}

/// The literal that follows a leading `^`, and the longest of those that every match has.
fn literals(hir: &Hir) -> (&[u8], &[u8]) {
    fn literal(part: &Hir) -> &[u8] {
        if let HirKind::Literal(literal) = part.kind() { &literal.0 } else { &[] }
    }
    let parts = if let HirKind::Concat(parts) = hir.kind() { parts } else { std::slice::from_ref(hir) };
    let prefix = match parts {
        [first, second, ..] if *first.kind() == HirKind::Look(Look::Start) => literal(second),
        _ => &[],
    };
    (prefix, parts.iter().map(literal).max_by_key(|text| text.len()).unwrap_or_default())
}
