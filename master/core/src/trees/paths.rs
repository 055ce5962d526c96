//! The master's own files, as far as trees must know of them.

use std::path::PathBuf;

use brine_config::MasterConfig;
use brine_secrets::key_files::{age_key_file, gpg_keydir};
use brine_store::SQLITE_FILE;

use crate::database;

/// The folder with the content of snapshots.
pub fn content_folder(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("content")
}

/// The master's keys, its store, and the settings that can hold credentials. No template may read them.
pub(crate) fn private_paths(config: &MasterConfig) -> Vec<PathBuf> {
    let (opts, data, folder) = (config.opts().into(), &config.data_dir, &config.folder);
    let mut paths = vec![data.clone(), age_key_file(&opts), gpg_keydir(&opts), folder.join("master.yaml")];
    paths.extend(config.http.iter().filter_map(|http| Some(folder.join(http.ssl_key.as_ref()?))));
    paths.extend(database::address(config).into_iter().flatten().flat_map(|address| address.private_paths()));
    paths.extend(config.git.private_paths());
    paths.extend([config.roster_file.clone(), config.roster_file.with_added_extension("d")]);
    paths.extend(config.cloud_paths());
    // Each of the following may be a link to somewhere else.
    paths.push(data.join(SQLITE_FILE));
    for parent in [data.join("pki"), folder.join("master.d"), config.cloud_dir.join("cloud.providers.d")] {
        paths.extend(parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        paths.push(parent);
    }
    paths
}
