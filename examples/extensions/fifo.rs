//! The state `fifo.present`, as an extension.

use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;

use serde_json::{Value, json};

fn send(message: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{message}")
}

/// `None` at the end of the job.
fn receive() -> io::Result<Option<Value>> {
    io::stdin().lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}

fn present(name: &str, test: bool) -> io::Result<Value> {
    if std::fs::metadata(name).is_ok_and(|found| found.file_type().is_fifo()) {
        return Ok(json!({"result": true, "comment": "It is there"}));
    }
    if test {
        return Ok(json!({"result": null, "changes": {"new": name}, "comment": "It would be made"}));
    }
    send(&json!({"request": "function", "function": "cmd.run_all", "args": [["mkfifo", "--", name]]}))?;
    let answer = receive()?.unwrap_or_default();
    Ok(if answer["result"]["retcode"] == 0 {
        json!({"result": true, "changes": {"new": name}, "comment": "It was made"})
    } else {
        json!({"result": false, "comment": answer.get("error").unwrap_or(&answer["result"]["stderr"])})
    })
}

fn main() -> io::Result<()> {
    while let Some(request) = receive()? {
        send(&match (request["request"].as_str(), request["kwargs"]["name"].as_str()) {
            (Some("describe"), _) => json!({"result": {"protocol": 1, "states": {"present": {"parameters": "name"}}}}),
            (Some("state"), Some(name)) => json!({"result": present(name, request["test"] == true)?}),
            _ => json!({"error": "expected a state whose name is text"}),
        })?;
    }
    Ok(())
}
