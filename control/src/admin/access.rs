//! Whose call this is, and whether their role allows it.

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use saltgate_admin::{OPERATOR_TOKEN_PREFIX, ROOT_OPERATOR, Role, word};
use saltgate_core::key::KeyHash;
use saltgate_net::secrets::Secrets;

use super::{Failure, Leading};
use crate::registry::{Error, operators};

#[derive(Clone)]
pub struct Actor {
    pub name: String,
    pub role: Role,
}

impl Actor {
    pub fn root() -> Self {
        Self { name: ROOT_OPERATOR.to_owned(), role: Role::Admin }
    }

    pub fn needs(&self, least: Role) -> Result<(), Error> {
        let refusal =
            || format!("this needs the role {}, and {:?} has {}", word(&least), self.name, word(&self.role));
        (self.role >= least).then_some(()).ok_or_else(|| Error::Forbidden(refusal()))
    }
}

pub async fn guard(
    State((tokens, leading)): State<(Secrets, Leading)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let unauthorized = |message| Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let shown = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let (_, secret) = shown.ok_or_else(|| unauthorized("send a token as `Authorization: Bearer TOKEN`"))?;
    let hash = KeyHash::of(secret.trim());
    let actor = if tokens.accepts(hash) {
        Actor::root()
    } else if secret.trim().starts_with(OPERATOR_TOKEN_PREFIX) {
        let leader = leading.borrow().clone().ok_or_else(Failure::standby)?;
        let holder = operators::identify(&*leader.term.read().await?, hash).await?;
        let (name, role) =
            holder.ok_or_else(|| unauthorized("this token is no operator's, or has been revoked"))?;
        Actor { name, role }
    } else {
        return Err(unauthorized("this is not the admin token, nor an operator's"));
    };
    actor.needs(least_role(request.method(), request.uri().path()))?;
    request.extensions_mut().insert(actor);
    Ok(next.run(request).await)
}

fn least_role(method: &Method, path: &str) -> Role {
    match Vec::from_iter(path.split('/').skip(1))[..] {
        _ if method.is_safe() => Role::Viewer,
        // Their handlers ask for more, unless the tokens are the caller's own.
        ["operators", _, "tokens", ..] => Role::Viewer,
        ["operators", ..] => Role::Admin,
        ["pools", _, "engines" | "fleet" | "kubernetes" | "decisions"] | ["pools", _, "engines", _] => {
            Role::Fleet
        }
        _ => Role::Operator,
    }
}
