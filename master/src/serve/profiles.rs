//! Renders profiles and comparisons for the command line. This happens in the daemon, so that a large job's records
//! need not cross the socket.

use brine_core::Service;
use brine_core::jobs::{ComparedJobs, with_profile};
use brine_http::ExportedPage;
use brine_master_api::local::{Document, ProfileFormat};
use brine_master_api::{Caller, JobRef, Refusal};
use brine_profile::compare::Comparison;
use brine_profile::data::ProfileData;
use brine_profile::text::{self, Options};
use brine_profile::{Profile, export};
use brine_proto::Value;
use brine_transport::blocking;

pub(super) async fn profile(
    service: &Service,
    caller: &Caller,
    job: JobRef,
    options: Options,
    formats: Vec<ProfileFormat>,
) -> Result<Vec<Document>, Refusal> {
    let (job, steps) = service.profiles.timings(caller, job).await?;
    let mut page = ExportedPage::default();
    if formats.contains(&ProfileFormat::Html) {
        page = ExportedPage::read(&service.jobs, &job).await?;
    }
    let render = move |profile: &Profile<'_>, format| match format {
        ProfileFormat::Data => Ok(Document::Data(Value::of(&ProfileData::new(profile, &options)))),
        ProfileFormat::Text => {
            text::render(profile, &options).map(|text| Document::Bytes(text.into())).map_err(Refusal::invalid)
        }
        ProfileFormat::Trace => Ok(Document::Bytes(export::trace(profile))),
        ProfileFormat::Html => Ok(Document::Bytes(page.render(profile).into())),
        ProfileFormat::Csv => export::csv(profile).map(Document::Bytes).map_err(Refusal::unable),
        ProfileFormat::Junit => export::junit(profile).map(Document::Bytes).map_err(Refusal::unable),
    };
    blocking(move || {
        with_profile(job, steps, |profile| formats.into_iter().map(|format| render(profile, format)).collect())
    })
    .await
}

pub(super) async fn compare(
    service: &Service,
    caller: &Caller,
    jobs: [JobRef; 2],
    top: usize,
    as_data: bool,
) -> Result<Document, Refusal> {
    let ComparedJobs { before, after, files } = service.profiles.compare(caller, jobs).await?;
    let render = move || {
        let (before, after) = (Profile::new(&before), Profile::new(&after));
        let comparison = Comparison::new(&before, &after, files);
        if as_data {
            Document::Data(Value::of(&comparison.data()))
        } else {
            Document::Bytes(comparison.text(top).into())
        }
    };
    Ok(blocking(render).await)
}
