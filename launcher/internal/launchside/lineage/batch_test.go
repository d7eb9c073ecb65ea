package lineage

import (
	"strings"
	"testing"
)

func TestTheWordsThatNameASchedulersJob(t *testing.T) {
	for _, c := range []struct{ environ, names, others string }{
		{"SLURM_JOB_ID=4711", "4711", "471 4711_1"},
		{"SLURM_JOB_ID=4711 SLURM_ARRAY_JOB_ID=4700 SLURM_ARRAY_TASK_ID=3", "4700_3 4711 4700", "4700_30 3"},
		{"LSB_JOBID=47 LSB_JOBINDEX=3", "47[3] 47_3 47", "47[4]"},
		{"PBS_JOBID=47[3].server", "47[3] 47[3].server 47[] 47_3", "47[4].server"},
		{"JOB_ID=47 SGE_O_WORKDIR=/ SGE_TASK_ID=3", "47.3 47_3 47", "47.4"},
		{"JOB_ID=47", "", "47"},
	} {
		batch := BatchOf(strings.Fields(c.environ))
		for words, want := range map[string]bool{c.names: true, c.others: false} {
			for word := range strings.FieldsSeq(words) {
				if batch.Within(word) != want {
					t.Errorf("with %s, Within(%q) is %v", c.environ, word, !want)
				}
			}
		}
	}
}
