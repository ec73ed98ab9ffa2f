//! A stand-in for the amdkfd kernel driver, so that AMD's own runtimes run with no GPU.
//!
//! Preloaded into a process, it answers for `/dev/kfd` and the topology in sysfs. Until the process
//! asks for one of those, it only passes calls on: it reads no setting and starts no thread.
//!
//! - [`interpose`] holds the exported C functions, and decides which calls are ours.
//! - [`kfd`] plays the kernel: topology, memory, events and the ioctls that reach them.
//! - [`gpu`] plays the hardware: a thread per queue, which runs its kernels or its copies.
//! - [`executor`] runs the instructions of a kernel.
//! - [`counters`] holds the performance counters, which the queues of a GPU share.
//! - [`pc_sampling`] plays the trap handler, for the samples that the executor takes.
//!
//! The GPU shares the address space of the process, so a GPU address is an ordinary pointer, except
//! in private video memory: see [`address_space`].

mod address_space;
mod clock;
mod counters;
mod executor;
mod gpu;
mod interpose;
mod kfd;
mod pc_sampling;
mod settings;
mod target;
