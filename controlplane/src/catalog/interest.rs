//! One interest, kept small: a router may hold millions, and their boxes live in the index.

use std::sync::Arc;

use tamis_dataplane::InterfaceId;
use tamis_index::Entry;
use tamis_wire::Schema;
use tamis_wire::filter::boxes::Values;
use tamis_wire::filter::{Filter, FilterBox, NormalForm, Params, Term, check_syntax};
use tamis_wire::message::{Code, Refusal};

use super::wording::Wording;

/// A filter is as much work as one more request for each so many bytes.
const WORK_BYTES: usize = 128;
/// One filter's boxes all enter a summary in one step, and there they cost the most.
const MAX_SUMMARIZED_BOXES: usize = 4_096;

pub(crate) struct Interest {
    pub interface: InterfaceId,
    /// The interface's name for it.
    pub key: u64,
    pub source: Source,
    /// None while it waits for its type.
    pub(super) entry: Option<Entry>,
    /// The definition of its type that it was compiled against. A later one may read a name otherwise.
    pub(super) stage: u16,
}

impl Interest {
    pub(super) fn new(interface: InterfaceId, key: u64, source: Source) -> Self {
        Self { interface, key, source, entry: None, stage: 0 }
    }

    pub fn is_waiting(&self) -> bool {
        self.entry.is_none()
    }
}

/// What an interface asked for.
pub(crate) enum Source {
    /// A client's filter.
    Filter(Wording),
    /// A box of a link's summary.
    Box(Arc<FilterBox>),
}

impl Source {
    /// What it takes to put it into force or out, in requests of the usual size.
    pub fn work(&self) -> usize {
        1 + if let Self::Filter(wording) = self { wording.bytes() / WORK_BYTES } else { 0 }
    }

    /// A filter's text and parameters.
    pub fn wording(&self) -> Option<(String, Params)> {
        if let Self::Filter(wording) = self { Some(wording.read()) } else { None }
    }

    /// The normal form, narrowed by a token's filter. Without a type there is only the syntax to check.
    /// A caller that still has the [`wording`](Self::wording) passes it as `written`, which saves unpacking it.
    pub(super) fn compile(
        &self,
        written: Option<(&str, &Params)>,
        schema: Option<&Arc<Schema>>,
        entitlement: Option<&str>,
        max_nesting: usize,
    ) -> Result<Option<NormalForm>, Refusal> {
        let bad = |error| Refusal::new(Code::BadFilter, error);
        let unpacked;
        let (text, params) = match written {
            Some(written) => written,
            None => {
                unpacked = self.wording().unwrap_or_default();
                (unpacked.0.as_str(), &unpacked.1)
            }
        };
        let Some(schema) = schema else {
            return check_syntax(text, max_nesting).map(|()| None).map_err(bad);
        };
        let entitlement = entitlement.map(|text| Filter::compile(schema, text, &Params::new())).transpose();
        let entitlement = entitlement.map_err(|error| {
            Refusal::new(
                Code::Denied,
                format!("the token's filter does not fit type `{}`: {error}", schema.name()),
            )
        })?;
        if let Self::Box(bounds) = self {
            let term = Term { bounds: FilterBox::clone(bounds), residual: entitlement.map(Arc::new) };
            return Ok(Some(NormalForm { terms: vec![term] }));
        }
        let form = match entitlement {
            None => NormalForm::compile(schema, text, params, max_nesting),
            Some(entitlement) => Filter::compile_within(schema, text, params, max_nesting)
                .map(|filter| filter.and(&entitlement).normalize()),
        };
        form.map(Some).map_err(bad)
    }

    /// The boxes that cover `form`, which was compiled from this.
    pub(super) fn boxes(&self, form: &NormalForm) -> Vec<Arc<FilterBox>> {
        match self {
            Self::Filter(_) if form.terms.len() > MAX_SUMMARIZED_BOXES => coarsen(form),
            Self::Filter(_) => form.terms.iter().map(|term| Arc::new(term.bounds.clone())).collect(),
            Self::Box(bounds) => vec![bounds.clone()],
        }
    }
}

/// At most [`MAX_SUMMARIZED_BOXES`] that cover `form`. Each is the lub of neighbours in their first field.
fn coarsen(form: &NormalForm) -> Vec<Arc<FilterBox>> {
    let mut boxes: Vec<&FilterBox> = form.terms.iter().map(|term| &term.bounds).collect();
    boxes.sort_by_key(|bounds| {
        bounds.conditions.first().map(|first| match &first.values {
            Values::Range { low, .. } | Values::RangeExcept { low, .. } => (first.field, Some(*low), None),
            Values::Keys(keys) => (first.field, keys.first().copied(), None),
            Values::Texts(texts) => (first.field, None, texts.first()),
            Values::TextRange { low, .. } => (first.field, None, Some(low)),
            _ => (first.field, None, None),
        })
    });
    let lub = |run: &[&FilterBox]| run[1..].iter().fold(run[0].clone(), |lub, bounds| lub.lub(bounds));
    boxes.chunks(boxes.len().div_ceil(MAX_SUMMARIZED_BOXES)).map(lub).map(Arc::new).collect()
}
