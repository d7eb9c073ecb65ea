package walltime

import (
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

func TestWhatTheSchedulersSay(t *testing.T) {
	slurm := func(flags, times string) string {
		return "JobId=7 JobName=a TimeLimit=00:00:01\n   JobState=RUNNING Reason=None\n   " + flags + " Reboot=0\n   " + times + " TimeMin=N/A\n"
	}
	requeueable := slurm("Requeue=1 Restarts=0 BatchFlag=1", "RunTime=00:00:01 TimeLimit=UNLIMITED")
	const bjobs = "bjobs -noheader -o runtimelimit run_time "
	for _, row := range []struct {
		env, asked, printed string
		want                Job
	}{
		{"SLURM_JOB_ID=7", "scontrol show job 7", slurm("Requeue=1 Restarts=2 BatchFlag=1", "RunTime=00:08:09 TimeLimit=1-08:09:09"), Job{true, 32*time.Hour + time.Minute, true, 2}},
		{"SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3", "scontrol show job 7_3", slurm("Requeue=1 Restarts=0 BatchFlag=0", "RunTime=00:00:01 TimeLimit=UNLIMITED"), Job{}},
		{"SLURM_JOB_ID=900 SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_ID=3", "scontrol show job 900", requeueable, Job{Requeueable: true}},
		{"SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_ID=3", "", requeueable, Job{}},
		{"SLURM_JOB_ID=7", "scontrol show job 7", strings.Replace(requeueable, "RUNNING", "COMPLETING", 1), Job{}},
		{"LSB_JOBID=7 LSB_JOBINDEX=0", bjobs + "7", "1440.0 16038 second(s)\n", Job{Limited: true, Left: 24*time.Hour - 16038*time.Second}},
		{"LSB_JOBID=7 LSB_JOBINDEX=2", bjobs + "7[2]", "00:10:00 00:00:01\n", Job{Limited: true, Left: 599 * time.Second}},
		{"LSB_JOBID=7", bjobs + "7", "240.0/n1 60 second(s)\n", Job{Limited: true, Left: 239 * time.Minute}},
		{"LSB_JOBID=7", bjobs + "7", "- 60 second(s)\n", Job{}},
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

func TestScontrolAsksTheJobsOwnCluster(t *testing.T) {
	env := Environ([]string{"SLURM_CLUSTERS=cpu", "SLURM_CLUSTER_NAME=gpu"})
	if got := lookup.Value(env, "SLURM_CLUSTERS"); got != "gpu" {
		t.Errorf("scontrol would ask the cluster %q", got)
	}
}
