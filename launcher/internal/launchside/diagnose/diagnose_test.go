package diagnose

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

var (
	allReduce = inspect.Spot{Name: "all_reduce", File: "/w/train.py", Line: 88, Wait: inspect.ForRanks}
	barrier   = inspect.Spot{Name: "barrier", File: "/w/train.py", Line: 95, Wait: inspect.ForRanks}
	loadBatch = inspect.Spot{Name: "load_batch", File: "/w/data.py", Line: 41}
	forward   = inspect.Spot{Name: "forward", File: "/w/model.py", Line: 7}
)

// at is the scene at a spot, in a function that main called from a line.
func at(spot inspect.Spot, line int) inspect.Scene {
	return inspect.Scene{Spot: spot, Path: []pystack.Frame{{Function: "f", File: spot.File, Line: spot.Line}, {Function: "main", File: "/w/train.py", Line: line}}}
}

// job returns ranks that all wait in all_reduce, two to a host.
func job(n int) []Rank {
	ranks := make([]Rank, n)
	for i := range ranks {
		ranks[i] = Rank{Number: i, Host: fmt.Sprint("n", 1+i/2), Rank: inspect.Rank{ID: i, PID: 100 + i%2, Scene: at(allReduce, 10)}}
		ranks[i].Processes = []inspect.Process{{PIDs: []int{ranks[i].PID}}}
	}
	return ranks
}

