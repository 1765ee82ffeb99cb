use tamis_wire::FieldId;
use tamis_wire::filter::FilterBox;
use tamis_wire::summary::{BoxId, Change, Edit, Item, Step};
use tamis_wire::testing::Rng;

use crate::{Link, schema};

fn link(budget: usize) -> Link {
    Link::new(&schema("symbol string, x u32, y u32"), budget)
}

fn edit(id: u32, field: u16, steps: impl IntoIterator<Item = Step>) -> Change {
    Change::Edit {
        id: BoxId(id),
        edits: steps.into_iter().map(|step| Edit { field: FieldId(field), step }).collect(),
    }
}

fn symbols(names: &[&str]) -> Vec<Item> {
    names.iter().map(|name| Item::Text(name.as_bytes().into())).collect()
}

#[test]
fn only_what_changed_in_a_box_travels() {
    let mut link = link(8);
    let member = link.insert("symbol IN ('A', 'B') AND x BETWEEN 1 AND 5 AND y NOT IN (3, 5)");
    link.settle();
    let member = link.replace(member, "symbol IN ('A', 'B') AND x BETWEEN 1 AND 6 AND y NOT IN (3, 5)");
    assert_eq!(link.send(false, 1000), [edit(0, 1, [Step::High(Some(Item::Key(6)))])]);
    let member = link.replace(member, "symbol IN ('A', 'C') AND x BETWEEN 1 AND 6 AND y NOT IN (3, 5)");
    assert_eq!(
        link.send(false, 1000),
        [edit(0, 0, [Step::List(symbols(&["C"])), Step::Unlist(symbols(&["B"]))])]
    );
    link.summary.remove(member);
    link.insert("symbol IN ('A', 'C') AND x BETWEEN 1 AND 6 AND y <> 3");
    assert_eq!(link.send(false, 1000), [edit(0, 2, [Step::Unexcept(vec![Item::Key(5)])])]);
}

#[test]
fn narrowing_waits_until_it_is_asked_for() {
    let mut link = link(8);
    let (shrinking, leaving) = (link.insert("x BETWEEN 1 AND 5"), link.insert("y = 1"));
    link.settle();
    _ = link.replace(shrinking, "x BETWEEN 2 AND 5");
    link.summary.remove(leaving);
    assert!(link.summary.has_narrowed() && !link.summary.has_widened());
    assert_eq!(link.send(false, 1000), []);
    assert_eq!(
        link.send(true, 1000),
        [edit(0, 1, [Step::Low(Some(Item::Key(2)))]), Change::Remove { id: BoxId(1) }]
    );
}

#[test]
fn a_change_that_leaves_the_summary_as_it_is_sends_nothing() {
    for budget in [1, 8] {
        let mut link = link(budget);
        let first = link.insert("x BETWEEN 10 AND 50");
        link.insert("x BETWEEN 70 AND 90");
        link.settle();
        let inner = link.insert("x BETWEEN 20 AND 30 AND symbol = 'A'");
        assert_eq!(link.settle(), []);
        let inner = link.replace(inner, "x = 75");
        assert_eq!(link.settle(), []);
        link.summary.remove(inner);
        link.insert("x BETWEEN 10 AND 50");
        link.summary.remove(first);
        assert_eq!(link.settle(), []);
        let passing = link.insert("");
        link.summary.remove(passing);
        assert_eq!(link.settle(), []);
    }
}

#[test]
fn covered_boxes_are_left_out_and_return_when_their_cover_goes() {
    let mut link = link(8);
    link.insert("x BETWEEN 1 AND 2");
    let cover = link.insert("x <= 100");
    link.insert("x BETWEEN 11 AND 12");
    link.insert("x BETWEEN 21 AND 22");
    link.settle();
    assert_eq!(link.described(), ["x <= 100"]);
    link.summary.remove(cover);
    link.settle();
    assert_eq!(link.described(), ["x BETWEEN 1 AND 2", "x BETWEEN 11 AND 12", "x BETWEEN 21 AND 22"]);
}

