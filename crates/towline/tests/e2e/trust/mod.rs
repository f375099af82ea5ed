//! What each identity may do, and how its rights are taken away.
