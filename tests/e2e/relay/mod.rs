//! From an admitted request to the last byte of its reply, on each driver, with the bill checked.

mod deadlines;
mod endings;
mod padding;
mod replies;
mod retries;
mod rig;

/// Runs each function on a rig of its own, once for each driver.
macro_rules! on_both_drivers {
    ($($test:ident),+) => {
        mod pump {
            $(#[test] fn $test() { super::$test("pump") })+
        }
        mod pingora {
            $(#[test] fn $test() { super::$test("pingora") })+
        }
    };
}
use on_both_drivers;
