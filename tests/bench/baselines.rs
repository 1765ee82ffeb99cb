//! Every contender of the matching benchmark gives the plain evaluator's answers.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use tamis_contenders::{Beretta, Contender, FastForwarding, Poset, Tamis, compile};
use tamis_index::BURST;
use tamis_load::{Events, Kind, Subscription, Test, Workload};
use tamis_wire::Event;

struct Case {
    workload: Workload,
    subscriptions: Vec<Subscription>,
    events: Events,
    /// For each event, the interfaces that the plain evaluator gives.
    expected: Vec<Vec<u32>>,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let size = |kind| if kind == Kind::ListsAlone { 12 } else { 300 };
    let usual = Kind::ALL.map(|kind| Workload::new(kind, size(kind)));
    let extremes = [1, 300].map(|interfaces| Workload::new(Kind::Sparse, 300).with_interfaces(interfaces));
    usual.into_iter().chain(extremes).map(Case::new).collect()
});

impl Case {
    fn new(workload: Workload) -> Self {
        let (schema, events) = (workload.schema(), workload.events(8 * BURST));
        let mut subscriptions: Vec<_> = workload.subscriptions().collect();
        // So few of these filters would match nothing. With two conditions or a wider test, many do.
        if matches!(workload.kind(), Kind::Sparse | Kind::Wide) {
            subscriptions.iter_mut().step_by(2).for_each(loosen);
        }
        let filters: Vec<_> =
            subscriptions.iter().map(|subscription| compile(schema, subscription)).collect();
        let interfaces_for = |bytes| {
            let event = Event::parse(schema, bytes).unwrap();
            let matching = subscriptions.iter().zip(&filters).filter(|(subscription, filter)| {
                assert_eq!(
                    subscription.matches(&event),
                    filter.matches(&event),
                    "{subscription:?}, {event:?}"
                );
                filter.matches(&event)
            });
            BTreeSet::from_iter(matching.map(|(subscription, _)| subscription.interface))
                .into_iter()
                .collect()
        };
        let expected: Vec<Vec<_>> = events.iter().map(interfaces_for).collect();
        assert!(expected.iter().any(|set| !set.is_empty()), "nothing matches in {}", workload.kind());
        Self { workload, subscriptions, events, expected }
    }

    fn subscriptions(&self) -> impl Iterator<Item = Subscription> {
        self.subscriptions.iter().cloned()
    }

    fn holds(&self, mut contender: impl Contender) {
        let events: Vec<_> =
            self.events.iter().map(|bytes| Event::parse(self.workload.schema(), bytes).unwrap()).collect();
        let mut sets = vec![];
        for burst in events.chunks(BURST) {
            contender.route(burst, &mut |_, set| sets.push(Vec::from_iter(set.iter().map(|id| id.0))));
        }
        sets.iter_mut().for_each(|set| set.sort_unstable());
        assert_eq!(sets, self.expected, "in {}", self.workload.kind());
    }
}

fn loosen(subscription: &mut Subscription) {
    subscription.conditions.sort_by_key(|condition| condition.field);
    subscription.conditions.truncate(2);
    if let Test::Equals(value) = subscription.conditions[0].test {
        subscription.conditions[0].test = Test::AtLeast(value);
    }
}

#[test]
fn beretta_agrees_with_the_plain_evaluator() {
    CASES.iter().for_each(|case| case.holds(Beretta::new(case.workload.schema(), case.subscriptions())));
}

#[test]
fn fast_forwarding_agrees_after_any_number_of_rounds() {
    for case in &*CASES {
        for rounds in [0, FastForwarding::ROUNDS, 100] {
            let mut forwarding = FastForwarding::new(case.workload.schema(), case.subscriptions());
            forwarding.rounds = rounds;
            case.holds(forwarding);
        }
    }
}

#[test]
fn the_poset_agrees_with_the_plain_evaluator() {
    CASES.iter().for_each(|case| case.holds(Poset::new(case.workload.schema(), case.subscriptions())));
}

#[test]
fn tamis_agrees_whether_loaded_at_once_or_grown() {
    for case in &*CASES {
        case.holds(Tamis::settled(case.workload.schema(), case.subscriptions()).0);
        case.holds(Tamis::bulk(case.workload.schema(), case.subscriptions()));
        case.holds(Tamis::grown(case.workload.schema(), case.subscriptions()).0);
    }
}

#[test]
#[cfg(feature = "a-tree")]
fn the_a_tree_crate_agrees_on_all_but_prefixes() {
    for case in &*CASES {
        match tamis_contenders::ATree::new(case.workload.schema(), case.subscriptions()) {
            Some(tree) => case.holds(tree),
            None => assert_eq!(case.workload.kind(), Kind::Prefixes),
        }
    }
}
