//! Yes-or-no questions, asked on the terminal itself since standard input may be a piped script.

use std::fs::File;
use std::sync::{Mutex, PoisonError};

use console::Term;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};

/// The terminal and its modes while a question is open.
static ASKING: Mutex<Option<(File, Termios)>> = Mutex::new(None);

/// `None` if there is no terminal, or if we are in its background and reading would stop us.
pub fn confirm(question: &str) -> Option<bool> {
    let term = Term::stderr();
    let tty = File::open("/dev/tty").ok()?;
    if !term.is_term() || tcgetpgrp(&tty).ok()? != rustix::process::getpgrp() {
        return None;
    }
    super::meter::clear_bars();
    let modes = tcgetattr(&tty).ok()?;
    *ASKING.lock().unwrap_or_else(PoisonError::into_inner) = Some((tty, modes));
    let (context, question) = question.rsplit_once('\n').unwrap_or(("", question));
    let _ = term.write_line(context);
    let answer = dialoguer::Confirm::new().with_prompt(question).default(false).interact_on_opt(&term);
    restore_terminal();
    if answer.as_ref().is_err_and(|dialoguer::Error::IO(error)| error.kind() == std::io::ErrorKind::Interrupted) {
        // Ctrl-C is no "no": the signal that it raised ends the process.
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
    Some(answer.ok().flatten().unwrap_or(false))
}

/// Undoes what an open question or a progress bar did to the terminal.
pub fn restore_terminal() {
    super::meter::clear_bars();
    if let Some((tty, modes)) = ASKING.lock().unwrap_or_else(PoisonError::into_inner).take() {
        let _ = tcsetattr(tty, OptionalActions::Now, &modes);
        let _ = Term::stderr().show_cursor();
    }
}