#[test]
fn past_the_budget_the_closest_merge_and_part_again_when_there_is_room() {
    let mut link = link(2);
    let members = [10, 20, 900, 30].map(|low| link.insert(&format!("x BETWEEN {low} AND {}", low + 1)));
    link.settle();
    assert_eq!(link.described(), ["x BETWEEN 10 AND 31", "x BETWEEN 900 AND 901"]);
    link.summary.remove(members[3]);
    link.settle();
    assert_eq!(link.described(), ["x BETWEEN 10 AND 21", "x BETWEEN 900 AND 901"]);
    link.summary.remove(members[2]);
    link.settle();
    assert_eq!(link.described(), ["x BETWEEN 10 AND 11", "x BETWEEN 20 AND 21"]);
}

#[test]
fn a_merged_box_passes_absent_values_if_any_member_does() {
    let mut link = link(1);
    link.insert("x = 1 AND y = 1 AND symbol = 'A'");
    let lenient = link.insert("x IS NULL AND symbol = 'B'");
    link.settle();
    assert_eq!(link.described(), ["symbol IN ('A', 'B') AND (x = 1 OR x IS NULL)"]);
    link.summary.remove(lenient);
    link.settle();
    assert_eq!(link.described(), ["symbol = 'A' AND x = 1 AND y = 1"]);
}

#[test]
fn a_long_list_is_paced_and_then_changes_an_item_at_a_time() {
    const SYMBOLS: usize = 20_000;
    let listed =
        |link: &Link| link.pieces.values().map(|piece| piece.conditions[0].values.weight()).sum::<usize>();
    let mut link = link(1);
    let members: Vec<_> = (0..SYMBOLS).map(|n| link.insert(&format!("symbol = 'S{n}' AND x > 5"))).collect();
    while link.summary.has_widened() {
        link.send(false, 4096);
        assert!(link.sent_bytes < 4096 + 100);
    }
    assert_eq!(listed(&link), SYMBOLS);

    _ = link.replace(members[7], "symbol = 'new' AND x > 5");
    assert_eq!(link.settle(), [edit(0, 0, [Step::List(symbols(&["new"])), Step::Unlist(symbols(&["S7"]))])]);
    assert!(link.rebuilt_words < 200 && listed(&link) == SYMBOLS);

    // The list outlasts a member that makes it needless, and is not sent again.
    let any_symbol = link.insert("x > 9");
    link.settle();
    assert_eq!(link.described(), ["x >= 6"]);
    link.summary.remove(any_symbol);
    link.settle();
    assert!(link.sent_bytes < 100 && listed(&link) == SYMBOLS);

    members[50..].iter().for_each(|&member| link.summary.remove(member));
    while link.summary.has_narrowed() {
        link.send(true, 4096);
        assert!(link.sent_bytes < 4096 + 100);
    }
    assert_eq!((link.pieces.len(), listed(&link)), (1, 50));
}

#[test]
fn a_string_too_long_to_travel_lets_any_string_pass() {
    let mut link = link(8);
    link.insert(&format!("symbol = '{}' AND x = 1", "a".repeat(1 << 20)));
    link.settle();
    assert_eq!(link.described(), ["symbol IS NOT NULL AND x = 1"]);
}

#[test]
fn boxes_with_different_symbols_merge_by_their_ranges() {
    const MEMBERS: u64 = 5000;
    const BAND: u64 = 10_000;
    let (mut link, mut rng) = (link(256), Rng::with_seed(0));
    for n in 0..MEMBERS {
        let low = rng.u64(1..100 * BAND);
        link.insert(&format!("symbol = 'S{n}' AND x BETWEEN {low} AND {}", low + BAND));
    }
    link.settle();
    let area = |piece: &FilterBox| {
        let (low, high) = piece.conditions[1].values.key_span().unwrap();
        piece.conditions[0].values.weight() as u64 * (high - low)
    };
    assert!(link.pieces.values().map(|piece| area(piece)).sum::<u64>() < 2 * MEMBERS * BAND);
}

#[test]
fn a_passing_wildcard_leaves_no_work_behind() {
    let mut link = link(64);
    for n in 0..5000 {
        link.insert(&format!("x = {n} AND y BETWEEN {n} AND {}", n + 5));
    }
    link.settle();
    let before = link.described();
    let wildcard = link.insert("");
    link.settle();
    assert_eq!(link.described(), [""]);
    link.summary.remove(wildcard);
    assert!(!link.summary.maintain());
    link.settle();
    assert_eq!(link.described(), before);
}
