//! The web page's files, and one job's view as a single file.

use base64::Engine;

/// The policy allows no inline script or style, nothing from elsewhere, and no way for script to turn text into markup.
pub(crate) const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Clone, Copy)]
pub(crate) struct Asset {
    name: &'static str,
    pub(crate) text: &'static str,
}

macro_rules! asset {
    ($name:literal) => {
        Asset { name: $name, text: include_str!(concat!("../web/", $name)) }
    };
}

const STYLE: Asset = asset!("style.css");

/// The modules of a job's view, each after those that it imports.
const JOB_VIEW: [Asset; 8] = [
    asset!("dom.js"),
    asset!("format.js"),
    asset!("links.js"),
    asset!("lanes.js"),
    asset!("paint.js"),
    asset!("timeline.js"),
    asset!("details.js"),
    asset!("job.js"),
];

pub(crate) fn assets() -> impl Iterator<Item = Asset> {
    let only_served = [
        asset!("index.html"),
        asset!("icon.svg"),
        asset!("api.js"),
        asset!("app.js"),
        asset!("compare.js"),
        asset!("fleet.js"),
        asset!("jobs.js"),
        asset!("minion.js"),
    ];
    only_served.into_iter().chain(JOB_VIEW).chain([STYLE])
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
    let script: String =
        JOB_VIEW.into_iter().chain([asset!("exported.js")]).map(|module| unlink(module.text)).collect();
    let style = STYLE.text.replace('\r', "");
    // In JSON a `<` can only be inside a string, where its escape means the same and cannot end the element.
    let data = format!("{{\"chart\":{chart},\"details\":{details}}}").replace('<', "\\u003c");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; script-src '{}'; style-src '{}'; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>Brine job</title>\n<style>{style}</style>\n\
         <main id=\"view\"><noscript>This report needs JavaScript.</noscript></main>\n\
         <script type=\"application/json\" id=\"job\">{data}</script>\n<script type=\"module\">{script}</script>\n</html>\n",
        source_hash(&script),
        source_hash(&style),
    )
}

/// Makes a module part of one script. So its imports are one line each, and its top-level names are unique.
fn unlink(module: &str) -> String {
    let lines = module.lines().filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}

fn source_hash(source: &str) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, source.as_bytes());
    format!("sha256-{}", base64::engine::general_purpose::STANDARD.encode(hash))
}
