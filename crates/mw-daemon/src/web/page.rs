//! The page's files, which are part of the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use mw_jobs::Services;

/// The path, the type and the text of each of these files.
macro_rules! files {
    ($($kind:literal: $($name:literal)*;)*) => {
        [$($((concat!("/", $name), concat!($kind, "; charset=utf-8"), include_str!(concat!("page/", $name))),)*)*]
    };
}

pub fn router() -> Router<Services> {
    let files = files! {
        "text/html": "index.html";
        "text/css": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript": "actions.js" "address.js" "api.js" "board.js" "dom.js" "filters.js" "keys.js" "list.js"
                           "log.js" "main.js" "merged.js" "paint.js" "panel.js" "screen.js" "timeline.js" "usage.js" "words.js";
    };
    files
        .into_iter()
        .fold(Router::new(), |router, (path, kind, text)| {
            let path = path.strip_suffix("index.html").unwrap_or(path);
            router.route(path, get(([(CONTENT_TYPE, kind)], text)))
        })
}
