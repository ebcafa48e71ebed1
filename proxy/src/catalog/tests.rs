use std::sync::atomic::Ordering;

use saltgate_core::{
    catalog::{Item, Limits},
    salt::MasterSecret,
};

use super::*;

pub fn master() -> Arc<MasterSecret> {
    MasterSecret::from_text(&MasterSecret::generate()).unwrap().into()
}

pub fn tenant(id: &str, suspended: bool) -> Item {
    Item::Tenant(Tenant { suspended, ..Tenant::new(id.parse().unwrap(), Limits::SMALLEST) })
}

pub fn key(id: &str, generation: u32) -> Item {
    Item::Key(Key {
        id: id.parse().unwrap(),
        hash: KeyHash::of(id),
        tenant: "acme".parse().unwrap(),
        trust_group: id.parse().unwrap(),
        generation,
        scopes: Vec::new(),
        expires_at: None,
        more_scopes: Vec::new(),
        spend_limit: None,
    })
}

#[test]
fn a_key_that_a_new_snapshot_lacks_is_revoked_in_all_its_versions() {
    let mut keeper = Keeper::new(master());
    let catalog = keeper.catalog();
    let find = |id: &str| catalog.credential(&KeyHash::of(id));
    keeper.replace(vec![tenant("acme", false), key("a", 1), key("b", 1)]);
    let (first_a, b) = (find("a").unwrap(), find("b").unwrap());
    assert!(first_a.salt != b.salt && Arc::ptr_eq(&first_a.wallet, &b.wallet));

    keeper.apply(&[key("a", 2)]);
    assert!(find("a").unwrap().salt != first_a.salt && !first_a.revoked.load(Ordering::Relaxed));

    keeper.replace(vec![tenant("acme", true), key("b", 1)]);
    assert!(find("a").is_none() && first_a.revoked.load(Ordering::Relaxed));
    assert!(b.tenant.load().suspended && !b.revoked.load(Ordering::Relaxed));
}
