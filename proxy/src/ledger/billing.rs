//! What a request is billed, by how it ended.

use saltgate_core::usage::{Outcome, Progress, Tokens};

/// Whether the bill rests on the gateway's own count of the prompt.
pub(super) fn is_estimated(outcome: Outcome, progress: &Progress) -> bool {
    outcome != Outcome::ProxyDied && !progress.prompt_complete && !is_free(outcome, progress)
}

/// A request that failed before any output costs nothing.
fn is_free(outcome: Outcome, progress: &Progress) -> bool {
    use Outcome::{EngineFailed, EngineRefused, Interrupted, TimedOut};
    matches!(outcome, EngineRefused | EngineFailed | TimedOut | Interrupted) && progress.completion == 0
}

pub(super) fn billed_tokens(outcome: Outcome, progress: &Progress, own_count: u64) -> Tokens {
    let Progress { prompt, cached, completion, .. } = *progress;
    if outcome == Outcome::ProxyDied {
        // Whatever is unknown falls in the tenant's favour.
        Tokens { prompt, cached: cached.unwrap_or(prompt).min(prompt), completion }
    } else if is_free(outcome, progress) {
        Tokens::default()
    } else if is_estimated(outcome, progress) {
        let prompt = u32::try_from(own_count).unwrap_or(u32::MAX);
        Tokens { prompt, cached: cached.unwrap_or(0).min(prompt), completion }
    } else {
        progress.tokens()
    }
}

#[cfg(test)]
mod tests {
    use Outcome::*;

    use super::*;

    #[test]
    fn each_ending_is_billed_as_documented() {
        let silent = Progress::default();
        let seen = |cached, completion| Progress { prompt: 100, prompt_complete: true, cached, completion };
        let half_a_list = Progress { prompt_complete: false, ..seen(None, 5) };
        for (outcome, progress, (prompt, cached, completion), estimated) in [
            (Completed, seen(Some(64), 20), (100, 64, 20), false),
            (Completed, seen(None, 0), (100, 0, 0), false),
            (EngineRefused, silent, (0, 0, 0), false),
            (TimedOut, silent, (0, 0, 0), false),
            (EngineFailed, seen(None, 0), (0, 0, 0), false),
            (Interrupted, silent, (0, 0, 0), false),
            (EngineFailed, seen(None, 7), (100, 0, 7), false),
            (ClientLeft, seen(Some(32), 11), (100, 32, 11), false),
            (ClientLeft, silent, (250, 0, 0), true),
            (Revoked, silent, (250, 0, 0), true),
            (ClientLeft, half_a_list, (250, 0, 5), true),
            (ProxyDied, seen(None, 9), (100, 100, 9), false),
            (ProxyDied, seen(Some(0), 9), (100, 0, 9), false),
            (ProxyDied, silent, (0, 0, 0), false),
        ] {
            let expected = (Tokens { prompt, cached, completion }, estimated);
            let billed = (billed_tokens(outcome, &progress, 250), is_estimated(outcome, &progress));
            assert_eq!(billed, expected, "{outcome:?} {progress:?}");
        }
    }
}
