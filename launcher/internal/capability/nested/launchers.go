package nested

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

// A launcher is a program that starts several processes as one job. Its lists have spaces
// between their items, and options are written as optionName returns them.
type launcher struct {
	// programs are the names that it goes by, and modules those for python -m.
	programs, modules string
	// verb is the subcommand that launches, if it has one.
	verb string
	// deliberate are the options by which the user says that it is meant to run under each
	// rank. The user is pointed to the one in advice.
	deliberate, advice string
	// nodes is the option for the number of its copies that make up one job.
	nodes string
	// configured says that a file on each host may give it that number.
	configured bool
	// perHost are the options for its number of workers on a host, or total for that in all.
	// expressible are the other options whose effect a gorun command has too. A launcher that
	// reads files of its own, or gives its workers more than gorun does, has none of these.
	perHost, total, expressible string
	// switches take no value, and pairs take two.
	switches, pairs string
	// argparse says that it takes the start of an option for the option.
	argparse bool
	// prefix starts the names of variables that stand for its options.
	prefix string
	// logsIn is the option for the number of hosts on which each of its copies starts workers.
	logsIn string
	// translator and instead, if set, take the place of invocation.translate and the usual remedy.
	translator func(in *invocation, call *Call, argv []string, dir string, env []string)
	instead    string
}

var launchers = []launcher{
	{
		programs: "torchrun", modules: "torch.distributed.run torch.distributed.launch", argparse: true, prefix: "PET_",
		deliberate: "standalone", advice: "--standalone", nodes: "nnodes",
		perHost: "nproc-per-node", expressible: "m module no-python use-env",
		switches: "standalone m module no-python run-path use-env virtual-local-rank",
	},
	{
		programs: "accelerate accelerate-launch", modules: "accelerate.commands.launch accelerate.commands.accelerate_cli", verb: "launch", argparse: true,
		deliberate: "num-machines machine-rank main-process-ip", advice: "--num_machines 1", nodes: "num-machines", configured: true,
		switches: "m module no-python cpu tpu multi-gpu use-deepspeed use-fsdp use-megatron-lm q quiet debug",
		total:    "num-processes", translator: forAccelerate, instead: accelerateRemedy,
	},
	{
		programs: "deepspeed ds", modules: "deepspeed.launcher.runner", argparse: true,
		deliberate: "no-ssh node-rank num-nodes i include", advice: "--num_nodes 1", logsIn: "num-nodes",
		translator: forDeepSpeed, instead: deepSpeedRemedy,
		switches: "module no-python no-local-rank no-ssh-check force-multi bind-cores-to-rank",
	},
	{
		programs: "fabric", verb: "run", argparse: true,
		deliberate: "num-nodes node-rank main-address", advice: "--num-nodes 1", nodes: "num-nodes",
	},
	{
		programs: "horovodrun", modules: "horovod.runner.launch",
		deliberate: "H hosts", advice: "-H localhost:N", total: "np num-proc",
		switches: "gloo mpi jsrun verbose tcp disable-cache autotune prefix-timestamp",
	},
	{
		programs: "mpirun mpiexec mpiexec.hydra mpirun.openmpi mpiexec.openmpi mpirun.mpich mpiexec.mpich orterun prterun",
		// An MPICH program starts an mpiexec with -pmi_args to serve its own MPI_Comm_spawn.
		deliberate: "H host hosts pmi-args", advice: "-host localhost", total: "np n c", expressible: "allow-run-as-root",
		switches: "allow-run-as-root oversubscribe tag-output report-bindings use-hwthread-cpus l v q", pairs: "mca gmca prtemca pmixmca genv env",
	},
	{
		programs:   "srun",
		deliberate: "w nodelist overlap exact exclusive", advice: "--overlap",
		switches: "l label u unbuffered v verbose",
	},
}

