//! Reads what `nvcc --dryrun` says it would run. The error is the first word that we do not fully understand.

use std::path::Path;

use super::stub;

/// Options, mostly from -Xnvlink, that a link of several targets cannot take or that could hide such options.
const FOR_ONE_LINK: &str = "arch o output-file register-link-binaries regfile cpu-arch r relocatable-link emit-ptx dot \
    dot-file optf options-file h help V version ghls gen-host-linker-script";

type Understood<T> = Result<T, String>;

/// Fails with `word`, as the one that we do not understand, unless the condition holds.
fn require(holds: bool, word: &str) -> Understood<()> {
    if holds { Ok(()) } else { Err(word.into()) }
}

#[derive(Default)]
pub struct Listing {
    pub environment: Vec<(String, String)>,
    /// nvcc's own messages.
    pub warnings: String,
    /// Our options for the links and the fatbin, but for the names of the outputs.
    pub link: Vec<String>,
    pub stub: stub::Compile,
    /// The command that then links the program.
    pub host_link: Option<Vec<String>>,
}

impl Listing {
    /// Reads the output of a dry run into nvcc's environment, its messages and the commands of the step. It fails on
    /// any other line or command. nvcc was told to keep its intermediate files in `scratch`.
    pub fn read(text: &str, scratch: &Path) -> Understood<Listing> {
        let mut listing = Listing::default();
        let mut commands = Vec::new();
        for line in text.lines() {
            // Settings and commands start with `#$ `. Any other line must be a message of nvcc's.
            let Some(line) = line.strip_prefix("#$ ") else {
                require(line.starts_with("nvcc "), line)?;
                listing.warnings += &format!("{line}\n");
                continue;
            };
            match parse_assignment(line) {
                Some(setting) => listing.environment.push(setting),
                // The removal of an intermediate file needs no action.
                None if line.strip_prefix("rm ").is_some_and(|file| Path::new(file).starts_with(scratch)) => {}
                None => commands.push(with_options_file_read(shell_words(line)?, scratch)?),
            }
        }
        // The commands are an nvlink for each target, fatbinary, the compile of the stub, and perhaps the host link.
        let (links, rest) = commands.split_at(commands.iter().take_while(|command| command[0] == "nvlink").count());
        let ([_, ..], [fatbinary, compile, host_link @ ..]) = (links, rest) else {
            return Err(commands.first().map_or_else(String::new, |command| command[0].clone()));
        };
        let images = listing.read_links(links, scratch)?;
        listing.read_fatbinary(fatbinary, &images, scratch)?;
        listing.stub = stub::Compile::read(compile, scratch).ok_or(&compile[0])?;
        let object = &listing.stub.object;
        // At most one command may follow, and it must link the stub's temporary object.
        listing.host_link = match host_link {
            [] => None,
            [command] if command.contains(object) && Path::new(object).starts_with(scratch) => Some(command.clone()),
            [.., last] => return Err(last[0].clone()),
        };
        Ok(listing)
    }

    /// Takes the options of the links, which must differ only in their targets. Returns the option that hands each
    /// cubin to fatbinary.
    fn read_links(&mut self, links: &[Vec<String>], scratch: &Path) -> Understood<Vec<String>> {
        let mut targets = Vec::new();
        let mut images = Vec::new();
        let mut common = None;
        for link in links {
            let LinkCommand { target, cubin, rest } = LinkCommand::read(link, scratch)?;
            let is_like_the_first = *common.get_or_insert_with(|| rest.clone()) == rest;
            require(is_like_the_first && !targets.contains(&target), target)?;
            targets.push(target);
            // A virtual target gives no cubin.
            if let Some(number) = target.strip_prefix("sm_") {
                images.push(format!("--image3=kind=elf,sm={number},file={}", cubin.ok_or("nvlink")?));
            }
        }
        self.link = common.unwrap_or_default();
        self.link.push(format!("--targets={}", targets.join(",")));
        Ok(images)
    }

