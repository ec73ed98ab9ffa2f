//! What `compare` shows, but for its page.

pub mod data;
pub mod findings;
pub mod markdown;
pub mod metrics;
pub mod text;
pub mod words;
