//! A proxy that was given up on, and comes back within the minute.

use saltgate_admin::ProxyState;

use super::*;

#[test]
fn a_new_leader_counts_a_returning_proxys_requests_once() {
    let stack = cluster().start();
    let rest = within_one_minute(|| {
        let tenant = stack.tenant(json!({"rpm": 100}), "1000");
        assert_eq!(Burst::over(1, &stack, &tenant, &brief(&stack), 40).counts(), [("200", 40)]);
        stack.bills(&tenant, 40);
        stack.pause(Part::Proxy(0));
        stack.restart(Part::Control(0));
        stack.wait_connected();
        assert!(stack.admin().proxies().unwrap().iter().any(|proxy| proxy.state == ProxyState::Lapsed));
        stack.resume(Part::Proxy(0));
        stack.wait_ready();
        wait_until("each proxy knows that it is connected", || {
            (0..PROXIES).all(|at| stack.proxy(at).get("/ready").json()["mode"] == "connected")
        });
        Burst::send(&stack, &tenant, &brief(&stack), 100)
    });
    assert_eq!(rest.counts(), [("200", 60), ("429 rpm", 40)]);
}
