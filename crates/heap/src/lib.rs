//! Gives freed memory back to the operating system.
//!
//! glibc's allocator shrinks its heap only from the end. A large manifest is parsed into thousands of
//! small blocks, so one block that stays would keep all of their pages in the process.

/// It does nothing with another C library.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    malloc_trim(0);
}

// It takes no pointer and locks the allocator itself, so any call is safe.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "it declares a function of the C library")]
unsafe extern "C" {
    safe fn malloc_trim(bytes_to_keep: usize) -> std::ffi::c_int;
}
