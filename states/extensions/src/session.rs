//! One request to an extension's process, and the pool of those processes.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use brine_api::{Context, Error, Reach, Result, fail};
use brine_host::process::{Command, Conversation};
use brine_host::system;
use brine_proto::{Diagnostic, Location, Map, Value, map};
use brine_render::limits::MAX_SECONDS;
use parking_lot::Mutex;

use crate::catalog::{catalog, is_python};
use crate::mode::is_dry;
use crate::provided::NOT_RUN_HERE;
use crate::scope::Scope;
use crate::unpack::{salt_folder, unpacked};
use crate::{callbacks, interpreter, salt, values};

pub(crate) const PROTOCOL: i64 = 1;
/// How deep extensions may call each other through Brine.
const MAX_DEPTH: usize = 32;

/// A job's sessions.
#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) idle: Mutex<Vec<Session>>,
    started: AtomicU64,
    /// The tree's files that import what only Salt's Python has.
    needing_salt: Mutex<HashSet<String>>,
}

/// The sessions that are waiting for the callback in which a context runs.
#[derive(Clone, Default)]
pub(crate) struct Callers {
    depth: usize,
    waiting: Arc<Mutex<Vec<Session>>>,
    /// A Python session stays here after its answer, until the [`Lease`] ends.
    is_leased: bool,
}

/// Keeps a context's requests to one Python process, which a parallel state might otherwise take between two of them.
pub(crate) struct Lease(Context);

