package main

import (
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher"
)

// A flag is one row of the table from which the parser, the config file, the
// help, the man page, the completions and docs/reference.md all come.
type flag struct {
	// names lists the spellings, dashes included, with spaces between.
	names string
	// arg has one placeholder for each value that the flag takes. The shells
	// complete FILE, DIR and PROGRAM.
	arg     string
	choices []string
	help    string
	set     func(text string) error
	// setting is the Horovod variable that the flag stands for, if any.
	setting setting
	// Flags of the same rivalry exclude each other.
	rivalry string
	// added marks a flag that horovodrun lacks.
	added bool
	// yields is for an added flag whose whole name is, to horovodrun, an
	// abbreviation. It tells from the next word that horovodrun's flag is meant.
	yields func(next string, attached bool) bool
}

func (f *flag) spellings() []string { return strings.Fields(f.names) }

// name is the first spelling with two dashes, or else the only one.
func (f *flag) name() string {
	for s := range strings.FieldsSeq(f.names) {
		if strings.HasPrefix(s, "--") {
			return s
		}
	}
	return f.names
}

// A section is a group of flags under one heading.
type section struct {
	title string
	// advanced sections are left out of the short help.
	advanced bool
	flags    []*flag
}

type table []section

func (t table) flags() []*flag {
	var all []*flag
	for _, s := range t {
		all = append(all, s.flags...)
	}
	return all
}

