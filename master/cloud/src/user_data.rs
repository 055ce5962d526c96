//! The user data that cloud-init runs on a new machine: the operator's own, and then the script that joins.

use std::fmt::Write;
use std::io::{self, Read};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use brine_api::{Context, Error, Result, fail, templating};
use brine_host::program::quote;
use brine_pki::JoinToken;
use brine_proto::{Digest, Map, MinionId, Value, map};
use brine_render::yaml::{self, DumpOptions};
use brine_render::{Engine, Origin};
use brine_ssh::Binaries;
use flate2::Compression;
use flate2::bufread::{GzEncoder, MultiGzDecoder};

use crate::Clouds;
use crate::config::unreadable;
use crate::create::Wanted;
use crate::map::read_file;

const SCRIPT: &str = include_str!("../../../packaging/cloud-join.sh");
const MAX_UNPACKED_BYTES: usize = 4 << 20;

/// What a machine needs in order to join.
pub(crate) struct Enrolment {
    pub(crate) id: MinionId,
    pub(crate) token: JoinToken,
    pub(crate) masters: Vec<String>,
    /// The minion's settings, as a mapping.
    pub(crate) settings: Value,
}

impl Enrolment {
    /// The form in which a driver of the tree gets it.
    pub(crate) fn into_data(self) -> Map {
        map! {"id" => self.id.as_str(), "token" => self.token.to_string(), "masters" => self.masters, "settings" => self.settings}
    }

    fn script(&self, hashes: &str) -> String {
        let settings =
            if self.settings.is_truthy() { yaml::dump(&self.settings, &DumpOptions::default()) } else { String::new() };
        let values = [
            ("id", self.id.to_string()),
            ("token", self.token.to_string()),
            ("token_hash", JoinToken::digest(&self.token.secret).to_string()),
            ("masters", self.masters.join(" ")),
            ("hashes", hashes.to_owned()),
            ("settings", settings),
        ];
        SCRIPT.replacen("# @VALUES@", &values.map(|(name, value)| format!("{name}={}", quote(&value))).join("\n"), 1)
    }
}

/// One part of a MIME message, with its headers. cloud-init tells the kind of a `text/plain` part by its first line.
fn part(kind: &str, file: &str, content: &[u8]) -> String {
    let head = format!("Content-Type: {kind}\nContent-Disposition: attachment; filename=\"{file}\"\n");
    match str::from_utf8(content) {
        Ok(text) if text.is_ascii() => format!("{head}\n{text}"),
        _ => content.chunks(57).fold(format!("{head}Content-Transfer-Encoding: base64\n\n"), |lines, chunk| {
            lines + &STANDARD.encode(chunk) + "\n"
        }),
    }
}

/// cloud-init's other formats all begin with `#`.
fn is_mime(text: &str) -> bool {
    let mut headers = text.lines().take_while(|line| !line.is_empty()).map(str::to_lowercase);
    !text.starts_with('#') && headers.any(|line| line.starts_with("content-type:") || line.starts_with("mime-version:"))
}

/// cloud-init runs scripts in the order of their names, so the machine joins once the operator's own have run.
fn combined(own: &[u8], script: &str) -> Vec<u8> {
    let first = match str::from_utf8(own).ok().filter(|text| is_mime(text)) {
        Some(message) => message.to_owned(),
        None => part("text/plain; charset=\"utf-8\"", "userdata", own),
    };
    let boundary = format!("brine-{}", &Digest::of(own).to_string()[..24]);
    let last = part("text/x-shellscript; charset=\"utf-8\"", "zz-brine-join.sh", script.as_bytes());
    format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n--{boundary}\n{first}\n--{boundary}\n{last}\n--{boundary}--\n")
        .into_bytes()
}

/// cloud-init finds MIME only in the outermost gzip. The result is packed too, since providers limit its size.
fn combined_in_gzip(own: &[u8], script: &str) -> io::Result<Vec<u8>> {
    let (mut unpacked, mut packed) = (Vec::new(), Vec::new());
    if MultiGzDecoder::new(own).take(MAX_UNPACKED_BYTES as u64 + 1).read_to_end(&mut unpacked)? > MAX_UNPACKED_BYTES {
        return Err(io::Error::other(format!("it has more than {} MiB", MAX_UNPACKED_BYTES >> 20)));
    }
    GzEncoder::new(&combined(&unpacked, script)[..], Compression::best()).read_to_end(&mut packed)?;
    Ok(packed)
}

impl Clouds {
    fn hashes(&self) -> Result<&str> {
        let compute = || {
            let mut lines = String::new();
            for (architecture, path) in Binaries::find(&self.setup()?.minion_binaries).map_err(Error::new)?.0 {
                let program = std::fs::read(&path).map_err(|error| unreadable(&path, &error))?;
                let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &program);
                let _ = writeln!(lines, "{architecture} {}", hex::encode(hash));
            }
            Ok(lines)
        };
        self.hashes.get_or_init(compute).as_deref().map_err(Clone::clone)
    }

    fn own_user_data(&self, context: &Context, Wanted { name, settings, .. }: &Wanted) -> Result<Vec<u8>> {
        let (mut source, path) = match (settings.text("userdata_file")?, settings.text("userdata")?) {
            (Some(path), _) if path.starts_with("salt://") => (read_file(context, &path)?, path),
            (Some(path), _) => (read_file(context, &self.setup()?.folder.join(&path).to_string_lossy())?, path),
            (None, Some(path)) if !path.starts_with(['#', '{']) && !path.contains('\n') => {
                fail!("`userdata` must be the data itself, not its path\nhint: write `userdata_file: {path}`")
            }
            (None, text) => (text.unwrap_or_default().into_bytes(), "userdata".to_owned()),
        };
        if settings.is_set("userdata_template") && !source.is_empty() {
            let engine = Engine::named(&settings.required("userdata_template")?, || false)?;
            let origin = Origin { saltenv: &context.saltenv, path: path.trim_start_matches("salt://"), sls: "" };
            let rendered = templating::render_context(context)?.render_text(
                engine,
                &source,
                origin,
                &map! {"name" => name.as_str()},
            );
            source = rendered.map_err(|error| context.job.secrets.redact_pillar_diagnostic(error))?.into_bytes();
        }
        // cloud-init would not know the first line behind a byte order mark, and a shell fails on carriage returns.
        Ok(match String::from_utf8(source) {
            Ok(text) => text.trim_start_matches('\u{feff}').replace("\r\n", "\n").into_bytes(),
            Err(binary) => binary.into_bytes(),
        })
    }

    pub(crate) fn user_data(
        &self,
        context: &Context,
        wanted: &Wanted,
        enrolment: Option<&Enrolment>,
    ) -> Result<Vec<u8>> {
        let own = self.own_user_data(context, wanted)?;
        let Some(enrolment) = enrolment else { return Ok(own) };
        let script = enrolment.script(self.hashes()?);
        match own[..] {
            [] => Ok(script.into_bytes()),
            [0x1f, 0x8b, ..] => combined_in_gzip(&own, &script)
                .map_err(|error| Error::new(format!("cannot unpack the user data: {error}"))),
            _ => Ok(combined(&own, &script)),
        }
    }
}
