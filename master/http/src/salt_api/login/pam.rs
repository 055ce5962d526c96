//! Checks a password with PAM, in a process of its own. Under systemd that process is root's, since the master must not
//! be able to read password hashes. The library is loaded only there, so the master does not depend on it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use brine_proto::frame;
use brine_transport::{read_frame, write_frame};
use nix::unistd::{Group, User, geteuid, getgrouplist};
use tokio::net::UnixStream;

const PROCESS_NAME: &str = "brine-pam";
/// Where brine-pam.socket listens.
const SOCKET: &str = "/run/brine-pam.sock";
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 1 << 20;

/// The service, the user and the password.
type Question = (String, String, String);
/// The user's groups, or `None` if PAM refuses the user.
type Verdict = Result<Option<Vec<String>>, String>;

pub(super) async fn check(service: String, user: String, password: String) -> Verdict {
    let ask = async {
        let (mut socket, _process) = if geteuid().is_root() || !std::path::Path::new(SOCKET).exists() {
            let (socket, its_end) = UnixStream::pair()?;
            let its_end = its_end.into_std().and_then(|end| end.set_nonblocking(false).map(|()| OwnedFd::from(end)))?;
            let mut command = tokio::process::Command::from(brine_host::process::own_program(PROCESS_NAME));
            (socket, Some(command.stdin(its_end).stdout(Stdio::null()).kill_on_drop(true).spawn()?))
        } else {
            (UnixStream::connect(SOCKET).await?, None)
        };
        write_frame(&mut socket, &(service, user, password), MAX_BYTES).await?;
        read_frame::<Verdict>(&mut socket, MAX_BYTES).await
    };
    let answer = tokio::time::timeout(TIMEOUT, ask).await.map_err(|_| "PAM did not answer in time")?;
    answer.map_err(|error| format!("cannot ask PAM: {error}"))?
}

/// Call this early in `main`. It does not return in a process that was started to check a password.
pub fn serve_if_pam_helper() {
    if std::env::args_os().next().is_some_and(|name| name == PROCESS_NAME) {
        let serve = || {
            let mut socket = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            // A module's own output must not become part of the answer.
            rustix::stdio::dup2_stdout(std::io::stderr()).map_err(std::io::Error::from)?;
            let question: Question = frame::read(&mut socket, MAX_BYTES)?;
            frame::write(&mut socket, &decide(&question))
        };
        std::process::exit(i32::from(serve().is_err()));
    }
}

fn decide((service, user, password): &Question) -> Verdict {
    let [Ok(service), Ok(name), Ok(password)] = [service, user, password].map(|text| CString::new(text.as_str()))
    else {
        return Ok(None);
    };
    if !authenticate(&service, &name, &password).map_err(|error| format!("cannot use libpam: {error}"))? {
        return Ok(None);
    }
    let groups = User::from_name(user).ok().flatten().and_then(|user| getgrouplist(&name, user.gid).ok());
    Ok(Some(groups.into_iter().flatten().filter_map(|gid| Some(Group::from_gid(gid).ok()??.name)).collect()))
}

const SUCCESS: c_int = 0;
const OUT_OF_MEMORY: c_int = 5;
const PROMPT_FOR_SECRET: c_int = 1;
const REFUSE_EMPTY_PASSWORD: c_int = 1;

#[repr(C)]
struct Message {
    style: c_int,
    text: *const c_char,
}

#[repr(C)]
struct Response {
    text: *mut c_char,
    code: c_int,
}

#[repr(C)]
struct Conversation {
    answer: unsafe extern "C" fn(c_int, *const *const Message, *mut *mut Response, *mut c_void) -> c_int,
    password: *mut c_void,
}

/// Answers each prompt for a secret with the password. PAM frees the responses.
#[allow(unsafe_code, reason = "PAM calls it through its C interface")]
unsafe extern "C" fn answer(
    count: c_int,
    messages: *const *const Message,
    responses: *mut *mut Response,
    password: *mut c_void,
) -> c_int {
    let count = usize::try_from(count).unwrap_or(0);
    // SAFETY: Linux-PAM passes `count` pointers to messages and a place for the responses, which have room for `count`.
    // `password` is the C string that `authenticate` keeps alive.
    unsafe {
        let given = libc::calloc(count, size_of::<Response>()).cast::<Response>();
        if given.is_null() {
            return OUT_OF_MEMORY;
        }
        for position in (0..count).filter(|&position| (**messages.add(position)).style == PROMPT_FOR_SECRET) {
            (*given.add(position)).text = libc::strdup(password.cast());
        }
        *responses = given;
    }
    SUCCESS
}

/// Whether the password is right and the account may be used now.
#[allow(unsafe_code, reason = "the crates for PAM would link every master against libpam")]
fn authenticate(service: &CStr, user: &CStr, password: &CStr) -> Result<bool, libloading::Error> {
    type Start = unsafe extern "C" fn(*const c_char, *const c_char, *const Conversation, *mut *mut c_void) -> c_int;
    type Step = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;
    let (conversation, mut handle) =
        (Conversation { answer, password: password.as_ptr().cast_mut().cast() }, std::ptr::null_mut());
    // SAFETY: the signatures are those of pam_appl.h, and the handle is used only between a successful start and its end.
    unsafe {
        let library = libloading::Library::new("libpam.so.0")?;
        let (start, end) = (library.get::<Start>("pam_start")?, library.get::<Step>("pam_end")?);
        let steps = [library.get::<Step>("pam_authenticate")?, library.get::<Step>("pam_acct_mgmt")?];
        if start(service.as_ptr(), user.as_ptr(), &raw const conversation, &raw mut handle) != SUCCESS {
            return Ok(false);
        }
        let failure = steps.iter().map(|step| step(handle, REFUSE_EMPTY_PASSWORD)).find(|status| *status != SUCCESS);
        end(handle, failure.unwrap_or(SUCCESS));
        Ok(failure.is_none())
    }
}
