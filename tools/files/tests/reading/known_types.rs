//! A second file, for a type that exists.

use tamis_files::Target;

use crate::{declared, read, schema};

const QUOTE: &str = "symbol string, bid_price decimal(2), size u32?";

#[test]
fn columns_find_their_fields_in_any_order_case_and_spacing() {
    let outcome = declared(QUOTE, "SIZE , Bid Price,Symbol\n12.0,1.5,007\n");
    assert_eq!(outcome.events(), [r#"{"symbol":"007","bid_price":1.50,"size":12}"#]);
    outcome.warns_of(&["`Bid Price` is taken for the field `bid_price`"]);
}

#[test]
fn an_exact_name_wins_over_one_that_is_alike() {
    assert_eq!(declared("id i64", "_id,id\n1,2\n").warns_of(&["`_id`"]).events(), [r#"{"id":2}"#]);
}

#[test]
fn a_column_that_the_type_lacks_is_left_out_aloud_or_appended() {
    let file = "symbol,bid_price,sise\nIBM,1,5\n";
    let fixed = declared(QUOTE, file);
    fixed.warns_of(&["no field `sise`", "meant to be `size`", "--grow", "no column for `size`"]);
    assert_eq!(fixed.events(), [r#"{"symbol":"IBM","bid_price":1.00,"size":null}"#]);
    let grown = read(file, Target::Growing(schema(QUOTE)), "");
    assert_eq!(grown.events(), [r#"{"symbol":"IBM","bid_price":1.00,"size":null,"sise":5}"#]);
}

#[test]
fn a_file_of_another_type_is_refused_whole() {
    declared(QUOTE, "symbol,size\nIBM,1\n").fails_with(&["line 1", "required field `bid_price`"]);
    declared("a i64?, b i64?", "x,y\n1,2\n").fails_with(&["no field `x`, `y`", "its fields are `a`, `b`"]);
    declared("a i64?", r#"{"x":1}"#).fails_with(&["no field `x`"]);
}

#[test]
fn a_value_is_never_bent_to_fit() {
    let cases = [
        ("IBM,1.005,1", "column 2 (`bid_price`): \"1.005\" has too many digits"),
        ("IBM,,1", "column 2 (`bid_price`): it is empty"),
        ("IBM,1,1.5", "column 3 (`size`): \"1.5\" is not a whole number"),
        ("IBM,1,-1", "column 3 (`size`): \"-1\" is out of range"),
        ("IBM,1,4294967296", "is out of range"),
    ];
    for (row, message) in cases {
        let outcome = declared(QUOTE, format!("symbol,bid_price,size\nA,1,1\n{row}\nB,1,1\n"));
        assert_eq!(outcome.fails_with(&["line 3", message]).events.len(), 1);
    }
}

#[test]
fn declared_fields_take_what_inference_would_not_guess() {
    let outcome = declared("a bool, b bool, c bytes, d string, e i32", "a,b,c,d,e\nYes,0,aGk=,,007\n");
    assert_eq!(outcome.events(), [r#"{"a":true,"b":false,"c":"aGk=","d":"","e":7}"#]);
}
