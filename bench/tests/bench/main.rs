//! The capacity model against published measurements, and sweeps against engines whose truth is known.

mod calibration;
mod configs;
mod sweeps;
