//! Whatever the input, rendering ends without a panic; and what is dumped loads back.

use brine_proto::{Map, Value};
use brine_render::{Engine, yaml};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::{ORIGIN, context};

fn seeded() -> Config {
    Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn words(all: &'static str) -> impl Strategy<Value = String> + Clone {
    select(all.split('¦').collect::<Vec<_>>()).prop_map(str::to_owned)
}

fn soup(all: &'static str) -> impl Strategy<Value = String> {
    prop::collection::vec(words(all), 0..14).prop_map(|parts| parts.concat())
}

const YAML_PIECES: &str = "a¦é¦ ¦  ¦\n¦: ¦:¦- ¦? ¦[¦]¦{¦}¦, ¦&a ¦*a¦<<: ¦|\n¦>¦'¦\"¦\\¦#¦!!int ¦!x ¦0¦7¦.¦_¦-¦yes¦---¦\t¦\r¦🙂¦\u{85}¦\u{2028}¦\u{2029}";
const JINJA_PIECES: &str = "{{¦}}¦{%¦%}¦{#¦#}¦-¦ ¦\n¦é¦'¦\\¦(¦)¦,¦:¦ x ¦ if ¦ for x in ¦ do ¦ load_yaml as ¦ endload ¦ endfor ¦ import_yaml ¦ raw ¦+";
const ATOMS: &str = "0¦1¦-1¦3¦9223372036854775807¦(-9223372036854775807 - 1)¦1.5¦1e308¦''¦'a b'¦'é%s{}'¦'%5.2d{0:^5}'¦'::1/127'¦none¦true¦x¦nope¦[]¦{}¦pillar¦range";
const OPERATORS: &str = "+¦-¦*¦/¦//¦%¦**¦~¦<¦==¦in¦or";
const FILTERS: &str = "batch¦center¦combinations¦dictsort¦first¦flatten¦float¦format¦groupby¦indent¦int¦join¦json¦load_yaml¦map¦max¦network_hosts¦product¦python¦regex_replace¦replace¦round¦select¦set_dict_key_value¦slice¦sort¦strftime¦sum¦traverse¦truncate¦unique¦urlencode¦wordwrap¦yaml¦zip_longest";
const METHODS: &str =
    "append¦expandtabs¦extend¦find¦format¦index¦insert¦pop¦popitem¦rsplit¦setdefault¦sort¦split¦update¦zfill";

fn expression() -> impl Strategy<Value = String> {
    words(ATOMS).prop_recursive(3, 12, 3, |inner| {
        let several = prop::collection::vec(inner.clone(), 0..3).prop_map(|items| items.join(", "));
        prop_oneof![
            (inner.clone(), words(OPERATORS), inner.clone())
                .prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
            (inner.clone(), words(FILTERS), several.clone())
                .prop_map(|(a, filter, rest)| format!("({a} | {filter}({rest}))")),
            (inner.clone(), words(METHODS), several.clone())
                .prop_map(|(a, method, rest)| format!("({a}).{method}({rest})")),
            (inner.clone(), inner.clone(), inner.clone()).prop_map(|(a, b, c)| format!("({a})[{b}::{c}]")),
            (inner.clone(), inner).prop_map(|(key, value)| format!("{{{key}: {value} }}")),
            several.prop_map(|items| format!("[{items}]")),
        ]
    })
}

fn data() -> impl Strategy<Value = Value> {
    let text = || soup(YAML_PIECES).prop_map(|text| Value::from(text.repeat(text.len() % 7)));
    prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::Int), (-1e30..1e30).prop_map(Value::Float), text()]
        .prop_recursive(3, 12, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::List),
                prop::collection::vec((text(), inner), 0..4).prop_map(|pairs| Value::Map(pairs.into_iter().collect())),
            ]
        })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_yaml_loads_or_gets_a_located_error(text in soup(YAML_PIECES)) {
        prop_assert!(yaml::load(&text).err().is_none_or(|error| error.location.is_some()));
    }

    #[test]
    fn dumped_yaml_loads_back(value in data(), style in select(vec![yaml::Style::Block, yaml::Style::Flow, yaml::Style::Mixed])) {
        let text = yaml::dump(&value, &yaml::DumpOptions { style, ..yaml::DumpOptions::default() });
        prop_assert_eq!(yaml::load(&text), Ok(value), "{}", text);
    }

    #[test]
    fn any_template_renders_or_gets_a_located_error(
        template in prop_oneof![soup(JINJA_PIECES), expression().prop_map(|code| format!("{{% set x = [1, 'a'] %}}{{{{ {code} }}}}{{{{ x }}}}"))],
    ) {
        let result = context(&[]).render_text(Engine::Jinja, template.as_bytes(), ORIGIN, &Map::new());
        prop_assert!(result.err().is_none_or(|error| error.location.is_some()));
    }
}

#[test]
fn line_and_paragraph_separators_are_dumped_as_escapes() {
    let value = Value::from("a\u{2028}b\u{2029}");
    let text = yaml::dump(&value, &yaml::DumpOptions::default());
    assert_eq!((text.as_str(), yaml::load(&text)), ("\"a\\Lb\\P\"\n", Ok(value)));
}
