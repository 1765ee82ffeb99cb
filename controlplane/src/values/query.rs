//! What a view asks for: a filter, and the boxes by which values are found for it, here and at other routers.

use std::sync::Arc;

use tamis_wire::Event;
use tamis_wire::filter::{FilterBox, NormalForm};
use tamis_wire::message::{Code, Refusal};

use crate::catalog::coarsen;

const MAX_BOXES: usize = 256;
/// So many words of a filter take as long to test as it takes to look a key up.
const WORDS_PER_WORK: usize = 64;
/// A test is not divided, so one that would take more than about 10 ms ends its view.
const MAX_WORDS: usize = 2 << 20;

pub(super) struct Query {
    form: NormalForm,
    /// They cover the filter, and name no derived key.
    boxes: Arc<[FilterBox]>,
    words: usize,
    pattern_states: usize,
}

impl Query {
    pub fn new(form: NormalForm) -> Self {
        let plain = |bounds: Arc<FilterBox>| {
            let mut bounds = Arc::unwrap_or_clone(bounds);
            bounds.conditions.retain(|condition| condition.field.as_derived().is_none());
            bounds
        };
        let boxes = coarsen(&form, MAX_BOXES).into_iter().map(plain).collect();
        let residuals = || form.terms.iter().filter_map(|term| term.residual.as_deref());
        let conditions: usize = form.terms.iter().map(|term| 1 + term.bounds.conditions.len()).sum();
        let words = conditions
            + residuals().map(|it| it.weight()).chain(form.keys.iter().map(|it| it.weight())).sum::<usize>();
        let pattern_states = residuals().map(|residual| residual.pattern_states()).sum();
        Self { form, boxes, words, pattern_states }
    }

    pub fn boxes(&self) -> &Arc<[FilterBox]> {
        &self.boxes
    }

    /// About its memory, with its boxes in the index too.
    pub fn memory_bytes(&self) -> usize {
        64 * self.boxes.iter().map(FilterBox::weight).sum::<usize>()
    }

    /// The work of testing an event, beside that of finding it.
    pub fn work(&self, event: &Event<'_>) -> usize {
        self.words_for(event) / WORDS_PER_WORK
    }

    pub fn matches(&self, event: &Event<'_>) -> Result<bool, Refusal> {
        if self.words_for(event) > MAX_WORDS {
            let bytes = event.as_bytes().len();
            return Err(Refusal::new(
                Code::Limit,
                format!("the view's filter is too costly for a value of {bytes} bytes"),
            ));
        }
        Ok(self.form.matches(event))
    }

    fn words_for(&self, event: &Event<'_>) -> usize {
        let bytes = event.as_bytes().len();
        self.words * (1 + bytes / 1_024) + self.pattern_states * bytes
    }
}
