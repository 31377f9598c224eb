//! Through the Rust API: damaged inputs, inputs that change, and cancellation.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use common::{ROOT, example_objects, nvcc, succeed};
use nvlink_rs::Link;

/// Two inputs that link, with their target.
struct Sample {
    target: &'static str,
    inputs: [(String, Vec<u8>); 2],
}

fn samples() -> Vec<Sample> {
    let kinds = [
        ("sm_80", "cubin", "-cubin -G"),
        ("sm_90", "cubin", "-cubin"),
        ("sm_100", "cubin", "-cubin -lineinfo"),
        ("sm_90", "o", "-c --compress-mode=speed"),
        ("sm_90", "a", "-lib"),
        ("sm_90", "o", "-c -G"),
    ];
    let directory = tempfile::tempdir().unwrap();
    let sources =
        fs::read_dir(format!("{ROOT}/tests/corpus/shared-memory")).unwrap().map(|entry| entry.unwrap().path());
    let (main, others): (Vec<_>, Vec<_>) = sources.partition(|path| path.ends_with("main.cu"));
    let rest: String = others.iter().map(|path| format!("#include {path:?}\n")).collect();
    fs::write(directory.path().join("rest.cu"), rest).unwrap();
    let sample = |(target, extension, flags): (&'static str, &str, &str)| {
        let inputs = [("main", main[0].clone()), ("rest", "rest.cu".into())].map(|(stem, source)| {
            let name = format!("{stem}-{target}.{extension}");
            let mut command = nvcc(directory.path());
            command.args(["-rdc=true", "-arch", target, "-I", &format!("{ROOT}/tests/corpus"), "-o", &name]);
            succeed(command.args(flags.split(' ')).arg(source));
            (name.clone(), fs::read(directory.path().join(name)).unwrap())
        });
        Sample { target, inputs }
    };
    kinds.map(sample).into()
}

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len() - 8);
        let extreme = [0, 1, 0x7fff_ffff, 0xffff_ffff, 1 << 40, u64::MAX][random.usize(..6)];
        match random.u8(..20) {
            0 => return bytes.truncate(at),
            1..8 => bytes[at] ^= 1 << random.u8(..8),
            8..14 => bytes[at & !3] = random.u8(..),
            14..17 => bytes[at & !3..][..4].copy_from_slice(&extreme.to_le_bytes()[..4]),
            _ => bytes[at & !7..][..8].copy_from_slice(&extreme.to_le_bytes()),
        }
    }
}

#[test]
fn mutated_inputs_link_or_fail_clearly() {
    let (samples, mut failures) = (samples(), 0);
    let (directory, deadline) = (tempfile::tempdir().unwrap(), Duration::from_secs(5));
    for seed in 0..5000 {
        let (sample, mut random) = (&samples[seed % samples.len()], fastrand::Rng::with_seed(seed as u64));
        let (mut inputs, output) = (sample.inputs.clone(), directory.path().join("out.cubin"));
        if seed >= samples.len() {
            mutate(&mut inputs[random.usize(..2)].1, &mut random);
        }
        let argv = ["nvlink", "-arch", sample.target, "--ptxas=/nonexistent", "-o", output.to_str().unwrap()]
            .map(String::from);
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            sender.send(inputs.iter().fold(Link::new(argv), |link, (name, bytes)| link.input(name, bytes)).run())
        });
        let outcome = receiver.recv_timeout(deadline).unwrap_or_else(|_| panic!("seed {seed} hangs"));
        assert!(outcome.diagnostics.iter().all(|found| found.code != "internal-error"), "seed {seed}: {outcome:?}");
        if outcome.exit_code == 0 {
            fs::remove_file(output).unwrap();
        } else {
            assert!(seed >= samples.len() && !outcome.diagnostics.is_empty(), "seed {seed}: {outcome:?}");
            failures += 1;
        }
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0, "seed {seed} left a file");
    }
    assert!((500..4500).contains(&failures), "{failures} failures: the mutations test too little");
}

#[test]
fn an_input_that_shrinks_does_not_kill_the_host() {
    let directory = example_objects();
    let path = |name: &str| directory.path().join(name).into_os_string();
    fs::write(path("padding"), vec![0; 1 << 20]).unwrap();
    fs::write(path("libempty.a"), "!<arch>\n").unwrap();
    succeed(Command::new("ar").args(["rcS", "large.a", "padding", "scale.o"]).current_dir(&directory));
    let options = ["nvlink", "-arch=sm_90", "-o", "out.cubin", "-lempty", "-L"].map(Into::into);
    // The warning about the empty library comes after the archive is opened and before its members are decoded.
    let link = Link::new(options.into_iter().chain([path(""), path("main.o"), path("large.a")])).in_memory();
    let outcome = link.on_diagnostic(|_| fs::write(path("large.a"), "").unwrap()).run();
    assert_eq!((outcome.exit_code, outcome.diagnostics.len()), (0, 1));
}

#[test]
fn cancelling_ends_a_ptxas_that_hangs() {
    let directory = tempfile::tempdir().unwrap();
    let (ptxas, started) = (directory.path().join("ptxas"), directory.path().join("ptxas.pid"));
    // Written by another process: a file that this one holds open while it forks could not be run.
    let script = "#!/bin/sh\necho $$ > \"$0.new\"; mv \"$0.new\" \"$0.pid\"; exec sleep 600";
    succeed(Command::new("sh").args(["-c", "echo \"$1\" > \"$0\""]).arg(&ptxas).arg(script));
    fs::set_permissions(&ptxas, fs::Permissions::from_mode(0o755)).unwrap();
    let cancelled = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..3000).take_while(|_| !started.exists()).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
            cancelled.store(true, Relaxed);
        });
        let argv = ["nvlink", "-arch=sm_90", "-o", "out.cubin", "--ptxas", ptxas.to_str().unwrap()];
        Link::new(argv).input("a.ptx", b".version 8.0").in_memory().cancel_on(&cancelled).run()
    });
    assert_eq!(outcome.diagnostics[0].code, "cancelled");
    assert!(!fs::exists(format!("/proc/{}", fs::read_to_string(started).unwrap().trim())).unwrap());
}
