package main

import (
	"fmt"
	"strings"

	sh "mvdan.cc/sh/v3/syntax"
)

// A habit is an option of other launchers, with the advice for a user who types it.
type habit struct {
	// names are those flags, without their leading dashes and with a dash for each
	// underscore. A name that ends in * stands for all that start so.
	names string
	// values counts the words that follow the flag.
	values int
	// instead is gorun's way to say the same. {} stands for the values, {flag} for the flag
	// as it was typed, {both} for the two as one word, and {source} for a command that sources
	// the value. Each is quoted for a shell.
	instead string
}

const (
	leaveOut  = "leave it out, "
	underLink = "; to start a command on each host yourself, link gorun to the name torchrun"
	toMpirun  = "write --mpi-args {both}"
	toSrun    = "write --srun-args {both} inside a Slurm job"
)

// habits come from torchrun, deepspeed, accelerate launch, the mpiruns of Open MPI and
// MPICH, and srun. A flag that carries variables does not have its values repeated.
func habits() []habit {
	return []habit{
		{"np ntasks num-processes", 1, "write -np {}"},
		{"ppn perhost npernode ntasks-per-node tasks-per-node num-gpus num-accelerators", 1, "write --nproc-per-node {}"},
		{"pernode", 0, "write --nproc-per-node 1"},
		{"multi-gpu", 0, "write --nproc-per-node gpu"},
		{"nodes num-nodes num-machines", 1, "write --nnodes {}"},
		{"N", 1, "write --nnodes {} for srun's number of hosts, or --nproc-per-node {} for mpirun's ranks on each"},
		{"min-elastic-nodes max-elastic-nodes", 1, "write --nnodes MIN:MAX, with --max-restarts"},
		{"elastic-training enable-recovery", 0, "write --max-restarts N"},
		{"host hosts nodelist w", 1, "write -H {}"},
		{"machinefile machine default-hostfile f nodefile deepspeed-hostfile", 1, "write --hostfile {}"},
		{"include deepspeed-inclusion-filter", 1, "name the hosts with -H a,b, and their GPUs with --gpus 0,2"},
		{"deepspeed-exclusion-filter", 1, "write --exclude a,b"},
		{"gpu-ids", 1, "write --gpus {}, or for all of them leave it out"},
		{"nolocal", 0, "name the hosts with -H, or leave one out with --exclude"},
		{"oversubscribe overcommit", 0, "give the hosts more slots, as with --nproc-per-node N"},

		{"master-addr main-process-ip", 1, leaveOut + "as gorun finds rank 0's address, or write -x MASTER_ADDR={}"},
		{"master-port main-process-port", 1, leaveOut + "as gorun finds a free port, or write -x MASTER_PORT={}"},
		{"node-rank machine-rank rdzv-*", 1, leaveOut + "and run gorun once, with -H or in a scheduler's job" + underLink},
		{"no-ssh", 0, leaveOut + "and run gorun once, with -H or in a scheduler's job" + underLink},
		{"local-addr", 1, "write --network-interface NAME, or a subnet"},
		{"iface", 1, "write --network-interface {}"},
		{"launcher bootstrap deepspeed-multinode-launcher", 1, "choose --gloo, --mpi or --srun, or a remote shell with --rsh"},
		{"launcher-exec bootstrap-exec", 1, "write --rsh {}"},
		{"launcher-args", 1, "write --mpi-args or --srun-args"},
		{"mpi", 1, "write --srun-args --mpi={} for srun's plugin; gorun's own --mpi takes no value"},

		{"env genv", 2, "write -x NAME=VALUE"},
		{"envlist genvlist export", 1, "gorun forwards the whole environment; -x NAME=VALUE sets a variable, and --unset NAME withholds one"},
		{"envall genvall", 0, leaveOut + "as gorun forwards the whole environment"},
		{"envnone genvnone", 0, "write --unset NAME for each variable to withhold"},
		{"wdir wd chdir D", 1, "write --wdir {}"},
		{"venv-script", 1, "write --setup {source}"},
		{"container-image", 1, "write --container {}"},
		{"role", 1, "write -x ROLE_NAME={}"},
		{"virtual-local-rank", 0, "gorun has it under a link named torchrun only"},
		{"num-cpu-threads-per-process", 1, "write -x OMP_NUM_THREADS={}"},
		{"mixed-precision", 1, "write -x ACCELERATE_MIXED_PRECISION={}"},
		{"gradient-accumulation-steps", 1, "write -x ACCELERATE_GRADIENT_ACCUMULATION_STEPS={}"},
		{"dynamo-backend", 1, "write -x ACCELERATE_DYNAMO_BACKEND={}"},
		{"cpu", 0, "write -x ACCELERATE_USE_CPU=true"},
		{"use-deepspeed", 0, "write -x ACCELERATE_USE_DEEPSPEED=true"},
		{"use-fsdp", 0, "write -x ACCELERATE_USE_FSDP=true, and give the script's Accelerator its FSDP settings"},
		{"deepspeed-config-file", 1, "write -x ACCELERATE_DEEPSPEED_CONFIG_FILE={}"},
		{"fsdp-* zero* megatron-lm-* dynamo-mode", 1, "set that in the script, where it makes its Accelerator"},
		{"config-file", 1, "gorun does not read Accelerate's file, so give its settings as flags and with -x; --config-file is for horovodrun's"},

		{"log-dir outfile-pattern errfile-pattern enable-each-rank-log", 1, "write --output-filename DIR"},
		{"tee redirects r", 1, "write --output-filename DIR, which keeps the output and also shows it"},
		{"t", 1, "write --output-filename DIR for torchrun's log files, or --timeout TIME for srun's limit"},
		{"duplicate-stdout-filters duplicate-stderr-filters logs-specs", 1, "write --output-filename DIR, which keeps each rank's whole output"},
		{"local-ranks-filter", 1, "write --show-ranks LIST, which counts the ranks of all hosts and not those of each"},
		{"log-line-prefix-template prepend-pattern", 1, "write --prefix FORMAT, as in '[{rank}] '"},
		{"tag-output prepend-rank label l", 0, leaveOut + "as each line has its rank already; --prefix changes the form"},
		{"timestamp-output", 0, "write --prefix-output-with-timestamp"},
		{"display-map display-allocation print-rank-map test-only", 0, "write --dry-run"},
		{"report-bindings", 0, "write --verbose"},
		{"shutdown-timeout", 1, "write --grace {}"},
		{"time", 1, "write --timeout TIME, as in 90m or 01:30:00; a bare number is seconds there, and not minutes"},
		{"signals-to-handle", 1, "gorun has no such list; it passes USR1 and USR2 on, and stops the job on INT, TERM, HUP and QUIT"},
		{"monitor-interval start-method event-log-handler", 1, leaveOut + "as gorun has no need of it"},
		{"standalone no-python run-path allow-run-as-root no-local-rank no-ssh-check force-multi same-network use-env kill-on-bad-exit unbuffered", 0, leaveOut + "as gorun has no need of it"},

		{"bind-to cpu-bind numa-binding bind-core-list", 1, "write --bind cores or --bind numa; without either, ranks are not bound"},
		{"bind-cores-to-rank bind-to-core enable-cpu-affinity", 0, "write --bind cores"},
		{"map-by rank-by", 1, "gorun fills the hosts in order, with --nproc-per-node N on each; for mpirun's own way, " + toMpirun},
		{"mca gmca", 2, "write --mpi-args '{flag} NAME VALUE'"},
		{"rankfile npersocket cpus-per-proc cpus-per-rank cpu-set cpu-list tune", 1, toMpirun},
		{"use-hwthread-cpus", 0, "write --mpi-args {flag}"},
		{"cpus-per-task distribution gpu-bind gpus-per-task hint", 1, toSrun},
		{"partition account qos constraint reservation gres gpus-per-node mem mem-per-cpu mem-per-gpu", 1, "give it to sbatch or salloc, and run gorun inside that job"},
		{"exclusive", 0, "give it to sbatch or salloc, and run gorun inside that job"},
		{"configfile app multi-prog", 1, "gorun runs one program; have a script choose by $RANK"},
		{"V", 0, "write --version"},
		{"job-name J", 1, "write --name {}"},
	}
}

