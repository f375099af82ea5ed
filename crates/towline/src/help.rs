//! What the command line offers besides its commands: examples, completions, and its name as a kubectl plugin.

use std::path::Path;

use clap::{Command, builder::PossibleValuesParser};
use clap_complete::Shell;

use crate::{get, output::say};

/// The commands under each heading of the first help.
const TASKS: [(&str, &str); 8] = [
    ("Try it", "sandbox"),
    ("Ship applications", "apply diff rollout delete addon interpret"),
    ("Find what is wrong", "status ui get explain doctor"),
    ("Look into clusters", "logs search kubectl kubeconfig"),
    ("Set up a hub, its clusters and its teams", "init token join accept label grant revoke"),
    ("Maintain clusters", "pause resume cordon uncordon upgrade reroute renew"),
    ("Take clusters or the hub away", "deny remove unjoin uninstall"),
    ("Run a component, or set up your shell", "hub agent operator crds completion"),
];

/// Each line goes under the command that it starts with.
const EXAMPLES: &str = "\
sandbox up --clusters 3
sandbox down --delete
apply ingress -f deploy.yaml --clusters env=prod --canary ring=canary --wait
apply ingress --helm ingress-nginx --repo https://charts.example.com --all-clusters
apply ingress -f deploy-next.yaml --diff
delete ingress --wait
addon list
addon list --clusters edge1,edge2
addon create hello -f manifests/ --placement-ref default/all-shops
addon create hello -f manifests/ --version 0.0.2 --overwrite
addon enable --names hello --clusters edge1,edge2 --wait
addon disable --names hello --clusters edge1
init --image registry.example.com/towline:0.1.0 --wait
init --replace-ocm --image registry.example.com/towline:0.1.0 --dry-run
init --image registry.example.com/towline:0.1.0 --dry-run
init --access --wait
token --cluster-name edge1
token --clusterset shops --labels region=eu
join --cluster-name edge1 --hub-apiserver https://hub.example.com:6443 --hub-token TOKEN --ca-file ca.crt --image IMAGE --proxy-url http://proxy:3128
join --access
join --mode push --cluster-name edge2 --managed-cluster-kubeconfig edge2.kubeconfig
unjoin --wait
uninstall --wait
uninstall --restore-ocm
accept edge1 edge2 --wait
accept --clusters region=eu --dry-run
deny edge1
remove edge1
remove --clusters closed=true --keep-workloads
label edge1 edge2 ring=canary
label --clusters region=eu tier=gold old-tier- --overwrite
pause edge1 --reason 'new disk' --for 2h
resume edge1
cordon --clusters region=eu
uncordon --all-clusters
upgrade --image registry.example.com/towline:0.2.0 --all-clusters --canary ring=canary --wait
reroute --proxy-url http://new-proxy:3128 --clusters region=eu --wait
reroute edge1 --proxy-url ''
renew --all-clusters --max-concurrency 10 --wait
grant payments --group payments-devs --clusterset shops --namespaces payments,billing
revoke payments
status
status --all
status -n payments
doctor
doctor --context edge1
diff -f rollout.yaml
diff -f manifests/ -o json
interpret -f widgets.yaml --check
interpret -f widgets.yaml --operation InterpretHealth --observed-file widget.yaml
get apps -A
get clusters -l ring=canary -o wide
get works -n edge1 -w
get placements -A -o name
explain cluster edge1
explain rollout web -n apps
explain addon hello
explain placement web -n apps
explain deployment/nginx
explain -f placement.yaml
rollout status web -n apps
rollout status addon/hello
rollout undo mwrs/web
logs web --cluster edge1 -f
logs web --clusters ring=canary --tail 20
kubectl edge1 -- get pods -A
kubectl edge1 -- exec -it deploy/web -- sh
kubeconfig edge1 > edge1.kubeconfig
kubeconfig --clusters env=prod > prod.kubeconfig
search pods -A --field-selector status.phase=Pending
search deploy web -n shop --clusters region=eu -o wide
ui --port 8383
ui -n payments
ui --view 'matrix&by=region'
hub --listen :8080 --leader-elect
agent --cluster-name edge1 --bootstrap-kubeconfig bootstrap.kubeconfig
operator --image registry.example.com/towline:0.1.0
crds > crds.yaml
completion bash > ~/.local/share/bash-completion/completions/towline
completion fish > ~/.config/fish/completions/towline.fish";

/// The examples name the program as it was called: by itself, or as kubectl's plugin.
pub(crate) fn add_examples(command: Command) -> Command {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-towline");
    let name = if is_plugin { "kubectl towline" } else { "towline" };
    command.bin_name(name).mut_subcommands(|command| with_examples(command, name, ""))
}

/// clap has no headings for commands, so the first help gets a template that lists them.
pub(crate) fn group_by_task(command: Command) -> Command {
    let styles = command.get_styles();
    let heading = |text: &str| format!("{0}{text}:{0:#}\n", styles.get_header());
    let line = |name: &str| {
        let about = command.find_subcommand(name)?.get_about()?.to_string();
        let first_sentence = about.split(". ").next()?;
        Some(format!("  {0}{name:<12}{0:#}{first_sentence}\n", styles.get_literal()))
    };
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for (task, names) in TASKS {
        let lines: String = names.split(' ').filter_map(line).collect();
        if !lines.is_empty() {
            template += &format!("{}{lines}\n", heading(task));
        }
    }
    template += &format!("{}{{options}}", heading("Options"));
    command.help_template(template)
}

fn with_examples(command: Command, program: &str, parent: &str) -> Command {
    let path = format!("{parent}{} ", command.get_name());
    let own = EXAMPLES.lines().filter(|line| format!("{line} ").starts_with(&path));
    let lines: String = own.map(|line| format!("\n  {program} {line}")).collect();
    let command = command.mut_subcommands(|inner| with_examples(inner, program, &path));
    if lines.is_empty() { command } else { command.after_help(format!("Examples:{lines}")) }
}

pub(crate) fn completion(command: Command, shell: Shell) -> anyhow::Result<()> {
    let kinds = PossibleValuesParser::new(get::Kind::all().into_iter().map(|kind| kind.word));
    let mut command = command.mut_subcommand("get", |get| {
        get.mut_args(
            |arg| if arg.get_id() == "kind" { arg.value_parser(kinds.clone()) } else { arg },
        )
    });
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "towline", &mut script);
    say!("{}", String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use crate::cli::Cli;

    #[test]
    fn the_first_help_lists_every_command_once_and_fits_its_width() {
        let help = Cli::with_help().render_help().to_string();
        for command in Cli::command().get_subcommands().filter(|it| !it.is_hide_set()) {
            let name = command.get_name();
            assert_eq!(help.matches(&format!("\n  {name} ")).count(), 1, "{name}");
        }
        assert_eq!(help.lines().find(|line| line.len() > 100), None);
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Cli::with_help().get_subcommands().filter(|it| !it.is_hide_set()) {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.lines().count() > 1, "{}", command.get_name());
            for line in help.lines().skip(1) {
                let words = line.split_whitespace().take_while(|word| *word != ">");
                assert!(
                    Cli::command()
                        .try_get_matches_from(words)
                        .map_err(|error| eprintln!("{error}"))
                        .is_ok(),
                    "{line}"
                );
            }
        }
    }
}
