//! The `vgdb` command: a relay between GDB and a checked process, or a way to send that process monitor commands.

use crate::packets::{self, INTERRUPT, Received, hex, unhex};
use crate::rendezvous::{self, command_line};
use crate::sys;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use vakt_report::printable;

const USAGE: &str = "\
usage: vgdb [OPTIONS] [[-c] COMMAND]...

With commands, sends them to a program that Vakt is running. With none, relays for GDB: target remote | vgdb

  --pid=N             the process, if there is more than one
  --vgdb-prefix=TEXT  only processes that were given the same option
  --wait=SECONDS      how long to wait for one to start
  --cmd-time-out=N    how many seconds it may take to answer
  --port=N            take GDB's connection on this port of 127.0.0.1, from the same user only
  -l                  list the processes
";

#[derive(Default)]
struct Arguments {
    process: Option<u32>,
    prefix: Option<String>,
    wait: u64,
    answer_time_out: Option<u64>,
    port: Option<u16>,
    lists: bool,
    helps: bool,
    commands: Vec<String>,
}

impl Arguments {
    fn parse(words: &[String]) -> Result<Self, String> {
        fn number<T: std::str::FromStr>(name: &str, value: &str) -> Result<T, String> {
            value.parse().map_err(|_| format!("{name} needs a number, not {value:?}"))
        }
        let mut parsed = Self::default();
        for word in words {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            match (name, parsed.commands.last_mut()) {
                ("-c", _) => parsed.commands.push(String::new()),
                (_, Some(command)) => *command += &format!("{word} "),
                ("--pid", _) => parsed.process = Some(number(name, value)?),
                ("--vgdb-prefix", _) => parsed.prefix = Some(value.to_owned()),
                ("--wait", _) => parsed.wait = number(name, value)?,
                ("--cmd-time-out", _) => parsed.answer_time_out = Some(number(name, value)?),
                ("--port", _) => parsed.port = Some(number(name, value)?),
                // It says when to break into a process that is blocked, which always happens at once.
                ("--max-invoke-ms", _) => _ = number::<u64>(name, value)?,
                ("-l", _) => parsed.lists = true,
                ("-h" | "--help", _) => parsed.helps = true,
                ("--multi" | "--vgdb-multi" | "--valgrind" | "--vargs", _) => {
                    return Err(format!(
                        "{name} is not supported: start the program with vakt --gdb, or --vgdb-error=0"
                    ));
                }
                _ if word.starts_with('-') => return Err(format!("unknown option {name}; --help lists the options")),
                _ => parsed.commands.push(format!("{word} ")),
            }
        }
        Ok(parsed)
    }

    fn candidates(&self) -> Vec<u32> {
        match self.process {
            Some(process) => Vec::from_iter(rendezvous::is_checked(process, self.prefix.as_deref()).then_some(process)),
            None => rendezvous::checked_processes(self.prefix.as_deref()),
        }
    }

    fn choose_process(&self) -> Result<u32, String> {
        let started = Instant::now();
        loop {
            match (&self.candidates()[..], self.process) {
                (&[process], _) => return Ok(process),
                ([], _) if started.elapsed().as_secs() < self.wait => std::thread::sleep(Duration::from_millis(20)),
                ([], Some(process)) => {
                    return Err(format!(
                        "process {process} is not one of yours under Vakt, or has other --vgdb options"
                    ));
                }
                ([], None) => return Err("no program of yours is running under Vakt with this --vgdb-prefix".into()),
                (several, _) => {
                    eprint!("{}", listing(several));
                    return Err("more than one program is running under Vakt; choose one with --pid".into());
                }
            }
        }
    }
}

fn listing(processes: &[u32]) -> String {
    let line = |&process: &u32| {
        // In the words that Valgrind's `callgrind_control` looks for.
        let tool = if rendezvous::runs_callgrind(process) { "valgrind --tool=callgrind " } else { "" };
        format!("use --pid={process} for {tool}{}\n", printable(&command_line(process).join(" ")))
    };
    processes.iter().map(line).collect()
}

