package agent

import (
	"maps"
	"slices"
	"time"
)

// stepExit bounds the wait for a job step whose agents have lost their launcher.
const stepExit = 6 * time.Second

// awaitSteps lets a scheduler's tools end by themselves when the launcher has been lost.
// Their agents have lost it too, and are cleaning up. At a TERM, srun would kill them
// before they had finished.
func (a *Agent) awaitSteps() {
	var steps []*process
	a.mu.Lock()
	if g := a.current; g.site == nil {
		steps = slices.Collect(maps.Values(g.processes))
	}
	a.mu.Unlock()
	late := time.After(stepExit)
	for _, p := range steps {
		select {
		case <-p.gone:
		case <-late:
			return
		}
	}
}
