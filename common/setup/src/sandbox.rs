//! The drop-in that fits a unit to the folders and ports that its configuration names.

use std::path::{Path, PathBuf};

use brine_config::{DEFAULT_DIR, MasterConfig, Sink};
use brine_console::Failure;
use brine_secrets::key_files::{age_key_file, gpg_keydir};

/// What the master's unit replaces with empty folders.
const HIDDEN: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

fn setting(name: &str, lead: &str, path: &Path) -> Result<String, Failure> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || "\"\\:".contains(c)));
    let text = text.ok_or_else(|| Failure::usage(format!("a systemd unit cannot name {}", path.display())))?;
    Ok(format!("{name}=\"{lead}{}\"", text.replace('%', "%%")))
}

pub(crate) fn for_configuration_in(folder: &Path) -> Result<Vec<String>, Failure> {
    let elsewhere = Some(folder).filter(|folder| *folder != Path::new(DEFAULT_DIR));
    elsewhere.into_iter().map(|folder| setting("Environment", "BRINE_CONFIG_DIR=", folder)).collect()
}

pub(crate) fn for_master(config: &MasterConfig) -> Result<Vec<String>, Failure> {
    let (opts, defaults) = (config.opts().into(), MasterConfig::default());
    let result_folders = config.returners.iter().filter_map(|returner| match &returner.sink {
        Sink::File(path) => config.folder.join(path).parent().map(Path::to_owned),
        _ => None,
    });
    let mut written: Vec<PathBuf> =
        [config.data_dir.clone(), gpg_keydir(&opts)].into_iter().chain(result_folders).collect();
    written.retain(|path| *path != defaults.data_dir && *path != Path::new(DEFAULT_DIR).join("gpgkeys"));
    let roots = config.file_roots.values().chain(config.pillar_roots.values()).flatten().cloned();
    let mut read: Vec<PathBuf> =
        roots.chain([config.folder.clone(), config.folder.join(&config.cloud_dir), age_key_file(&opts)]).collect();
    let of_git = config.git.remotes.iter().flat_map(|remote| {
        [remote.local_path(), remote.access.privkey.as_deref(), remote.access.known_hosts.as_deref()]
    });
    let of_vault = config.vault_server.as_ref().and_then(|vault| vault.ca_file.as_deref());
    read.extend(of_git.chain([of_vault, config.extension_modules.as_deref()]).flatten().map(Path::to_owned));
    read.extend(config.file_tree_folders());
    // A virtual environment's packages lie beside its `bin`.
    let python = Some(Path::new(&config.python)).filter(|path| path.is_absolute());
    let salt_python = config.salt_python.0.as_deref();
    read.extend(python.into_iter().chain(salt_python).filter_map(|path| path.parent()?.parent()).map(Path::to_owned));
    let listeners = config.listeners();
    let pages = config.rest_cherrypy.iter().flat_map(|api| [&api.app, &api.r#static]).flatten();
    read.extend(
        pages.chain(config.external_auth.file.as_ref().map(|file| &file.path)).map(|path| config.folder.join(path)),
    );
    let certificates = listeners.iter().flat_map(|http| [&http.ssl_crt, &http.ssl_key]).flatten();
    read.extend(certificates.map(|path| config.folder.join(path)));
    read.retain(|path| !path.starts_with(&config.data_dir));

    let mut lines = for_configuration_in(&config.folder)?;
    if listeners.iter().map(|http| http.listen.0.port()).chain([config.port]).any(|port| (1..1024).contains(&port)) {
        lines.extend(
            ["CapabilityBoundingSet", "AmbientCapabilities"].map(|name| format!("{name}=CAP_NET_BIND_SERVICE")),
        );
    }
    for (path, is_written) in read.iter().map(|path| (path, false)).chain(written.iter().map(|path| (path, true))) {
        // A link in a visible folder may lead into a hidden one.
        for path in [path.clone()].into_iter().chain(path.canonicalize()) {
            let name = match (HIDDEN.iter().any(|hidden| path.starts_with(hidden)), is_written) {
                (true, true) => "BindPaths",
                (true, false) => "BindReadOnlyPaths",
                (false, true) => "ReadWritePaths",
                (false, false) => continue,
            };
            lines.extend(Some(setting(name, "-", &path)?).filter(|line| !lines.contains(line)));
        }
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_that_the_unit_would_shut_out_are_named() {
        let mut config = MasterConfig::default();
        config.folder = DEFAULT_DIR.into();
        assert_eq!(for_master(&config).unwrap(), [""; 0]);

        config.data_dir = "/nonexistent/100%".into();
        config.file_roots.insert("dev".into(), vec!["/home/no one/salt".into(), "/nonexistent/salt".into()]);
        let expected = [r#"BindReadOnlyPaths="-/home/no one/salt""#, r#"ReadWritePaths="-/nonexistent/100%%""#];
        assert_eq!(for_master(&config).unwrap(), expected);

        config.python = "/home/no one/venv/bin/python".into();
        assert!(for_master(&config).unwrap().contains(&r#"BindReadOnlyPaths="-/home/no one/venv""#.to_owned()));

        config.port = 443;
        assert!(for_master(&config).unwrap().contains(&"AmbientCapabilities=CAP_NET_BIND_SERVICE".to_owned()));

        config.data_dir = "/a\nExecStart=/bin/false".into();
        assert!(for_master(&config).is_err());
    }
}
