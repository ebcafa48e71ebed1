//! The OpenAPI document: the handlers' own descriptions, and what holds for all of them.

use saltgate_admin::{BASE_PATH, ErrorReply};
use utoipa::{
    OpenApi as _,
    openapi::{
        self, Content, Ref, RefOr, Required, ResponseBuilder, Server,
        path::{Operation, ParameterBuilder, ParameterIn},
        schema::{Object, Type},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "saltgate admin API", description = "Amounts and prices are decimal strings. Times are RFC 3339."),
    components(schemas(ErrorReply)),
    security(("admin_token" = []))
)]
struct Frame;

pub fn document(routes: openapi::OpenApi) -> openapi::OpenApi {
    let mut document = Frame::openapi().merge_from(routes);
    document.servers = Some(vec![Server::new(BASE_PATH)]);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin_token", bearer);
    for (path, item) in &mut document.paths.paths {
        item.get.iter_mut().for_each(|read| complete(read, path, false));
        let changes = [&mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        changes.into_iter().flatten().for_each(|change| complete(change, path, true));
    }
    document
}

fn complete(operation: &mut Operation, path: &str, is_change: bool) {
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    operation.parameters.get_or_insert_default().extend(names.map(|name| {
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
        parameter.required(Required::True).schema(Some(Object::with_type(Type::String))).build().into()
    }));
    let responses = &mut operation.responses.responses;
    if let Some(RefOr::T(success)) = responses.get_mut("200") {
        success.description = if is_change { "Stored, and applied by every proxy." } else { "Found." }.into();
        if is_change {
            let mut accepted = success.clone();
            accepted.description = "Stored. The proxies under `unconfirmed` have not applied it yet.".into();
            responses.insert("202".into(), accepted.into());
        }
    }
    let error = Content::new(Some(Ref::from_schema_name("ErrorReply")));
    let failure =
        ResponseBuilder::new().description("Refused, or failed.").content("application/json", error);
    responses.insert("default".into(), failure.into());
}
