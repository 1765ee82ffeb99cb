//! Where the cores would run.

use std::collections::BTreeSet;

use super::{Finding, setting};
use crate::cpus;

const SUBJECT: &str = "CPUs";

pub fn examine(named: &[usize]) -> Vec<Finding> {
    let allowed = cpus::allowed();
    if let Some(cpu) = named.iter().find(|cpu| !allowed.contains(cpu)) {
        return vec![Finding::problem(
            SUBJECT,
            format!("`cores` names CPU {cpu}, and this process may use only {allowed:?}"),
        )];
    }
    let distinct = BTreeSet::from_iter(named.iter().copied());
    let those = |is_meant: &dyn Fn(usize) -> bool| {
        Vec::from_iter(distinct.iter().copied().filter(|&cpu| is_meant(cpu)))
    };
    let of = |cpu: usize, file: &str| setting(&format!("/sys/devices/system/cpu/cpu{cpu}/{file}"));
    let siblings = |cpu| of(cpu, "topology/thread_siblings_list");
    let has_sibling = |cpu| {
        siblings(cpu).is_some() && distinct.iter().any(|&it| it != cpu && siblings(it) == siblings(cpu))
    };
    let listed = [
        (
            those(&|cpu| named.iter().filter(|&&it| it == cpu).count() > 1),
            "have more than one core each: name each once",
        ),
        (those(&cpus::is_taken), "have a running router's cores: name others, unless that is this router"),
        (those(&has_sibling), "are threads of the same physical cores: `lscpu -e` shows which are not"),
        (
            those(&|cpu| {
                of(cpu, "cpufreq/scaling_governor").is_some_and(|governor| governor != "performance")
            }),
            "slow down when idle, which adds latency: run `cpupower frequency-set -g performance`",
        ),
    ];
    let mut warnings = Vec::from_iter(
        listed
            .into_iter()
            .filter(|(cpus, _)| !cpus.is_empty())
            .map(|(cpus, harm)| format!("{cpus:?} {harm}")),
    );
    if distinct.len().max(1) >= allowed.len() {
        warnings.push(
            "the cores leave none for the control thread and the API: allow the process one more".to_owned(),
        );
    }
    if cpus::has_quota() {
        warnings.push(
            "a cgroup's quota may pause the router: give it whole CPUs with a cpuset instead".to_owned(),
        );
    }
    if warnings.is_empty() {
        let place = if named.is_empty() {
            "one core, on a free CPU".to_owned()
        } else {
            format!("cores on {named:?}")
        };
        return vec![Finding::ok(SUBJECT, format!("{place}, of {} CPUs", allowed.len()))];
    }
    warnings.into_iter().map(|warning| Finding::warning(SUBJECT, warning)).collect()
}
