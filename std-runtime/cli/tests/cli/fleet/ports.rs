//! Serial ports, played by pseudo-terminals.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;

use fedkern_runtime::fedkern::link::serial::encode;
use fedkern_runtime::fedkern::link::wire::{Body, Frame, Head, Message};
use fedkern_runtime::fleet::Serial;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, ControlModes, OptionalActions};

use crate::Desk;

/// A board's end of a cable.
struct Board(File);

impl Board {
    /// Its port is a link of that name.
    fn plug_in(desk: &Desk, name: &str) -> Self {
        let end = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&end).unwrap();
        symlink(pty::ptsname(&end, []).unwrap().to_str().unwrap(), desk.path(name)).unwrap();
        Self(end.into())
    }

    /// Starts a hello under that id, and waits for the whole answer.
    fn is_answered(&mut self, id: u8) {
        let head = Head::of_handshake(Message::Hello, &[id; 16]);
        let mut frame = [0; 20];
        let len = Frame { head, body: Body::Piece { offset: 0, bytes: &[5], last: true } }.write(&mut frame);
        let mut line = [0; 32];
        let len = encode(&frame[..len.unwrap()], &mut line).unwrap();
        self.0.write_all(&line[..len]).unwrap();
        // A frame has a zero before and after it.
        for _ in 0..2 {
            let mut byte = [1];
            while byte != [0] {
                self.0.read_exact(&mut byte).unwrap();
            }
        }
    }
}

#[test]
fn a_port_has_one_coordinator_under_any_name_until_that_is_killed() {
    let desk = Desk::new();
    let mut board = Board::plug_in(&desk, "port");
    symlink("port", desk.path("by-id")).unwrap();
    let first = desk.serving("--out run --serial port");
    desk.launch("serve", "--out other --serial by-id").fails_with("cannot open by-id: it is in use");
    assert!(!desk.path("other").exists());
    board.is_answered(1);

    drop(first);
    let _resumed = desk.serving("--out run --resume --serial by-id");
    board.is_answered(1);
}

#[test]
fn a_port_that_is_named_twice_is_refused() {
    let desk = Desk::new();
    let _board = Board::plug_in(&desk, "port");
    symlink("port", desk.path("by-id")).unwrap();
    for name in ["port", "by-id"] {
        let message = desk.launch("serve", &format!("--out run --serial port {name}")).ends(2);
        assert!(message.contains(&format!("named twice, as port and as {name}")), "{message}");
    }
    assert!(!desk.path("run").exists());
}

#[test]
fn a_program_can_open_a_port_that_it_has_just_dropped() {
    let desk = Desk::new();
    let _board = Board::plug_in(&desk, "port");
    let paths = [desk.path("port").display().to_string()];
    for _ in 0..2 {
        Serial::open(&paths, 115_200, Arc::new(|_| {})).unwrap();
    }
}

#[test]
fn a_port_that_comes_back_is_served_again() {
    let desk = Desk::new();
    let board = Board::plug_in(&desk, "port");
    let mut serve = desk.serving("--out run --serial port");
    fs::remove_file(desk.path("port")).unwrap();
    drop(board);
    serve.says("lost port");
    let mut board = Board::plug_in(&desk, "port");
    serve.says("port is back");
    board.is_answered(1);
}

#[test]
fn two_boards_with_one_id_are_noted() {
    let desk = Desk::new();
    let mut boards = ["left", "right"].map(|name| Board::plug_in(&desk, name));
    let mut serve = desk.serving("--out run --serial left right");
    for (board, id) in [(0, 1), (1, 2), (0, 1), (1, 2), (1, 1)] {
        boards[board].is_answered(id);
    }
    assert!(!serve.text().contains("one device"), "{}", serve.text());
    boards[0].is_answered(1);
    serve.says("left and right speak as one device");
}

#[test]
fn only_hold_keeps_dtr_up_at_the_close_and_a_port_without_the_line_is_noted() {
    for (option, is_set, hangs_up) in
        [("", false, true), ("--dtr off", true, true), ("--dtr hold", true, false)]
    {
        let desk = Desk::new();
        let board = Board::plug_in(&desk, "port");
        let mut settings = termios::tcgetattr(&board.0).unwrap();
        settings.control_modes.insert(ControlModes::HUPCL);
        termios::tcsetattr(&board.0, OptionalActions::Now, &settings).unwrap();

        let serve = desk.serving(&format!("--out run --serial port {option}"));
        assert_eq!(serve.text().contains("port has no DTR line"), is_set, "{}", serve.text());
        assert_eq!(
            termios::tcgetattr(&board.0).unwrap().control_modes.contains(ControlModes::HUPCL),
            hangs_up
        );
    }
}

#[test]
fn a_private_run_needs_no_answers_and_keeps_its_secret_through_a_kill() {
    let desk = Desk::new();
    let _board = Board::plug_in(&desk, "port");
    let words =
        "--out run --resume --serial port --set privacy={clip=1,noise=1} --set algorithm={name='fedavg'}";
    let text = desk.serving(words).text();
    assert!(text.contains("publish neither the logs nor run/checkpoint/secret"), "{text}");
    assert!(text.contains("a plain link") && !text.contains("protects nobody"), "{text}");
    let path = desk.path("run/checkpoint/secret");
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);

    let secret = fs::read(&path).unwrap();
    drop(desk.serving(&format!("{words} --min-answers 0")));
    assert_eq!(fs::read(&path).unwrap(), secret);
    fs::write(&path, &secret[1..]).unwrap();
    assert!(desk.launch("serve", words).ends(2).contains("run/checkpoint/secret is damaged"));
}
