//! An admitted request's wait: for its turn at a saturated pool, or for a pool to wake.

use std::sync::Arc;

use saltgate_core::{
    catalog::Model,
    ids::{PoolId, RequestId},
    usage::{Finish, Outcome, Progress},
};

use super::Handler;
use crate::{
    admission::{Caller, Cutoff, Meter},
    fairness::{Line, Turn},
    refusal::Refusal,
    relay::{Client, Metering},
    request::Request,
};

pub enum Wait<'a> {
    Turn(Arc<Line>),
    Waking(&'a PoolId, &'a Model),
}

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

    fn finish(self: Box<Self>, outcome: Outcome, finish: Option<Finish>) {
        self.meter.finish(outcome, finish);
    }
}

impl Handler {
    /// The error is None if the client has left. A request that waits in vain costs nothing.
    pub(super) async fn wait(
        &self,
        wait: Wait<'_>,
        caller: &Caller,
        request: &Request,
        mut meter: Meter,
        client: &mut Client,
    ) -> Result<Box<dyn Metering>, Option<Refusal>> {
        meter.enqueue();
        let waiting = async {
            match wait {
                Wait::Turn(line) => {
                    line.wait(caller.settings(), request).await.map(Some).ok_or(Refusal::Saturated)
                }
                Wait::Waking(pool, model) => {
                    let is_awake = self.services.engines.wake(pool, model, request.endpoint()).await;
                    is_awake.then_some(None).ok_or(Refusal::Waking)
                }
            }
        };
        let turn = tokio::select! {
            biased;
            () = client.gone() => return Err(None),
            () = self.relay.interruption() => return Err(Some(Refusal::ShuttingDown)),
            turn = waiting => turn?,
        };
        match meter.cutoff() {
            Some(Cutoff::KeyRevoked) => return Err(Some(Refusal::InvalidKey)),
            Some(Cutoff::ModelKilled) => return Err(Some(Refusal::ModelDisabled)),
            None => {}
        }
        meter.dequeue();
        let Some(mut turn) = turn else { return Ok(Box::new(meter)) };
        turn.take();
        Ok(Box::new(InTurn { meter, turn }))
    }
}
