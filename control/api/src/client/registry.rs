//! The methods for the catalog, revisions, lifecycle, scaling, change control and the canary.

use reqwest::Method;
use saltgate_core::revision::Digest;

use crate::*;

type Result<T> = std::result::Result<T, Error>;

impl Client {
    pub fn export(&self) -> Result<file::Catalog> {
        self.bare(Method::GET, &["catalog"])
    }

    pub fn apply(&self, apply: &file::Apply) -> Result<Changed<file::Plan>> {
        self.post(&["catalog"], apply)
    }

    pub fn revision(&self, digest: &Digest) -> Result<Revision> {
        self.bare(Method::GET, &["revisions", digest.as_str()])
    }

    pub fn add_revision(&self, new: &NewRevision) -> Result<Changed<Revision>> {
        self.post(&["revisions"], new)
    }

    pub fn change_lifecycle(&self, model: &str, change: &LifecycleChange) -> Result<Changed<Model>> {
        self.post(&["models", model, "lifecycle"], change)
    }

    /// Returns the model that has the alias again.
    pub fn roll_back(&self, alias: &str) -> Result<Changed<Model>> {
        self.bare(Method::POST, &["aliases", alias, "rollback"])
    }

    /// Oldest first.
    pub fn gate_runs(&self, model: &str) -> Result<Vec<GateRun>> {
        self.all(&["models", model, "gate-runs"])
    }

    pub fn add_gate_run(&self, model: &str, evidence: &Evidence) -> Result<Changed<GateRun>> {
        self.post(&["models", model, "gate-runs"], evidence)
    }

    pub fn launches(&self) -> Result<Vec<Launch>> {
        self.all(&["launches"])
    }

    pub fn report_fleet(&self, pool: &str, report: &FleetReport) -> Result<FleetReport> {
        self.put(&["pools", pool, "fleet"], report)
    }

    pub fn claim_pool(&self, pool: &str, claim: &Claim) -> Result<Changed<Pool>> {
        self.put(&["pools", pool, "kubernetes"], claim)
    }

    pub fn give_up_pool(&self, pool: &str) -> Result<Changed<Pool>> {
        self.bare(Method::DELETE, &["pools", pool, "kubernetes"])
    }

    /// Oldest first.
    pub fn decisions(&self, pool: &str) -> Result<Vec<Decision>> {
        self.all(&["pools", pool, "decisions"])
    }

    pub fn add_decision(&self, pool: &str, new: &NewDecision) -> Result<Changed<Decision>> {
        self.post(&["pools", pool, "decisions"], new)
    }

    pub fn readmit_engine(&self, pool: &str, url: &str) -> Result<Changed<Pool>> {
        self.bare(Method::POST, &["pools", pool, "engines", url, "readmit"])
    }

    pub fn adapters(&self) -> Result<Vec<Adapter>> {
        self.all(&["adapters"])
    }

    pub fn create_adapter(&self, new: &NewAdapter) -> Result<Changed<Adapter>> {
        self.post(&["adapters"], new)
    }

    pub fn delete_adapter(&self, name: &str) -> Result<Changed<Adapter>> {
        self.bare(Method::DELETE, &["adapters", name])
    }

    pub fn identity(&self) -> Result<Identity> {
        self.bare(Method::GET, &["identity"])
    }

    pub fn operators(&self) -> Result<Vec<Operator>> {
        self.all(&["operators"])
    }

    pub fn create_operator(&self, new: &NewOperator) -> Result<Changed<Operator>> {
        self.post(&["operators"], new)
    }

    pub fn change_operator(&self, name: &str, change: OperatorChange) -> Result<Changed<Operator>> {
        self.patch(&["operators", name], &change)
    }

    pub fn remove_operator(&self, name: &str) -> Result<Changed<Operator>> {
        self.bare(Method::DELETE, &["operators", name])
    }

    pub fn add_token(&self, operator: &str, new: &NewToken) -> Result<Changed<Operator>> {
        self.post(&["operators", operator, "tokens"], new)
    }

    pub fn revoke_token(&self, operator: &str, id: &str) -> Result<Changed<Operator>> {
        self.bare(Method::DELETE, &["operators", operator, "tokens", id])
    }

    pub fn proposals(&self, query: &ProposalQuery) -> Result<Page<Proposal>> {
        self.query(&["proposals"], query)
    }

    pub fn proposal(&self, id: i64) -> Result<Proposal> {
        self.bare(Method::GET, &["proposals", &id.to_string()])
    }

    pub fn approve(&self, id: i64) -> Result<Changed<Proposal>> {
        self.bare(Method::POST, &["proposals", &id.to_string(), "approve"])
    }

    pub fn reject(&self, id: i64) -> Result<Changed<Proposal>> {
        self.bare(Method::POST, &["proposals", &id.to_string(), "reject"])
    }

    pub fn isolation(&self) -> Result<Isolation> {
        self.bare(Method::GET, &["isolation"])
    }

    /// Returns once a round has ended.
    pub fn run_canary(&self) -> Result<Isolation> {
        self.bare(Method::POST, &["isolation", "canary"])
    }
}
