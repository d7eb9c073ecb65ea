package slurm

import (
	"bytes"
	"encoding/gob"
	"errors"
)

// saved is an allocation's variables, and what was learnt since they were read.
type saved struct {
	JobID       string
	Variables   map[string]string
	Version     version
	WithoutGPUs bool
	// Counts has each node's tasks and GPUs.
	Counts [][2]int
}

// GobEncode lets an allocation pass between two processes of the same program.
func (a *Allocation) GobEncode() ([]byte, error) {
	s := saved{JobID: a.JobID, Variables: a.env.values, Version: a.version, WithoutGPUs: a.withoutGPUs}
	for _, p := range a.parts {
		for _, n := range p.nodes {
			s.Counts = append(s.Counts, [2]int{n.tasks, n.gpus})
		}
	}
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(s)
	return data.Bytes(), err
}

// GobDecode is the inverse of GobEncode.
func (a *Allocation) GobDecode(data []byte) error {
	var s saved
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&s); err != nil {
		return err
	}
	*a = Allocation{JobID: s.JobID, env: environment{values: s.Variables}, version: s.Version, withoutGPUs: s.WithoutGPUs}
	if err := a.read(); err != nil {
		return err
	}
	for _, p := range a.parts {
		if len(s.Counts) < len(p.nodes) {
			return errors.New("a saved Slurm job has too few nodes")
		}
		for i, counts := range s.Counts[:len(p.nodes)] {
			p.nodes[i].tasks, p.nodes[i].gpus = counts[0], counts[1]
		}
		s.Counts = s.Counts[len(p.nodes):]
	}
	return nil
}
