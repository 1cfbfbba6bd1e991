//! The question that the owner's own test puts to the trial's server.

use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::domain::question::Question;
use crate::trial::owners_check::OwnersCheck;

pub fn ask(session: &mut Session, check: &dyn OwnersCheck) -> Asked {
    let result = check.run(&session.server.url(), session.server.key())?;
    session.run.check_output = result.last_lines;
    // A check that has killed the server has found something graver than its own failure.
    session.server.send("health", None)?;
    match result.failure {
        None => Ok(Some(Answer::Answered)),
        Some(failure) => {
            session.run.refusals.insert(Question::Check, failure);
            Ok(None)
        }
    }
}
