//! Gives memory back when the daemon falls idle, which is nearly all its life.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Daemon;

const IDLE_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn shrink_when_idle(daemon: Arc<Daemon>) {
    loop {
        daemon.worked.notified().await;
        while tokio::time::timeout(IDLE_AFTER, daemon.worked.notified()).await.is_ok() {}
        release(&clean_file_mappings(&std::fs::read_to_string("/proc/self/smaps").unwrap_or_default()));
    }
}

/// Code and constants. Most are the workers', or ran once at start-up, but the kernel maps them in large runs.
fn clean_file_mappings(smaps: &str) -> Vec<Range<usize>> {
    let (mut clean, mut current) = (Vec::new(), None);
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            // A read-only mapping that the loader has relocated has pages of its own, which must stay.
            ["Anonymous:", size, _] => clean.extend(current.take().filter(|_| size == "0")),
            [addresses, "r--p" | "r-xp", _, _, _, path, ..] if path.starts_with('/') => {
                let address = |text| usize::from_str_radix(text, 16).ok();
                current = addresses.split_once('-').and_then(|(start, end)| Some(address(start)?..address(end)?));
            }
            _ => {}
        }
    }
    clean
}

#[allow(unsafe_code, reason = "the standard library has neither call")]
fn release(mappings: &[Range<usize>]) {
    // SAFETY: it returns only free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    for mapping in mappings {
        // SAFETY: these pages are a file's own and cannot be written, so the next use maps the same bytes again.
        unsafe { libc::madvise(mapping.start as *mut libc::c_void, mapping.len(), libc::MADV_DONTNEED) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_file_can_give_back_is_released() {
        let mapping = |start: u8, access, path, own| {
            format!("{start}000-{start}fff {access} 00000000 fe:00 12 {path}\nRss: 8 kB\nAnonymous: {own} kB\n")
        };
        let smaps = [
            mapping(1, "r--p", "/usr/bin/minion", 0),
            mapping(2, "r-xp", "/usr/bin/minion (deleted)", 0),
            mapping(3, "r--p", "/usr/bin/minion", 4),
            mapping(4, "rw-p", "/usr/bin/minion", 0),
            mapping(5, "r-xp", "[vdso]", 0),
        ];
        assert_eq!(clean_file_mappings(&smaps.concat()), [0x1000..0x1fff, 0x2000..0x2fff]);
    }
}
