//! Runs an operator's own SQL, in the server's own mode. The answer is read as XML, the one format of the client that
//! tells a null from the text `NULL`.

use std::time::Instant;

use brine_api::{Error, Result};
use brine_host::Host;
use brine_proto::{Map, Value, map};
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::client::Client;

/// A server's default may be `autocommit=0`, under which the end of the session rolls a write back.
const AUTOCOMMIT: &str = "--init-command=SET autocommit = 1";

/// Each column's name and its value, which is text or null.
pub(super) type Row = Vec<(String, Value)>;

#[derive(Clone)]
pub(super) enum Sql {
    /// Sent whole, so the body of a routine needs no `DELIMITER`.
    Query(String),
    /// Split into statements by the client.
    Script(Vec<u8>),
}

pub(super) struct Answer {
    /// The rows of all result sets; `None` if there was none.
    pub rows: Option<Vec<Row>>,
    /// By the last statement of a query.
    affected: Option<i64>,
    seconds: f64,
}

impl Sql {
    pub(super) fn run(&self, host: &Host, client: &Client) -> Result<Answer> {
        let started = Instant::now();
        let (sets, affected) = match self {
            Self::Script(script) => (result_sets(&client.run(host, &["--xml", AUTOCOMMIT], script.clone())?)?, None),
            Self::Query(query) => {
                let end = format!("${:x}$", fastrand::u32(..));
                let script = format!("{}\n{end}\nSELECT ROW_COUNT(){end}\n", query.trim_end().trim_end_matches(';'));
                let mut sets = result_sets(&client.run(
                    host,
                    &["--xml", AUTOCOMMIT, &format!("--delimiter={end}")],
                    script.into(),
                )?)?;
                let count = sets.pop().and_then(|rows| rows.first()?.first()?.1.as_str()?.parse().ok());
                (sets, count)
            }
        };
        Ok(Answer {
            rows: (!sets.is_empty()).then(|| sets.concat()),
            affected,
            seconds: started.elapsed().as_secs_f64(),
        })
    }
}

impl Answer {
    /// The answer under Salt's keys, with each row in the given `shape`.
    pub(super) fn to_map(&self, shape: fn(&Row) -> Value) -> Map {
        let (human, raw) = (format!("{:.1}ms", self.seconds * 1000.0), format!("{:.5}", self.seconds));
        let mut answer = map! {"query time" => map! {"human" => human, "raw" => raw}};
        match &self.rows {
            Some(rows) => answer.extend(map! {
                "rows returned" => rows.len(),
                "columns" => rows.iter().take(1).flatten().map(|(column, _)| column).collect::<Value>(),
                "results" => rows.iter().map(shape).collect::<Value>(),
            }),
            None => answer.extend(self.affected.map(|count| ("rows affected", count))),
        }
        answer
    }
}

fn result_sets(xml: &str) -> Result<Vec<Vec<Row>>> {
    parse(xml).map_err(|cause| Error::new(format!("cannot read the answer of the MySQL client: {cause}")))
}

fn parse(xml: &str) -> Result<Vec<Vec<Row>>, quick_xml::Error> {
    let column = |tag: &BytesStart| -> Result<String, quick_xml::Error> {
        Ok(unescape(&tag.try_get_attribute("name")?.map(|name| name.value).unwrap_or_default())?.into_owned())
    };
    let mut reader = Reader::from_str(xml);
    let (mut sets, mut rows, mut row) = (Vec::new(), Vec::new(), Row::new());
    loop {
        match reader.read_event()? {
            Event::Start(tag) if tag.name().as_ref() == "field" => {
                row.push((column(&tag)?, unescape(&reader.read_text(tag.name())?)?.into_owned().into()));
            }
            Event::Empty(tag) if tag.name().as_ref() == "field" => row.push((column(&tag)?, Value::Null)),
            Event::End(tag) if tag.name().as_ref() == "row" => rows.push(std::mem::take(&mut row)),
            Event::End(tag) if tag.name().as_ref() == "resultset" => sets.push(std::mem::take(&mut rows)),
            Event::Eof => return Ok(sets),
            _ => {}
        }
    }
}
