//! The links between proxies and control: in order and quick, unless there is a storm or a partition.

use saltgate_core::sync::{Down, Envelope, Up};

use super::{
    control::ControlEvent,
    proxy::ProxyEvent,
    world::{Event, World},
};

pub const LATEST_MS: u64 = 3_000;

/// A fault that the checks must catch.
#[derive(Clone, Copy, PartialEq)]
pub enum Plant {
    DoubleGrant,
    DroppedRecord,
}

#[derive(Clone, Default)]
pub struct Link {
    pub cut_until: u64,
    /// Up and down.
    last_arrival: [u64; 2],
}

pub struct Network {
    pub links: Vec<Link>,
    pub storm_until: u64,
    pub plant: Option<Plant>,
}

impl World {
    /// When a message arrives: never, once or twice.
    fn arrivals(&mut self, host: usize, direction: usize) -> Vec<u64> {
        let (prompt, late) = (self.now + self.pick(0..3), self.now + self.pick(5..LATEST_MS));
        let luck = if self.now < self.network.storm_until { self.pick(0..60) } else { u64::MAX };
        let link = &mut self.network.links[host];
        let in_order = prompt.max(link.last_arrival[direction]);
        link.last_arrival[direction] = in_order;
        match luck {
            _ if self.now < link.cut_until => vec![],
            0 => vec![],
            1 => vec![late],
            2..6 => vec![in_order, late],
            6..10 => vec![in_order, in_order],
            _ => vec![in_order],
        }
    }

    pub fn send_up(&mut self, host: usize, epoch: u64, event: impl Fn() -> ControlEvent) {
        for when in self.arrivals(host, 0) {
            self.at(when, Event::Control(epoch, event()));
        }
    }

    pub fn send_down(&mut self, host: usize, life: u64, event: impl Fn() -> ProxyEvent) {
        for when in self.arrivals(host, 1) {
            self.at(when, Event::Proxy(host, life, event()));
        }
    }

    pub fn tamper_up(&mut self, envelope: &mut Envelope<Up>) {
        if let Up::Batch(batch) = &mut envelope.body
            && self.network.plant.take_if(|plant| *plant == Plant::DroppedRecord).is_some()
        {
            batch.records.pop();
        }
    }

    pub fn tamper_down(&self, envelope: &mut Envelope<Down>) {
        if let Down::Allot(allot) = &mut envelope.body
            && self.network.plant == Some(Plant::DoubleGrant)
        {
            allot.total = allot.total.plus(allot.total);
        }
    }
}
