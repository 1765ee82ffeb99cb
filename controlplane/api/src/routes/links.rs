//! Links, and the network's map.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use tamis_controlplane::admin::{LinkView, RouterView};
use tamis_controlplane::peer_address;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{Context, Json, Path, Problem};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new()
        .routes(routes!(list_links, add_link))
        .routes(routes!(remove_link))
        .routes(routes!(network))
}

/// Every link, and every peer that is being dialled
#[utoipa::path(get, path = "/v1/links", tag = "links", responses((status = OK, description = "By peer", body = [LinkView])))]
async fn list_links(State(context): State<Context>) -> Result<Json<Vec<LinkView>>, Problem> {
    Ok(Json(context.ask(|control| control.view().links()).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLink {
    /// The other router's `--listen` address, as `HOST:PORT`, perhaps followed by `,cost=N` and `,transport=udp`.
    peer: String,
}

/// Start dialling a peer
#[utoipa::path(post, path = "/v1/links", tag = "links", request_body = NewLink, responses(
    (status = CREATED, description = "It is being dialled", body = LinkView),
    (status = OK, description = "It was a peer already, and has this cost now", body = LinkView),
))]
async fn add_link(
    State(context): State<Context>,
    Json(NewLink { peer }): Json<NewLink>,
) -> Result<(StatusCode, Json<Option<LinkView>>), Problem> {
    let adding = context.change(move |router, state| {
        let address = peer.clone();
        let (is_new, links) = router.call(move |control| {
            control.operate(|it| it.add_peer(&address)).map(|is_new| (is_new, control.view().links()))
        })??;
        state.add_peer(&peer);
        Ok((is_new, links.into_iter().find(|link| link.dialled && link.peer == peer_address(&peer))))
    });
    let (is_new, link) = adding.await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(link)))
}

/// End a link, and stop dialling its peer
///
/// A peer that dials this router will come back: remove the link on its side.
#[utoipa::path(delete, path = "/v1/links/{peer}", tag = "links", params(("peer" = String, Path)),
    responses((status = NO_CONTENT, description = "Removed")))]
async fn remove_link(
    State(context): State<Context>,
    Path(peer): Path<String>,
) -> Result<StatusCode, Problem> {
    let removing = context.change(move |router, state| {
        let address = peer.clone();
        router.call(move |control| control.operate(|it| it.remove_peer(&address)))??;
        state.remove_peer(&peer);
        Ok(StatusCode::NO_CONTENT)
    });
    removing.await
}

/// Every router that this one reaches, with its links
#[utoipa::path(get, path = "/v1/network", tag = "links", responses((status = OK, description = "The map", body = [RouterView])))]
async fn network(State(context): State<Context>) -> Result<Json<Vec<RouterView>>, Problem> {
    Ok(Json(context.ask(|control| control.view().map()).await?))
}
