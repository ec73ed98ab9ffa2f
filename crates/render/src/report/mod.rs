//! What `report` shows, but for its page.

pub mod doubts;
pub mod gpus;
pub mod grids;
pub mod json;
pub mod probes;
pub mod processes;
pub mod region_tables;
pub mod regions_data;
pub mod steps;
pub mod stragglers;
pub mod tables;
pub mod text;
