//! The formats of a [`Document`](crate::Document). They lay it out, and compute and choose nothing.

pub mod csv;
mod html;
mod markdown;
pub mod text;
