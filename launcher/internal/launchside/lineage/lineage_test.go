package lineage

import (
	"os"
	"os/exec"
	"testing"
)

func TestAProcessIsKnownOnlyWhereItRan(t *testing.T) {
	child := exec.Command("true")
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	self := Self()
	for name, c := range map[string]struct {
		Process
		runs, known bool
	}{
		"this one":                   {self, true, true},
		"an earlier one of this pid": {Process{self.Space, self.PID, self.Start - 1}, false, true},
		"one that has exited":        {Process{self.Space, child.Process.Pid, self.Start}, false, true},
		"one on another machine":     {Process{"elsewhere", self.PID, self.Start}, false, false},
		"one that was not recorded":  {Process{}, false, false},
	} {
		if runs, known := c.Runs(); runs != c.runs || known != c.known {
			t.Errorf("%s: runs is %v, and known %v", name, runs, known)
		}
	}
}

func TestHereStartsWithThisProcessAndItsParent(t *testing.T) {
	o := Here([]string{"SLURM_ARRAY_JOB_ID=100", "SLURM_JOB_ID=900"})
	if o.SchedulerJob != "900" || o.Processes[0] != Self() || len(o.Processes) > 1 && o.Processes[1].PID != os.Getppid() {
		t.Errorf("got %+v", o)
	}
	if id := Here([]string{"JOB_ID=5"}).SchedulerJob; id != "" {
		t.Errorf("a user's own JOB_ID was taken for the scheduler's: %s", id)
	}
}
