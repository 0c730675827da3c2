//! What every request must pass. Jobs serve pages on localhost too, so being local proves nothing,
//! and a cookie would be sent to them.

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, HOST, HeaderName, HeaderValue, ORIGIN};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use mw_protocol::Error;

use super::Site;
use super::failure::Failure;

const SCHEME: &[u8] = b"Bearer ";

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn gate(State(site): State<Site>, request: Request, next: Next) -> Response {
    let (method, route) = (
        request.method().clone(),
        request.extensions().get::<MatchedPath>().cloned(),
    );
    let mut response = match check(&site, &request) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    // The route's pattern, since anyone can put anything into a path.
    if let Some(route) = route {
        tracing::debug!(
            "{method} {} answered with {}",
            route.as_str(),
            response.status()
        );
    }
    response.headers_mut().extend(HEADERS.map(|(name, value)| {
        (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        )
    }));
    response
}

/// For the connections that there is no room for.
pub(super) async fn only_stops(request: Request, next: Next) -> Response {
    if request.uri().path().ends_with("/stop") {
        return next.run(request).await;
    }
    let error = Error::conflict(
        "the server has as many connections as it serves, so it now only stops jobs",
    );
    Failure(
        StatusCode::SERVICE_UNAVAILABLE,
        error.hint("close some pages or streams"),
    )
    .into_response()
}

fn check(site: &Site, request: &Request) -> Result<(), Failure> {
    let header = |name| request.headers().get(name).map(HeaderValue::as_bytes);
    let hosts = ["127.0.0.1", "localhost"].map(|name| format!("{name}:{}", site.port));
    let host = hosts
        .iter()
        .find(|host| header(HOST) == Some(host.as_bytes()))
        .ok_or_else(|| Error::denied("the Host header does not match this server"))?;
    if header(ORIGIN).is_some_and(|origin| origin != format!("http://{host}").as_bytes()) {
        return Err(Error::denied("the Origin header does not match this server").into());
    }
    let credentials = header(AUTHORIZATION).and_then(|value| value.split_at_checked(SCHEME.len()));
    let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME));
    let (given, wanted) = (bearer.unwrap_or_default().1, &site.token);
    // It takes as long wherever the first difference is.
    let differs = given.len() != wanted.len()
        || given
            .iter()
            .zip(wanted.bytes())
            .fold(0, |difference, (a, b)| difference | (a ^ b))
            != 0;
    if request.uri().path().starts_with("/api/") && differs {
        return Err(Failure(
            StatusCode::UNAUTHORIZED,
            Error::denied("the bearer token is wrong or missing").hint("`mw web --json` prints it"),
        ));
    }
    Ok(())
}
