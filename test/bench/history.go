package main

import (
	"encoding/base32"
	"fmt"
	"strconv"
	"strings"

	"github.com/gorun/gorun/test/cluster"
)

const (
	jobStore = ".local/state/gorun/jobs"
	keptJobs = 10_000
)

// fillHistory runs one job that fails, and copies its record until there are keptJobs.
func (b *bench) fillHistory() {
	b.Gorun("--name", "kept", "-np", "8", "sh", "-c", `echo "ValueError: $GORUN_JOB_ID" >&2; exit 1`).Want(1)
	id := b.Head.Sh(`basename "$1"/*.json .json`, jobStore)
	text := b.Head.ReadFile(jobStore + "/" + id + ".json")
	for i := 1; i < keptJobs; i++ {
		other := strings.ToLower(base32.StdEncoding.EncodeToString(fmt.Appendf(nil, "%010d", i)))
		b.Head.WriteFile(jobStore+"/"+other+".json", strings.ReplaceAll(text, id, other), 0o600)
		b.Head.WriteFile(jobStore+"/"+other+".log/0000000000000000", "", 0o600)
	}
}

func listHistory(b *bench) {
	b.fillHistory()
	list := func() float64 {
		r := b.Head.Run("sh", "-c", "exec gorun job list >"+cluster.Shared+"/list").Want(0)
		if listed := strings.Count(b.Head.ReadFile(cluster.Shared+"/list"), "ended (1)"); listed != keptJobs {
			b.t.Fatalf("%d jobs are listed", listed)
		}
		return r.Elapsed.Seconds()
	}
	b.printf("  the first, which makes the index: %.3f s\n", list())
	seconds := column(make([]struct{}, b.repeats), func(struct{}) float64 { return list() })
	b.printf("  fastest-slowest: %.3f-%.3f s\n", seconds[0], seconds[len(seconds)-1])
	b.goal("median seconds", median(seconds), 0.3)
}

// startWithHistory times a rank's start by its own reading of the clock, so the job's end does not count.
func startWithHistory(b *bench) {
	b.fillHistory()
	b.Gorun("job", "list", "--name", "none").Want(0) // A history that has grown by itself has its index.
	const script = `date +%s.%N; exec gorun --prefix '' -np 1 date +%s.%N`
	settings := [][]string{nil, {"GORUN_HISTORY=off", "XDG_STATE_HOME=" + cluster.Home + "/empty"}}
	seconds := make([][]float64, len(settings))
	for range b.repeats {
		for i, env := range settings {
			times := strings.Fields(b.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", script}, Env: env}).Wait().Want(0).Stdout)
			typed, err := strconv.ParseFloat(times[0], 64)
			b.check(err)
			started, err := strconv.ParseFloat(times[1], 64)
			b.check(err)
			seconds[i] = append(seconds[i], started-typed)
		}
	}
	middle := func(values []float64) float64 { return median(column(values, func(v float64) float64 { return v })) }
	with, without := middle(seconds[0]), middle(seconds[1])
	b.printf("  median seconds: %.4f, and %.4f with the history off and no job kept\n", with, without)
	b.goal("seconds added", with-without, 0.001)
}
