//! Takes the files that a command hands to a job, such as the programs of `master upgrade`. The service may not be able
//! to read them where they are.

use std::path::{Component, Path};

use brine_core::Service;
use brine_master_api::local::Response;
use brine_master_api::{Caller, Refusal};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

/// The contents follow on the stream, in the order of `files`, each of which has a name and a length.
pub(super) async fn receive(
    service: &Service,
    caller: &Caller,
    data_dir: &Path,
    files: Vec<(String, u64)>,
    stream: &mut UnixStream,
) -> Result<Response, Refusal> {
    caller.must_be_unlimited("hand files to a job")?;
    let failed =
        |error: std::io::Error| Refusal::unable(format!("cannot keep the files in {}: {error}", data_dir.display()));
    let folder = tempfile::Builder::new().prefix("files-").tempdir_in(data_dir).map_err(failed)?;
    for (name, length) in files {
        if !matches!(Path::new(&name).components().collect::<Vec<_>>()[..], [Component::Normal(_)]) {
            return Err(Refusal::invalid("a file's name must not be a path"));
        }
        let mut file = tokio::fs::File::create(folder.path().join(name)).await.map_err(failed)?;
        if tokio::io::copy(&mut (&mut *stream).take(length), &mut file).await.map_err(failed)? < length {
            return Err(Refusal::invalid("a file has ended early"));
        }
    }
    Ok(Response::Stored(service.submitter.store_folder(folder.path().to_owned()).await?))
}
