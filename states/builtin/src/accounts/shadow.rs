//! The `shadow` functions: passwords and their ageing.

use brine_api::arguments::{Line, Word};
use brine_api::function::{Function, acts, computes, reads};
use brine_api::{Call, Context, Error, Result, WriteHandle, fail};
use brine_proto::{Map, Value, map};
use sha_crypt::{Params, sha256_crypt, sha512_crypt};

use super::functions::change_user;

const FIELDS: [&str; 6] = ["lstchg", "min", "max", "warn", "inact", "expire"];
const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const MAX_SALT_LENGTH: usize = 16;

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "shadow.info",
        "name",
        "A user's line of /etc/shadow. A job's output hides the hash. Each field is empty if there is no such user.",
        |context, call| info(context, call).map(Value::Map),
    ),
    reads("shadow.list_users", "", "The name of every user in /etc/shadow.", |context, _| {
        let mut names: Vec<String> = lines(context)?.into_iter().filter_map(|line| line.into_iter().next()).collect();
        names.sort();
        Ok(names.into())
    }),
    computes("shadow.default_hash", "", "The hash that stands for no password.", |_, _| Ok("!".into())),
    computes(
        "shadow.gen_password",
        "password, crypt_salt=None, algorithm='sha512'",
        "The crypt hash of a password, by the `algorithm` `sha512` or `sha256`. Without `crypt_salt`, it differs each \
         time. The salt may begin with `rounds=N$`.",
        hash,
    ),
    acts(
        "shadow.set_password",
        "name, password, use_usermod=False",
        "Sets the hash of a user's password.",
        |context, call| {
            if call.text("password")?.is_empty() {
                fail!("the hash is empty\nhint: `shadow.del_password` lets a user log in without a password");
            }
            change_user(context, call, map! {"password" => call.text("password")?})
        },
    ),
    acts("shadow.del_password", "name", "Lets a user log in without a password.", |context, call| {
        change_user(context, call, map! {"empty_password" => true})
    }),
    acts("shadow.lock_password", "name", "Locks a user's password.", |context, call| {
        change_user(context, call, map! {"password_lock" => true})
    }),
    acts("shadow.unlock_password", "name", "Unlocks a user's password. It fails if there is none.", |context, call| {
        change_user(context, call, map! {"password_lock" => false})?;
        if info(context, call)?.get("passwd").and_then(Value::as_str).is_some_and(|hash| hash.starts_with('!')) {
            fail!("{} has no password, so unlocking would let anyone in", call.value("name"));
        }
        Ok(true.into())
    }),
    acts("shadow.set_date", "name, date", "Sets the day of the last password change.", |context, call| {
        set_ageing(context, call, "date", "--lastday")
    }),
    acts(
        "shadow.set_expire",
        "name, expire",
        "Sets the day on which the account expires; -1 is never.",
        |context, call| set_ageing(context, call, "expire", "--expiredate"),
    ),
    acts("shadow.set_mindays", "name, mindays", "Sets the fewest days between password changes.", |context, call| {
        set_ageing(context, call, "mindays", "--mindays")
    }),
    acts("shadow.set_maxdays", "name, maxdays", "Sets the most days between password changes.", |context, call| {
        set_ageing(context, call, "maxdays", "--maxdays")
    }),
    acts("shadow.set_warndays", "name, warndays", "Sets how many days ahead the user is warned.", |context, call| {
        set_ageing(context, call, "warndays", "--warndays")
    }),
    acts(
        "shadow.set_inactdays",
        "name, inactdays",
        "Sets how many days later the account is locked.",
        |context, call| set_ageing(context, call, "inactdays", "--inactive"),
    ),
];

fn lines(context: &Context) -> Result<Vec<Vec<String>>> {
    let text = context.host.read_system_file("/etc/shadow")?.unwrap_or_default();
    Ok(text.lines().filter(|line| !line.is_empty()).map(|line| line.split(':').map(str::to_owned).collect()).collect())
}

