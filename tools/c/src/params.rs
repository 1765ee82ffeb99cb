//! The values of a filter's parameters.

use std::ffi::c_char;

use tamis_client::{Param, Params, Value};

use crate::error::{Failure, Outcome, Status, guard, guard_or, guarded_drop};
use crate::pointer::{array, required, string};
use crate::value::{CValue, Taker};

/// No parameters yet. Free them with `tamis_params_free`.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_params_new() -> Option<Box<Params>> {
    guard_or(None, || Ok(Some(Box::default())))
}

/// Gives `:name` a copy of a value, in place of any that it had. Bytes and JSON cannot be parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_params_set(
    params: Option<&mut Params>,
    name: *const c_char,
    value: CValue,
) -> Status {
    // SAFETY: the list is the one value, and the other arguments are passed on under the same rules.
    guard_or(Status::Internal, || Ok(unsafe { tamis_params_set_list(params, name, &raw const value, 1) }))
}

/// The same with a list, for `IN :name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_params_set_list(
    params: Option<&mut Params>,
    name: *const c_char,
    values: *const CValue,
    count: usize,
) -> Status {
    guard(|| {
        let params = required(params, "params")?;
        // SAFETY: by the header's rules, the string ends in a zero and the array is as long as `count` says.
        let (name, values) = unsafe { (string(name, "name")?, array(values, count, "values")?) };
        if name.is_empty() {
            return Err(Failure::misuse("a parameter needs a name"));
        }
        let mut list = vec![];
        for value in values {
            let mut param = Param::Null;
            // SAFETY: by the header's rules, a value holds what its kind says.
            unsafe { value.give(name, &mut param) }?;
            list.push(param);
        }
        *params = std::mem::take(params).with_list(name, list);
        Ok(())
    })
}

/// Lets the filter name fields that its type lacks. Each counts as absent until the type gains it.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_params_allow_late_fields(params: Option<&mut Params>) -> Status {
    guard(|| required(params, "params").map(|params| *params = std::mem::take(params).with_late_fields()))
}

/// Frees parameters. A subscription that was made with them has its own copy.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_params_free(params: Option<Box<Params>>) {
    guarded_drop(params)
}

impl Taker for Param {
    fn take<'v>(&mut self, value: impl Into<Value<'v>>) -> Outcome {
        *self = match value.into() {
            Value::Bool(value) => value.into(),
            Value::Int(value) => value.into(),
            Value::UInt(value) => value.into(),
            Value::Float(value) => value.into(),
            Value::Decimal(value) => value.into(),
            Value::Timestamp(nanos) => Self::Timestamp(nanos),
            Value::Str(text) => text.into(),
            _ => return Err(Failure::misuse("bytes and JSON cannot be parameters")),
        };
        Ok(())
    }
}
