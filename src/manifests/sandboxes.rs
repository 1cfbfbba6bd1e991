//! `manifests/sandboxes.toml`.

use serde::Deserialize;

super::embed!(SANDBOXES: Sandboxes = "sandboxes.toml");

#[derive(Deserialize)]
pub struct Sandboxes {
    #[serde(rename = "sandbox")]
    pub sandboxes: Vec<Sandbox>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    pub files: Vec<String>,
    #[serde(default)]
    pub managers: Vec<String>,
    #[serde(default)]
    pub cgroups: Vec<String>,
    pass_devices: Option<String>,
    device_entry: Option<String>,
}

impl Sandbox {
    /// Whether the container's configuration decides which group owns a device inside it.
    pub fn sets_device_groups(&self) -> bool {
        self.device_entry.is_some()
    }

    /// Returns the step that gives this kind of container `devices`, owned by the group `gid` where it can say so.
    pub fn step_to_pass(&self, devices: &[&str], gid: u32) -> Option<String> {
        let mut entries = Vec::new();
        if let Some(template) = &self.device_entry {
            for (number, device) in devices.iter().enumerate() {
                let entry = template
                    .replace("{number}", &number.to_string())
                    .replace("{device}", device)
                    .replace("{gid}", &gid.to_string());
                entries.push(format!("`{entry}`"));
            }
        }
        Some(self.pass_devices.as_ref()?.replace("{entries}", &crate::text::list(entries)))
    }
}
