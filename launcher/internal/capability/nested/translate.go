package nested

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// This file has the translations that need placeholders. Each leaves the call's Program nil
// unless it would be the same job.

const (
	deepSpeedRemedy = "gorun does the work of deepspeed. Have gorun run the script itself, as in\n" +
		"    gorun -H a:8,b:8 --expand python train.py --local_rank={local_rank}"
	acceleratePlace = "--num_machines {nnodes} --num_processes {world_size} --machine_rank {node_rank} " +
		"--main_process_ip {master_addr} --main_process_port {master_port}"
	accelerateRemedy = "Give gorun --per-host and each host's number of GPUs, as in -H a:8,b:8, and give accelerate launch\n    " + acceleratePlace +
		"\n  With --cpu it starts no workers; run the script itself, with -x ACCELERATE_USE_CPU=true."
)

// forDeepSpeed gives the workers what deepspeed/launcher/launch.py does.
func forDeepSpeed(in *invocation, call *Call, argv []string, dir string, env []string) {
	flags := strings.Fields("--expand -x LOCAL_SIZE={local_world_size} -x CROSS_RANK={node_rank} -x CROSS_SIZE={nnodes}")
	for option, value := range in.options {
		switch number, _ := strconv.Atoi(value); {
		case among("num-gpus num-accelerators", option) && number > 0:
			call.PerHost = value
		case option == "num-nodes" && number > 0:
			call.Hosts = number
		case option == "master-port" && number > 0:
			flags = append(flags, "-x", "MASTER_PORT="+value)
		case !among("module no-python no-local-rank no-ssh-check force-multi", option):
			return
		}
	}
	for _, place := range []string{lookup.Value(env, "HOME"), ""} {
		file := lookup.Within(place, cmp.Or(lookup.Value(env, "DS_ENV_FILE"), ".deepspeed_env"))
		if lookup.IsFile(lookup.Within(dir, file)) {
			flags = append(flags, "--env-file", lookup.Within(dir, file))
		}
	}
	program := slices.Clone(in.program)
	if !in.has("no-local-rank") {
		program = slices.Insert(program, 1, "--local_rank={local_rank}")
	}
	if in.has("module") {
		program = slices.Insert(program, 0, "-m")
	}
	if !in.has("no-python") {
		program = slices.Insert(program, 0, launchersPython(argv[0], dir, env))
	}
	if placeholder.Names(in.program...) == nil {
		call.Flags, call.Program, call.Usual = flags, program, "auto"
	}
}

// accelerateConfig is the part of Accelerate's file that says what it starts.
type accelerateConfig struct {
	Type      string `yaml:"distributed_type"`
	Machines  int    `yaml:"num_machines"`
	Processes int    `yaml:"num_processes"`
}

// readAccelerateConfig reports whether Accelerate will read a file. One that is named need not
// be on this machine.
func readAccelerateConfig(in *invocation, dir string, env []string) (config accelerateConfig, used bool) {
	cache := cmp.Or(lookup.Value(env, "XDG_CACHE_HOME"), filepath.Join(lookup.Value(env, "HOME"), ".cache"))
	home := cmp.Or(lookup.Value(env, "HF_HOME"), filepath.Join(cache, "huggingface"))
	path := lookup.Within(dir, cmp.Or(in.options["config-file"], filepath.Join(home, "accelerate", "default_config.yaml")))
	_ = yaml.Unmarshal([]byte(cmdline.ReadStart(path, 64<<10)), &config) // Accelerate reports a bad file.
	return config, in.has("config-file") || lookup.IsFile(path)
}

// forAccelerate keeps the launcher, which alone understands its file, and tells it of the other
// hosts. In some modes it starts one worker with no rank, which would be a job on each host.
func forAccelerate(in *invocation, call *Call, argv []string, dir string, env []string) {
	config, configured := readAccelerateConfig(in, dir, env)
	chosen := in.has("multi-gpu use-deepspeed use-fsdp use-megatron-lm")
	if in.has("cpu tpu") || !chosen && among("NO MULTI_CPU XLA", config.Type) || placeholder.Names(in.args...) != nil {
		return
	}
	var added []string
	for pair := range slices.Chunk(strings.Fields(acceleratePlace), 2) {
		if !in.has(optionName(pair[0])) {
			added = append(added, pair...)
		}
	}
	if !chosen && !configured {
		added = append(added, "--multi_gpu") // It would not choose that on hosts with one GPU each.
	}
	// By default it would have DeepSpeed log in to the other hosts.
	if in.has("use-deepspeed") || !chosen && config.Type == "DEEPSPEED" {
		if chose := in.options["deepspeed-multinode-launcher"]; chose != "" && chose != "standard" {
			return
		}
		added = append(added, "--deepspeed_multinode_launcher", "standard")
	}
	if in.has("num-processes") {
		call.Total, _ = strconv.Atoi(in.options["num-processes"])
	}
	call.Usual = "auto"
	if machines := max(config.Machines, 1); config.Processes >= machines {
		call.Usual = strconv.Itoa(config.Processes / machines)
	}
	if !in.has(in.nodes) {
		call.Flags, call.Even = []string{"--per-host"}, true
		call.Program = slices.Concat(argv[:len(argv)-len(in.args)], added, in.args)
	}
}
