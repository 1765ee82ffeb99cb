//! The client on tokio, in one thread, where any blocking would hang the test.

use std::future::ready;

use tamis_client::{AsyncClient, GapReason, OnSlow, Options, Params};
use tokio::time::timeout;

use crate::relay::Relay;
use crate::{Heard, PATIENCE, Tick, publish, reconnecting, router};

async fn hear(client: &mut AsyncClient) -> Heard {
    timeout(PATIENCE, client.recv()).await.unwrap().unwrap().into()
}

#[tokio::test]
async fn two_tasks_pass_a_flood_in_order_though_receives_are_cancelled() {
    const EVENTS: u32 = 200_000;
    let router = router();
    let address = router.address().to_string();
    let mut options = Options::default();
    options.on_slow = OnSlow::Block;
    let mut subscriber = AsyncClient::connect_with(&address, &options).await.unwrap();
    subscriber.subscribe_to::<Tick>("n % 100 = 0", Params::new()).await.unwrap();
    let publisher = tokio::spawn(async move {
        let mut client = AsyncClient::connect(&address).await?;
        for n in 0..EVENTS {
            client.send(&Tick { n }).await?;
        }
        client.sync().await
    });
    for expected in (0..EVENTS).step_by(100) {
        let at_once = tokio::select! {
            biased;
            message = subscriber.recv() => Some(Heard::from(message.unwrap())),
            () = ready(()) => None,
        };
        let heard = if let Some(heard) = at_once { heard } else { hear(&mut subscriber).await };
        assert!(matches!(heard, Heard::Tick(n, _) if n == expected), "{heard:?} for {expected}");
    }
    publisher.await.unwrap().unwrap();
}

#[tokio::test]
async fn it_reconnects_time_after_time() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = AsyncClient::connect_with(&relay.address, &reconnecting(PATIENCE)).await.unwrap();
    let id = client.subscribe_to::<Tick>("n = :n", Params::new().with("n", 0)).await.unwrap();
    for n in 1..4 {
        relay.cut(Some(&router));
        client.update_params(id, Params::new().with("n", n)).await.unwrap();
        publish(&router, 0..4);
        assert_eq!(hear(&mut client).await, Heard::Gap(GapReason::Reconnect));
        assert_eq!(hear(&mut client).await, Heard::Tick(n, vec![id]));
    }
}

#[tokio::test]
async fn a_refusal_leaves_it_working() {
    let router = router();
    let mut client = AsyncClient::connect(&router.address().to_string()).await.unwrap();
    let refusal = client.subscribe_to::<Tick>("m > 1", Params::new()).await.unwrap_err();
    assert_eq!(refusal.code(), Some(tamis_client::Code::BadFilter));
    assert!(client.describe("tick").await.unwrap().is_some());
    assert!(client.describe("tock").await.unwrap().is_none());
}
