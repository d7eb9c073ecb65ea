package slurm

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// gpuVariables hide GPUs from a process. Slurm sets the first four for each task,
// whatever srun's own environment has. HIP's variable numbers only the GPUs that ROCm's leaves
// visible.
var gpuVariables = []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL", "HIP_VISIBLE_DEVICES"}

// A GPUChoice is the user's own setting of a variable such as
// CUDA_VISIBLE_DEVICES inside a job.
type GPUChoice struct {
	Variable string
	// IDs are the GPUs that it names, and Granted are the job's. Both are as Node numbers them.
	IDs, Granted []string
	Node         string
}

func splitIDs(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// ChosenGPUs returns the variables with which the user has narrowed or reordered
// the GPUs that Slurm gave this process.
func (a *Allocation) ChosenGPUs() (choices []GPUChoice) {
	// Slurm itself narrows them for the tasks of a step, and for slices of a GPU.
	if a.Tasks > 1 || a.env.slicesGPUs() {
		return nil
	}
	granted := splitIDs(a.env.gpuList())
	count, _ := a.env.localGPUs() // Read has checked it
	if len(granted) > 0 {
		count = len(granted)
	}
	for _, name := range gpuVariables {
		value, set := a.env.values[name]
		ids := splitIDs(value)
		switch {
		case !set || value == "NoDevFiles": // Old versions of Slurm write this for "none".
		case count <= 0 && value == "": // Sites set it empty on login nodes.
		case count <= 0 || len(ids) < count || !slices.Equal(ids, granted) && reordered(ids):
			choices = append(choices, GPUChoice{Variable: name, IDs: ids, Granted: granted, Node: a.env.values["SLURMD_NODENAME"]})
		}
	}
	return choices
}

func reordered(ids []string) bool {
	numbers := numbered(ids)
	return numbers != nil && !slices.IsSorted(numbers)
}

// numbered returns the ids as numbers, or nil unless they all are.
func numbered(ids []string) (numbers []int) {
	for _, id := range ids {
		n, err := strconv.Atoi(id)
		if err != nil {
			return nil
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// On returns the variable's value for a node where Slurm set it to own, which is
// empty if Slurm did not. Nodes may have been granted different GPUs, so the
// second of the job's GPUs where the user chose means the second on each node.
func (c GPUChoice) On(node, own string) string {
	here, places := splitIDs(own), numbered(c.IDs)
	within := func(list []string) bool {
		return !slices.ContainsFunc(c.IDs, func(id string) bool { return !slices.Contains(list, id) })
	}
	// Under ConstrainDevices every node counts the job's GPUs from 0.
	fromZero := len(here) > 0 && here[len(here)-1] == strconv.Itoa(len(here)-1)
	switch {
	case len(here) == 0 || slices.Equal(here, c.IDs) || within(here) && (fromZero || !within(c.Granted)) || places == nil && node == c.Node:
		return strings.Join(c.IDs, ",")
	case within(c.Granted):
		places = nil
		for _, id := range c.IDs {
			places = append(places, slices.Index(c.Granted, id))
		}
	case places == nil:
		return own // a UUID means nothing on another node
	}
	var ids []string
	for _, place := range places {
		if 0 <= place && place < len(here) {
			ids = append(ids, here[place])
		}
	}
	return strings.Join(ids, ",")
}

// usableGPUs returns the most GPUs that the user's choices leave on a node.
func (a *Allocation) usableGPUs() int {
	most := math.MaxInt
	for _, c := range a.ChosenGPUs() {
		most = min(most, len(c.IDs))
	}
	return most
}
