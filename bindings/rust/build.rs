//! Links librelayvm from the folder that `RELAYVM_LIB_DIR` names.

fn main() -> Result<(), &'static str> {
    println!("cargo:rerun-if-env-changed=RELAYVM_LIB_DIR");
    let folder = std::env::var("RELAYVM_LIB_DIR")
        .map_err(|_| "set RELAYVM_LIB_DIR to what `relayvm config --libdir` prints")?;
    println!("cargo:rustc-link-search=native={folder}");
    println!("cargo:rustc-link-lib=dylib=relayvm");
    // Cargo applies these only to this package's own tests.
    println!("cargo:rustc-link-arg=-Xlinker");
    println!("cargo:rustc-link-arg=-rpath={folder}");
    Ok(())
}
