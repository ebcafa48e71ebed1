//! An admitted request's wait for its turn at a saturated pool.

use std::sync::Arc;

use saltgate_core::{
    ids::RequestId,
    usage::{Outcome, Progress},
};

use super::Handler;
use crate::{
    admission::{Caller, Cutoff, Meter},
    fairness::{Line, Turn},
    refusal::Refusal,
    relay::{Client, Metering},
    request::Request,
};

/// Also counts what the request is served against its tenant's share.
struct InTurn {
    meter: Meter,
    turn: Turn,
}

impl Metering for InTurn {
    fn request_id(&self) -> RequestId {
        self.meter.request_id()
    }

    fn observe(&mut self, progress: Progress) {
        self.meter.observe(progress);
        self.turn.observe(progress);
    }

    fn cutoff(&self) -> Option<Cutoff> {
        self.meter.cutoff()
    }

    fn finish(self: Box<Self>, outcome: Outcome) {
        self.meter.finish(outcome);
    }
}

impl Handler {
    /// The error is None if the client has left. A request that does not get its turn costs nothing.
    pub(super) async fn await_turn(
        &self,
        line: Arc<Line>,
        caller: &Caller,
        request: &Request,
        mut meter: Meter,
        client: &mut Client,
    ) -> Result<Box<dyn Metering>, Option<Refusal>> {
        meter.enqueue();
        let mut turn = tokio::select! {
            biased;
            () = client.gone() => return Err(None),
            () = self.relay.interruption() => return Err(Some(Refusal::ShuttingDown)),
            turn = line.wait(caller.settings(), request) => turn.ok_or(Refusal::Saturated)?,
        };
        match meter.cutoff() {
            Some(Cutoff::KeyRevoked) => return Err(Some(Refusal::InvalidKey)),
            Some(Cutoff::ModelKilled) => return Err(Some(Refusal::ModelDisabled)),
            None => {}
        }
        meter.dequeue();
        turn.take();
        Ok(Box::new(InTurn { meter, turn }))
    }
}
