package slurm

import "encoding/json"

// saved is an allocation's variables, and what was learnt since they were read.
type saved struct {
	JobID       string
	Variables   map[string]string
	Version     version
	WithoutGPUs bool
	Parts       []savedPart
}

type savedPart struct {
	HasGPUs bool
	// Tasks and GPUs have a count for each node.
	Tasks, GPUs []int
}

// MarshalBinary lets an allocation pass between two processes of the same program.
func (a *Allocation) MarshalBinary() ([]byte, error) {
	s := saved{JobID: a.JobID, Variables: a.env.values, Version: a.version, WithoutGPUs: a.withoutGPUs}
	for _, p := range a.parts {
		part := savedPart{HasGPUs: p.hasGPUs}
		for _, n := range p.nodes {
			part.Tasks = append(part.Tasks, n.tasks)
			part.GPUs = append(part.GPUs, n.gpus)
		}
		s.Parts = append(s.Parts, part)
	}
	return json.Marshal(s)
}

// UnmarshalBinary is the inverse of MarshalBinary.
func (a *Allocation) UnmarshalBinary(data []byte) error {
	var s saved
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	*a = Allocation{JobID: s.JobID, env: environment{values: s.Variables}, version: s.Version, withoutGPUs: s.WithoutGPUs}
	if err := a.read(); err != nil {
		return err
	}
	for i, part := range s.Parts {
		p := &a.parts[i]
		p.hasGPUs = part.HasGPUs
		for j := range p.nodes {
			p.nodes[j].tasks, p.nodes[j].gpus = part.Tasks[j], part.GPUs[j]
		}
	}
	return nil
}
