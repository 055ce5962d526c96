//! A safe wrapper of the few calls of libcurl that the client needs.
//!
//! The `curl` crate would do this, but it initialises OpenSSL before `main`, which adds over a millisecond to the start
//! of every worker and every command's launcher. Here that waits for the first request.
#![expect(unsafe_code, reason = "libcurl is a C library")]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use curl_sys::{self as sys, CURLINFO, CURLcode, CURLoption};

/// The numbers of libcurl's options say what type they take, in steps of this.
const OPTION_TYPE_STEP: CURLoption = 10_000;

pub(super) struct Failure {
    pub code: CURLcode,
    pub message: String,
}

fn checked(code: CURLcode) -> Result<(), Failure> {
    if code == sys::CURLE_OK {
        return Ok(());
    }
    // SAFETY: it returns a static string for any number.
    let message = unsafe { CStr::from_ptr(sys::curl_easy_strerror(code)) };
    Err(Failure { code, message: message.to_string_lossy().into_owned() })
}

fn c_string(text: &[u8]) -> Result<CString, Failure> {
    let message = || "an address, a header or a setting holds a NUL character".to_owned();
    CString::new(text).map_err(|_| Failure { code: sys::CURLE_BAD_FUNCTION_ARGUMENT, message: message() })
}

fn allocated<T>(pointer: *mut T) -> Result<NonNull<T>, Failure> {
    NonNull::new(pointer).ok_or_else(|| Failure { code: sys::CURLE_OUT_OF_MEMORY, message: "out of memory".to_owned() })
}

/// An option that takes text, which libcurl copies.
#[derive(Clone, Copy)]
pub(super) struct Text(CURLoption);

impl Text {
    pub(super) const URL: Self = Self(sys::CURLOPT_URL);
    pub(super) const METHOD: Self = Self(sys::CURLOPT_CUSTOMREQUEST);
    pub(super) const USER_AGENT: Self = Self(sys::CURLOPT_USERAGENT);
    pub(super) const PROXY: Self = Self(sys::CURLOPT_PROXY);
    pub(super) const PROXY_USERNAME: Self = Self(sys::CURLOPT_PROXYUSERNAME);
    pub(super) const PROXY_PASSWORD: Self = Self(sys::CURLOPT_PROXYPASSWORD);
    pub(super) const NO_PROXY: Self = Self(sys::CURLOPT_NOPROXY);
    /// For servers, and for proxies.
    pub(super) const CERTIFICATE_FILE: [Self; 2] = [Self(sys::CURLOPT_CAINFO), Self(sys::CURLOPT_PROXY_CAINFO)];
    pub(super) const CERTIFICATE_FOLDERS: [Self; 2] = [Self(sys::CURLOPT_CAPATH), Self(sys::CURLOPT_PROXY_CAPATH)];
}

/// Each returns whether to go on.
pub(super) struct Callbacks<'a> {
    pub header: &'a mut dyn FnMut(&[u8]) -> bool,
    pub body: &'a mut dyn FnMut(&[u8]) -> bool,
    pub progress: &'a dyn Fn() -> bool,
}

/// `receiver` points to a `&mut dyn FnMut` of [`Callbacks`].
unsafe extern "C" fn receive(bytes: *const u8, _one: usize, length: usize, receiver: *mut c_void) -> usize {
    if length == 0 {
        return 0;
    }
    // SAFETY: libcurl passes `length` bytes, and the pointer that `Handle::perform` gave it.
    let accepted =
        unsafe { (*receiver.cast::<&mut dyn FnMut(&[u8]) -> bool>())(std::slice::from_raw_parts(bytes, length)) };
    if accepted { length } else { 0 }
}

unsafe extern "C" fn progress(go_on: *mut c_void, _: f64, _: f64, _: f64, _: f64) -> c_int {
    // SAFETY: it is the pointer that `Handle::perform` gave.
    c_int::from(!unsafe { (*go_on.cast::<&dyn Fn() -> bool>())() })
}

struct HeaderList(*mut sys::curl_slist);

impl HeaderList {
    fn of(lines: &[String]) -> Result<Self, Failure> {
        let mut list = Self(ptr::null_mut());
        for line in lines {
            let line = c_string(line.as_bytes())?;
            // SAFETY: the list is null or libcurl's own, and the line is copied.
            list.0 = allocated(unsafe { sys::curl_slist_append(list.0, line.as_ptr()) })?.as_ptr();
        }
        Ok(list)
    }
}

impl Drop for HeaderList {
    fn drop(&mut self) {
        // SAFETY: the list is null or libcurl's own, and no handle refers to it any more.
        unsafe { sys::curl_slist_free_all(self.0) }
    }
}

