//! Where the command line finds the daemon.

use brine_config::MasterConfig;
use brine_transport::LocalSocket;

pub(crate) fn local_socket(config: &MasterConfig) -> LocalSocket {
    LocalSocket { folder: config.data_dir.clone(), name: brine_master_api::local::SOCKET_NAME }
}
