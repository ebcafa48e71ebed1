//! Evidence, for people.

use saltgate_admin::{Check, CheckResult, GateRun, Grade, Model, word};
use saltgate_loadgen::page::Page;

use crate::{compare, sweep::Run};

pub fn line(CheckResult { check, grade, detail }: &CheckResult) -> String {
    let grade = if *grade == Grade::Failed { "FAILED".to_owned() } else { word(grade).replace('_', " ") };
    format!("{:14}  {grade:7}  {}", word(check), detail.replace(char::is_control, "?")).trim_end().to_owned()
}

pub fn sweep_of(run: &GateRun) -> Option<Run> {
    serde_json::from_value(run.evidence.sweep.clone()?).ok()
}

/// Two models, each with its latest run of the gate if it has had one.
pub fn side_by_side(sides: [(&Model, Option<&GateRun>); 2]) -> Page {
    let mut page = match sides.map(|(_, run)| run.and_then(sweep_of)) {
        [Some(a), Some(b)] => compare([(&sides[0].0.name, &a), (&sides[1].0.name, &b)]),
        _ => Page::new(
            "Two models",
            false,
            vec!["One of them has no sweep, so their speeds are not compared.".to_owned()],
        ),
    };
    let row = |name: &str, cell: &dyn Fn(&Model, Option<&GateRun>) -> Option<String>| {
        let cells = sides.map(|(model, run)| cell(model, run).unwrap_or_else(|| "-".to_owned()));
        Vec::from_iter([name.to_owned()].into_iter().chain(cells))
    };
    let now = jiff::Timestamp::now();
    let facts = [
        row("Model", &|model, _| Some(model.name.clone())),
        row("State", &|model, _| Some(word(&model.state))),
        row("Revision", &|model, _| Some(model.revision.as_ref()?.digest.short().to_owned())),
        row("Context", &|model, _| Some(model.context_tokens.to_string())),
        row("Input, output, cached", &|model, _| {
            model.prices_at(now).map(|p| format!("{}, {}, {}", p.input, p.output, p.cached))
        }),
    ];
    let checks = Check::ALL.map(|check| {
        row(&word(&check), &|_, run| {
            run?.evidence.checks.iter().find(|result| result.check == check).map(|result| word(&result.grade))
        })
    });
    page.table("Registry and gate", &["", "A", "B"], facts.into_iter().chain(checks));
    page
}
