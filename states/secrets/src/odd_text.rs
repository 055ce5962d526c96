//! The scanners index into text by hand, and the master runs them on a minion's arguments. No text may make one panic.

use brine_proto::{Arguments, Diagnostic, Value, map};

use crate::{Held, Secrets, Style};

const PIECES: &str = "password~pass~token~secrets~key~api ~name~value~auth~passwd~PASS~private key~=~=>~:=~:~: ~://~::~ ~  ~\t~\n~\r\n~\r~\
    \n  ~- ~-~--~+~\"~'~\\~\\\"~\\n~'\"'\"'~\"\"\"~`~<~>~</~<![CDATA[~[~]~{~}~(~)~,~;~#~$~${~{{ ~}}~{%~%}~|~&~?~@~@tcp(~/~.~...~%~%41~\
    a~Zz9~7~é~🙂~hunter22~\u{0}~\u{b}~\u{c}~\u{85}~\u{a0}~http~ssh~mysql ~-p~-u~curl ~echo ~chpasswd~identified by ~export ~$6$~\n@@ -~--- ~+++ ~\
    -----BEGIN ~PRIVATE KEY~-----~END ~ | ~> 1~value=~with ~<value>~</name>~name=~\"value\":~I@~ssl:~set ~htpasswd -b ~passwd --stdin~oracle:thin:~postgres://~]\n";
const STYLES: [Style; 5] = [Style::Returned, Style::Prose, Style::Changes, Style::File, Style::Diff];

fn hide_everywhere(random: &mut fastrand::Rng, [text, other, secret]: &[String; 3]) {
    let secrets = Secrets::default();
    if random.bool() {
        secrets.add(secret.as_bytes());
        secrets.add(b"hunter22");
    }
    for style in STYLES {
        let (redactor, mut held) = (secrets.redactor(), Held::default());
        redactor.text(&mut text.clone(), style);
        text.as_bytes().chunks(random.usize(1..9)).for_each(|piece| drop(redactor.stream(&mut held, piece, style)));
        redactor.end_stream(held, style);
    }
    crate::unified_diff(other, text, &secrets);
    secrets.redact_diagnostic(Diagnostic { snippet: Some(text.as_str().into()), ..Diagnostic::error(other) });
    let named = map! {secret => text, "secrets" => map! {other => secret}};
    let arguments = Arguments { positional: vec![Value::from(text), Value::from(other)], named };
    let functions =
        [("cmd.run", Some("cmd, **kwargs")), ("file.append", Some("path, *args")), ("shadow.set_password", None)];
    let (function, parameters) = functions[random.usize(..3)];
    secrets.add_from_call(function, parameters, &arguments);
    secrets.held_by(&arguments.named, &Value::Null);
    secrets.within_call(&arguments);
    assert_eq!(secrets.shown_call(function, parameters, &arguments).positional.len(), 2);
}

#[test]
fn no_text_makes_hiding_panic() {
    let (pieces, mut random) =
        (PIECES.split('~').chain([brine_proto::job::CUT_NOTICE]).collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    let mut failures = Vec::new();
    for _ in 0..1_000 {
        // Few kinds of piece at a time, so that they meet often.
        let mut some: Vec<_> = (0..random.usize(2..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        some.push(pieces[random.usize(..12)]);
        let texts =
            [12, 8, 3].map(|most| (0..random.usize(..=most)).map(|_| some[random.usize(..some.len())]).collect());
        let hidden = std::panic::catch_unwind(|| hide_everywhere(&mut random.clone(), &texts));
        failures.extend(hidden.is_err().then_some(texts));
    }
    failures.sort_by_key(|texts| texts.concat().len());
    assert!(
        failures.is_empty(),
        "{} cases panic; the shortest: {:?}",
        failures.len(),
        &failures[..failures.len().min(12)]
    );
}
