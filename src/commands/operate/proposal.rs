//! `saltgate proposal`.

use saltgate_admin::{Changed, Client, MAX_PAGE_ROWS, Proposal, ProposalQuery, ProposalState, word};

use super::{
    catalog,
    output::{Output, follow, warn_unconfirmed},
};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the proposals that wait, with what each would change
    List {
        /// Also those that are decided or have expired
        #[arg(long)]
        all: bool,
    },
    /// Show one proposal
    Show { id: i64 },
    /// Make another operator's change
    Approve { id: i64 },
    /// Turn down a proposal, or withdraw your own
    Reject { id: i64 },
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let decided = |proposal: Changed<Proposal>| {
        warn_unconfirmed(&proposal);
        output.either(&proposal, || Ok(describe(&proposal)))
    };
    match action {
        Action::List { all } => {
            let state = (!all).then_some(ProposalState::Pending);
            let pages =
                follow(|after| client.proposals(&ProposalQuery { state, limit: Some(MAX_PAGE_ROWS), after }));
            let proposals = pages.collect::<anyhow::Result<Vec<_>>>()?.concat();
            let text = proposals.iter().map(describe).reduce(|all, one| all + "\n" + &one);
            output.either(&proposals, || Ok(text.unwrap_or_else(|| "There are none.\n".to_owned())))
        }
        Action::Show { id } => {
            let proposal = client.proposal(id)?;
            output.either(&proposal, || Ok(describe(&proposal)))
        }
        Action::Approve { id } => decided(client.approve(id)?),
        Action::Reject { id } => decided(client.reject(id)?),
    }
}

fn describe(
    Proposal { id, state, proposer, proposed_at, changes, overrides, decider, .. }: &Proposal,
) -> String {
    let by = decider.as_ref().map(|decider| format!(" by {decider}")).unwrap_or_default();
    format!(
        "Proposal {id}, from {proposer} at {proposed_at:.0}: {}{by}\n{}",
        word(state),
        catalog::describe(changes, overrides)
    )
}
