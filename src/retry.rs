//! Repeats work whose result may have been bad luck.

/// Calls `attempt` until its result is no longer `is_doubtful`, but at most `most_tries` times, and returns the last
/// result.
pub fn retry<T>(most_tries: usize, mut attempt: impl FnMut() -> T, is_doubtful: impl Fn(&T) -> bool) -> T {
    let mut result = attempt();
    for _ in 1..most_tries {
        if !is_doubtful(&result) {
            break;
        }
        result = attempt();
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stops_at_the_first_sure_result_or_at_the_last_try() {
        for (most_tries, sure_from, expected) in [(3, 1, 1), (3, 2, 2), (3, 9, 3), (1, 9, 1)] {
            let mut tries = 1..;
            assert_eq!(retry(most_tries, || tries.next().unwrap(), |count| *count < sure_from), expected);
        }
    }
}
