//! Limits failed logins.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::errors::{Answer, Problem};

const WINDOW: Duration = Duration::from_secs(300);
/// The limit for a user is the higher, so that one address cannot lock a user out everywhere.
const FOR_USER_AT_ADDRESS: usize = 5;
const FOR_ADDRESS: usize = 30;
const FOR_USER: usize = 50;
const MOST_KEPT: usize = 100_000;

/// How many failures are allowed, and which of them count.
type Limit<'a> = (usize, &'a dyn Fn(&Attempt) -> bool);

#[derive(Clone, PartialEq)]
pub(super) struct Attempt {
    at: Instant,
    network: IpAddr,
    user: Option<String>,
}

/// The failures of the last [`WINDOW`], oldest first.
#[derive(Default)]
pub(super) struct Throttle(Mutex<VecDeque<Attempt>>);

impl Attempt {
    fn new(address: IpAddr, user: Option<&str>) -> Self {
        // One IPv6 host has a whole /64, and a directory may take a name in either case.
        let network = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address @ IpAddr::V4(_) => address,
        };
        Self {
            at: Instant::now(),
            network,
            user: user.map(|user| user.trim().to_lowercase().chars().take(64).collect()),
        }
    }
}

impl Throttle {
    pub(super) fn admit(&self, address: IpAddr, user: Option<&str>) -> Answer<()> {
        let (new, mut failures) = (Attempt::new(address, user), self.0.lock());
        while failures.front().is_some_and(|oldest| oldest.at.elapsed() >= WINDOW) || failures.len() > MOST_KEPT {
            failures.pop_front();
        }
        let (here, as_user) =
            (|it: &Attempt| it.network == new.network, |it: &Attempt| it.user.is_some() && it.user == new.user);
        let limits: [Limit<'_>; 3] =
            [(FOR_USER_AT_ADDRESS, &|it| here(it) && as_user(it)), (FOR_ADDRESS, &here), (FOR_USER, &as_user)];
        let deciding =
            limits.iter().filter_map(|(limit, counts)| failures.iter().rev().filter(|it| counts(it)).nth(limit - 1));
        match deciding.map(|attempt| WINDOW.saturating_sub(attempt.at.elapsed())).max() {
            Some(left) => Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("too many logins have failed; try again in {} s", left.as_secs() + 1),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn count(&self, address: IpAddr, user: Option<&str>) -> Attempt {
        let attempt = Attempt::new(address, user);
        self.0.lock().push_back(attempt.clone());
        attempt
    }

    pub(super) fn forgive(&self, attempt: &Attempt) {
        let mut failures = self.0.lock();
        failures.iter().rposition(|counted| counted == attempt).and_then(|position| failures.remove(position));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn failures_close_the_door_for_a_while_and_only_where_they_came_from() {
        let (throttle, address) = (Throttle::default(), |last: u8| IpAddr::from([10, 0, 0, last]));
        let is_open = |last, user| throttle.admit(address(last), Some(user)).is_ok();
        throttle.forgive(&throttle.count(address(1), Some("ann")));
        for _ in 0..FOR_USER_AT_ADDRESS {
            assert!(is_open(1, "ann"));
            throttle.count(address(1), Some("Ann"));
        }
        assert_eq!([is_open(1, "ann"), is_open(2, "ann"), is_open(1, "bob")], [false, true, true]);
        (0..FOR_ADDRESS).for_each(|number| drop(throttle.count(address(3), Some(&number.to_string()))));
        (0..FOR_USER).for_each(|last| drop(throttle.count(address(100 + last as u8), Some("eve"))));
        assert_eq!([is_open(3, "bob"), is_open(4, "eve"), is_open(4, "bob")], [false, false, true]);
        tokio::time::advance(WINDOW).await;
        assert_eq!([is_open(1, "ann"), is_open(3, "bob"), is_open(4, "eve")], [true; 3]);
    }
}
