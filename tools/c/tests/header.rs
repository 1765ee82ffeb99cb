//! Holds the committed header, and the functions that it declares, to the source.

use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// cbindgen can prefix a variant only with its enum's whole name, so the library's own prefix is added here.
fn with_prefixed_variants(header: &str) -> String {
    let prefixed = |line: &str| match line.strip_prefix("    ") {
        Some(rest) if rest.starts_with(char::is_uppercase) && rest.contains(" = ") => {
            format!("    TAMIS_{rest}\n")
        }
        _ => format!("{line}\n"),
    };
    header.lines().map(prefixed).collect()
}

#[test]
fn the_header_is_what_cbindgen_makes() {
    let root = Path::new(ROOT);
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let mut made = vec![];
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut made);
    let (made, path) = (with_prefixed_variants(str::from_utf8(&made).unwrap()), root.join("include/tamis.h"));
    if std::env::var_os("TAMIS_WRITE_HEADER").is_some() {
        fs::write(&path, &made).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == made, "run `TAMIS_WRITE_HEADER=1 cargo test -p tamis-c`");
}

#[test]
fn the_whole_body_of_every_exported_function_is_guarded_against_panics() {
    let mut exported = 0;
    for file in fs::read_dir(Path::new(ROOT).join("src")).unwrap() {
        let source = fs::read_to_string(file.unwrap().path()).unwrap();
        for function in source.split("#[unsafe(no_mangle)]").skip(1) {
            let (signature, body) = function.split_once("\n}\n").unwrap().0.split_once("{\n").unwrap();
            let outermost = body.lines().filter_map(|line| line.strip_prefix("    "));
            let statements = Vec::from_iter(outermost.filter(|line| !line.starts_with([' ', '/', '}'])));
            assert!(matches!(statements[..], [only] if only.starts_with("guard")), "{signature}");
            exported += 1;
        }
    }
    let header = fs::read_to_string(Path::new(ROOT).join("include/tamis.h")).unwrap();
    assert_eq!(exported, header.lines().filter(|line| line.ends_with(");")).count());
}
