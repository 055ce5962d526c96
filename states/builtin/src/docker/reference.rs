//! The name of an image.

use brine_api::arguments::Argument;
use brine_proto::Value;

use super::engine::is_id;

/// The name under which Docker Hub's credentials are kept.
pub(super) const HUB: &str = "https://index.docker.io/v1/";

/// Such as `nginx`, `registry.example.com:5000/team/app:1.2`, `nginx@sha256:...` or an id. It is safe in a path.
#[derive(Clone)]
pub(super) struct Reference(String);

impl Argument for Reference {
    fn kind() -> String {
        "image".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let text = String::parse(value)?;
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:@".contains(c))
        };
        if text.split('/').all(is_part) && !text.ends_with([':', '@']) {
            return Ok(Self(text));
        }
        Err(format!("must be the name of an image, such as nginx:1.27, not {text:?}"))
    }
}

impl Reference {
    /// The repository, and the digest or else the tag. Without a tag, the Engine would pull every one.
    pub(super) fn parts(&self) -> (&str, &str) {
        let (tagged, digest) = self.0.split_once('@').map_or((&*self.0, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((tagged, "latest"));
        (name, digest.unwrap_or(tag))
    }

    /// With its tag, so that the Engine cannot take a name such as `cafe` for the start of an id.
    pub(super) fn exact(&self) -> String {
        let (name, tag) = self.parts();
        if is_id(&self.0) || self.0.contains('@') { self.0.clone() } else { format!("{name}:{tag}") }
    }

    /// The registry's host and port, or [`HUB`].
    pub(super) fn registry(&self) -> &str {
        match self.0.split_once('/') {
            Some(("docker.io" | "index.docker.io", _)) => HUB,
            Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
            _ => HUB,
        }
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::{Argument, HUB, Reference};

    #[test]
    fn a_port_is_not_taken_for_a_tag() {
        for (text, parts, registry) in [
            ("nginx", ("nginx", "latest"), HUB),
            ("team/app:1.2", ("team/app", "1.2"), HUB),
            ("docker.io/library/nginx", ("docker.io/library/nginx", "latest"), HUB),
            ("localhost/app", ("localhost/app", "latest"), "localhost"),
            ("host:5000/app", ("host:5000/app", "latest"), "host:5000"),
            ("a.example/app:1@sha256:ab", ("a.example/app", "sha256:ab"), "a.example"),
        ] {
            let reference = Reference::parse(&text.into()).unwrap();
            assert_eq!((reference.parts(), reference.registry()), (parts, registry));
        }
        for text in ["", "app:", "../containers/web", "app?force=1", "a//b", "-x"] {
            assert!(Reference::parse(&text.into()).is_err(), "{text}");
        }
    }
}
