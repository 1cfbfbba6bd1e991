//! The timed requests of one server start.

use serde::{Deserialize, Serialize};

use crate::domain::question::Question;
use crate::domain::speed::{self, Metric, Speeds};

/// The speeds of each timed request. There are several if the context is too small for one long request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timings(pub Vec<Speeds>);

impl Timings {
    /// A figure that is not a usable number is left out.
    pub fn add(&mut self, mut speeds: Speeds) {
        speeds.retain(|metric, speed| speed.is_normal() || (*metric == Metric::AcceptedDrafts && *speed == 0.0));
        self.0.push(speeds);
    }

    pub fn speeds(&self) -> Speeds {
        speed::medians(&self.0)
    }

    /// Returns the widest spread among the short speeds, as the interquartile range divided by the median.
    pub fn spread(&self) -> f64 {
        let mut widest: f64 = 0.0;
        for (metric, median) in self.speeds() {
            if metric.question() == Question::DeepText || !metric.counts_tokens() {
                continue;
            }
            let mut figures: Vec<_> = self.0.iter().filter_map(|speeds| speeds.get(&metric).copied()).collect();
            figures.sort_by(f64::total_cmp);
            let quarter = figures.len() / 4;
            widest = widest.max((figures[figures.len() - 1 - quarter] - figures[quarter]) / median);
        }
        widest
    }
}
