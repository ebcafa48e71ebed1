//! A state directory in memory, which outlives the proxies that use it.

use std::{cell::RefCell, collections::BTreeMap, io, rc::Rc};

use saltgate_core::{
    catalog::{Item, Limits},
    ids::{RequestId, TenantId},
    snapshot::Snapshot,
    sync::Batch,
    usage::Record,
};
use saltgate_proxy::ledger::{CatalogUpdate, Checkpoint, Spool};

#[derive(Default)]
struct Files {
    batches: BTreeMap<u64, Batch>,
    checkpoint: Checkpoint,
    catalog: Option<Snapshot>,
}

#[derive(Clone, Default)]
pub struct Disk(Rc<RefCell<Files>>);

impl Disk {
    pub fn catalog(&self) -> Option<Vec<Item>> {
        self.0.borrow().catalog.as_ref().map(|catalog| catalog.items().cloned().collect())
    }

    pub fn save_catalog(&self, update: CatalogUpdate) {
        let catalog = &mut self.0.borrow_mut().catalog;
        catalog.take_if(|_| update.whole);
        for item in update.items {
            catalog.get_or_insert_default().apply(item);
        }
    }

    pub fn limits(&self, id: &TenantId) -> Limits {
        let find = |item: &Item| match item {
            Item::Tenant(tenant) if tenant.id == *id => Some(tenant.limits),
            _ => None,
        };
        self.0.borrow().catalog.as_ref().unwrap().items().find_map(find).unwrap()
    }

    pub fn records(&self) -> BTreeMap<RequestId, Record> {
        let files = self.0.borrow();
        files.batches.values().flat_map(|batch| &batch.records).map(|r| (r.request_id, r.clone())).collect()
    }
}

impl Spool for Disk {
    fn numbers(&self) -> Vec<u64> {
        self.0.borrow().batches.keys().copied().collect()
    }

    fn read(&mut self, number: u64) -> io::Result<Batch> {
        Ok(self.0.borrow().batches[&number].clone())
    }

    fn append(&mut self, batch: &Batch) -> io::Result<()> {
        let replaced = self.0.borrow_mut().batches.insert(batch.number, batch.clone());
        assert!(replaced.is_none(), "two batches are numbered {}", batch.number);
        Ok(())
    }

    fn release(&mut self, through: u64) {
        self.0.borrow_mut().batches.retain(|&number, _| number > through);
    }

    fn is_full(&self) -> bool {
        false
    }

    fn last_checkpoint(&mut self) -> Checkpoint {
        self.0.borrow().checkpoint.clone()
    }

    fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        self.0.borrow_mut().checkpoint = checkpoint.clone();
        Ok(())
    }
}
