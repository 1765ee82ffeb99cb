//! Names the shared library's ABI.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `dlclose` must not unmap the code of a thread that is still reconnecting.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtamis.so.0,-z,nodelete");
}