fn info(context: &Context, call: &Call) -> Result<Map> {
    let name = call.text("name")?;
    let Some(line) = lines(context)?.into_iter().find(|line| line[0] == name) else {
        return Ok(["name", "passwd"].into_iter().chain(FIELDS).map(|field| (field, "")).collect());
    };
    let hash = line.get(1).map_or("", String::as_str);
    let mut info = map! {"name" => name, "passwd" => hash};
    let days = |index: usize| line.get(index + 2).and_then(|days| days.parse::<i64>().ok()).unwrap_or(-1);
    info.extend(FIELDS.into_iter().enumerate().map(|(index, field)| (field, days(index))));
    Ok(info)
}

/// `chage` takes days and dates alike, so it is given the text.
fn set_ageing(context: &Context, call: &Call, argument: &str, flag: &str) -> Result<Value> {
    let (host, name, value) = (WriteHandle::new(context), call.parsed::<Word>("name")?, call.parsed::<Line>(argument)?);
    host.writer().run(&host.tool("chage")?.with([flag, &value, "--", &name])).map(|_| true.into())
}

fn hash(_: &Context, call: &Call) -> Result<Value> {
    let (rounds, salt) = match call.optional_text("crypt_salt")? {
        Some(given) => parse_salt(&given)?,
        None => (None, random_salt()?),
    };
    let params = rounds.map_or(Ok(Params::RECOMMENDED), Params::new);
    let params = params.map_err(|_| Error::new("the rounds in `crypt_salt` must be from 1000 to 999999999"))?;
    let password = call.text("password")?;
    let (id, digest) = match call.optional_text("algorithm")?.as_deref().unwrap_or("sha512") {
        "sha512" => (6, encode(&sha512_crypt(password.as_bytes(), salt.as_bytes(), params), <[_]>::rotate_left)),
        "sha256" => (5, encode(&sha256_crypt(password.as_bytes(), salt.as_bytes(), params), <[_]>::rotate_right)),
        other => fail!("`shadow.gen_password` makes only `sha512` and `sha256` hashes, not `{other}`"),
    };
    let rounds = rounds.map(|rounds| format!("rounds={rounds}$")).unwrap_or_default();
    Ok(format!("${id}${rounds}{salt}${digest}").into())
}

/// The number of rounds, if `given` names one, and the part of the salt that counts.
fn parse_salt(given: &str) -> Result<(Option<u32>, String)> {
    let counted = given.strip_prefix("rounds=").and_then(|rest| rest.split_once('$'));
    let counted = counted.and_then(|(rounds, salt)| Some((Some(rounds.parse().ok()?), salt)));
    let (rounds, salt) = counted.unwrap_or((None, given));
    // The C library would refuse to check a password against a hash with any other salt.
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"$:;*!\\".contains(&byte);
    if salt.is_empty() || salt.starts_with("rounds=") || !salt.bytes().all(is_allowed) {
        fail!("`crypt_salt` must be made of ASCII letters, digits and punctuation other than `$:;*!\\`");
    }
    Ok((rounds, salt.chars().take(MAX_SALT_LENGTH).collect()))
}

fn random_salt() -> Result<String> {
    let mut random = [0; MAX_SALT_LENGTH];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| Error::new("cannot get random bytes"))?;
    Ok(random.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 64)])).collect())
}

/// The crate's own encoder takes a salt only as bytes, and always names the rounds. A template needs the very text
/// that the C library gives, or it would change a stored hash.
///
/// Each group of digits has a byte from each third of the digest, in an order that `rotate` changes from group to group.
fn encode(digest: &[u8], rotate: fn(&mut [u8], usize)) -> String {
    let digits = |bytes: &[u8]| {
        let bits = bytes.iter().fold(0, |bits, byte| bits << 8 | usize::from(*byte));
        (0..=bytes.len()).map(|place| char::from(ALPHABET[bits >> (6 * place) & 63])).collect::<String>()
    };
    let third = digest.len() / 3;
    let group = |first: usize| {
        let mut bytes = [digest[first], digest[first + third], digest[first + 2 * third]];
        rotate(&mut bytes, first % 3);
        digits(&bytes)
    };
    let rest: Vec<u8> = digest[3 * third..].iter().rev().copied().collect();
    (0..third).map(group).chain([digits(&rest)]).collect()
}
