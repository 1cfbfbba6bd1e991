//! One of the engine's containers, as `inspect` describes it. Its variables may hold secrets, so it is never stored.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::Deserialize;
use serde_with::{DefaultOnNull, serde_as};

use super::client::Client;
use super::images::parse_id;
use super::pasted::PastedRun;
use super::sandbox::{Mount, Sandbox};
use crate::digest::Sha256;
use crate::error::Result;
use crate::label::Label;
use crate::process::running::{Address, Described, Route, Running, is_own_address};

/// The label of gfxup's own containers. Its value is the path of the folder that they share with this machine.
pub(super) const LABEL: &str = "gfxup.shared";

#[serde_as]
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Container {
    pub id: String,
    name: String,
    image: String,
    /// The arguments of its first process.
    #[serde_as(as = "DefaultOnNull")]
    pub(super) args: Vec<String>,
    pub(super) state: State,
    pub(super) restart_count: u32,
    config: Config,
    host_config: HostConfig,
    #[serde_as(as = "DefaultOnNull")]
    mounts: Vec<MountInfo>,
    network_settings: NetworkSettings,
    /// The engine that has it.
    #[serde(skip)]
    client: Option<Client>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct State {
    pub status: String,
    pub pid: i32,
    pub conmon_pid: i32,
    pub exit_code: i32,
    #[serde(rename = "OOMKilled")]
    pub was_out_of_memory: bool,
    pub started_at: String,
}

#[serde_as]
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    image: String,
    user: String,
    working_dir: PathBuf,
    #[serde_as(as = "DefaultOnNull")]
    env: Vec<String>,
    #[serde_as(as = "DefaultOnNull")]
    labels: BTreeMap<String, String>,
    #[serde_as(as = "DefaultOnNull")]
    annotations: BTreeMap<String, String>,
    /// Only podman has this. When it is rootless, nothing else tells of the devices.
    #[serde_as(as = "DefaultOnNull")]
    create_command: Vec<String>,
}

