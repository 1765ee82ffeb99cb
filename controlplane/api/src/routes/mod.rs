//! The routes, sorted by who may call them, and the OpenAPI description that follows from them.

mod connections;
mod current;
mod dashboard;
mod events;
mod explain;
mod links;
mod metrics;
mod page;
mod params;
mod socket;
mod sse;
mod status;
mod streams;
mod subscriptions;
mod tuning;
mod types;

use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::body::{self, MAX_BODY_BYTES};
use crate::{Context, Problem, guard, problem};

/// Routes to serve and describe. Where one is put decides who may call it.
#[derive(Default)]
pub struct Routes {
    /// Any token that the router knows. The route itself checks the rights of its caller.
    pub identified: OpenApiRouter<Context>,
    /// A token that may read, for `GET`; one that may administer, for any other method.
    pub operators: OpenApiRouter<Context>,
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Tamis", description = "Watch, tune and use a content-based router."),
    components(schemas(Problem))
)]
struct Description;

impl Routes {
    /// These routes together with the router's own.
    pub(crate) fn into_app(self, context: Context) -> axum::Router {
        let operators = [
            status::routes(),
            metrics::routes(),
            types::routes(),
            connections::routes(),
            subscriptions::routes(),
            streams::routes(),
            links::routes(),
            tuning::routes(),
        ];
        let operators = operators.into_iter().fold(self.operators, OpenApiRouter::merge);
        let mut identified = self
            .identified
            .merge(explain::routes())
            .route_layer(from_fn(body::hold_parsed))
            .merge(
                events::routes()
                    .merge(sse::routes())
                    .merge(current::routes())
                    .route_layer(from_fn(body::hold_raw)),
            )
            .merge(operators.route_layer(from_fn(body::hold_parsed)).route_layer(from_fn(guard::authorize)))
            .route_layer(from_fn_with_state(context.clone(), guard::identify));
        for operation in operations(identified.get_openapi_mut()) {
            operation.security = Some(vec![SecurityRequirement::new("token", [""; 0]), Default::default()]);
        }
        let all = OpenApiRouter::with_openapi(Description::openapi());
        let (app, description) =
            all.merge(status::probes()).merge(socket::routes()).merge(identified).split_for_parts();
        let description = axum::body::Bytes::from(describe(description));
        app.route(
            "/openapi.json",
            get(async move || ([(header::CONTENT_TYPE, "application/json")], description)),
        )
        .merge(dashboard::routes())
        .fallback(async |uri: Uri| {
            Problem::not_found(format!("there is no route {}: /openapi.json lists them", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(context.clone(), guard::screen))
        .with_state(context)
    }
}

/// Adds what all operations share.
fn describe(mut description: utoipa::openapi::OpenApi) -> String {
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let refused = ResponseBuilder::new().description("Refused").content(problem::MEDIA_TYPE, content).build();
    for operation in operations(&mut description) {
        operation.responses.responses.insert("default".to_owned(), refused.clone().into());
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    description.to_pretty_json().expect("a description has only string keys")
}

fn operations(
    description: &mut utoipa::openapi::OpenApi,
) -> impl Iterator<Item = &mut utoipa::openapi::path::Operation> {
    let paths = description.paths.paths.values_mut();
    paths
        .flat_map(|path| [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete])
        .flatten()
}