// habitOf returns the habit behind a flag, or nil.
func habitOf(flag string) *habit {
	bare := plainFlag(flag)
	if len(bare) == 1 && flag != "-"+bare {
		return nil
	}
	for _, h := range habits() {
		for name := range strings.FieldsSeq(h.names) {
			if prefix, open := strings.CutSuffix(name, "*"); name == bare || open && strings.HasPrefix(bare, prefix) {
				return &h
			}
		}
	}
	return nil
}

func plainFlag(flag string) string {
	return strings.ReplaceAll(strings.TrimLeft(flag, "-"), "_", "-")
}

// refuseForeign reports whether word is another launcher's flag, and then returns the words after
// its values. Unless the flag is needless, it says gorun's way. F and err are what resolve made of the word.
func (r *request) refuseForeign(word string, args []string, f *flag, err error) (rest []string, refused bool) {
	if rest, accepted := r.acceptNeedless(word, args); accepted {
		r.typed.others = append(append(r.typed.others, word), args[:len(args)-len(rest)]...)
		return rest, true
	}
	name, value, attached := strings.Cut(word, "=")
	switch {
	case err != nil:
	case f.arg == "" && attached: // as in srun's --mpi=pmix
	case !f.abbreviatedBy(name): // -ppn is not -p with the value pn
	case name == "--np": // mpirun's total, and not short for --nproc-per-node
	default:
		return args, false
	}
	h := habitOf(name)
	// srun's one-letter flags may have their number attached.
	if _, notNumber := parseReal(word[2:]); h == nil && err != nil && notNumber == nil {
		name, value, attached = word[:2], word[2:], true
		h = habitOf(name)
		if name == "-n" {
			h = habitOf("-np")
		}
	}
	if h == nil {
		return args, false
	}
	var values []string
	if attached {
		values = []string{value}
	}
	for len(values) < h.values && len(args) > 0 && !looksLikeFlag(args[0]) {
		values = append(values, args[0])
		args = args[1:]
	}
	if len(values) == 0 {
		values = []string{"VALUE"}
	}
	value = quote(values...)
	instead := strings.NewReplacer("{flag}", name, "{}", value, "{both}", quote(name+" "+value), "{source}", quote("source "+value)).Replace(h.instead)
	r.fail(fmt.Errorf("%s is another launcher's flag; %s", name, instead))
	return args, true
}

// quote writes words so that a shell gives them back unchanged.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i], _ = sh.Quote(word, sh.LangBash) // it fails only for NUL, which no argument holds
	}
	return strings.Join(quoted, " ")
}