#[serde_as]
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    network_mode: String,
    runtime: String,
    readonly_rootfs: bool,
    auto_remove: bool,
    memory: i64,
    memory_swap: i64,
    nano_cpus: i64,
    shm_size: i64,
    pids_limit: Option<i64>,
    cpuset_cpus: String,
    cpuset_mems: String,
    #[serde_as(as = "DefaultOnNull")]
    devices: Vec<Device>,
    #[serde_as(as = "DefaultOnNull")]
    group_add: Vec<String>,
    #[serde_as(as = "DefaultOnNull")]
    cap_drop: Vec<String>,
    #[serde_as(as = "DefaultOnNull")]
    security_opt: Vec<String>,
    #[serde_as(as = "DefaultOnNull")]
    ulimits: Vec<Ulimit>,
    #[serde_as(as = "DefaultOnNull")]
    tmpfs: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Device {
    path_on_host: String,
    path_in_container: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Ulimit {
    name: String,
    soft: serde_json::Number,
    hard: serde_json::Number,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct MountInfo {
    #[serde(rename = "Type")]
    kind: String,
    name: String,
    source: PathBuf,
    destination: PathBuf,
}

#[serde_as]
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NetworkSettings {
    #[serde_as(as = "DefaultOnNull")]
    ports: BTreeMap<String, Option<Vec<PublishedPort>>>,
    #[serde_as(as = "DefaultOnNull")]
    networks: BTreeMap<String, AttachedNetwork>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct AttachedNetwork {
    #[serde(rename = "IPAddress")]
    address: String,
    #[serde(rename = "Gateway")]
    gateway: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PublishedPort {
    host_ip: String,
    host_port: String,
}

impl Client {
    /// The containers that `ps` lists with these flags.
    pub fn containers(&self, flags: &[&str]) -> Result<Vec<Container>> {
        let ids = self.output(["ps", "--quiet", "--no-trunc"].iter().chain(flags))?;
        let found: Vec<Container> = self.inspect("container", &Vec::from_iter(ids.split_whitespace()))?;
        Ok(found.into_iter().map(|container| Container { client: Some(self.clone()), ..container }).collect())
    }
}

impl Container {
    pub fn name(&self) -> &str {
        self.name.trim_start_matches('/')
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.config.labels.get(name).map(String::as_str)
    }

    pub fn image_id(&self) -> Option<Sha256> {
        parse_id(&self.image)
    }

    /// The name by which it asked for its image.
    pub fn image_name(&self) -> &str {
        &self.config.image
    }

    /// The profile whose tag it names, so that it gets that profile's active image whenever it is made again.
    pub fn followed_profile(&self) -> Option<Label> {
        let name = self.image_name().trim_end_matches(":latest");
        name.strip_prefix("localhost/gfxup/")?.parse().ok()
    }

    pub fn is_running(&self) -> bool {
        self.state.status == "running"
    }

    /// Returns the container's processes, with the oldest first.
    pub fn processes(&self) -> Vec<Running> {
        if !self.is_running() {
            return Vec::new();
        }
        let described = Described { variables: variables(&self.config.env), folder: self.config.working_dir.clone() };
        Running::family_of(self.state.pid, &described)
    }

    /// The variables that its image does not set, or sets otherwise. A new image brings its own.
    pub fn own_variables(&self) -> Result<BTreeMap<String, String>> {
        let mut own = self.config.env.clone();
        if let Some(image) = self.client()?.image(&self.image)? {
            own.retain(|setting| !image.variables().contains(setting));
        }
        Ok(variables(&own))
    }

    /// Returns the mounts, devices, user and limits that the container has.
    pub fn sandbox(&self) -> Result<Sandbox> {
        let image = self.client()?.image(&self.image)?;
        Ok(self.sandbox_beyond(image.as_ref().map_or("", |image| image.user())))
    }

    /// `image_user` is the user that its image names, and that a new image may name differently.
    fn sandbox_beyond(&self, image_user: &str) -> Sandbox {
        let host = &self.host_config;
        let mut sandbox = Sandbox::default();
        sandbox.mounts = self.mounts();
        for device in &host.devices {
            sandbox.add("--device", &format!("{}:{}", device.path_on_host, device.path_in_container));
        }
        let typed = PastedRun::parse(&self.config.create_command, "/".as_ref()).sandbox;
        for (flag, value) in typed.flags().filter_map(|word| word.split_once('=')) {
            if ["--userns", "--uidmap", "--gidmap", "--subuidname", "--subgidname"].contains(&flag)
                || (flag == "--device" && host.devices.is_empty())
            {
                sandbox.add(flag, value);
            }
        }
        // podman prints `oci` for whichever runtime it uses.
        if host.runtime != "oci" {
            sandbox.add("--runtime", &host.runtime);
        }
        if self.config.user != image_user {
            sandbox.add("--user", &self.config.user);
        }
        if self.config.annotations.contains_key("run.oci.keep_original_groups") {
            sandbox.add("--group-add", "keep-groups");
        }
        for (flag, values) in
            [("--group-add", &host.group_add), ("--cap-drop", &host.cap_drop), ("--security-opt", &host.security_opt)]
        {
            for value in values {
                sandbox.add(flag, &value.replace("seccomp:", "seccomp="));
            }
        }
        host.add_limits_to(&mut sandbox);
        sandbox
    }

    /// A volume with no name of the owner's is left out, since the next container gets another.
    fn mounts(&self) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for MountInfo { kind, name, source, destination } in self.mounts.iter().cloned() {
            let is_named_volume = kind == "volume" && name.parse::<Sha256>().is_err();
            if (kind == "bind" && !destination.starts_with("/dev")) || is_named_volume {
                mounts.push(Mount { source, target: destination, volume: is_named_volume.then_some(name) });
            }
        }
        mounts.sort_by(|one, other| one.target.cmp(&other.target));
        mounts
    }

    /// Where this user finds one of its files, if that lies in a mount.
    pub fn host_path(&self, inside: &std::path::Path) -> Option<PathBuf> {
        let mut sandbox = Sandbox::default();
        sandbox.mounts = self.mounts();
        sandbox.host_path(inside)
    }

    pub fn has_own_network(&self) -> bool {
        self.host_config.network_mode != "host"
    }

    /// Whether it was started with this variable, be it from its image or from its owner.
    pub fn has_variable(&self, name: &str, value: &str) -> bool {
        self.config.env.contains(&format!("{name}={value}"))
    }

    /// How this machine reaches an address in the container, if it can.
    pub fn route_to(&self, inside: Address) -> Option<Route> {
        let port = match &inside {
            Address::Unix(path) => return self.host_path(path).map(|path| Route::to(Address::Unix(path))),
            Address::Tcp(_) if !self.has_own_network() => return Some(Route::to(inside)),
            Address::Tcp(address) if address.ip().is_loopback() => return None,
            Address::Tcp(address) => address.port(),
        };
        if let Some(Some(published)) = self.network_settings.ports.get(&format!("{port}/tcp"))
            && let Some(first) = published.first()
        {
            let ip = first.host_ip.parse().unwrap_or(IpAddr::from(Ipv4Addr::UNSPECIFIED));
            return Some(Route::to(Address::Tcp(SocketAddr::new(ip, first.host_port.parse().ok()?))));
        }
        // Unless this machine is a network's gateway, the container's address there could be a stranger's here.
        let mut networks = self.network_settings.networks.values();
        let bridge = networks.find(|network| network.gateway.parse().is_ok_and(is_own_address))?;
        Some(Route { address: Address::Tcp(SocketAddr::new(bridge.address.parse().ok()?, port)), exposed_at: None })
    }

    /// Stops it if it is still running. The engine kills it if it does not end by itself.
    pub fn stop(&self) -> Result<()> {
        self.client()?.output(["stop", &self.id])?;
        if self.host_config.auto_remove {
            // systemd ends podman's monitor before that has removed the container.
            self.remove()?;
        }
        Ok(())
    }

    /// Whether it was meant to be removed when it ended, and is still there.
    pub(super) fn is_leftover(&self) -> bool {
        self.host_config.auto_remove && !self.is_running()
    }

    pub(super) fn remove(&self) -> Result<()> {
        self.client()?.output(["rm", "--force", "--volumes", &self.id]).map(drop)
    }

    fn client(&self) -> Result<Client> {
        self.client.clone().map_or_else(Client::installed, Ok)
    }
}

impl HostConfig {
    fn add_limits_to(&self, sandbox: &mut Sandbox) {
        for (flag, number) in [
            ("--memory", self.memory),
            ("--memory-swap", self.memory_swap),
            ("--shm-size", self.shm_size),
            ("--pids-limit", self.pids_limit.unwrap_or_default()),
        ] {
            if number > 0 {
                sandbox.add(flag, &number.to_string());
            }
        }
        if self.nano_cpus > 0 {
            sandbox.add("--cpus", &(self.nano_cpus as f64 / 1e9).to_string());
        }
        sandbox.add("--cpuset-cpus", &self.cpuset_cpus);
        sandbox.add("--cpuset-mems", &self.cpuset_mems);
        for Ulimit { name, soft, hard } in &self.ulimits {
            // Older versions of podman print "no limit" as the largest number, which they do not read back.
            let [soft, hard] = [soft, hard].map(|limit| limit.as_i64().unwrap_or(-1));
            sandbox.add("--ulimit", &format!("{}={soft}:{hard}", name.trim_start_matches("RLIMIT_").to_lowercase()));
        }
        if self.readonly_rootfs {
            sandbox.add("--read-only", "true");
        }
        for folder in self.tmpfs.keys() {
            sandbox.add("--tmpfs", folder);
        }
    }
}

fn variables(settings: &[String]) -> BTreeMap<String, String> {
    let pairs = settings.iter().filter_map(|setting| setting.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container() -> Container {
        let inspected = r#"{
            "Config": {"Image": "localhost/gfxup/chat:latest", "User": "1000", "Env": null},
            "HostConfig": {
                "NetworkMode": "bridge", "Privileged": true, "CapAdd": ["SYS_ADMIN"], "Memory": 1024, "PidsLimit": null,
                "Devices": [{"PathOnHost": "/dev/kfd", "PathInContainer": "/dev/kfd"}], "GroupAdd": ["993"],
                "SecurityOpt": ["seccomp:unconfined", "label=type:spc_t"],
                "Ulimits": [{"Name": "RLIMIT_MEMLOCK", "Soft": 18446744073709551615, "Hard": -1}]
            },
            "Mounts": [{"Type": "bind", "Source": "/srv", "Destination": "/models", "Mode": "Z"}],
            "NetworkSettings": {"Ports": {"8080/tcp": [{"HostIp": "", "HostPort": "9000"}], "8081/tcp": null}}
        }"#;
        serde_json::from_str(inspected).unwrap()
    }

    #[test]
    fn a_trial_gets_the_devices_groups_and_limits_and_nothing_more() {
        let expected = "--device=/dev/kfd:/dev/kfd --user=1000 --group-add=993 --security-opt=seccomp=unconfined \
                        --memory=1024 --ulimit=memlock=-1:-1";
        assert_eq!(crate::text::join(container().sandbox_beyond("").flags(), " "), expected);
        assert!(!container().sandbox_beyond("1000").has_flag("--user"));
        assert_eq!(container().followed_profile(), Some(Label::made_from("chat")));
    }

    #[test]
    fn a_server_is_reached_by_its_published_port_or_through_a_mount() {
        let route = |inside: &str| container().route_to(Address::Tcp(inside.parse().unwrap()));
        let published = route("0.0.0.0:8080").unwrap();
        assert_eq!(published.address.to_string(), "127.0.0.1:9000");
        assert_eq!(published.exposed_at.unwrap().to_string(), "0.0.0.0:9000");
        assert!(route("0.0.0.0:8081").is_none() && route("127.0.0.1:8080").is_none());
        assert_eq!(container().route_to(Address::Unix("/models/a".into())).unwrap().address.to_string(), "/srv/a");
    }
}
