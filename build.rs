//! Generates `nodegate.h` into `OUT_DIR`. A test compares it with the committed copy.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "capi")]
    generate_header();
}

#[cfg(feature = "capi")]
fn generate_header() {
    println!("cargo::rerun-if-changed=cbindgen.toml");
    println!("cargo::rerun-if-changed=src/ffi");
    let out_dir = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid"))
        .with_src("src/ffi/mod.rs")
        .generate()
        .expect("cbindgen can read src/ffi")
        .write_to_file(std::path::Path::new(&out_dir).join("nodegate.h"));
}
