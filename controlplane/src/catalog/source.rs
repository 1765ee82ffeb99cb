//! What an interface asked for, and how that becomes boxes for the index and for summaries.

use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::filter::boxes::Values;
use tamis_wire::filter::{
    DerivedKey, Filter, FilterBox, NormalForm, Params, Term, check_syntax, unused_parameters,
};
use tamis_wire::message::{Code, Refusal, SubscriptionId};

use super::wording::Wording;

/// A filter is as much work as one more request for each so many bytes.
const WORK_BYTES: usize = 128;
/// One filter's boxes all enter a summary in one step, and there they cost the most.
const MAX_SUMMARIZED_BOXES: usize = 4_096;

pub(crate) enum Source {
    /// A client's filter.
    Filter(Wording),
    /// A box of a link's summary, and the derived keys that it may name.
    Box(Arc<FilterBox>, Arc<[DerivedKey]>),
}

impl Source {
    /// A filter's text and parameters.
    pub fn wording(&self) -> Result<(String, Params), Refusal> {
        let read = if let Self::Filter(wording) = self { wording.read() } else { None };
        read.ok_or_else(|| {
            Refusal::new(Code::Denied, "the router cannot read the subscription's filter back")
        })
    }

    pub(super) fn is_filter(&self) -> bool {
        matches!(self, Self::Filter(_))
    }

    /// About the length of a filter's text and parameters.
    pub(super) fn bytes(&self) -> usize {
        if let Self::Filter(wording) = self { wording.bytes() } else { 0 }
    }

    pub(super) fn work(&self) -> usize {
        1 + self.bytes() / WORK_BYTES
    }

    /// The normal form, narrowed by a token's filter. A filter's nesting was judged when it came.
    pub(super) fn compile(&self, schema: &Schema, entitlement: Option<&str>) -> Result<NormalForm, Refusal> {
        if let Self::Box(bounds, keys) = self {
            let residual = compile_entitlement(schema, entitlement)?.map(Arc::new);
            let terms = vec![Term { bounds: FilterBox::clone(bounds), residual }];
            return Ok(NormalForm { terms, keys: keys.clone() });
        }
        let (text, params) = self.wording()?;
        compile_filter(schema, &text, &params, entitlement, usize::MAX)
    }

    pub(super) fn is_box(&self) -> bool {
        matches!(self, Self::Box(..))
    }

    /// The boxes that cover `form`, which was compiled from this. They name its derived keys.
    pub(super) fn boxes(&self, form: &NormalForm) -> Vec<Arc<FilterBox>> {
        match self {
            Self::Filter(_) => coarsen(form, MAX_SUMMARIZED_BOXES),
            Self::Box(bounds, _) => vec![bounds.clone()],
        }
    }
}

/// An update that names a parameter for the first time has most likely misspelt it.
pub(super) fn warn_of_new_names(id: SubscriptionId, filter: &str, old: &Params, update: &Params) {
    let Some((name, _)) = update.iter().find(|(name, _)| old.get(name).is_none()) else { return };
    for problem in unused_parameters(filter, [name].into_iter()) {
        tracing::warn!(
            subscription = id.0,
            problem = problem.to_string(),
            "an update gives a parameter in vain"
        );
    }
}

/// A filter's normal form, narrowed by a token's filter.
pub(super) fn compile_filter(
    schema: &Schema,
    text: &str,
    params: &Params,
    entitlement: Option<&str>,
    max_nesting: usize,
) -> Result<NormalForm, Refusal> {
    let form = match compile_entitlement(schema, entitlement)? {
        None => NormalForm::compile(schema, text, params, max_nesting),
        Some(entitlement) => Filter::compile_within(schema, text, params, max_nesting)
            .map(|filter| filter.and(&entitlement).normalize()),
    };
    form.map_err(|error| Refusal::new(Code::BadFilter, error))
}

/// Boxes from a peer as a normal form, narrowed by a token's filter.
pub(super) fn compile_boxes(
    schema: &Schema,
    boxes: Vec<FilterBox>,
    entitlement: Option<&str>,
) -> Result<NormalForm, Refusal> {
    boxes
        .iter()
        .try_for_each(|bounds| bounds.validate(schema))
        .map_err(|error| Refusal::new(Code::Protocol, error))?;
    let Ok(residual) = compile_entitlement(schema, entitlement).map(|filter| filter.map(Arc::new)) else {
        return Ok(NormalForm::default());
    };
    let terms = boxes.into_iter().map(|bounds| Term { bounds, residual: residual.clone() }).collect();
    Ok(NormalForm { terms, keys: Arc::default() })
}

/// All that can be checked of a filter whose type is not declared yet.
pub(super) fn check_filter(text: &str, max_nesting: usize) -> Result<(), Refusal> {
    check_syntax(text, max_nesting).map_err(|error| Refusal::new(Code::BadFilter, error))
}

/// A token's filter that does not fit a type lets none of it through.
fn compile_entitlement(schema: &Schema, entitlement: Option<&str>) -> Result<Option<Filter>, Refusal> {
    let compiled = entitlement.map(|text| Filter::compile(schema, text, &Params::new())).transpose();
    compiled.map_err(|error| {
        Refusal::new(
            Code::Denied,
            format!("the token's filter does not fit type `{}`: {error}", schema.name()),
        )
    })
}

/// At most so many boxes that cover `form`. If it has more, each is the lub of neighbours in their first field.
pub(crate) fn coarsen(form: &NormalForm, most: usize) -> Vec<Arc<FilterBox>> {
    if form.terms.len() <= most {
        return form.terms.iter().map(|term| Arc::new(term.bounds.clone())).collect();
    }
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
    boxes.chunks(boxes.len().div_ceil(most)).map(lub).map(Arc::new).collect()
}
