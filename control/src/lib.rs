//! The daemon that owns Postgres: grants, journal, registry and admin API.
