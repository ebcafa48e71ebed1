//! What `up` prints once a request would be served.

use std::io::Write;
use std::path::Path;

use saltgate_admin::TenantStatus;
use saltgate_core::catalog::{Endpoint, State};
use serde_json::json;

use super::layout::Layout;
use super::provision::Provided;
use crate::local::DEFAULT_DIR;

/// `served` is the index of the model for the curl line.
pub fn print(dir: &Path, layout: &Layout, provided: &Provided, served: usize) {
    let Provided { models, tenant, key } = provided;
    let mut rows: Vec<_> =
        (0..layout.proxies.len()).map(|index| ("API", layout.proxy_url(index) + "/v1")).collect();
    rows.push((
        "Admin",
        format!("{}/admin/v1, single-operator: no change waits for approval", layout.admin_url()),
    ));
    for model in models {
        let prices = model.prices.map_or(String::new(), |prices| {
            format!(
                " at {} in, {} out, {} cached, per million tokens",
                prices.input, prices.output, prices.cached
            )
        });
        rows.push(("Model", format!("{}{prices}", model.offer.name)));
        if model.state == State::Staging {
            rows.push((
                "State",
                "staging, for test tenants only until it passes `saltgate onboard`".to_owned(),
            ));
        }
        if model.offer.source == saltgate_tokens::SIMULATED {
            rows.push((
                "Engine",
                "a SIMULATOR: it runs no model. For vLLM, pass --engine URL or --model NAME".to_owned(),
            ));
        } else if model.offer.engines.is_empty() {
            rows.push(("Engine", format!("vLLM in the local pool {}", model.pool)));
        } else {
            rows.push(("Engine", model.offer.engines.join(", ")));
        }
    }
    let status = if tenant.status == TenantStatus::Active { "" } else { " (suspended)" };
    rows.push(("Tenant", format!("{}{status}, with a balance of {}", tenant.id, tenant.balance)));
    rows.push(("Key", key.clone()));
    let rows: String = rows.iter().map(|(label, text)| format!("  {label:7} {text}\n")).collect();

    let offer = &models[served].offer;
    let body = match offer.endpoint {
        Endpoint::Embeddings => json!({"model": offer.name, "input": "Hello"}),
        Endpoint::Completions => json!({"model": offer.name, "prompt": "Hello", "max_tokens": 64}),
        _ => {
            json!({"model": offer.name, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 64})
        }
    };
    let url = quote(&format!("{}{}", layout.proxy_url(0), offer.endpoint.path()));
    let headers = format!("-H 'Authorization: Bearer {key}' -H 'Content-Type: application/json'");
    let program = quote(&std::env::args_os().next().unwrap_or_default().to_string_lossy());
    let place = if dir == Path::new(DEFAULT_DIR) {
        String::new()
    } else {
        format!(" --dir {}", quote(&dir.to_string_lossy()))
    };
    // Nobody may be reading, and that is no reason to stop serving.
    let _ = writeln!(
        std::io::stdout(),
        "\nsaltgate is up. Ctrl-C stops it.\n\n{rows}\nSend a request:\n\ncurl {url} {headers} -d {}\n\n\
         See what it cost:\n\n{program} usage --tenant {}{place}\n\n\
         Get a link that signs you in to the console:\n\n{program} console{place}\n",
        quote(&body.to_string()),
        tenant.id,
    );
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).expect("no argument, URL or JSON holds a NUL").into_owned()
}