/// Says whether every command worked.
fn send_commands(mut stream: &UnixStream, commands: &[String]) -> io::Result<bool> {
    let mut all_worked = true;
    let packets = commands.iter().map(|command| format!("qRcmd,{}", hex(command.as_bytes())));
    for packet in packets.chain(["D".to_owned()]) {
        sys::send_all(stream.as_raw_fd(), &packets::frame(packet.as_bytes()))?;
        loop {
            let Received::Packet(answer) = packets::receive(&mut stream)? else { continue };
            match answer.strip_prefix(b"O").and_then(unhex) {
                Some(output) => io::stdout().write_all(&output)?,
                None => break all_worked &= answer == b"OK",
            }
        }
    }
    Ok(all_worked)
}

/// A running process reads nothing unless it gets a knock: so it gets one for Ctrl-C, and when GDB has gone.
fn relay(
    process: u32,
    stream: &UnixStream,
    mut from_gdb: impl Read + Send + 'static,
    mut to_gdb: impl Write,
) -> io::Result<()> {
    let to_process = stream.try_clone()?;
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = from_gdb.read(&mut buffer)
            && sys::send_all(to_process.as_raw_fd(), &buffer[..count]).is_ok()
        {
            if buffer[..count].contains(&INTERRUPT) {
                _ = rendezvous::knock(process);
            }
        }
        // A process that has closed its end may be another program by now.
        if !sys::is_readable(to_process.as_raw_fd(), 0) && to_process.shutdown(Shutdown::Write).is_ok() {
            _ = rendezvous::knock(process);
        }
    });
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = { stream }.read(&mut buffer) {
        to_gdb.write_all(&buffer[..count]).and_then(|()| to_gdb.flush())?;
    }
    Ok(())
}

/// The user who owns the other end of a connection within this machine.
fn user_of(stream: &TcpStream) -> Option<u32> {
    let ends = [stream.peer_addr().ok()?, stream.local_addr().ok()?].map(|end| format!("0100007F:{:04X}", end.port()));
    std::fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        (fields.get(1..3)? == ends && fields.get(3) == Some(&"01")).then(|| fields.get(7)?.parse().ok())?
    })
}

fn accept_gdb(port: u16) -> io::Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    eprintln!("listening on port {} ...", listener.local_addr()?.port());
    loop {
        let (stream, peer) = listener.accept()?;
        if peer.ip() == Ipv4Addr::LOCALHOST && user_of(&stream) == Some(sys::user()) {
            return stream.set_nodelay(true).map(|()| stream);
        }
        eprintln!("vgdb: refused a connection from another user");
    }
}

fn work(words: &[String]) -> Result<bool, String> {
    let arguments = Arguments::parse(words)?;
    if arguments.helps || arguments.lists {
        let text = if arguments.helps { USAGE.to_owned() } else { listing(&arguments.candidates()) };
        return Ok(io::stdout().write_all(text.as_bytes()).is_ok());
    }
    let process = arguments.choose_process()?;
    let gdb = arguments.port.map(|port| accept_gdb(port).map_err(|error| format!("cannot use port {port}: {error}")));
    let gdb = gdb.transpose()?;
    let (stream, _listener) =
        rendezvous::call(process, arguments.prefix.as_deref(), arguments.answer_time_out.unwrap_or(u64::MAX))?;
    let outcome = match gdb {
        Some(gdb) => gdb.try_clone().and_then(|from| relay(process, &stream, from, gdb)).map(|()| true),
        None if arguments.commands.is_empty() => {
            // GDB has the terminal's Ctrl-C too, and passes it on as a byte.
            sys::block_signals(1 << (libc::SIGINT - 1));
            relay(process, &stream, io::stdin(), io::stdout()).map(|()| true)
        }
        None => {
            let time_out = arguments.answer_time_out.map(Duration::from_secs);
            stream.set_read_timeout(time_out).and_then(|()| send_commands(&stream, &arguments.commands))
        }
    };
    let is_killing = arguments.commands.last().is_some_and(|command| command.starts_with("v.k"));
    outcome.or_else(|error| if is_killing { Ok(true) } else { Err(format!("lost process {process}: {error}")) })
}

/// Takes the words after the command's name, and answers with its exit status.
pub fn run(words: &[String]) -> u8 {
    let worked = work(words).unwrap_or_else(|problem| {
        eprintln!("vgdb: {}", printable(&problem));
        false
    });
    u8::from(!worked)
}
