//! A frame seen as [fields](crate::Field): what pairs its copies, how they differ, and merging them.
//!
//! An [`Anatomy`] is found once for each frame, and a [`View`] reads through it. Frames are compared and merged by the
//! values of their fields, not by offsets, so a branch may add a tag, an option or payload while another rewrites what
//! lies behind it. Lengths, checksums and padding are in no field: a merge makes them again.
//!
//! That is only right if they were right before. A frame with a bad checksum or an odd length is therefore never
//! rebuilt, and neither is a frame of which a branch has made such a one.
//!
//! All that writes a frame appends it to a buffer of the caller's. Only [`route::answer`] allocates.

mod anatomy;
mod connection;
pub(crate) mod fuzz;
mod merge;
pub mod route;
#[cfg(test)]
mod tests;
mod view;

pub use anatomy::Anatomy;
pub use connection::{Fragment, connection_of};
pub use view::View;
