//! The files of the status page. They hold no key, and fetch `/status`.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The content type and the text of the file at a path.
pub fn file(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/page/style.css" => ("text/css; charset=utf-8", include_str!("style.css")),
        "/page/main.js" => (SCRIPT, include_str!("main.js")),
        "/page/balance.js" => (SCRIPT, include_str!("balance.js")),
        "/page/charts.js" => (SCRIPT, include_str!("charts.js")),
        "/page/dom.js" => (SCRIPT, include_str!("dom.js")),
        "/page/format.js" => (SCRIPT, include_str!("format.js")),
        "/page/keys.js" => (SCRIPT, include_str!("keys.js")),
        "/page/patterns.js" => (SCRIPT, include_str!("patterns.js")),
        "/page/rules.js" => (SCRIPT, include_str!("rules.js")),
        "/page/status.js" => (SCRIPT, include_str!("status.js")),
        _ => return None,
    })
}