func among(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// optionName makes one of the spellings that launchers accept, such as -host and --host,
// or --node_rank and --node-rank.
func optionName(word string) string {
	return strings.ReplaceAll(strings.TrimLeft(word, "-"), "_", "-")
}

// recognise returns the launcher that argv runs, its name as typed and its arguments.
// A launcher that is written in Python shows in a process listing as Python's script.
func recognise(argv []string) (l *launcher, name string, args []string) {
	name, args = filepath.Base(argv[0]), argv[1:]
	matches := func(l launcher) bool { return among(l.programs, name) }
	if cmdline.IsPython(name) {
		call := cmdline.Python(args)
		name, args = filepath.Base(call.Script), call.Args
		if call.Module != "" {
			name = call.Module
			matches = func(l launcher) bool { return among(l.modules, name) }
		}
	}
	i := slices.IndexFunc(launchers, matches)
	if i < 0 {
		return nil, "", nil
	}
	l = &launchers[i]
	switch {
	case l.verb == "" || strings.HasSuffix(name, l.verb):
	case len(args) > 0 && args[0] == l.verb:
		name, args = name+" "+l.verb, args[1:]
	default:
		return nil, "", nil
	}
	return l, name, args
}

// parse splits a launcher's arguments into its options and its program. An option that
// it does not know is taken to have a value, unless the next word is plainly the program.
func (l *launcher) parse(args []string) (options map[string]string, program []string) {
	options = map[string]string{}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		word, value, joined := strings.Cut(args[0], "=")
		name, values := l.unabbreviated(optionName(word)), 1
		args = args[1:]
		switch {
		case name == "":
			return options, args
		case among(l.pairs, name):
			values = 2
		case joined || among(l.switches, name) || len(args) == 0,
			strings.HasPrefix(args[0], "-") || strings.HasSuffix(args[0], ".py") || cmdline.IsPython(args[0]):
			values = 0
		case len(word) > 2 && word[1] != '-' && word[2] >= '0' && word[2] <= '9': // as in -n4
			name, value, values = word[1:2], word[2:], 0
		}
		values = min(values, len(args))
		options[name], args = value+strings.Join(args[:values], " "), args[values:]
	}
	return options, args
}

// unabbreviated returns the option that name stands for. Python's argparse takes any
// unambiguous start of one, and --nnode and --nproc are common.
func (l *launcher) unabbreviated(name string) string {
	known := strings.Fields(strings.Join([]string{l.nodes, l.deliberate, l.perHost, l.total, l.switches}, " "))
	if !l.argparse || len(name) < 2 || slices.Contains(known, name) {
		return name
	}
	if i := slices.IndexFunc(known, func(option string) bool { return strings.HasPrefix(option, name) }); i >= 0 {
		return known[i]
	}
	return name
}

// An invocation is a launcher's command line, taken apart.
type invocation struct {
	*launcher
	// name is the launcher's, as typed.
	name    string
	options map[string]string
	// args are all the words after the name, and program is their end.
	args, program []string
}

// read returns nil unless argv runs a launcher.
func read(argv, env []string) *invocation {
	if len(argv) == 0 {
		return nil
	}
	l, name, args := recognise(argv)
	if l == nil {
		return nil
	}
	in := &invocation{launcher: l, name: name, args: args}
	in.options, in.program = l.parse(args)
	for _, entry := range slices.Backward(env) {
		if rest, ok := strings.CutPrefix(entry, l.prefix); ok && l.prefix != "" {
			variable, value, _ := strings.Cut(rest, "=")
			if option := optionName(strings.ToLower(variable)); !in.has(option) {
				in.options[option] = value
			}
		}
	}
	return in
}

func (in *invocation) has(names string) bool {
	return slices.ContainsFunc(strings.Fields(names), func(name string) bool {
		_, given := in.options[name]
		return given
	})
}

// splits reports whether a job of so many ranks falls apart if each of them runs this.
func (in *invocation) splits(ranks int) bool {
	// Without a program it only prints its help or its version.
	if len(in.program) == 0 {
		return false
	}
	if in.has(in.nodes) {
		text := in.options[in.nodes]
		most, err := strconv.Atoi(text[strings.LastIndex(text, ":")+1:])
		if err != nil || most > 1 {
			return err == nil && most < ranks
		}
	}
	hosts, _ := strconv.Atoi(in.options[in.logsIn])
	listsHosts := in.logsIn != "" && strings.Contains(in.options["include"]+in.options["i"], "@") // as in a:0,1@b:0,1
	if (hosts > 1 || listsHosts) && !in.has("no-ssh node-rank") {
		return true
	}
	return !in.has(in.deliberate)
}
