package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// runLimit ends a launcher that hangs.
const runLimit = 10 * time.Minute

// A bench is one row's cluster, and where its figures go.
type bench struct {
	*cluster.Cluster
	options
	t   cluster.T
	out io.Writer
}

func (b *bench) printf(format string, args ...any) { _, _ = fmt.Fprintf(b.out, format, args...) }

func (b *bench) check(err error) {
	if err != nil {
		b.t.Fatalf("%v", err)
	}
}

// A job is the work that launchers are compared on.
type job struct {
	hosts, slots int // no hosts means this machine
	argv         []string
	env          []string
	input        string // a file on the head, for standard input
	sink         sink
	// Each rank prints count lines that end in line. A program that prints
	// nothing has its launcher tried first on one that does.
	line  string
	count int
}

// A sink is what the launcher's standard output is.
type sink int

const (
	toFile sink = iota
	toPipe      // which is copied to the file
	toNull      // so that only the exit status can be checked
)

func (j job) ranks() int { return max(j.hosts, 1) * j.slots }

// A sample is one run's measurements.
type sample struct {
	seconds float64
	cpu     float64 // seconds, of the launcher and its children on the head
	sent    float64 // megabytes, from the head to the workers
	broken  int     // lines that did not arrive whole
}

// race runs the launchers in turn, so that they share any drift in the machine,
// prints their figures, and returns their median times by name.
func (b *bench) race(j job, launchers ...launcher) map[string]float64 {
	launchers = b.entrants(launchers...)
	samples := make([][]sample, len(launchers))
	spent := make([]float64, len(launchers))
	for round := range b.repeats {
		for i, l := range launchers {
			if l.slow && round > 0 || round >= 3 && spent[i] > b.budget.Seconds() {
				continue
			}
			if round == 0 && !l.slow {
				b.warmUp(l, j)
			}
			// A first launch removes the agents of both goruns, and puts back only its own.
			if round > 0 && b.against != "" && l.isGorun() && !l.first && slices.ContainsFunc(launchers, func(l launcher) bool { return l.first }) {
				b.warmUp(l, j)
			}
			s := b.runOnce(l, j)
			samples[i], spent[i] = append(samples[i], s), spent[i]+s.seconds
		}
	}
	medians := map[string]float64{}
	b.printf("  %-35s %8s %16s %4s %6s %7s %7s\n", "", "median s", "fastest-slowest", "runs", "ratio", "head s", "sent MB")
	for i, l := range launchers {
		seconds := column(samples[i], func(s sample) float64 { return s.seconds })
		medians[l.name] = median(seconds)
		b.printf("  %-35s %8.3f %16s %4d %6.2f %7.3f %7.1f\n", l.name, medians[l.name],
			fmt.Sprintf("%.3f-%.3f", seconds[0], seconds[len(seconds)-1]), len(seconds),
			medians[l.name]/medians[launchers[0].name],
			median(column(samples[i], func(s sample) float64 { return s.cpu })),
			median(column(samples[i], func(s sample) float64 { return s.sent })))
		if broken := median(column(samples[i], func(s sample) float64 { return float64(s.broken) })); broken > 0 && !l.raw {
			b.printf("    %.0f lines of %d were broken\n", broken, j.ranks()*j.count)
		}
	}
	for _, l := range launchers {
		if theirs := medians[l.asRival().name]; theirs > 0 {
			b.printf("  %s takes %.2f of the time that -against does\n", l.name, medians[l.name]/theirs)
		}
	}
	return medians
}

// entrants returns the launchers that the flags choose. Each gorun is followed by its rival.
func (b *bench) entrants(launchers ...launcher) (chosen []launcher) {
	for _, l := range launchers {
		if !b.includes(l) {
			continue
		}
		chosen = append(chosen, l)
		if l.isGorun() && b.against != "" {
			chosen = append(chosen, l.asRival())
		}
	}
	return chosen
}

func (b *bench) includes(l launcher) bool {
	return (b.slow || !l.slow) && slices.ContainsFunc(strings.Split(b.only, ","), func(name string) bool {
		return strings.HasPrefix(strings.ToLower(l.name), strings.ToLower(name))
	})
}