func TestOddRanksComeFirst(t *testing.T) {
	for want, c := range map[string]struct {
		n      int
		change func([]Rank)
	}{
		"rank 5 on n3 is in load_batch (data.py:41)\nranks 0-4,6-63 on n[1-32] wait in all_reduce (train.py:88)": {64, func(r []Rank) { r[5].Scene = at(loadBatch, 9) }},
		"ranks 1-2 on n[1-2] are in load_batch (data.py:41)\nrank 0 on n1 waits in all_reduce (train.py:88)": {3, func(r []Rank) {
			r[1].Scene, r[2].Scene = at(loadBatch, 9), at(loadBatch, 9)
			r[1].Scene.Kernel, r[2].Scene.Kernel = "blocked in read of /a", "blocked in read of /b"
		}},
		"rank 1 on n1 waits in barrier (train.py:95)\nrank 0 on n1 waits in all_reduce (train.py:88)":                                                                     {2, func(r []Rank) { r[1].Scene = at(barrier, 10) }},
		"rank 1 on n1 is stopped in all_reduce (train.py:88)\nrank 0 on n1 waits in all_reduce (train.py:88)":                                                             {2, func(r []Rank) { r[1].Scene.Stopped = true }},
		"rank 1 on n1 exited with status 0\nrank 0 on n1 waits in all_reduce (train.py:88)":                                                                               {2, func(r []Rank) { r[1].Exit = "exited with status 0" }},
		"rank 2 on n2 did not answer\nranks 0-1 on n1 wait in all_reduce (train.py:88)":                                                                                   {3, func(r []Rank) { r[2].Problem = "did not answer" }},
		"rank 2 on n2 waits in all_reduce (train.py:88), called from main (train.py:3)\nranks 0-1 on n1 wait in all_reduce (train.py:88), called from main (train.py:10)": {3, func(r []Rank) { r[2].Scene = at(allReduce, 3) }},
	} {
		ranks := job(c.n)
		c.change(ranks)
		if diff := cmp.Diff(want, Merge(ranks, nccl.Status{}, nil).String()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestNCCLTellsEqualStacksApart(t *testing.T) {
	status := nccl.Status{Answered: true, Gaps: []nccl.Gap{{Communicator: "aa", Operation: "AllReduce", Counts: []nccl.Count{
		{Launched: 40, Ranks: 1, Processes: []nccl.Process{{PID: 101, Address: "10.0.0.2"}}}, {Launched: 41, Ranks: 5},
	}}}}
	want := `rank 3 on n2 waits in all_reduce (train.py:88)
ranks 0-2,4-5 on n[1-3] wait in all_reduce (train.py:88)
NCCL's count of AllReduce operations in communicator aa: 40 by rank 3 on n2; 41 by 5 ranks`
	if diff := cmp.Diff(want, Merge(job(6), status, map[string][]string{"n1": {"10.0.0.1"}, "n2": {"10.0.0.2"}}).String()); diff != "" {
		t.Error(diff)
	}
}

func TestTextStaysShortWhenRanksAreEverywhere(t *testing.T) {
	ranks := job(1000)
	for i := range 500 {
		ranks[i].Scene = at(inspect.Spot{Name: "f", File: "f.py", Line: i}, 1)
	}
	lines := strings.Split(Merge(ranks, nccl.Status{}, nil).String(), "\n")
	if len(lines) != maxGroups+1 || !strings.HasPrefix(lines[maxGroups-1], "ranks 500-999 ") || !strings.HasSuffix(lines[maxGroups], "are at 485 other places") {
		t.Errorf("got %q", lines)
	}
}

// profile samples ranks whose steps take as long as the slowest's work, and 5% more.
func profile(rng *rand.Rand, n, seconds int, work func(rank int) float64) string {
	var p Profile
	step := 0.0
	for i := range n {
		step = max(step, work(i)+0.05)
	}
	for range seconds {
		ranks := job(n)
		for i := range ranks {
			ranks[i].Spots = map[inspect.Spot]int{}
			for range 100 {
				switch moment := rng.Float64() * step; {
				case moment < 0.9:
					ranks[i].Spots[forward]++
				case moment < work(i):
					ranks[i].Spots[loadBatch]++
				default:
					ranks[i].Spots[allReduce]++
				}
			}
		}
		p.Add(ranks)
	}
	return p.String()
}

func TestStragglerIsNamedAndChanceIsNot(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{2, 8, 200} {
		for range 5 {
			slow := rng.IntN(n)
			got := profile(rng, n, 5, func(rank int) float64 { return map[bool]float64{true: 1.3, false: 1}[rank == slow] })
			if first, _, _ := strings.Cut(got, "\n"); !strings.HasPrefix(first, fmt.Sprintf("Straggler: rank %d on", slow)) ||
				!strings.Contains(first, "load_batch (data.py:41)") || !strings.Contains(got, "most of all in all_reduce (train.py:88)") {
				t.Fatalf("rank %d of %d is slow, but got\n%.500s", slow, n, got)
			}
			if got := profile(rng, n, 1+rng.IntN(12), func(int) float64 { return 1 }); !strings.HasPrefix(got, "No straggler") {
				t.Fatalf("%d equal ranks got\n%.500s", n, got)
			}
		}
	}
}

// A behaviour gives a rank's pulse at a second.
type behaviour func(second uint64) inspect.Pulse

func frozen(uint64) inspect.Pulse { return inspect.Pulse{Place: 1} }
func spins(s uint64) inspect.Pulse {
	return inspect.Pulse{Place: 1, Stirs: s, CPU: time.Duration(s) * time.Second, Polling: true}
}
func trains(s uint64) inspect.Pulse {
	return inspect.Pulse{Place: 2 + s%3, CPU: time.Duration(s) * time.Second}
}
func logs(s uint64) inspect.Pulse {
	return inspect.Pulse{Place: 5 + s%20/19, Stirs: s, Writes: s, Bytes: 80 * s}
}
func polls(s uint64) inspect.Pulse { return inspect.Pulse{Place: 4, While: 1, Stirs: s} }
func resamples(s uint64) inspect.Pulse {
	return inspect.Pulse{Place: 5 + s%2, While: 1, Running: true, CPU: time.Duration(s) * time.Second}
}
func generates(s uint64) inspect.Pulse {
	p := resamples(s)
	p.Numerical = s%8 != 0
	return p
}
func starves(s uint64) inspect.Pulse { return inspect.Pulse{Place: 2 + s%2, Running: true} }
func writes(s uint64) inspect.Pulse  { return inspect.Pulse{Place: 7, Bytes: s << 20} }
func saves(uint64) inspect.Pulse     { return inspect.Pulse{Place: 8, Slow: true} }
func debugs(uint64) inspect.Pulse    { return inspect.Pulse{Place: 9, Held: true} }

func TestStillness(t *testing.T) {
	// In a phase, rank 0 behaves in one way and three others in another.
	type phase struct {
		seconds       int
		first, others behaviour
	}
	train := phase{30, trains, trains}
	for name, c := range map[string]struct {
		phases []phase
		want   string
	}{
		"a hang is said once":              {[]phase{train, {9000, frozen, spins}}, "still 1m0s;"},
		"a hang from the start":            {[]phase{{100, spins, spins}}, "still 1m0s;"},
		"a logger hides nothing":           {[]phase{train, {9000, logs, spins}}, "still 1m0s;"},
		"the others poll for a file":       {[]phase{train, {9000, frozen, polls}}, "still 1m0s;"},
		"polling alone is no hang":         {[]phase{train, {9000, polls, polls}}, ""},
		"a loop in Python never ends":      {[]phase{train, {100, resamples, spins}}, "still 1m0s;"},
		"rank 0 generates a long sample":   {[]phase{train, {500, generates, spins}, train}, ""},
		"sleepy loops are no hang":         {[]phase{{9000, logs, logs}}, ""},
		"rank 0 evaluates":                 {[]phase{train, {9000, trains, spins}}, ""},
		"rank 0 computes on a crowded CPU": {[]phase{train, {9000, starves, spins}}, ""},
		"rank 0 writes":                    {[]phase{train, {9000, writes, frozen}}, ""},
		"rank 0 is in a debugger":          {[]phase{train, {9000, debugs, frozen}}, ""},
		"a silent checkpoint":              {[]phase{train, {500, saves, spins}, train}, ""},
		"a checkpoint, and then a barrier": {[]phase{train, {500, saves, spins}, {2, frozen, spins}, train}, ""},
		"a checkpoint that never ends":     {[]phase{train, {9000, saves, spins}}, "still 10m0s;"},
		"pauses become usual":              {[]phase{train, {51, frozen, spins}, train, {101, frozen, spins}, train, {9000, frozen, spins}}, "still 5m0s;"},
		"a job that resumes":               {[]phase{train, {91, frozen, spins}, train, {91, frozen, spins}, train}, "still 1m0s;resumed 1m30s;"},
	} {
		s, got, second := Stillness{Least: time.Minute}, "", uint64(0)
		for _, p := range c.phases {
			for range p.seconds {
				second++
				ranks := job(4)
				for i := range ranks {
					ranks[i].Pulse = p.others(second)
				}
				ranks[0].Pulse = p.first(second)
				if change, news := s.Observe(time.Second, ranks); news {
					got += fmt.Sprintf("%s %v;", map[bool]string{true: "resumed", false: "still"}[change.Resumed], change.For)
				}
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestStatusTable(t *testing.T) {
	ranks, now := job(3), time.Unix(1000, 0)
	ranks[0].Usage = inspect.Usage{State: "running", CPU: 1.987, Memory: 3 << 29}
	ranks[1].Exit, ranks[2].Problem = "exited with status 0", "did not answer"
	got := Status{ranks[0].Status("step\t7\x1b", now.Add(-90*time.Second), now), ranks[1].Status("", time.Time{}, now), ranks[2].Status("", time.Time{}, now)}
	want := `RANK  HOST  PID  STATE    CPU   MEMORY   LAST OUTPUT
0     n1    100  running  199%  1.5 GiB  1m30s ago: step 7
1     n1    -    ended    -     -        none (exited with status 0)
2     n2    -    unknown  -     -        none (did not answer)`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}
