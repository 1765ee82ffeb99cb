//! How much memory this process may use.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, its cgroups' limits and its own.
pub fn memory_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    let limits = own.into_iter().flatten().chain(cgroup_limit(Path::new("/sys/fs/cgroup"), &membership));
    limits.fold(machine.totalram * u64::from(machine.mem_unit), u64::min)
}

/// A limit may be set at any level above the process. In a container, only the levels at `root` may be visible.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |level| fs::read_to_string(mount.join(level).join(file)).ok()?.trim().parse().ok();
        Path::new(path).ancestors().filter_map(limit).min()
    });
    limits.min()
}

#[test]
fn the_tightest_limit_above_the_process_holds_in_either_version_of_cgroups() {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("memory.max", "900\n"),
        ("slice/memory.max", "500\n"),
        ("slice/unit/memory.max", "max\n"),
        ("memory/old/memory.limit_in_bytes", "300\n"),
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let limits = ["0::/slice/unit", "0::/not/mounted", "5:cpu:/slice\n4:memory:/old", "5:cpu:/slice"]
        .map(|membership| cgroup_limit(root.path(), membership));
    assert_eq!(limits, [Some(500), Some(900), Some(300), None]);
}
