//! Reads what `nvcc --dryrun` says it would run. Anything unfamiliar makes the whole listing `None`.

use std::path::Path;

/// nvcc gives its commands to a shell, which would act on these.
const SHELL_CHARACTERS: &str = "$`*?;&|<>()[]{}~#";

/// Host compiler options that leave the symbols and the behaviour of the registration code alone.
const HARMLESS: [&str; 24] = [
    "-c",
    "-w",
    "-m64",
    "-pipe",
    "-pthread",
    "-pedantic",
    "-fPIC",
    "-fpic",
    "-fPIE",
    "-fpie",
    "-fopenmp",
    "-fexceptions",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-strict-aliasing",
    "-fno-omit-frame-pointer",
    "-ffunction-sections",
    "-fdata-sections",
    "-ffast-math",
    "-fno-math-errno",
    "-fno-plt",
    "-fvisibility-inlines-hidden",
    "-mfma",
    "-mf16c",
];
const HARMLESS_STARTS: [&str; 18] = [
    "-D",
    "-U",
    "-I",
    "-O",
    "-g",
    "-W",
    "-std=",
    "-march=",
    "-mtune=",
    "-mcpu=",
    "-msse",
    "-mavx",
    "-fdiagnostics-",
    "-fstack-",
    "-ffile-prefix-map=",
    "-fdebug-prefix-map=",
    "-fmacro-prefix-map=",
    "-fcf-protection",
];

#[derive(Default)]
pub struct Steps {
    pub environment: Vec<(String, String)>,
    /// nvcc's own messages.
    pub warnings: String,
    /// Our options for the whole device link, but for the name of the host object.
    pub link: Vec<String>,
    pub object: String,
    /// The command that then links the program.
    pub host_link: Option<Vec<String>>,
}

impl Steps {
    /// nvcc was told to keep its intermediate files in `scratch`.
    pub fn read(listing: &str, scratch: &Path) -> Option<Steps> {
        let (mut steps, mut commands) = (Steps::default(), Vec::new());
        for line in listing.lines() {
            let Some(line) = line.strip_prefix("#$ ") else {
                steps.warnings += &format!("{}\n", line.starts_with("nvcc ").then_some(line)?);
                continue;
            };
            let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            match line.split_once('=').filter(|(name, _)| is_name(name)) {
                Some((name, value)) => steps.environment.push((name.into(), value.into())),
                None if line.strip_prefix("rm ").is_some_and(|file| Path::new(file).starts_with(scratch)) => {}
                None => commands.push(expanded(words(line)?, scratch)?),
            }
        }
        let (links, rest) = commands.split_at(commands.iter().take_while(|command| command[0] == "nvlink").count());
        let [fatbinary, compile, host_link @ ..] = rest else { return None };
        let images = steps.read_links(links, scratch)?;
        steps.read_fatbinary(fatbinary, &images, scratch)?;
        steps.read_compile(compile)?;
        steps.host_link = match host_link {
            [] => None,
            [command] if command.contains(&steps.object) && Path::new(&steps.object).starts_with(scratch) => {
                Some(command.clone())
            }
            _ => return None,
        };
        Some(steps)
    }

    /// The links must differ only in their targets. This gives the option that hands each cubin to fatbinary.
    fn read_links(&mut self, links: &[Vec<String>], scratch: &Path) -> Option<Vec<String>> {
        let (mut targets, mut images, mut common) = (Vec::new(), Vec::new(), None);
        for link in links {
            let (mut words, mut rest, mut target, mut cubin) = (link[1..].iter(), Vec::new(), None, None);
            while let Some(word) = words.next() {
                match word.split_once('=').unwrap_or((word, "")) {
                    ("--arch", name) if target.is_none() && !name.starts_with("lto_") => target = Some(name),
                    ("-o", "") if cubin.is_none() => cubin = words.next(),
                    ("--register-link-binaries", name) if Path::new(name).starts_with(scratch) => {}
                    ("-cpu-arch", "X86_64" | "AARCH64") => rest.push(word.clone()),
                    (name, _) if is_for_one_link(name) => return None,
                    _ => rest.push(word.clone()),
                }
            }
            (*common.get_or_insert_with(|| rest.clone()) == rest && !targets.contains(&target?)).then_some(())?;
            targets.push(target?);
            if let Some(number) = target?.strip_prefix("sm_") {
                images.push(format!("--image3=kind=elf,sm={number},file={}", cubin?));
            }
        }
        self.link = common?;
        self.link.push(format!("--targets={}", targets.join(",")));
        Some(images)
    }