pub(super) struct Handle(NonNull<sys::CURL>);

// SAFETY: libcurl allows a handle to move between threads, as long as one uses it at a time.
unsafe impl Send for Handle {}

/// What is known of an exchange, even of one that failed.
pub(super) struct Performed {
    pub result: Result<(), Failure>,
    pub status: c_long,
    pub redirects: c_long,
}

impl Handle {
    pub(super) fn new() -> Result<Self, Failure> {
        // SAFETY: it runs once, before any other call of libcurl's.
        static INITIALISED: LazyLock<CURLcode> =
            LazyLock::new(|| unsafe { sys::curl_global_init(sys::CURL_GLOBAL_ALL) });
        checked(*INITIALISED)?;
        // SAFETY: libcurl is initialised.
        allocated(unsafe { sys::curl_easy_init() }).map(Self)
    }

    /// Forgets every option, and keeps the connections.
    pub(super) fn reset(&mut self) {
        // SAFETY: the handle is alive.
        unsafe { sys::curl_easy_reset(self.0.as_ptr()) }
    }

    pub(super) fn set_number(&mut self, option: CURLoption, value: impl Into<c_long>) -> Result<(), Failure> {
        assert!(option < OPTION_TYPE_STEP, "the option does not take a number");
        // SAFETY: the handle is alive, and the option takes a `long`.
        checked(unsafe { sys::curl_easy_setopt(self.0.as_ptr(), option, value.into()) })
    }

    pub(super) fn set_text(&mut self, option: Text, value: impl AsRef<OsStr>) -> Result<(), Failure> {
        let value = c_string(value.as_ref().as_bytes())?;
        // SAFETY: the handle is alive, and the option takes a string, which is copied.
        checked(unsafe { sys::curl_easy_setopt(self.0.as_ptr(), option.0, value.as_ptr()) })
    }

    /// Makes the request, and then forgets every option.
    pub(super) fn perform(&mut self, headers: &[String], body: Option<&[u8]>, mut callbacks: Callbacks) -> Performed {
        let (mut message, list) = ([0_u8; sys::CURL_ERROR_SIZE + 1], HeaderList::of(headers));
        let list = match list {
            Ok(list) => list,
            Err(failure) => return Performed { result: Err(failure), status: 0, redirects: 0 },
        };
        let mut pointers: Vec<(CURLoption, *const c_void)> = vec![
            (sys::CURLOPT_ERRORBUFFER, message.as_mut_ptr().cast::<c_char>().cast()),
            (sys::CURLOPT_HTTPHEADER, list.0.cast()),
            (sys::CURLOPT_HEADERFUNCTION, receive as *const c_void),
            (sys::CURLOPT_HEADERDATA, (&raw mut callbacks.header).cast()),
            (sys::CURLOPT_WRITEFUNCTION, receive as *const c_void),
            (sys::CURLOPT_WRITEDATA, (&raw mut callbacks.body).cast()),
            (sys::CURLOPT_PROGRESSFUNCTION, progress as *const c_void),
            (sys::CURLOPT_PROGRESSDATA, (&raw const callbacks.progress).cast()),
        ];
        pointers.extend(body.map(|body| (sys::CURLOPT_POSTFIELDS, body.as_ptr().cast())));
        let mut run = || {
            self.set_number(sys::CURLOPT_NOPROGRESS, 0)?;
            if let Some(body) = body {
                self.set_number(sys::CURLOPT_POSTFIELDSIZE, body.len() as c_long)?;
            }
            for (option, pointer) in &pointers {
                // SAFETY: each pointer is of its option's type, and what it points to outlives the reset below.
                checked(unsafe { sys::curl_easy_setopt(self.0.as_ptr(), *option, *pointer) })?;
            }
            // SAFETY: the handle is alive, and so is all that its options point to.
            checked(unsafe { sys::curl_easy_perform(self.0.as_ptr()) })
        };
        let result = run();
        let (status, redirects) = (self.number(sys::CURLINFO_RESPONSE_CODE), self.number(sys::CURLINFO_REDIRECT_COUNT));
        self.reset();
        let detail = CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy();
        let in_detail =
            |failure| if detail.is_empty() { failure } else { Failure { message: detail.into(), ..failure } };
        Performed { result: result.map_err(in_detail), status, redirects }
    }

    fn number(&mut self, fact: CURLINFO) -> c_long {
        let mut number: c_long = 0;
        // SAFETY: the handle is alive, and both facts that are asked for are a `long`.
        unsafe { sys::curl_easy_getinfo(self.0.as_ptr(), fact, &raw mut number) };
        number
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and is not used again.
        unsafe { sys::curl_easy_cleanup(self.0.as_ptr()) }
    }
}
