use brine_master_api::TargetExpression;
use brine_proto::target::TargetKind;
use clap::Args;

/// How the target is read. Without one of these it is a glob on minion ids.
#[derive(Args, Debug)]
#[group(multiple = false)]
#[command(next_help_heading = "Kinds of target")]
pub(super) struct TargetFlags {
    /// A regular expression on ids: 'web\d+'
    #[arg(short = 'E', long)]
    pcre: bool,
    /// A list of ids: web1,web2
    #[arg(short = 'L', long)]
    list: bool,
    /// A glob on a grain: 'os:Debian'
    #[arg(short = 'G', long)]
    grain: bool,
    /// A regular expression on a grain: 'os:(Debian|Ubuntu)'
    #[arg(short = 'P', long)]
    grain_pcre: bool,
    /// A glob on a pillar value: 'role:web'
    #[arg(short = 'I', long)]
    pillar: bool,
    /// A regular expression on a pillar value
    #[arg(short = 'J', long)]
    pillar_pcre: bool,
    /// An address or a subnet: 10.0.0.0/24
    #[arg(short = 'S', long)]
    ipcidr: bool,
    /// A compound expression: 'web* and not G@os:Ubuntu'
    #[arg(short = 'C', long)]
    compound: bool,
    /// A nodegroup of master.yaml
    #[arg(short = 'N', long)]
    nodegroup: bool,
}

impl TargetFlags {
    pub(super) fn expression(&self, text: String) -> TargetExpression {
        let kinds = [
            (self.pcre, TargetKind::Pcre),
            (self.list, TargetKind::List),
            (self.grain, TargetKind::Grain),
            (self.grain_pcre, TargetKind::GrainPcre),
            (self.pillar, TargetKind::Pillar),
            (self.pillar_pcre, TargetKind::PillarPcre),
            (self.ipcidr, TargetKind::Ipcidr),
            (self.compound, TargetKind::Compound),
            (self.nodegroup, TargetKind::Nodegroup),
        ];
        TargetExpression {
            kind: kinds.into_iter().find(|(chosen, _)| *chosen).map_or(TargetKind::Glob, |(_, kind)| kind),
            text,
        }
    }
}
