//! The `a-tree` crate, given the same filters in its own language. It has no `LIKE`.

use a_tree::AttributeDefinition;
use tamis_load::{Condition, Subscription, Test, number};
use tamis_wire::{Event, FieldType, Schema, Value};

use super::{Contender, Deliver, InterfaceSet};

pub struct ATree {
    /// A subscription's id is its number and its interface.
    tree: a_tree::ATree<(usize, u32)>,
    matched: InterfaceSet,
}

impl ATree {
    /// None if a filter cannot be said in its language.
    pub fn new(schema: &Schema, subscriptions: impl Iterator<Item = Subscription>) -> Option<Self> {
        let define = |field: &tamis_wire::Field| match field.kind {
            FieldType::String => AttributeDefinition::string(&field.name),
            _ => AttributeDefinition::integer(&field.name),
        };
        let attributes: Vec<_> = schema.fields().iter().map(define).collect();
        let mut tree = a_tree::ATree::new(&attributes).expect("field names are distinct");
        let mut matched = InterfaceSet::default();
        for (nth, Subscription { interface, conditions }) in subscriptions.enumerate() {
            let predicates: Vec<_> =
                conditions.iter().map(|c| predicate(schema, c)).collect::<Option<_>>()?;
            tree.insert(&(nth, interface), &predicates.join(" and ")).expect("the expression is valid");
            matched.make_room_for(interface);
        }
        Some(Self { tree, matched })
    }
}

fn predicate(schema: &Schema, condition: &Condition) -> Option<String> {
    let name = &schema.fields()[condition.field.index()].name;
    Some(match &condition.test {
        Test::Equals(wanted) => format!("{name} = {wanted}"),
        Test::AtLeast(low) => format!("{name} >= {low}"),
        Test::AtMost(high) => format!("{name} <= {high}"),
        Test::Between(low, high) => format!("{name} >= {low} and {name} <= {high}"),
        Test::Among(list) => format!("{name} in {list:?}"),
        Test::AmongTexts(list) if list.len() == 1 => format!("{name} = {:?}", list[0]),
        Test::AmongTexts(list) => format!("{name} in {list:?}"),
        Test::Prefix(_) => return None,
    })
}

impl Contender for ATree {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>) {
        for (nth, event) in burst.iter().enumerate() {
            let mut builder = self.tree.make_event();
            for field in event.present() {
                let name = &event.schema().fields()[field.index()].name;
                let given = match event.get(field) {
                    Some(Value::Str(text)) => builder.with_string(name, text),
                    value => value.and_then(number).map_or(Ok(()), |value| builder.with_integer(name, value)),
                };
                given.expect("the attribute was defined so");
            }
            let event = builder.build().expect("any attribute may be undefined");
            for &&(_, interface) in self.tree.search(&event).expect("the event is this tree's").matches() {
                self.matched.insert(interface);
            }
            deliver(nth, &self.matched.members);
            self.matched.clear();
        }
    }
}
