//! Finds secrets in text by their position. No part of the text is read more than a few times.

mod assignments;
mod commands;
mod logins;
mod urls;

use std::ops::Range;

use memchr::memmem;

use crate::keys::SecretKeys;
use crate::text::{Style, lines, margin, skip};

pub(super) use self::assignments::assignments;

pub(super) fn all(text: &[u8], style: Style, keys: &SecretKeys) -> Vec<Range<usize>> {
    let mut found = urls::credentials(text, keys);
    found.extend(private_keys(text, style));
    if style != Style::Returned {
        found.extend(assignments(text, style, keys));
        found.extend(commands::passwords(text));
        found.extend(password_hashes(text));
    }
    if style >= Style::File {
        found.extend(logins::passwords(text, style));
    }
    found
}

/// The lines of each private key in PEM or PGP armour.
fn private_keys(text: &[u8], style: Style) -> Vec<Range<usize>> {
    let (mut found, mut position) = (Vec::new(), 0);
    while let Some(begin) = memmem::find(&text[position..], b"-----BEGIN ") {
        let label = position + begin + "-----BEGIN ".len();
        position = skip(text, label, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
        if memmem::find(&text[label..position], b"PRIVATE KEY").is_none() {
            continue;
        }
        let start = skip(text, position, |byte| byte == b'-');
        position = memmem::find(&text[start..], b"-----").map_or(text.len(), |length| start + length);
        let has_end = text[skip(text, position, |byte| byte == b'-')..].starts_with(b"END ");
        for (number, line) in lines(&text[start..position], Style::File).enumerate() {
            let margin = if number > 0 { margin(&text[start + line.start..], style) } else { 0 };
            let content = skip(text, start + line.start + margin, |byte| byte == b' ')..start + line.end;
            let Some(content_bytes) = text.get(content.clone()).filter(|bytes| !bytes.is_empty()) else { continue };
            // Text that only mentions the first line goes on with something else.
            if !has_end && !content_bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\\".contains(byte)) {
                break;
            }
            found.push(content);
        }
    }
    found
}

