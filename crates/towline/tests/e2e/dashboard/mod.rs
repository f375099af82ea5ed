//! `towline ui`. The pages that read from clusters are tested in `access::dashboard`.

mod browsing;
mod fleet;
mod guarding;
mod pages;
mod shops;