// newTable returns every flag, each bound to its place in r.
func newTable(r *request) table {
	o, e := &r.options, &r.elastic
	splitExpanded := func(text string) ([]string, error) { return splitMPIArgs(text, o.Environ) }
	backend := func(b launcher.Backend) func(string) error { return constant(&o.Backend, b) }
	return append(table{
		{title: "Ranks and hosts", flags: []*flag{
			{names: "-np --num-proc", arg: "N", set: count(&o.NumProc, 1),
				help: "Start N ranks, filling hosts in order. Default: every slot."},
			{names: "-H --hosts", arg: "LIST", set: text(&r.hosts), rivalry: "hosts",
				help: "Hosts and their slots: `a:4,user@b:4,gpu[01-16]:8`. Default: the scheduler's allocation, or this machine."},
			{names: "-hostfile --hostfile", arg: "FILE", set: text(&r.hostfile), rivalry: "hosts",
				help: "Read the hosts from lines such as `node1 slots=4`."},
			{names: "--exclude", arg: "LIST", set: list(&o.Exclude, hostfile.Expand), added: true,
				help: "Leave these hosts out: `gpu[03,07]`."},
			{names: "--slots-per-host", arg: "N|gpu", set: r.setSlots,
				help: "Give each host N slots, or one for each of its GPUs."},
			{names: "--nproc-per-node --nproc_per_node", arg: "N|gpu|cpu|auto", set: r.setRanksPerHost, added: true,
				help: "The same, as torchrun spells it. `cpu` counts CPUs, and `auto` does if no host has a GPU."},
			{names: "--nnodes", arg: "N|MIN:MAX", set: r.setHostCount, added: true,
				help: "Fill the first N hosts. With a range, fill up to MAX, and restart on as few as MIN."},
			{names: "--gpus", arg: "LIST", set: parsed(&o.GPUs, hostfile.ParseGPUs), added: true,
				help: "Use only these GPUs on each host: `1,3`."},
			{names: "--bind", arg: "UNIT", choices: []string{"cores", "numa"}, set: text(&o.Bind), added: true, yields: meansBindingArgs,
				help: "Divide each host's CPUs among its ranks."},
		}},
		{title: "Environment", flags: []*flag{
			{names: "-x", arg: "NAME[=VALUE]", set: list(&r.exports, parseExport), added: true,
				help: "Set a variable for every rank, or forward one that is normally withheld."},
			{names: "--unset", arg: "NAME", set: list(&o.Unset, parseNames), added: true,
				help: "Keep a variable from the ranks."},
			{names: "--env-file", arg: "FILE", set: list(&r.envFiles, whole), added: true,
				help: "Set the variables in a file of `NAME=value` lines."},
			{names: "-m --module", set: constant(&o.Module, true), added: true,
				help: "Run PROGRAM as a Python module, as `python -m` does."},
			{names: "--wdir", arg: "DIR", set: text(&o.Dir), added: true,
				help: "Start the ranks in DIR. Default: the current directory."},
			{names: "--setup", arg: "COMMAND", set: text(&o.Setup), added: true,
				help: "Run this shell command once on each host, in a login shell, and give the ranks the environment that it leaves."},
			{names: "--container", arg: "IMAGE", set: parsed(&o.Container, notEmpty), added: true,
				help: "Run each host's ranks in one container of this image."},
			{names: "--container-runtime", arg: "PROGRAM", set: text(&o.ContainerRuntime), added: true,
				help: "Use this apptainer, singularity, podman or docker. Default: one that the host has."},
			{names: "--container-args", arg: passedOn, set: list(&o.ContainerArgs, splitWords), added: true,
				help: "Add options to the container runtime's `exec` or `run`."},
			{names: "--tf-config", set: constant(&o.TFConfig, true), added: true,
				help: "Set `TF_CONFIG` for TensorFlow's multi-worker strategy."},
			{names: "--config-file", arg: "FILE", set: text(&r.configFile),
				help: "Read Horovod's YAML settings. Flags win over the file."},
		}},
		{title: "Servers, and one command for each host", flags: []*flag{
			{names: "--service", arg: "NAME=COMMAND", set: r.addService, added: true,
				help: "Run a server from before the ranks start until they have ended, and replace placeholders such as `{NAME.port}`. May be repeated."},
			{names: "--service-on", arg: "NAME=PLACE", set: r.ofService(func(s *launcher.Service) *string { return &s.On }), added: true,
				help: "Give it `hosts:N` or `gpus:N` that the ranks do not get, or run it on `all` hosts. By default it runs beside rank 0."},
			{names: "--service-ready", arg: "NAME=CHECK", set: r.ofService(func(s *launcher.Service) *string { return &s.Ready }), added: true,
				help: "Wait for an HTTP path, a port or a shell command, in place of `{NAME.port}`."},
			{names: "--service-setup", arg: "NAME=COMMAND", set: r.ofService(func(s *launcher.Service) *string { return &s.Setup }), added: true,
				help: "As `--setup`, for that service alone."},
			{names: "--per-host", set: constant(&o.PerHost, true), added: true,
				help: "Run PROGRAM once on each host, with all of its GPUs, no rank variables, and placeholders replaced."},
			{names: "--worker-args", arg: passedOn, set: list(&o.WorkerArgs, splitWords), added: true,
				help: "With `--per-host`, add these arguments on every host but the first."},
			{names: "--expand", set: constant(&o.Expand, true), added: true,
				help: "Replace placeholders such as `{local_rank}` in the arguments and in the values of `-x`."},
		}},
		{title: "Sending your code", flags: []*flag{
			{names: "--sync", set: constant(&o.Sync, true), added: true,
				help: "Send the working directory to the hosts, except what git or `.gorunignore` ignores, and run in a snapshot of it."},
			{names: "--fetch", arg: "PATTERN", set: list(&o.Fetch, whole), added: true,
				help: "At the end, copy the ranks' files that match to `gorun-fetched/`: `'*.pt'`."},
			{names: "--resume-from", arg: "JOB", set: parsed(&o.ResumeFrom, notEmpty), added: true,
				help: "Start with the files that the ranks of an earlier job wrote. JOB is its id, its name or `latest`."},
			{names: "--sync-dir", arg: "DIR", set: text(&o.SyncDir), added: true,
				help: "Keep the snapshots under DIR on each host. Default: in the home."},
			{names: "--sync-limit", arg: "SIZE", set: parsed(&o.SyncLimit, launcher.ParseSize), added: true,
				help: "Refuse to send more than SIZE. Default: 512M."},
		}},
		{title: "Output", flags: []*flag{
			{names: "--output-filename", arg: "DIR", set: text(&o.OutputDir),
				help: "Also write each rank's output under `DIR/rank.N/`."},
			{names: "--stdin", arg: "RANK|none", set: parsed(&o.Stdin, notEmpty), added: true,
				help: "Give standard input to this rank alone, or leave it unread. Default: rank 0, and on a terminal any rank that prompts."},
			{names: "--show-ranks", arg: "LIST", set: text(&o.ShowRanks), added: true,
				help: "Show only these ranks on the console: `0,8-15`."},
			{names: "--prefix", arg: "FORMAT", set: optional(&o.Prefix, text), added: true, yields: meansTimestamps,
				help: "Start each line with FORMAT, which may hold `{rank}`, `{local_rank}`, `{host}` and `{stream}`, or be empty."},
			{names: "-prefix-timestamp --prefix-output-with-timestamp", set: constant(&o.Timestamps, true), rivalry: "timestamp",
				help: "Start each line with the time."},
			{names: "--report", arg: "FILE", set: text(&o.ReportFile), added: true,
				help: "Write a JSON report, however the job ends."},
			{names: "--verbose", set: func(string) error { r.verbose, o.DescribeFiles = true, true; return nil },
				help: "Say what gorun is doing, and why."},
		}},
		{title: "Time limits and restarts", flags: []*flag{
			{names: "--max-restarts", arg: "N", set: count(&o.MaxRestarts, 0), added: true,
				help: "Start all ranks again after a failure, up to N times."},
			{names: "--shrink-to", arg: "N", set: count(&o.ShrinkTo, 1), added: true,
				help: "Restart on as few as N ranks when no spare host is left."},
			{names: "--health-check", arg: "COMMAND", set: text(&o.HealthCheck), added: true,
				help: "Run this shell command on each host before each attempt, and replace a host where it fails."},
			{names: "--health-timeout", arg: "TIME", set: parsed(&o.HealthTimeout, parsePositiveDuration), added: true,
				help: "Fail a health check that takes longer." + byDefault(launcher.DefaultHealthTimeout)},
			{names: "--preload", arg: "MODULES", set: list(&o.Preload, splitCommas), added: true,
				help: "Keep a Python waiting for each rank's restart, with these modules imported: `torch,numpy`."},
			{names: "--timeout", arg: "TIME", set: parsed(&o.Timeout, parseDuration), added: true,
				help: "Stop the job after TIME, with status 124."},
			{names: "--signal-before", arg: "SIG@TIME", set: r.setWarning, added: true,
				help: "Send the ranks SIG this long before `--timeout`, or the end of the Slurm or LSF job: `USR1@5m`."},
			{names: "--requeue", set: constant(&o.Requeue, true), added: true,
				help: "After that signal, have Slurm requeue the job, unless the program fails."},
			{names: "--max-requeues", arg: "N", set: count(&o.MaxRequeues, 1), added: true,
				help: "Requeue the job at most N times. Default: " + strconv.Itoa(launcher.DefaultMaxRequeues) + "."},
			{names: "--stall-timeout", arg: "TIME", set: parsed(&o.StallTimeout, parseDuration), added: true,
				help: "Stop the job when no rank has printed for TIME, with status 124."},
			{names: "--hang-notice", arg: "TIME", set: parsed(&o.HangNotice, parseGrace), added: true,
				help: "Say where the ranks are once the job has stood still for at least TIME; 0 is never." + byDefault(launcher.DefaultHangNotice)},
			{names: "--trace-collectives", set: constant(&o.TraceCollectives, true), added: true,
				help: "Read PyTorch's Flight Recorder with the stacks, to name the collective in which ranks differ."},
			{names: "--start-timeout", arg: "TIME", set: parsed(&o.StartTimeout, parseDuration),
				help: "Wait this long for hosts to come up." + byDefault(launcher.DefaultStartTimeout)},
			{names: "--host-timeout", arg: "TIME", set: parsed(&o.HostTimeout, parsePositiveDuration), added: true,
				help: "Count a host as lost after this much silence." + byDefault(launcher.DefaultHostTimeout)},
			{names: "--grace", arg: "TIME", set: parsed(&o.Grace, parseGrace), added: true,
				help: "Wait this long between TERM and KILL." + byDefault(launcher.DefaultGrace) + " Without this flag, a scheduler that signals the ranks also kills them."},
		}},
		{title: "Leaving a job running", flags: []*flag{
			{names: "--name", arg: "NAME", set: text(&o.Name), added: true,
				help: "Name the job, for `gorun job`."},
			{names: "--detach", set: constant(&r.detach, true), added: true,
				help: "Print the job's id once the ranks have started, and leave it running."},
			{names: "--coordinator", arg: "HOST", set: text(&r.coordinator), added: true,
				help: "Detach, and move the launcher to this one of the job's hosts."},
			{names: "--notify", arg: "COMMAND", set: parsed(&o.Notify, notEmpty), added: true,
				help: "Run this shell command at a hang's notice, a restart and the end, with the event as JSON on its input."},
		}},
		{title: "SSH and networks", flags: []*flag{
			{names: "-p --ssh-port", arg: "PORT", set: integer(&o.SSHPort, 1, 65535),
				help: "Log in on this port."},
			{names: "-i --ssh-identity-file", arg: "FILE", set: text(&o.IdentityFile),
				help: "Log in with this private key."},
			{names: "--ssh-client", arg: "KIND", choices: []string{"auto", "builtin", "system"}, set: text(&o.SSHClient), added: true,
				help: "Choose gorun's own SSH client or the system's."},
			{names: "--rsh", arg: "COMMAND", set: parsed(&o.RemoteShell, splitWords), added: true,
				help: "Reach hosts with `COMMAND HOST ...` instead of SSH."},
			{names: "--agent-path", arg: "PROGRAM", set: text(&o.AgentPath), added: true,
				help: "Use this gorun on the hosts instead of copying one."},
			{names: "--network-interface --network-interfaces", arg: "LIST", set: list(&o.Interfaces, splitCommas),
				help: "Use only these interfaces or subnets: `ib0,10.1.0.0/16`. Default: those that gorun finds to work."},
			{names: "--disable-cache", set: constant(&o.DisableCache, true),
				help: "Rely on nothing kept from earlier runs."},
		}},
		{title: "Backend", flags: []*flag{
			{names: "--gloo", set: backend(launcher.Builtin), rivalry: "backend",
				help: "Start the ranks with gorun's built-in launcher."},
			{names: "--mpi", set: backend(launcher.MPI), rivalry: "backend",
				help: "Start them through mpirun."},
			{names: "--srun", set: backend(launcher.Srun), rivalry: "backend", added: true,
				help: "Start them through Slurm's srun."},
			{names: "--jsrun", set: backend(launcher.Jsrun), rivalry: "backend",
				help: "Start them through LSF's jsrun."},
			{names: "--mpirun", arg: "PROGRAM", set: text(&o.Mpirun), added: true,
				help: "Use this mpirun instead of the first on PATH."},
			{names: "--mpi-args", arg: passedOn, set: parsed(&o.MPIArgs, splitExpanded),
				help: "Add options to mpirun, or to jsrun's `--smpiargs`."},
			{names: "--binding-args", arg: passedOn, set: parsed(&o.BindingArgs, splitExpanded),
				help: "Replace the binding options of mpirun or jsrun."},
			{names: "--srun-args", arg: passedOn, set: parsed(&o.SrunArgs, splitWords), added: true,
				help: "Add options to srun."},
			{names: "--tcp", set: constant(&o.TCP, true),
				help: "Keep MPI and NCCL to TCP. Sets `NCCL_IB_DISABLE=1` and `NCCL_NET=Socket`."},
		}},
		{title: "Information", flags: []*flag{
			{names: "--dry-run", set: constant(&r.dryRun, true), added: true,
				help: "Show the backend, the reason for it and the plan, and start no rank. `--slots-per-host gpu` still logs in, to count, and `--setup` and `--container` run on the first host."},
			{names: "-cb --check-build", set: constant(&r.checkBuild, true),
				help: "Show what the Horovod on PATH was built with, and the MPI that gorun found."},
			{names: "--json", set: constant(&r.json, true), added: true,
				help: "With `gorun doctor`, print JSON instead of a table."},
			{names: "--bandwidth", set: constant(&o.Bandwidth, true), added: true,
				help: "With `gorun doctor`, test the hosts in pairs and name a slow one."},
			{names: "--link", arg: "NAME", set: list(&r.link, whole), added: true,
				help: "Have `torchrun` or `horovodrun` run gorun in this Python environment, and exit."},
			{names: "--unlink", arg: "NAME", set: list(&r.unlink, whole), added: true,
				help: "Undo `--link`, and exit."},
			{names: "--completion", arg: "SHELL", choices: []string{"bash", "zsh", "fish"}, set: text(&r.document), added: true,
				help: "Print a completion script."},
			{names: "--man-page", set: constant(&r.document, "man"), added: true,
				help: "Print the man page's source."},
			{names: "-v --version", set: constant(&r.document, "version"),
				help: "Show gorun's version and commit."},
			{names: "-h --help", set: constant(&r.document, "help"),
				help: "Show the common flags."},
			{names: "--help-all", set: constant(&r.document, "help-all"), added: true,
				help: "Explain every flag."},
		}},
		{title: "Elastic jobs", advanced: true, flags: []*flag{
			{names: "--host-discovery-script", arg: "PROGRAM", set: text(&e.DiscoveryCommand), rivalry: "hosts",
				help: "Run this shell command every second to learn the usable hosts, one `host` or `host:slots` a line. Makes the job elastic."},
			{names: "--min-np --min-num-proc", arg: "N", set: count(&e.MinProc, 0),
				help: "Go on with as few as N ranks. Makes the job elastic. Default: `-np`."},
			{names: "--max-np --max-num-proc", arg: "N", set: count(&e.MaxProc, 0),
				help: "Grow to at most N ranks."},
			{names: "--elastic-timeout", arg: "TIME", set: parsed(&e.Timeout, parseDuration),
				help: "Wait this long for enough slots." + byDefault(launcher.DefaultElasticTimeout)},
			{names: "--reset-limit", arg: "N", set: optional(&e.ResetLimit, func(n *int) func(string) error { return count(n, 0) }),
				help: "Fail once the ranks have regrouped more than N times."},
			{names: "--blacklist-cooldown-range", arg: "MIN MAX", set: r.setCooldown,
				help: "Ban a failed host for MIN to MAX seconds, within 1 to 3600. Default: for good."},
		}},
	}, tuningSections(r)...)
}
