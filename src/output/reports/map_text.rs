//! The link map for people to read. It is made from the JSON form, so the two cannot disagree.

use std::fmt::Write;

use serde_json::Value;

use crate::diagnostics::demangle;

pub fn render(map: &Value) -> String {
    let plain = |value: &Value| value.as_str().unwrap_or_default().replace(['\n', '\r'], " ");
    let readable = |value: &Value| demangle(plain(value).as_bytes());
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    let mut text = format!(
        "Link map for {}\n\n{} bytes of global memory, {} of constant memory\n",
        plain(&map["target"]),
        map["global_bytes"],
        map["constant_bytes"]
    );
    for kernel in list(&map["kernels"]) {
        let (registers, stack, shared, constant) =
            (&kernel["registers"], &kernel["stack"], &kernel["shared"], &kernel["constant"]);
        let _ = writeln!(text, "\nKernel {} in {}", plain(&kernel["demangled"]), plain(&kernel["file"]));
        let _ = writeln!(
            text,
            "  registers  {}, set by {}\n  barriers   {}",
            registers["count"],
            readable(&registers["set_by"]),
            kernel["barriers"]
        );
        let _ = match stack["bytes"].as_u64() {
            Some(0) => writeln!(text, "  stack      0 bytes"),
            Some(bytes) => writeln!(text, "  stack      {bytes} bytes, most of them in {}", readable(&stack["set_by"])),
            None => writeln!(text, "  stack      unbounded, since {} is recursive", readable(&stack["set_by"])),
        };
        let _ = writeln!(text, "  shared     {} bytes, and {} reserved", shared["bytes"], shared["reserved"]);
        for variable in list(&shared["variables"]) {
            let _ = writeln!(
                text,
                "    {:>8}  {}, used by {}",
                variable["size"].to_string(),
                readable(&variable["name"]),
                readable(&variable["used_by"])
            );
        }
        let _ = writeln!(
            text,
            "  constant   {} bytes of parameters, {} of literals",
            constant["parameters"], constant["literals"]
        );
        for function in list(&constant["functions"]) {
            let _ = writeln!(text, "    {:>8}  {}", function["size"].to_string(), readable(&function["function"]));
        }
    }
    for (title, key) in [("Symbols", "symbols"), ("Removed", "removed")] {
        let _ = writeln!(text, "\n{title}");
        for symbol in list(&map[key]) {
            let _ = writeln!(
                text,
                "  {:>10}  {:8}  {}  ({})",
                symbol["size"].to_string(),
                plain(&symbol["kind"]),
                plain(&symbol["demangled"]),
                plain(&symbol["file"])
            );
        }
    }
    text
}