// warmUp fills caches, and proves that the command line starts every rank.
func (b *bench) warmUp(l launcher, j job) {
	if j.count == 0 || l.isGorun() {
		j.argv, j.line, j.count, j.input, j.sink = []string{"echo", "started"}, "started", 1, "", toFile
		b.runOnce(l, j)
	}
}

func (b *bench) runOnce(l launcher, j job) sample {
	// Output goes to a file in memory, so that checking it takes no CPU from the run.
	const outputFile = cluster.Shared + "/output"
	output, err := os.OpenFile(b.Head.Path(outputFile), os.O_RDWR|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o666)
	b.check(err)
	defer func() { _ = output.Close() }()
	b.Head.WriteFile(".ssh/config", l.sshConfig, 0o600)
	if l.first {
		for _, h := range b.All() {
			b.check(os.RemoveAll(h.Path(".cache")))
		}
	}
	if l.oneRank {
		j.hosts, j.slots = 1, 1
	}
	cmd := l.command(b, j)
	cmd.Env, cmd.Stdout = slices.Concat(cmd.Env, j.env), output
	switch j.sink {
	case toPipe:
		cmd.Stdout = struct{ io.Writer }{output}
	case toNull:
		null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		b.check(err)
		defer func() { _ = null.Close() }()
		cmd.Stdout, j.count = null, 0
	}
	if j.input != "" {
		input, err := os.Open(b.Head.Path(j.input))
		b.check(err)
		defer func() { _ = input.Close() }()
		cmd.Stdin = input
	}
	sentBefore := b.megabytesSent()
	r := b.start(l, cmd).Wait().Want(0)
	s := sample{
		seconds: r.Elapsed.Seconds(),
		cpu:     (r.State.UserTime() + r.State.SystemTime()).Seconds(),
		sent:    b.megabytesSent() - sentBefore,
	}
	_, err = output.Seek(0, io.SeekStart)
	b.check(err)
	s.broken, err = verify(output, j, l)
	if err != nil {
		b.t.Fatalf("%s: %v; %s", l.name, err, r)
	}
	return s
}

func (b *bench) megabytesSent() float64 {
	bytes, err := strconv.ParseFloat(strings.TrimSpace(b.Head.ReadFile("/sys/class/net/eth0/statistics/tx_bytes")), 64)
	b.check(err)
	return bytes / 1e6
}

// verify reads a run's output and counts the lines that are not whole. No
// launcher may lose a line, and gorun may not break one.
func verify(output io.Reader, j job, l launcher) (broken int, err error) {
	if j.count == 0 {
		return 0, nil
	}
	want, total, whole := j.ranks()*j.count, 0, 0
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		total++
		if label, ok := strings.CutSuffix(lines.Text(), j.line); ok && len(label) <= maxLabel {
			whole++
		}
	}
	switch {
	case lines.Err() != nil:
		return 0, lines.Err()
	case total < want:
		return 0, fmt.Errorf("%d lines came, of %d", total, want)
	case l.isGorun() && (whole != want || total != want):
		return 0, fmt.Errorf("%d lines came, %d of them whole, of %d", total, whole, want)
	}
	return max(want-whole, 0), nil
}

// maxLabel is the most that may precede a line: a prefix, and the rank's number.
const maxLabel = len("[1,999]<stdout>:rank 999 ")

// column returns one measurement of each sample, sorted.
func column[S any](samples []S, field func(S) float64) []float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = field(s)
	}
	slices.SortFunc(values, cmp.Compare)
	return values
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// goal prints whether a figure is within its limit.
func (b *bench) goal(what string, value, limit float64) {
	verdict := "met"
	if value > limit {
		verdict = "MISSED"
	}
	b.printf("  goal: %s = %.3g, at most %g: %s\n", what, value, limit, verdict)
}

// goalOf is goal, except that a rival has none.
func (b *bench) goalOf(l launcher, what string, value, limit float64) {
	if l.rival {
		b.printf("    %s = %.3g\n", what, value)
	} else {
		b.goal(what, value, limit)
	}
}

// ratioGoal compares two launchers' times, if both ran.
func (b *bench) ratioGoal(medians map[string]float64, ours, theirs string, limit float64) {
	if medians[ours] > 0 && medians[theirs] > 0 {
		b.goal(ours+" / "+theirs, medians[ours]/medians[theirs], limit)
	}
}
