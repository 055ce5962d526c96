//! The web page's files, and one job's view as a single file.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

const NO_MARKUP_FROM_TEXT: &str =
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// The policy allows nothing from elsewhere, nothing inline but the import map, and no way to turn text into markup.
pub(crate) static POLICY: LazyLock<String> = LazyLock::new(|| {
    let (_, rest) = INDEX.text.split_once("<script type=\"importmap\">").unwrap_or_default();
    let import_map = rest.split("</script>").next().unwrap_or_default();
    format!(
        "default-src 'none'; script-src 'self' '{}'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         frame-ancestors 'none'; {NO_MARKUP_FROM_TEXT}",
        source_hash(import_map)
    )
});

#[derive(Clone, Copy)]
pub(crate) struct Asset {
    name: &'static str,
    pub(crate) text: &'static str,
}

macro_rules! assets {
    ($($name:literal),+ $(,)?) => {
        [$(Asset { name: $name, text: include_str!(concat!("../web/", $name)) }),+]
    };
}

const INDEX: Asset = assets!["index.html"][0];
const STYLE: Asset = assets!["style.css"][0];
const EXPORTED: Asset = assets!["exported.js"][0];
/// These are imported as `preact` and `preact/hooks`.
const LIBRARY: [Asset; 2] = assets!["vendor/preact.js", "vendor/hooks.js"];
const LIBRARY_LICENCE: &str = include_str!("../web/vendor/LICENSE");

/// The modules of a job's view.
const JOB_VIEW: &[Asset] = &assets![
    "details.js",
    "dom.js",
    "findings.js",
    "format.js",
    "forms.js",
    "job.js",
    "lanes.js",
    "links.js",
    "lists.js",
    "load.js",
    "paint.js",
    "timeline.js",
    "timeline-view.js",
    "values.js",
];

const ONLY_SERVED: &[Asset] = &assets![
    "api.js",
    "app.js",
    "approvals.js",
    "compare.js",
    "confirm.js",
    "diff.js",
    "fleet.js",
    "icon.svg",
    "job-page.js",
    "jobs.js",
    "master.js",
    "minion.js",
    "results.js",
    "rollout.js",
    "routes.js",
    "scroll.js",
    "start.js",
    "token.js",
];

pub(crate) fn assets() -> impl Iterator<Item = Asset> {
    [ONLY_SERVED, JOB_VIEW, &LIBRARY, &[INDEX, STYLE]].concat().into_iter()
}

impl Asset {
    pub(crate) fn url(self) -> String {
        if self.name == "index.html" { "/".to_owned() } else { format!("/web/{}", self.name) }
    }

    pub(crate) fn media_type(self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        }
    }
}

/// `chart` and `details` are JSON.
pub(crate) fn single_page(chart: &str, details: &str) -> String {
    let own = JOB_VIEW.iter().map(|module| (format!("brine/{}", module.name), with_mapped_imports(module.text)));
    let library =
        ["preact", "preact/hooks"].into_iter().zip(LIBRARY).map(|(name, it)| (name.to_owned(), it.text.to_owned()));
    let embed =
        |(name, text)| (name, format!("data:text/javascript;charset=utf-8;base64,{}", BASE64.encode(text)).into());
    let imports = serde_json::json!({"imports": own.chain(library).map(embed).collect::<serde_json::Map<_, _>>()});
    let (script, style) = (with_mapped_imports(EXPORTED.text), STYLE.text.replace('\r', ""));
    // In JSON a `<` can only be inside a string, where its escape means the same and cannot end the element.
    let data = format!("{{\"chart\":{chart},\"details\":{details}}}").replace('<', "\\u003c");
    // Unlike a hash, a nonce also covers what a script imports. No text in the data can contain the data's own hash.
    let nonce = source_hash(&data);
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; script-src 'nonce-{nonce}'; \
         style-src '{}'; {NO_MARKUP_FROM_TEXT}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>Brine job</title>\n<style>{style}</style>\n\
         <noscript>This report needs JavaScript.</noscript><main></main>\n\
         <!-- This file includes Preact.\n{LIBRARY_LICENCE}-->\n\
         <script type=\"application/json\" id=\"job\">{data}</script>\n\
         <script type=\"importmap\" nonce=\"{nonce}\">{imports}</script>\n\
         <script type=\"module\" nonce=\"{nonce}\">{script}</script>\n</html>\n",
        source_hash(&style),
    )
}

/// A module in a `data:` URL has no folder, so its neighbours are found through the import map.
fn with_mapped_imports(module: &str) -> String {
    module.replace(" from \"./", " from \"brine/")
}

fn source_hash(source: &str) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, source.as_bytes());
    format!("sha256-{}", BASE64.encode(hash))
}