/// Hashes in the format of crypt(3), as in `/etc/shadow` and htpasswd files.
fn password_hashes(text: &[u8]) -> Vec<Range<usize>> {
    const SHORTEST_HASH_BYTES: usize = 26;
    let (mut found, mut position) = (Vec::new(), 0);
    while let Some(start) = memchr::memchr(b'$', &text[position..]).map(|offset| position + offset) {
        let schemes = ["1$", "5$", "6$", "y$", "2a$", "2b$", "2y$", "apr1$", "argon2"];
        position = start + 1;
        if schemes.iter().any(|scheme| text[position..].starts_with(scheme.as_bytes())) {
            position = skip(text, position, |byte| byte.is_ascii_alphanumeric() || b"$./=,+".contains(&byte));
            found.extend((position - start >= SHORTEST_HASH_BYTES).then_some(start..position));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redactor::masked;

    /// In each case the secrets are between `«` and `»`.
    fn check(style: Style, cases: &[&str]) {
        for case in cases {
            let text = case.replace(['«', '»'], "");
            let parts = case.split(['«', '»']).enumerate();
            let expected: String = parts.map(|(at, part)| if at % 2 == 1 { "**********" } else { part }).collect();
            let shown = masked(text.as_bytes(), all(text.as_bytes(), style, &SecretKeys::default()));
            assert_eq!(String::from_utf8(shown).unwrap(), expected);
        }
    }

    #[test]
    fn assignments_in_files_are_found_in_the_common_syntaxes() {
        check(
            Style::File,
            &[
                "password=«a»\r\nport=1",
                "  db.pass = «two words»",
                "export API_TOKEN='«a b»' # c",
                r#"{"user": "app", "password": "«a\"b»", "pw":«12», "port": 1}"#,
                "define('DB_PASSWORD', '«a»'); $c['pwd'] = \"«b»\"; ['secret' => '«c»']",
                r#"<password>«a b»</password><add key="ApiKey" value="«c»"/><x password="«d»" y="z"/>"#,
                "requirepass «a»\nrocommunity «b» 10.0.0.0/8\nmachine m login l password «c»",
                "private key: «a b»\n\"db password\" = «c»\npassword=«\"a\"b»",
                "ENV DB_PASSWORD «a»\nset $token «a1;»\nrootpw «{SSHA}a»\ndsn app:«a»@tcp(db)/app",
                r#"{"auth": "«bWU6aHVudGVyMjI=»", "other": {"auth": "ldap"}}"#,
                "secrets:\n  host: db\n  stripe: «a»\n  list:\n  - «b»\nport: 1",
                "password: |\n  «user: a»\n\n  «b»\nport: 1",
                "- name: DB_PASSWORD\n  value: «a»\n- name: PORT\n  value: 1",
                "[credentials]\nuser = app\nstripe = «a»\n[main]\nport = 1",
                "-----BEGIN EC PRIVATE KEY-----\n«abc»\n«de=»\n-----END EC PRIVATE KEY-----",
                "root:«$6$saltsalt$0123456789abcdefghij»:1::",
                "define( 'DB_PASSWORD', '«a»' );\n{default_pass, <<\"«b»\">>},\nuserPassword:: «c»\n_auth=«d»",
                r#"<entry key="db.password">«a»</entry><s:password>«b»</s:password><w:Password Type="x">«c»</w:Password>"#,
                "<password>\n  «a»\n</password>\n<name>db.Password</name>\n<value>«b»</value>\n<value>1</value>",
                "tokens = [\n\"«a»\",\n]\nport = 1\npassword = \"\"\"\n«b»\n\"\"\"\nSECRET_KEY = (\n '«c»'\n)\nhost = h",
                "password=«a\\»\n  «b»\nport=1\nssl:\n  key: «c»\nother:\n  key: d",
                r#"[{"name": "DB_PASSWORD", "value": "«a»"}, {"name": "PORT", "value": "1"}]"#,
                "STRIPE_KEY=«sk_4eC39Hq»\nNONCE_SALT=«x/9Qb.7c1d»\nAPI_KEY=«a»\nJIRA_PROJECT_KEY=webshop\nS3_KEY=releases/app.tgz\nPASS_PROD=«c»\nGPG_KEY=d\n  stats auth admin:«e»\nsentinel auth-pass main «f»",
                "db:5432:app:app:«a»\nbob:{SHA}«b=»\nann:«rqXexS6ZhobKA»\n[smtp.example.com]:587 me:«c»\n\"app\" \"«md5d»\"",
                "root:x:0:0:root:/root:/bin/bash\nbin:*:19000:0:99999:7:::\nsudo:x:27:ann\nName:Value\n[::1]:25 smtp:[relay]",
                "account [success=1 new_authtok_reqd=done] pam_unix.so\nLoadCredential=sysctl.extra\nServerTokens ProductOnly",
                "bob ALL=(ALL) PASSWD: /bin/ls\nDefaults passwd_tries=3\nkpasswd 464/tcp\nprivate_key = $dir/private/ca.pem",
                "passwd: files systemd\npassword requisite pam_unix.so\n%sudo ALL=NOPASSWD: ALL",
                "PasswordAuthentication no\ntoken_ttl = 864000\nproxy_pass http://app;\nssl_key = /etc/ssl/a.key",
                "# The password is set below\npassword = ${PASSWORD}\nif token == other",
            ],
        );
    }

    #[test]
    fn lines_outside_a_diffs_hunks_have_no_margin() {
        check(Style::Diff, &["password=«a»\ntoken: «b»\n@@ -1 +1 @@\n-secret=«c»\n+secret=«d»"]);
    }

    #[test]
    fn a_commands_output_loses_directives_and_keeps_messages() {
        check(
            Style::Changes,
            &[
                "requirepass «a»\nPassword changed\nPassword changed.\nPASS test1\nPASS: test1\nlibsecret 0.20.5",
                "passwd: password updated successfully\nusage: login <user> <password> [host]",
            ],
        );
    }

    #[test]
    fn commands_lose_their_secrets_and_sentences_stay() {
        check(
            Style::Prose,
            &[
                "PGPASSWORD=«a» psql --password «b» --token=«c»; ls",
                r"printf 'a=1\npass=«b»\n' && echo 'password=«c d»' >f",
                "curl -u me:«a» -H 'Authorization: «Bearer b»' https://h",
                "mysql -uroot -p«a» -e \"create user u identified by '«b»'\"; mkdir -p /a; sshpass -p «c» ssh -p 22",
                "echo 'root:«a»' | chpasswd; echo «b» | passwd --stdin root; curl -sSu me:«c» h; smbclient -U me%«d» //h",
                "mysqladmin -u root password «a»; openssl req -passout pass:«b»; htpasswd -bc f bob «c»; htpasswd f bob; ls",
                "htpasswd -nbB bob «a»; htpasswd -b -c /f bob «b»; htpasswd -C 10 -cb -B users.db al «c» > out; htpasswd -nb bob; ls x",
                "mongosh -u me -p «a»; docker login -u me -p «b»; ldapsearch -x -w «c»; journalctl -u mongod -p warning",
                "docker run --name mongo -p 27017:27017 mongo; loginctl show-user root -p Linger; grep ldap -w nsswitch.conf",
                "set AWS_SECRET_ACCESS_KEY in aws-settings.local",
                "aws configure set aws_secret_access_key «a»; rabbitmqctl add_user app «b»; I@db:password:«c» I@role:db",
                "cannot read the token: permission denied; /etc/passwd: No such file",
                "send Authorization: Bearer «a» along",
                "secrets:deploy app::password::set grep password= file; TOKEN=$(cat f) PW=$X x --password-stdin y",
            ],
        );
    }

    #[test]
    fn credentials_in_urls_are_found_even_in_returns() {
        check(
            Style::Returned,
            &[
                "postgres://app:«p@ss»@db/app redis://:«a»@h http://u:«a/b»@h/c",
                "'https://«ghp_a1b2c3d4»@h/r' https://h/f?ref=main&private_token=«a»&sig=«b»#top",
                "postgres://app:«12#a»@db/app amqp://app:«12/b»@db jdbc:oracle:thin:scott/«c»@db",
                "docker://nginx:1.25@sha256:ab tcp://web:80|ops@h http://web:$PORT/@scope https://first.lastname2020@h/r",
                "https://h/x?continuation_token=a&page_token=b&nextPageToken=c",
                "ssh://git@h:22/r http://h:80/@me ['http://h:80','a@b'] http://[::1]:80/a@b?page=2 password=a",
            ],
        );
    }
}
