//! Whether a start's limits on memory, cores and processes make sense. A pure decision.

use mw_config::MIN_CORES;
use mw_protocol::{Error, Limits, Result, words};
use mw_text::phrases;

use crate::queues::demand::Demand;

/// The kernel's own limit.
const MAX_PIDS: u32 = 4_000_000;

/// Refuses limits that make no sense, or that ask for more than there is.
pub fn check(limits: &Limits, machine: impl FnOnce() -> Demand) -> Result<()> {
    if limits.is_empty() {
        return Ok(());
    }
    let machine = machine();
    let problem = match *limits {
        Limits {
            memory: Some(memory),
            ..
        } if memory.0 > machine.memory_bytes => {
            format!(
                "{memory} is more memory than this machine has, which is {}",
                words::size(machine.memory_bytes)
            )
        }
        Limits {
            cpus: Some(cpus), ..
        } if !(MIN_CORES..=machine.cores).contains(&cpus) => {
            format!(
                "a job cannot have {cpus} cores: the least is {MIN_CORES}, and this machine has {}",
                phrases::cores(machine.cores)
            )
        }
        Limits {
            pids: Some(pids), ..
        } if !(1..=MAX_PIDS).contains(&pids) => {
            format!("a limit on processes must lie between 1 and {MAX_PIDS}")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(problem))
}
