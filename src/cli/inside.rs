//! The entry point of a gfxup that another gfxup has mounted into a container.

use std::process::ExitCode;

use crate::container::INSIDE_FLAG;
use crate::error::Error;
use crate::evaluate;
use crate::launcher;
use crate::process::Ending;
use crate::ui::{self, Ui};

/// A shell gives this exit code when it cannot run a command.
const NOT_STARTED: u8 = 127;

/// Returns `None` if this gfxup was started in the ordinary way.
pub fn run() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != INSIDE_FLAG {
        return None;
    }
    ui::choose_colours(None);
    let ui = Ui { is_beside_tool: true, ..Ui::default() };
    let result = match arguments.next()?.to_str()? {
        launcher::image::TASK => launcher::image::launch_inside(&ui),
        evaluate::image::TASK => evaluate::image::work().map(|()| Ending::Exited(0)).map_err(Error::from),
        _ => return None,
    };
    Some(ExitCode::from(match result {
        Ok(Ending::Exited(code)) => code as u8,
        // The first process of a container cannot end by a signal, so it reports one as a shell does.
        Ok(ending) => ending.signal().map_or(1, |signal| 128 + signal.0 as u8),
        Err(error) => {
            ui.error(&error);
            NOT_STARTED
        }
    }))
}
