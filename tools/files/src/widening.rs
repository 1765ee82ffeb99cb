//! The field for a number that a column's own cannot hold.

use tamis_wire::{Decimal, FieldType, text};

use crate::spelling::number::{self, Exact};

/// The narrowest type that holds a plain number, and all that a field of `kind` has had. That `has_long` numbers says that
/// a float or a decimal may not hold them. `json` holds any.
pub fn wider(kind: FieldType, plain: &str, has_long: bool) -> FieldType {
    let scale = Exact::of(plain).map(Exact::scale).filter(|&scale| scale <= Decimal::MAX_SCALE.into());
    let decimal =
        scale.map(|scale| FieldType::Decimal(scale as u8)).filter(|_| matches!(kind, FieldType::Decimal(_)));
    let holds = |wider: &FieldType| match wider {
        FieldType::F64 => {
            !has_long && !number::loses_digits(plain) && plain.parse().is_ok_and(f64::is_finite)
        }
        _ => (!has_long || decimal.is_none()) && text::parse(*wider, plain, &mut vec![]).is_ok(),
    };
    let candidates =
        [Some(FieldType::I64), Some(FieldType::U64), decimal, Some(FieldType::F64)].into_iter().flatten();
    candidates.filter(|&wider| wider != kind && kind.widens_to(wider)).find(holds).unwrap_or(FieldType::Json)
}
