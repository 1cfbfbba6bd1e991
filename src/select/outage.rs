//! When a failure of the network is the reason to give for how a run ended.

use super::{History, ListingError, Outcome, Situation};
use crate::error::{Blame, Error};

impl History {
    /// The failures of the network, each with the publisher that it hid. A download that was cut off comes first.
    pub fn outages(&self) -> Vec<ListingError> {
        let downloads = self.trials.iter().rev().filter_map(|(candidate, outcome)| match outcome {
            Outcome::Unreachable(Some(error)) => {
                Some(ListingError { publisher: candidate.publisher.clone(), age: 0, error: error.clone() })
            }
            _ => None,
        });
        downloads
            .chain(self.listing_errors.iter().filter(|failure| failure.error.blame == Blame::Network).cloned())
            .collect()
    }

    /// For a run in which nothing passed. Missing packages are the better reason, unless a download was cut off.
    pub fn outage_to_blame(&self, lacks_packages: bool) -> Option<Error> {
        let was_cut_off = self.trials.iter().any(|(_, outcome)| matches!(outcome, Outcome::Unreachable(_)));
        self.outages().into_iter().next().filter(|_| was_cut_off || !lacks_packages).map(|outage| outage.error)
    }

    /// For an update whose build works. The network matters if it hid that build's own publisher, or cut a download off.
    pub fn outage_that_hid_an_update(&self, situation: &Situation) -> Option<Error> {
        let was_cut_off = self
            .trials
            .iter()
            .any(|(candidate, outcome)| candidate.offer.is_some() && matches!(outcome, Outcome::Unreachable(_)));
        let is_own = |outage: &ListingError| {
            situation.active.as_ref().is_some_and(|active| active.build.publisher == outage.publisher)
        };
        let matters = |outage: &ListingError| was_cut_off || is_own(outage) || situation.choices.own_source().is_some();
        self.outages().into_iter().find(matters).map(|outage| outage.error)
    }
}