impl Lease {
    /// `None` if `context` is already bound to one process.
    pub(crate) fn begin(context: &mut Context) -> Option<Self> {
        let callers = Scope::of(context).callers;
        if callers.is_leased || callers.waiting.lock().iter().any(Session::has_shims) {
            return None;
        }
        Scope::edit(context, |scope| {
            scope.callers = Callers { depth: callers.depth, waiting: Arc::default(), is_leased: true }
        });
        Some(Self(context.clone()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let kept = std::mem::take(&mut *Scope::of(&self.0).callers.waiting.lock());
        self.0.shared::<Pool>().idle.lock().extend(kept);
    }
}

/// Identifies a kind of process. Requests with an equal `Program` can share one.
#[derive(Clone, PartialEq, Eq)]
struct Program {
    folder: PathBuf,
    /// `None` for the Python host.
    executable: Option<String>,
    /// Always `None` for the Python host, which sets its umask for each request.
    umask: Option<u32>,
    with_salt: bool,
}

impl Program {
    /// What the first line of a script names.
    fn interpreter(&self) -> Option<PathBuf> {
        let script = system::read_to_string(self.folder.join("tree").join(self.executable.as_ref()?)).ok()?;
        script.strip_prefix("#!")?.split_whitespace().next().map(PathBuf::from)
    }
}

pub(crate) struct Session {
    program: Program,
    conversation: Conversation,
    /// Its position in the order of starting.
    number: u64,
    has_answered: bool,
    cpu_charged: Duration,
    /// The grains, pillar and opts as it last got them.
    data_sent: HashMap<String, Arc<Value>>,
}

/// An extension's answer to a request.
pub(crate) struct Answer {
    pub(crate) result: Result<Value, Diagnostic>,
    /// The call counts as failed although it has a result.
    pub(crate) failed: bool,
    /// Nothing was done, since the file must run in Salt's Python.
    needs_salt: bool,
}

/// Asks the process that serves `file`, which the operator sees as `label`. An error means that it did not answer.
pub(crate) fn ask(context: &Context, file: &str, label: &str, mut request: Map) -> Result<Answer> {
    if runs_in_salt(context, file) {
        return send(context, file, label, request, true);
    }
    if !is_python(file) || !salt::has_salt(context) {
        return send(context, file, label, request, false);
    }
    request.insert("has_salt", true);
    let answer = send(context, file, label, request.clone(), false)?;
    if !answer.needs_salt {
        return Ok(answer);
    }
    salt::note_need(context, format!("the imports of {file}"));
    context.shared::<Pool>().needing_salt.lock().insert(file.to_owned());
    request.remove("has_salt");
    send(context, file, label, request, true)
}

/// Like [`ask`], for a request that Salt itself answers.
pub(crate) fn ask_salt(context: &Context, file: &str, label: &str, mut request: Map) -> Result<Answer> {
    request.insert("salt", true);
    send(context, file, label, request, true)
}

/// Whether a file of the tree has turned out to need Salt's Python.
pub(crate) fn runs_in_salt(context: &Context, file: &str) -> bool {
    context.shared::<Pool>().needing_salt.lock().contains(file)
}

fn send(context: &Context, file: &str, label: &str, mut request: Map, with_salt: bool) -> Result<Answer> {
    let mut context = context.clone();
    // `master check` has no time limit of its own, and shows nothing while it waits.
    if context.job.settings.reach == Reach::Data {
        context.host.deadline.get_or_insert_with(|| Instant::now() + Duration::from_secs(MAX_SECONDS));
    }
    let context = &context;
    if with_salt && context.job.settings.reach == Reach::Data && interpreter::salt_python(context).is_none() {
        fail!("{file} needs Salt, so it {NOT_RUN_HERE}, which has none");
    }
    if !context.job.services.runs_extensions() {
        fail!("{file} {} or a program, and none is run for a read-only token", interpreter::NEEDS_PYTHON);
    }
    let callers = Scope::of(context).callers;
    if callers.depth >= MAX_DEPTH {
        fail!("extensions call each other more than {MAX_DEPTH} deep, at {file}");
    }
    let by_python = with_salt || is_python(file);
    let program = Program {
        folder: unpacked(context, &catalog(context), by_python)?,
        executable: (!by_python).then(|| file.to_owned()),
        umask: context.host.umask.filter(|_| !by_python),
        with_salt,
    };
    request.extend([("protocol", PROTOCOL.into()), ("test", Value::from(is_dry(context)))]);
    request.extend([("file", file), ("saltenv", &context.saltenv)]);
    if by_python {
        let mut settings = interpreter::process_settings(context);
        if with_salt {
            let folder = salt_folder(context)?.to_string_lossy().into_owned();
            let (id, runas) = (&context.job.settings.minion_id, context.host.runas.clone());
            settings.extend(map! {"salt_folder" => folder, "id" => id, "runas" => runas});
        }
        request.insert("host", settings);
    }

    // The Python host takes requests while it waits for a callback. An executable is started again instead.
    let pool = context.shared::<Pool>();
    let borrowed = take(&callers.waiting, |session| by_python && session.program == program);
    let stays = borrowed.is_some() || (by_python && callers.is_leased);
    let home = if stays { &*callers.waiting } else { &pool.idle };
    let idle = || {
        let mut idle = std::iter::from_fn(|| take(&pool.idle, |session| session.program == program));
        let mut session = idle.find_map(|mut session| (!session.conversation.has_ended()).then_some(session))?;
        session.conversation.spare_daemons_so_far();
        Some(session)
    };
    let session = borrowed.or_else(idle).map_or_else(|| Session::start(context, program.clone(), file), Ok)?;
    let (session, answer) = exchange(context, &callers, session, file, label, request)?;
    home.lock().push(session);
    Ok(answer)
}

/// Takes the oldest session that fits, so that serial states keep to one process and its `__context__`.
fn take(sessions: &Mutex<Vec<Session>>, fits: impl Fn(&Session) -> bool) -> Option<Session> {
    let mut sessions = sessions.lock();
    let fitting = sessions.iter().enumerate().filter(|(_, session)| fits(session));
    let (index, _) = fitting.min_by_key(|(_, session)| session.number)?;
    Some(sessions.swap_remove(index))
}

fn exchange(
    context: &Context,
    callers: &Callers,
    mut session: Session,
    file: &str,
    label: &str,
    mut outgoing: Map,
) -> Result<(Session, Answer)> {
    let observer = &context.job.observer;
    // An executable may exit after an answer, and may not have got that far when it was chosen for this request.
    let mut repeat = (session.has_answered && !session.is_python()).then(|| outgoing.clone());
    loop {
        observer.command_started(context.host.task, label, session.conversation.pid());
        let incoming = session.talk(context, outgoing);
        observer.command_ended(context.host.task);
        if let Some(request) = repeat.take().filter(|_| incoming.is_err() && session.conversation.left_unread()) {
            (session, outgoing) = (Session::start(context, session.program.clone(), file)?, request);
            continue;
        }
        let incoming =
            incoming.map_err(|cause| Error::new(format!("{file} failed: {cause}{}", session.error_output_note())))?;
        if !incoming.contains_key("request") {
            let answer = session.answer(context, incoming);
            return Ok((session, answer));
        }
        let number = session.number;
        callers.waiting.lock().push(session);
        let mut within = context.with_own_failure_mark();
        within.called_directly = false;
        Scope::edit(&mut within, |scope| scope.callers = Callers { depth: callers.depth + 1, ..callers.clone() });
        if let Some(settings) = incoming.get("host") {
            interpreter::adopt_process_settings(&mut within, settings);
        }
        let reply = callbacks::serve(&within, incoming);
        let Some(back) = take(&callers.waiting, |session| session.number == number) else {
            let cause = reply.map_or_else(|error| error.to_string(), |value| value.to_string());
            fail!("{file} failed: Python ended during a call that it made: {cause}");
        };
        (session, outgoing) = (back, callbacks::reply(reply));
        outgoing.extend(within.has_failed().then_some(("failed", true)));
    }
}

impl Session {
    fn start(context: &Context, program: Program, file: &str) -> Result<Self> {
        let command = match &program.executable {
            Some(path) => Command::new(program.folder.join("tree").join(path)),
            None => interpreter::command(context, &program.folder, file, program.with_salt)?,
        };
        let label = program.executable.clone().or(command.label);
        let command = Command { umask: program.umask, label, ..command };
        let conversation =
            Conversation::start(&command, &context.host).map_err(|error| match program.interpreter() {
                Some(needed) if !system::exists(&needed) => {
                    Error::new(format!("{error}\nhint: it needs `{}`", needed.display()))
                }
                _ => error,
            })?;
        Ok(Self {
            conversation,
            program,
            number: context.shared::<Pool>().started.fetch_add(1, Ordering::Relaxed),
            has_answered: false,
            cpu_charged: Duration::ZERO,
            data_sent: HashMap::new(),
        })
    }

    pub(crate) fn is_python(&self) -> bool {
        self.program.executable.is_none()
    }

    /// Whether this is the Python host without Salt.
    pub(crate) fn has_shims(&self) -> bool {
        self.is_python() && !self.program.with_salt
    }

    /// Sends a message, and returns the next one that is an answer or asks for more than data.
    fn talk(&mut self, context: &Context, mut outgoing: Map) -> Result<Map> {
        loop {
            self.conversation.send(&context.host, &values::encode(outgoing)?)?;
            let incoming = self.receive(context)?;
            if !self.is_python() || incoming.get("request").and_then(Value::as_str) != Some("data") {
                return Ok(incoming);
            }
            outgoing = callbacks::reply(self.data(context, &incoming));
        }
    }

    /// The grains, pillar or opts; nothing if the session has them already.
    fn data(&mut self, context: &Context, request: &Map) -> Result<Value> {
        let name = request.get("name").map(Value::to_string).unwrap_or_default();
        let current = match name.as_str() {
            "grains" => context.grains(),
            "pillar" => context.pillar()?,
            _ => context.opts.clone(),
        };
        let sent = self.data_sent.insert(name, current.clone());
        Ok(if sent.is_some_and(|sent| Arc::ptr_eq(&sent, &current)) { Value::Null } else { Value::clone(&current) })
    }

    fn receive(&mut self, context: &Context) -> Result<Map> {
        loop {
            let line = self.conversation.receive(&context.host)?;
            let is_message = |message: &Map| ["request", "result", "error"].iter().any(|key| message.contains_key(key));
            let fault = match values::decode(&line) {
                Ok(message) if is_message(&message) => {
                    self.has_answered = true;
                    return Ok(message);
                }
                // Python's own start-up files can print before the host has moved standard output aside.
                _ if line.trim_ascii().is_empty() || (self.is_python() && !self.has_answered) => continue,
                Ok(_) => Error::new("it has none of `result`, `error` and `request`"),
                Err(fault) => fault,
            };
            self.conversation.terminate(&context.host);
            // Only the Python host can write there, so the fault is in the value that the module returned.
            if self.is_python() {
                fail!("what it gave cannot be passed to Brine: {fault}");
            }
            let line = context.job.secrets.redact(String::from_utf8_lossy(&line).trim());
            let line = &line[..line.floor_char_boundary(200)];
            fail!("it wrote `{line}`, which is not a message: {fault}\nhint: write anything else to standard error");
        }
    }

    fn answer(&mut self, context: &Context, mut message: Map) -> Answer {
        let cpu = self.conversation.cpu_time().max(self.cpu_charged);
        context.host.add_cpu_time(cpu.saturating_sub(std::mem::replace(&mut self.cpu_charged, cpu)));
        let error_output_note = self.error_output_note();
        let text = |key| message.get(key).filter(|value| !value.is_null()).map(Value::to_string);
        let result = match text("error") {
            Some(error) => {
                let line = message.get("line").and_then(Value::as_int).unwrap_or(0) as u32;
                let hint = crate::salt::hint_for_import(context, &error);
                let details = text("traceback").filter(|_| hint.is_none()).unwrap_or_default() + &error_output_note;
                Err(Diagnostic {
                    location: text("file").map(|file| Box::new(Location { file, line, column: 0 })),
                    snippet: Some(details.trim().into()).filter(|_| !details.trim().is_empty()),
                    hint: hint.map(Into::into),
                    ..Diagnostic::error(error)
                })
            }
            None => Ok(message.remove("result").unwrap_or_default()),
        };
        let flag = |key| message.get(key).is_some_and(Value::is_truthy);
        Answer { result, failed: flag("failed"), needs_salt: flag("needs_salt") }
    }

    /// What it has printed during this request, with the tree's own paths and without the host's frames.
    fn error_output_note(&mut self) -> String {
        let output = self.conversation.take_error_output();
        if output.trim().is_empty() {
            return String::new();
        }
        let folder = self.program.folder.display();
        let host_frame = format!("  File \"{folder}/python/brine_host/");
        let is_the_hosts = |line: &str| line.starts_with(&host_frame) || line.starts_with("  File \"<frozen ");
        let lines: Vec<&str> = output.trim_end().lines().filter(|line| !is_the_hosts(line)).collect();
        format!("\nIts output:\n{}", lines.join("\n").replace(&format!("{folder}/tree/"), ""))
    }
}
