//! `master store`: works on the store itself, without the daemon.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, print, print_data};
use brine_core::fleet::master_key;
use brine_core::jobs::Policy;
use brine_core::{database, trees};
use brine_proto::job::Exit;
use brine_proto::{Digest, Map, map};
use brine_store::{Clock, Copied, Fault, SQLITE_FILE, Store};
use brine_transport::DataDir;
use brine_tree::BlobStore;
use clap::Subcommand;

use crate::refusals::startup_failure as failure;

#[derive(Subcommand)]
pub(super) enum StoreCommand {
    /// Write the SQLite store to a new file, and check that. The master may be serving
    Backup { file: PathBuf },
    /// Copy the SQLite store into the empty database that `store` names, and verify it. The master must be stopped
    Copy,
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, command: StoreCommand) -> Result<Exit, Failure> {
    let own = config.data_dir.join(SQLITE_FILE);
    let exists =
        || own.metadata().map(drop).map_err(|error| Failure::usage(format!("cannot open {}: {error}", own.display())));
    match command {
        StoreCommand::Backup { .. } if config.store.is_some() => {
            return Err(Failure::usage("the store is in PostgreSQL\nhint: back it up with `pg_dump`"));
        }
        StoreCommand::Backup { file } => exists().and_then(|()| back_up(output, &own, &file))?,
        StoreCommand::Copy => {
            exists()
                .and_then(|()| brine_setup::with_files_of_service(&config.data_dir, || copy(config, output, &own)))?;
        }
    }
    Ok(Exit::Success)
}

fn back_up(output: &OutputOptions, own: &Path, file: &Path) -> Result<(), Failure> {
    let unwritable = |error: std::io::Error| Failure::usage(format!("cannot write {}: {error}", file.display()));
    if file.symlink_metadata().is_ok() {
        return Err(Failure::usage(format!("{} exists\nhint: name a new file", file.display())));
    }
    // It gets its name only once it is whole.
    let mut partial = std::path::absolute(file).map_err(unwritable)?.into_os_string();
    partial.push(format!(".partial-{}", std::process::id()));
    let partial = PathBuf::from(partial);
    let handle = File::options().write(true).create_new(true).mode(0o600).open(&partial).map_err(unwritable)?;
    let written =
        brine_store::back_up(own, &partial).map_err(|error| Failure::new(Exit::Failure, error)).and_then(|()| {
            let folder = File::open(partial.parent().unwrap_or(&partial));
            handle
                .sync_all()
                .and_then(|()| fs::rename(&partial, file))
                .and_then(|()| folder?.sync_all())
                .map_err(unwritable)
        });
    written.inspect_err(|_| drop(fs::remove_file(&partial)))?;
    let bytes = handle.metadata().map_err(unwritable)?.len();
    if output.format.is_data() {
        print_data(output.format, &map! {"file" => file.display().to_string(), "bytes" => bytes.cast_signed()}.into());
    } else {
        print(&format!("Wrote and checked {}: {bytes} bytes.\n", file.display()));
    }
    Ok(())
}

fn copy(config: &MasterConfig, output: &OutputOptions, own: &Path) -> Result<(), Failure> {
    let unnamed =
        || Failure::usage("no database is named to copy into\nhint: set `store: postgres://...` in master.yaml");
    let address = database::address(config).map_err(failure)?.ok_or_else(unnamed)?;
    let _stopped = DataDir::claim(&config.data_dir, "master")
        .map_err(|error| Failure::usage(format!("{error}\nhint: stop it first, so that the copy misses nothing")))?;
    let key = master_key::seal(
        &master_key::load(config).map_err(failure)?,
        &master_key::load_secret(config).map_err(failure)?,
    );
    let from = Store::sqlite(own, Clock::system(), &Policy).map_err(failure)?;
    let to = Store::postgres(&address, Clock::system(), &Policy).map_err(failure)?;
    let blobs = BlobStore::new(trees::content_folder(config));
    let names = fs::read_dir(blobs.folder()).into_iter().flatten().flatten();
    let content: BTreeSet<Digest> = names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|digest| blobs.verify(*digest))
        .collect();
    let files = content.len();
    // Content first: it may be copied again, and the tables may not.
    let copied = to.share_content(&blobs, content).and_then(|()| brine_store::copy(&from, &to, &key));
    let mut copied = copied.map_err(|error| {
        let is_in_use = error.fault == Fault::Conflict;
        let hint =
            if is_in_use { "\nhint: if nothing in it matters, stop its masters, and drop and create it" } else { "" };
        Failure::usage(format!("no table was copied: {error}{hint}"))
    })?;
    copied.retain(|table| table.rows > 0);
    if output.format.is_data() {
        let rows: Map = copied.into_iter().map(|Copied { table, rows }| (table, rows.cast_signed())).collect();
        print_data(output.format, &map! {"rows" => rows, "files" => files}.into());
        return Ok(());
    }
    let mut table = Table::new(&["TABLE", ">ROWS"]);
    for Copied { table: name, rows } in copied {
        table.row([name, rows.to_string()]);
    }
    print(&format!("{table}Copied these rows and {files} files of snapshots into {address}, and verified them.\n"));
    Ok(())
}
