//! Works that the hub must not write, cannot write, or cannot report on in full.
