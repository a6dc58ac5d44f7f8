//! How much memory and disk this process can have.

use std::fs;
use std::path::Path;

const ULIMIT: &str = "`ulimit` allows";

/// Bytes of memory, where the system tells.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Machine {
    /// What no process here can exceed, and what sets that.
    pub limit: Option<(u64, &'static str)>,
    /// What other programs leave.
    pub free: Option<u64>,
}

/// One of the bounds on this process's memory.
pub(crate) struct Limit {
    pub bytes: u64,
    /// What sets it, in words that a size can follow.
    pub bound: &'static str,
    /// What the process has taken of it.
    pub used: u64,
}

impl Machine {
    pub fn read() -> Self {
        let limit = limits().map(|limit| (limit.bytes, limit.bound)).min();
        Self { limit, free: proc_bytes(&proc_file("meminfo"), "MemAvailable:") }
    }

    /// One of that many processes' share.
    #[cfg(feature = "mpi")]
    pub fn shared(self, processes: u64) -> Self {
        let limit = match self.limit {
            Some((bytes, bound)) if processes > 1 && bound != ULIMIT => {
                Some((bytes / processes, "one rank's share of the machine is"))
            }
            own => own,
        };
        Self { limit, free: self.free.map(|bytes| bytes / processes) }
    }
}

/// A limit that has no room for that many more bytes.
pub(crate) fn shortage(bytes: u64) -> Option<Limit> {
    limits().find(|limit| limit.used.saturating_add(bytes) > limit.bytes)
}

fn limits() -> impl Iterator<Item = Limit> {
    let [address_space, data_segment] = resource_limits();
    let group = cgroup_limit(&proc_file("self/cgroup"), |path| fs::read_to_string(path).ok());
    let limits = [
        (address_space, ULIMIT, "VmSize:"),
        (data_segment, ULIMIT, "VmData:"),
        (group, "its control group allows", "RssAnon:"),
        (proc_bytes(&proc_file("meminfo"), "MemTotal:"), "the machine has", "RssAnon:"),
    ];
    let status = proc_file("self/status");
    limits.into_iter().filter_map(move |(bytes, bound, usage_key)| {
        Some(Limit { bytes: bytes?, bound, used: proc_bytes(&status, usage_key).unwrap_or(0) })
    })
}

/// Empty on a system that has no such file.
fn proc_file(name: &str) -> String {
    fs::read_to_string(Path::new("/proc").join(name)).unwrap_or_default()
}

fn proc_bytes(text: &str, key: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    line.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The lowest limit on this process's control groups and on those above them, in either version.
fn cgroup_limit(groups: &str, read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let files = Path::new(group.trim_start_matches('/'))
            .ancestors()
            .map(|group| Path::new(root).join(group).join(file));
        files.filter_map(|path| read(&path)?.trim().parse::<u64>().ok()).min()
    };
    groups.lines().filter_map(limit_of).min()
}

/// What `ulimit -v` and `ulimit -d` allow.
#[cfg(target_os = "linux")]
fn resource_limits() -> [Option<u64>; 2] {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

#[cfg(not(target_os = "linux"))]
fn resource_limits() -> [Option<u64>; 2] {
    [None; 2]
}

/// The free bytes on the disk that holds `path`, or will once it is created.
#[cfg(unix)]
pub(crate) fn free_disk(path: &Path) -> Option<u64> {
    let disk = std::path::absolute(path).ok()?.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    // Some network and user-space file systems report no size at all.
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
pub(crate) fn free_disk(_path: &Path) -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_a_process_limits_it() {
        let read = |path: &Path| {
            let text = match path.to_str()?.replace('\\', "/").as_str() {
                "/sys/fs/cgroup/job/step/memory.max" => "max\n",
                "/sys/fs/cgroup/job/memory.max" => "3000\n",
                "/sys/fs/cgroup/memory.max" => "5000\n",
                "/sys/fs/cgroup/memory/memory.limit_in_bytes" => "7000\n",
                _ => return None,
            };
            Some(text.into())
        };
        assert_eq!(cgroup_limit("0::/job/step\n", read), Some(3000));
        // A container sees its own group at the root, under the host's name for it.
        assert_eq!(cgroup_limit("5:cpu:/job\n4:memory:/docker/1f\n", read), Some(7000));
        assert_eq!(cgroup_limit("5:cpu:/job\n", read), None);
        assert_eq!(proc_bytes("MemTotal:  9 kB\nMemAvailable:   2 kB\n", "MemAvailable:"), Some(2048));
    }
}
