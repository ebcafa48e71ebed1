//! From admission to an engine's answer: tries engines in turn, while it watches the client, the key and the time.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use super::{
    Failure, Lease, Metering, Origin, Shared,
    client::Client,
    exchange::{self, Answer, Order},
    fault::Fault,
    pulse::{self, Pulse, Pulses},
};

pub struct Opening<'a> {
    shared: &'a Shared,
    order: Order<'a>,
    client: &'a mut Client,
    meter: &'a mut dyn Metering,
    pulses: &'a mut Pulses,
    /// For all attempts together.
    deadline: Instant,
    spoke_at: Instant,
}

impl<'a> Opening<'a> {
    pub fn new(
        shared: &'a Shared,
        order: Order<'a>,
        client: &'a mut Client,
        meter: &'a mut dyn Metering,
        pulses: &'a mut Pulses,
    ) -> Self {
        let (now, settings) = (Instant::now(), &shared.settings);
        let wait_ms =
            if order.stream.is_some() { settings.first_event_timeout_ms } else { settings.reply_timeout_ms };
        Self {
            shared,
            order,
            client,
            meter,
            pulses,
            deadline: now + Duration::from_millis(wait_ms),
            spoke_at: now,
        }
    }

    /// The client has had no output, so any engine's answer will do.
    pub async fn run<L: Lease>(
        mut self,
        mut next_engine: impl FnMut() -> Option<L>,
    ) -> Result<(Answer, L), Fault> {
        let (mut fault, mut attempts) = (Fault::NoEngine, 0);
        while attempts < self.shared.settings.max_attempts
            && let Some(mut lease) = next_engine()
        {
            if fault != Fault::NoEngine {
                self.shared.counters.count_retry();
            }
            fault = match self.attempt(lease.address(), lease.origin()).await {
                Ok(answer) => return Ok((answer, lease)),
                Err(fault) => fault,
            };
            match super::blame(&mut lease, &fault, self.order.id) {
                Some(Failure::Unreachable) => {}
                // The request itself may be what broke the engine, so it does not go round the whole pool.
                Some(Failure::Broken | Failure::Status(_)) => attempts += 1,
                Some(Failure::TimedOut) | None => break,
            }
        }
        Err(fault)
    }

    /// Returning drops the attempt and so closes its connection, which is how an engine is told to stop.
    async fn attempt(&mut self, address: std::net::SocketAddr, origin: &Origin) -> Result<Answer, Fault> {
        let comment_interval = Duration::from_millis(self.shared.settings.comment_interval_ms);
        let mut answer = pin!(exchange::attempt(self.shared, address, origin, &self.order));
        loop {
            let Pulse { now, stopping } = tokio::select! {
                biased;
                answer = &mut answer => return answer,
                () = self.client.gone() => return Err(Fault::ClientLeft),
                pulse = pulse::next(self.pulses) => pulse,
            };
            if let Some(cutoff) = self.meter.cutoff() {
                return Err(cutoff.into());
            } else if stopping {
                return Err(Fault::Stopping);
            } else if now >= self.deadline {
                return Err(Fault::TimedOut);
            } else if let Some(framing) = self.order.stream
                && now.duration_since(self.spoke_at) >= comment_interval
            {
                self.spoke_at = now;
                self.client.begin_stream();
                let mut comment = framing.comment().to_vec();
                if !super::deliver(
                    self.client,
                    &mut comment,
                    self.shared.settings.stuck_reader_ms,
                    self.pulses,
                )
                .await
                {
                    return Err(Fault::ClientLeft);
                }
            }
        }
    }
}
