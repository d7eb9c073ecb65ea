package walltime

import (
	"strings"
	"testing"
	"time"
)

func TestWhatTheSchedulersSay(t *testing.T) {
	slurm := func(flags, times string) string {
		return "JobId=7 JobName=a TimeLimit=00:00:01\n   " + flags + " Reboot=0\n   " + times + " TimeMin=N/A\n"
	}
	for _, row := range []struct {
		env, asked, printed string
		want                Job
	}{
		{"SLURM_JOB_ID=7", "scontrol show job 7", slurm("Requeue=1 Restarts=2 BatchFlag=1", "RunTime=00:08:09 TimeLimit=1-08:09:09"), Job{true, 32*time.Hour + time.Minute, true, 2}},
		{"SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3", "scontrol show job 7_3", slurm("Requeue=1 Restarts=0 BatchFlag=0", "RunTime=00:00:01 TimeLimit=UNLIMITED"), Job{}},
		{"LSB_JOBID=7 LSB_JOBINDEX=0", "bjobs -noheader -o time_left 7", "1:08 L\n", Job{Limited: true, Left: 68 * time.Minute}},
		{"LSB_JOBID=7 LSB_JOBINDEX=2", "bjobs -noheader -o time_left 7[2]", "1:08 E\n", Job{}},
		{"", "", "", Job{}},
	} {
		asked := ""
		got, err := Read(strings.Fields(row.env), func(program string, args ...string) (string, error) {
			asked = program + " " + strings.Join(args, " ")
			return row.printed, nil
		})
		if err != nil || got != row.want || asked != row.asked {
			t.Errorf("%s: asked %q, and got %+v, %v", row.env, asked, got, err)
		}
	}
	if _, err := readLSF("Job <7> is not found"); err == nil {
		t.Error("an error of bjobs was taken for a time")
	}
}
