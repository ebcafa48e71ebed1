//! The bounds on prices. Zero gives inference away, and an absurd price refuses every request for want of funds.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use saltgate_admin::{Model, Prices};
use saltgate_core::{catalog::Class, money::Price};

/// Steps within this long count as one, or a few moments would do for any price.
const ONE_STEP: SignedDuration = SignedDuration::from_hours(24);

/// The prices in force, undated, and then those to come.
type Timeline = Vec<(Option<Timestamp>, Prices)>;

/// A sentence for each price that is out of bounds. An alias is held to what its clients paid before, and a model
/// that embeds only to its input price.
pub fn breaches(
    before: &BTreeMap<&str, &Model>,
    after: &BTreeMap<&str, &Model>,
    now: Timestamp,
    ratio: f64,
) -> Vec<String> {
    let timeline = |model: &Model| -> Timeline {
        let later = model.prices.iter().filter(|dated| dated.effective_at > now);
        let in_force = model.prices_at(now).map(|prices| (None, prices));
        in_force.into_iter().chain(later.map(|dated| (Some(dated.effective_at), dated.prices))).collect()
    };
    let mut breaches = Vec::new();
    for (&name, &model) in after {
        let old = before.get(name);
        // An alias that stays with its model, or is new, says nothing that the model's own name does not.
        if name == model.name || old.is_some_and(|old| old.name != model.name) {
            let (old, charged) =
                (old.map(|old| timeline(old)), if model.class == Class::Embedding { 1 } else { 3 });
            let faults = faults(&old.unwrap_or_default(), &timeline(model), charged, now, ratio);
            breaches.extend(faults.into_iter().map(|fault| format!("{name:?}: {fault}")));
        }
    }
    breaches
}

/// It looks at the first `charged` of the three prices.
fn faults(old: &Timeline, new: &Timeline, charged: usize, now: Timestamp, ratio: f64) -> Vec<String> {
    let parts =
        |prices: Prices| [("input", prices.input), ("output", prices.output), ("cached", prices.cached)];
    // A step is judged once, when it is first made: by where it starts and where it ends.
    let old_steps = Vec::from_iter(old.windows(2).map(|pair| (Some(pair[0].1), pair[1])));
    let (mut faults, mut last) = (Vec::new(), old.first().map(|(_, prices)| *prices));
    for &(at, prices) in new {
        let from = last.replace(prices);
        if old_steps.contains(&(from, (at, prices))) {
            continue;
        }
        let day_before =
            new.iter().rfind(|(earlier, _)| earlier.unwrap_or(now) <= at.unwrap_or(now) - ONE_STEP);
        let day_before = day_before.or(old.first()).map(|(_, prices)| *prices);
        for (index, (part, to)) in parts(prices).into_iter().enumerate().take(charged) {
            let picos = |price: Price| price.picos_per_token() as f64;
            let is_far = |from: &Price| picos(to) > picos(*from) * ratio || picos(*from) > picos(to) * ratio;
            let froms = [from, day_before].map(|from| from.map(|from| parts(from)[index].1));
            match froms.into_iter().flatten().find(is_far) {
                _ if froms[0] == Some(to) => {}
                _ if to == Price::default() => faults.push(format!("the {part} price would be zero")),
                Some(from) => faults.push(format!(
                    "the {part} price would go from {from} to {to}, by more than a factor of {ratio}"
                )),
                None => {}
            }
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Output prices: the one in force, and one for each day after.
    fn timeline(outputs: &[&str]) -> Timeline {
        let (one, day) =
            ("1".parse().unwrap(), |day| Timestamp::from_second(day * 86_400).ok().filter(|_| day > 0));
        let dated = |(output, index): (&&str, i64)| {
            (day(index), Prices { input: one, output: output.parse().unwrap(), cached: one })
        };
        outputs.iter().zip(0..).map(dated).collect()
    }

    #[test]
    fn each_new_step_is_held_to_the_ratio_and_none_may_reach_zero() {
        for (old, new, breaches) in [
            (&[][..], &["500"][..], 0),
            (&[], &["0"], 1),
            (&["0"], &["0"], 0),
            (&["2"], &["4"], 0),
            (&["2"], &["1"], 0),
            (&["2"], &["4.000001"], 1),
            (&["2"], &["0.999999"], 1),
            (&["0"], &["0.1"], 1),
            (&["2"], &["2", "4", "9"], 1),
            (&["2", "9"], &["2", "9"], 0),
            (&["2", "4", "8"], &["1", "4", "8"], 1),
        ] {
            let faults = faults(&timeline(old), &timeline(new), 3, Timestamp::UNIX_EPOCH, 2.0);
            assert_eq!(faults.len(), breaches, "{old:?} to {new:?}");
        }
    }

    #[test]
    fn steps_within_a_day_count_as_one() {
        let mut new = timeline(&["2", "4", "8"]);
        new[2].0 = new[1].0.map(|at| at + SignedDuration::from_millis(1));
        let faults = faults(&timeline(&["2"]), &new, 3, Timestamp::UNIX_EPOCH, 2.0);
        assert_eq!(faults, ["the output price would go from 2 to 8, by more than a factor of 2"]);
    }
}
