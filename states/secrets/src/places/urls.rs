//! The credentials in URLs: before the host, and in the query.

use std::ops::Range;

use memchr::memmem;

use crate::keys::{SecretKeys, is_among};
use crate::shapes::{is_harmless, looks_random};
use crate::text::skip;

/// How far to look for the `@` after a password that has a `/` in it.
const LONGEST_PASSWORD_BYTES: usize = 256;
const SERVICE_SCHEMES: &str = "postgres postgresql mysql mariadb amqp amqps redis rediss mongodb";
const SECRET_PARAMETERS: &str = "sig signature x-amz-signature x-goog-signature auth jwt";

fn is_in_url(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && !b"\"`".contains(&byte)
}

pub(super) fn credentials(text: &[u8], keys: &SecretKeys) -> Vec<Range<usize>> {
    let (mut found, mut searched) = (Vec::new(), 0);
    for separator in memmem::find_iter(text, b"://") {
        if text[..separator].ends_with(b"salt") {
            continue;
        }
        let start = separator + 3;
        found.extend(before_host(text, start, &text[..separator]));
        // A URL in another's query has been searched with it.
        if start >= searched {
            searched = skip(text, start, |byte| is_in_url(byte) && !b"'<>".contains(&byte));
            in_query(&text[..searched], start, keys, &mut found);
        }
    }
    // Go's MySQL driver takes `user:password@tcp(host)/database`.
    for at in memmem::find_iter(text, b"@tcp(") {
        let nearby = at.saturating_sub(LONGEST_PASSWORD_BYTES);
        let start = nearby + text[nearby..at].iter().rposition(|&byte| !is_in_url(byte)).map_or(0, |end| end + 1);
        found.extend(memchr::memchr(b':', &text[start..at]).map(|colon| start + colon + 1..at));
    }
    // Oracle's takes `jdbc:oracle:thin:user/password@host`.
    for user in memmem::find_iter(text, b"oracle:thin:").map(|at| at + "oracle:thin:".len()) {
        let nearby = &text[..text.len().min(user + LONGEST_PASSWORD_BYTES)];
        let slash = skip(nearby, user, |byte| is_in_url(byte) && !b"/@".contains(&byte));
        let at = skip(nearby, slash, |byte| is_in_url(byte) && byte != b'@');
        found.extend((text.get(slash) == Some(&b'/') && text.get(at) == Some(&b'@')).then_some(slash + 1..at));
    }
    found.retain(|place| !is_harmless(&text[place.clone()]) && !text[place.start..].starts_with(b"${"));
    found
}

fn before_host(text: &[u8], start: usize, scheme: &[u8]) -> Vec<Range<usize>> {
    let is_ssh = scheme.ends_with(b"ssh");
    // The paths of these have no `@`, so what looks like a port before one is the beginning of a password.
    let is_service = SERVICE_SCHEMES.split(' ').any(|service| scheme.ends_with(service.as_bytes()));
    let end = skip(text, start, |byte| is_in_url(byte) && byte != b'/');
    let user_end = skip(&text[..end], start, |byte| !b":?#[',".contains(&byte));
    let last_at = |end: usize| memchr::memrchr(b'@', &text[start..end]).map(|offset| start + offset);
    let is_token = |user: &[u8]| {
        let is_long = user.len() >= 16 || (user.len() >= 10 && user.iter().any(u8::is_ascii_digit));
        !is_ssh && !user.contains(&b'@') && (looks_random(user) || (is_long && !user.contains(&b'.')))
    };
    let digits_end = skip(text, user_end + 1, |byte| byte.is_ascii_digit());
    let has_port = digits_end > user_end + 1
        && text.get(digits_end).is_none_or(|&next| {
            !is_in_url(next) || b"?',;)|".contains(&next) || (!is_service && b"/#".contains(&next))
        });
    if text.get(user_end) != Some(&b':') || has_port {
        return Vec::from_iter(last_at(user_end).map(|at| start..at).filter(|user| is_token(&text[user.clone()])));
    }
    let further = || last_at(skip(&text[..text.len().min(end + LONGEST_PASSWORD_BYTES)], end, is_in_url));
    let Some(at) = last_at(end).or_else(further).filter(|&at| at > user_end) else { return Vec::new() };
    let password = user_end + 1..at;
    // An image's digest, a path such as `/@scope`, and a parameter such as `?user=a@b` follow no password.
    let beyond_host = &text[end.min(at)..at];
    if text[at..].starts_with(b"@sha256:")
        || beyond_host.ends_with(b"/")
        || (beyond_host.contains(&b'?') && beyond_host.contains(&b'='))
    {
        return Vec::new();
    }
    if matches!(&text[password.clone()], b"" | b"x-oauth-basic") {
        return Vec::from_iter(is_token(&text[start..user_end]).then_some(start..user_end));
    }
    [password].into_iter().chain(looks_random(&text[start..user_end]).then_some(start..user_end)).collect()
}

fn in_query(url: &[u8], start: usize, keys: &SecretKeys, found: &mut Vec<Range<usize>>) {
    let mut position = skip(url, start, |byte| !b"?#;".contains(&byte));
    while position < url.len() {
        let name_end = skip(url, position + 1, |byte| !b"=&?#;".contains(&byte));
        let name = String::from_utf8_lossy(&url[position + 1..name_end]).to_ascii_lowercase();
        position = name_end;
        if url.get(name_end) == Some(&b'=') {
            position = skip(url, name_end + 1, |byte| !b"&?#;".contains(&byte));
            let value = name_end + 1..position;
            let is_key = name == "key" && looks_random(&url[value.clone()]);
            found.extend((keys.is_secret(&name) || is_among(&name, SECRET_PARAMETERS) || is_key).then_some(value));
        }
    }
}