    /// Adds fatbinary's options for the ident and for compression to `self.link`, in our spelling. It fails on an
    /// unknown option, if the images are not just `images`, or if fatbinary and the links disagree on `-g`.
    fn read_fatbinary(&mut self, command: &[String], images: &[String], scratch: &Path) -> Understood<()> {
        let is_image = |word: &&String| word.starts_with("--image3=");
        let is_debug =
            |words: &[String]| words.iter().any(|word| word == "-g" || word == "--debug" || word == "-debug");
        require(command[0] == "fatbinary", &command[0])?;
        require(command.iter().filter(is_image).eq(images), command.iter().rfind(is_image).unwrap_or(&command[0]))?;
        require(is_debug(command) == is_debug(&self.link), "-g")?;
        let mut mode = None;
        for word in command[1..].iter().filter(|word| !is_image(word)) {
            match word.split_once('=').unwrap_or((word, "")) {
                ("-64" | "-link" | "-g", "") | ("--cmdline", _) => {}
                ("--create" | "--embedded-fatbin", file) if Path::new(file).starts_with(scratch) => {}
                ("--ident", ident) => self.link.extend(["--fatbin-ident".into(), ident.into()]),
                ("-compress-all" | "--compress-all", "") => self.link.push("--compress-all".into()),
                ("--compress-mode" | "-compress-mode", name @ ("default" | "speed" | "balance" | "size" | "none"))
                    if mode.is_none() =>
                {
                    mode = Some(name)
                }
                ("-compress" | "--compress", "false") if mode.is_none() => mode = Some("none"),
                _ => return Err(word.clone()),
            }
        }
        self.link.extend(mode.map(|mode| format!("--compress-mode={mode}")));
        Ok(())
    }
}

/// One run of nvlink.
struct LinkCommand<'c> {
    target: &'c str,
    cubin: Option<&'c String>,
    /// The arguments that name neither the target nor an output.
    rest: Vec<String>,
}

impl<'c> LinkCommand<'c> {
    /// Splits nvlink's arguments into the target, the cubin and the rest, and drops the temporary registration file. It
    /// fails without a target, or on any other option of [`FOR_ONE_LINK`]. Our parser is not used, since the rest must
    /// stay as nvcc spells it.
    fn read(command: &'c [String], scratch: &Path) -> Understood<Self> {
        let mut target = None;
        let mut cubin = None;
        let mut rest = Vec::new();
        let mut words = command[1..].iter();
        while let Some(word) = words.next() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("--arch", name) if target.is_none() && !name.starts_with("lto_") => target = Some(name),
                ("-o", "") if cubin.is_none() => cubin = words.next(),
                ("--register-link-binaries", name) if Path::new(name).starts_with(scratch) => {}
                ("-cpu-arch", "X86_64" | "AARCH64") => rest.push(word.clone()),
                (name, _) => {
                    let option = name.strip_prefix('-').map(|name| name.trim_start_matches('-'));
                    require(!FOR_ONE_LINK.split(' ').any(|known| Some(known) == option), word)?;
                    rest.push(word.clone())
                }
            }
        }
        Ok(LinkCommand { target: target.ok_or("nvlink")?, cubin, rest })
    }
}

/// The name and the value of a line of the form `NAME=VALUE`, or `None` for any other line.
fn parse_assignment(line: &str) -> Option<(String, String)> {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    line.split_once('=').filter(|(name, _)| is_name(name)).map(|(name, value)| (name.into(), value.into()))
}

/// The command with all its arguments. nvcc moves those of a long command into a file.
fn with_options_file_read(command: Vec<String>, scratch: &Path) -> Understood<Vec<String>> {
    match &command[..] {
        [program, option, file] if option == "-optf" && Path::new(file).starts_with(scratch) => {
            shell_words(&format!("{program} {}", std::fs::read_to_string(file).or(Err(file))?))
        }
        _ => Ok(command),
    }
}

/// Splits a command into its words. nvcc gives each command to a shell. We do not, so the shell must have nothing to do
/// but to split it.
fn shell_words(line: &str) -> Understood<Vec<String>> {
    let line = without_collection_of_output(line);
    if let Some(word) = first_word_for_the_shell(line) {
        return Err(word.into());
    }
    shlex::split(line).filter(|words| !words.is_empty()).ok_or_else(|| line.into())
}

/// Removes the redirections with which nvcc, with `--threads`, collects a command's output in files.
fn without_collection_of_output(line: &str) -> &str {
    match line.rsplit_once(" > ") {
        Some((command, files)) if files.contains("_stdout 2>") && files.trim_end().ends_with("_stderr") => command,
        _ => line,
    }
}

/// The first word that a POSIX shell would expand, or take for an operator or a comment.
fn first_word_for_the_shell(line: &str) -> Option<&str> {
    let mut letters = line.char_indices();
    let mut quote = None;
    let mut start = 0;
    while let Some((at, letter)) = letters.next() {
        match (quote, letter) {
            // `quote` is the mark that is open. Single quotes hide all, and elsewhere a backslash hides one letter.
            (Some(open), _) if open == letter => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (None, '"' | '\'') => quote = Some(letter),
            (None, ' ') => start = at + 1,
            // These two are special only at the start of a word.
            (None, '~' | '#') if at > start => {}
            (_, '$' | '`') | (None, '*' | '?' | ';' | '&' | '|' | '<' | '>' | '(' | ')' | '[' | '{' | '~' | '#') => {
                return line[start..].split(' ').next();
            }
            _ => {}
        }
    }
    None
}
