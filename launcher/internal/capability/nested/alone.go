package nested

import "fmt"

// Alone says why a launcher that runs once on each host may not join those hosts, although it
// has been told of them. It returns "" if it knows no reason. Only Accelerate has such modes.
func Alone(argv []string, dir string, env []string) (why string, certain bool) {
	const (
		onCPUs = "For CPUs, drop --per-host and run the script itself, with -x ACCELERATE_USE_CPU=true."
		onGPUs = "Give it --multi_gpu, or a --config_file with a distributed_type such as MULTI_GPU or FSDP."
	)
	in := read(argv, env)
	if in == nil || !among(in.programs, "accelerate") || len(in.program) == 0 || in.options[in.nodes] == "1" {
		return "", false
	}
	config, configured := readAccelerateConfig(in, dir, env)
	chosen := in.has("multi-gpu tpu use-deepspeed use-fsdp use-megatron-lm")
	var reason, remedy string
	switch {
	case in.has("cpu"):
		reason, remedy, certain = "it starts no workers with --cpu", onCPUs, true
	case !chosen && among("NO MULTI_CPU", config.Type):
		// The other hosts may have default files of their own.
		reason, remedy, certain = "its config file has the distributed_type "+config.Type, onGPUs+"\n  "+onCPUs, in.has("config-file")
	case !in.has(in.nodes) && (!configured || config.Machines == 1):
		reason, remedy = "it is not told how many hosts there are", "Give it --num_machines {nnodes}."
	case !chosen && !configured:
		reason, remedy = "with no config file it joins only hosts that have two GPUs or more", onGPUs
	default:
		return "", false
	}
	verb := "may"
	if certain {
		verb = "would"
	}
	return fmt.Sprintf("%s %s run a separate job on each host, as %s.\n  %s", in.name, verb, reason, remedy), certain
}