    fn read_fatbinary(&mut self, command: &[String], images: &[String], scratch: &Path) -> Option<()> {
        let is_image = |word: &&String| word.starts_with("--image3=");
        let is_debug =
            |words: &[String]| words.iter().any(|word| word == "-g" || word == "--debug" || word == "-debug");
        (command[0] == "fatbinary" && command.iter().filter(is_image).eq(images)).then_some(())?;
        (is_debug(command) == is_debug(&self.link)).then_some(())?;
        let mut mode = None;
        for word in command[1..].iter().filter(|word| !is_image(word)) {
            match word.split_once('=').unwrap_or((word, "")) {
                ("-64" | "-link" | "-g", "") | ("--cmdline", _) => {}
                ("--create" | "--embedded-fatbin", file) if Path::new(file).starts_with(scratch) => {}
                ("--ident", ident) => self.link.extend(["--fatbin-ident".into(), ident.into()]),
                ("-compress-all" | "--compress-all", "") => self.link.push("--compress-all".into()),
                ("--compress-mode", name @ ("default" | "speed" | "balance" | "size" | "none")) if mode.is_none() => {
                    mode = Some(name)
                }
                ("-compress", "false") if mode.is_none() => mode = Some("none"),
                _ => return None,
            }
        }
        self.link.extend(mode.map(|mode| format!("--compress-mode={mode}")));
        Some(())
    }

    fn read_compile(&mut self, command: &[String]) -> Option<()> {
        let [_, options @ .., stub, flag, object] = command else { return None };
        (stub.ends_with("/crt/link.stub") && flag == "-o").then_some(())?;
        let (mut words, mut visibility) = (options.iter().map(String::as_str), "default");
        while let Some(word) = words.next() {
            match word {
                "-x" => _ = words.next().filter(|&language| language == "c++")?,
                "-isystem" | "-I" => _ = words.next()?,
                "-fvisibility=default" | "-fvisibility=hidden" => (_, visibility) = word.split_once('=')?,
                _ if word.starts_with("-D__NV_EXTRA_") && !word.ends_with('=') => return None,
                _ if word.starts_with("-Wa,") || word.starts_with("-Wp,-M") || word == "-gsplit-dwarf" => return None,
                _ if HARMLESS.contains(&word) || HARMLESS_STARTS.iter().any(|start| word.starts_with(start)) => {}
                _ => return None,
            }
        }
        self.link.push(format!("--host-visibility={visibility}"));
        self.object = object.clone();
        Some(())
    }
}

/// Options, mostly from -Xnvlink, that a link of several targets cannot take or that could hide such options.
fn is_for_one_link(name: &str) -> bool {
    let names = [
        "arch",
        "o",
        "output-file",
        "register-link-binaries",
        "regfile",
        "cpu-arch",
        "r",
        "relocatable-link",
        "emit-ptx",
        "map",
        "dot",
        "dot-file",
        "optf",
        "options-file",
        "h",
        "help",
        "V",
        "version",
        "ghls",
        "gen-host-linker-script",
    ];
    name.starts_with('-') && names.contains(&name.trim_start_matches('-'))
}

/// nvcc moves the arguments of a long command into a file.
fn expanded(command: Vec<String>, scratch: &Path) -> Option<Vec<String>> {
    match &command[..] {
        [program, option, file] if option == "-optf" && Path::new(file).starts_with(scratch) => {
            words(&format!("{program} {}", std::fs::read_to_string(file).ok()?))
        }
        _ => Some(command),
    }
}

fn words(line: &str) -> Option<Vec<String>> {
    // With --threads, nvcc collects each command's output in files.
    let collected = line
        .rsplit_once(" > ")
        .filter(|(_, files)| files.contains("_stdout 2>") && files.trim_end().ends_with("_stderr"));
    let line = collected.map_or(line, |(command, _)| command);
    let is_plain = !line.contains(|character| SHELL_CHARACTERS.contains(character));
    shlex::split(line).filter(|words| is_plain && !words.is_empty())
}
