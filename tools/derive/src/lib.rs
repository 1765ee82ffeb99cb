//! `#[derive(EventType)]`. Use it through `tamis-client`, which documents it.

#![forbid(unsafe_code)]

use heck::ToSnakeCase;
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DataStruct, DeriveInput, Error, Fields, GenericParam, Lifetime, LitInt, LitStr};

/// Makes a struct a type of event, with a field for each member.
///
/// `#[tamis(name = "...")]` names the type or a field, and `#[tamis(scale = N)]` gives a decimal's places.
/// `#[tamis(key)]` puts a member into the type's key, and `#[tamis(expire = "10m")]` gives that an expiry.
#[proc_macro_derive(EventType, attributes(tamis))]
pub fn derive_event_type(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input).and_then(|input| expand(&input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(DataStruct { fields: Fields::Named(members), .. }) = &input.data else {
        return Err(Error::new(input.ident.span(), "an event type is a struct with named members"));
    };
    let settings = Settings::of(&input.attrs)?;
    if let Some(scale) = settings.scale {
        return Err(Error::new(scale.span(), "`scale` belongs on a decimal member"));
    }
    if settings.is_key {
        return Err(Error::new(input.ident.span(), "`key` belongs on each member of the key"));
    }
    let type_name = settings.name.unwrap_or_else(|| input.ident.unraw().to_string().to_snake_case());
    let (mut names, mut specs, mut reads, mut writes) = (vec![], vec![], vec![], vec![]);
    let mut key = vec![];
    for (nth, member) in members.named.iter().enumerate() {
        let (Settings { name, scale, is_key, expire_ms }, ident, kind) =
            (Settings::of(&member.attrs)?, &member.ident, &member.ty);
        let name = name.or_else(|| Some(ident.as_ref()?.unraw().to_string()));
        if names.contains(&name) {
            return Err(Error::new(ident.span(), "another member has this field's name"));
        }
        if expire_ms.is_some() {
            return Err(Error::new(ident.span(), "`expire` belongs on the struct"));
        }
        key.extend(is_key.then(|| name.clone()));
        let scale = scale.map_or(quote!(None), |scale| quote!(Some(#scale)));
        // An unsuitable member is then marked at its type, and not at the derive.
        let at = kind.span();
        specs.push(quote_spanned!(at=> ::tamis_client::derived::FieldSpec::of::<#kind>(#name, #scale)));
        reads.push(quote_spanned!(at=> #ident: from.get(#nth)?));
        writes.push(quote_spanned!(at=> to.put(#nth, &self.#ident)?;));
        names.push(name);
    }

    if settings.expire_ms.is_some() && key.is_empty() {
        return Err(Error::new(input.ident.span(), "`expire` needs a member with `#[tamis(key)]`"));
    }
    let expire_ms = settings.expire_ms.map_or(quote!(None), |ms| quote!(Some(#ms)));
    let ident = &input.ident;
    let lifetime = event_lifetime(input)?;
    let (_, arguments, bounds) = input.generics.split_for_impl();
    let result = quote!(::core::result::Result);
    Ok(quote! {
        #[automatically_derived]
        impl<#lifetime> ::tamis_client::EventType<#lifetime> for #ident #arguments #bounds {
            const DEFINITION: &'static ::tamis_client::derived::Definition =
                &::tamis_client::derived::Definition { name: #type_name, fields: &[#(#specs),*], key: &[#(#key),*], expire_ms: #expire_ms };

            #[inline]
            fn identity() -> &'static u8 {
                static IDENTITY: u8 = 0;
                &IDENTITY
            }

            #[inline]
            fn read(from: &::tamis_client::derived::Reader<#lifetime>) -> #result<Self, ::tamis_client::Error> {
                #result::Ok(Self { #(#reads),* })
            }

            #[inline]
            fn write(&self, to: &mut ::tamis_client::derived::Writer) -> #result<(), ::tamis_client::Error> {
                #(#writes)*
                #result::Ok(())
            }
        }
    })
}

/// The life of the event that the struct borrows from: its own parameter, or any if it has none.
fn event_lifetime(input: &DeriveInput) -> syn::Result<Lifetime> {
    match input.generics.params.iter().collect::<Vec<_>>()[..] {
        [] => Ok(Lifetime::new("'event", Span::call_site())),
        [GenericParam::Lifetime(parameter)] => Ok(parameter.lifetime.clone()),
        _ => Err(Error::new_spanned(
            &input.generics,
            "an event type may have one lifetime, and no other parameter",
        )),
    }
}

/// What `#[tamis(...)]` says.
#[derive(Default)]
struct Settings {
    name: Option<String>,
    scale: Option<LitInt>,
    is_key: bool,
    expire_ms: Option<u64>,
}

impl Settings {
    fn of(attributes: &[Attribute]) -> syn::Result<Self> {
        let mut settings = Self::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("tamis")) {
            attribute.parse_nested_meta(|setting| {
                if setting.path.is_ident("name") {
                    settings.name = Some(setting.value()?.parse::<LitStr>()?.value());
                } else if setting.path.is_ident("scale") {
                    settings.scale = Some(setting.value()?.parse()?);
                } else if setting.path.is_ident("key") {
                    settings.is_key = true;
                } else if setting.path.is_ident("expire") {
                    let expiry =
                        tamis_wire::text::parse_duration(&setting.value()?.parse::<LitStr>()?.value());
                    settings.expire_ms =
                        Some(expiry.map_err(|cause| setting.error(cause))?.as_millis() as u64);
                } else {
                    return Err(
                        setting.error("expected `name = \"...\"`, `scale = N`, `key` or `expire = \"...\"`")
                    );
                }
                Ok(())
            })?;
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_a_type_is_refused_with_the_reason() {
        let cases = [
            ("enum A { B }", "struct with named members"),
            ("struct A(u32);", "struct with named members"),
            ("struct A<T> { b: T }", "one lifetime"),
            ("#[tamis(scale = 2)] struct A { b: u32 }", "belongs on a decimal member"),
            ("struct A { #[tamis(rename = \"c\")] b: u32 }", "expected `name"),
            ("struct A { #[tamis(name = \"c\")] b: u32, c: u32 }", "another member"),
        ];
        for (source, reason) in cases {
            let error = expand(&syn::parse_str(source).unwrap()).unwrap_err().to_string();
            assert!(error.contains(reason), "{source}: {error}");
        }
    }
}
