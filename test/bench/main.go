// Bench runs gorun and other launchers in turn on the same test hosts, checks
// each run's result, and prints medians and ratios. It needs root and what
// test/setup installs.
//
//	go run ./test/bench [-repeats N] [-budget TIME] [-only LAUNCHERS] [-slow] [-against GORUN] [ROW...]
//
// It exits 1 if a run went wrong. A missed goal is printed, and is no failure.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

type options struct {
	repeats int
	budget  time.Duration
	only    string
	slow    bool
	against string
}

func main() {
	var o options
	flag.IntVar(&o.repeats, "repeats", 41, "the most runs of each launcher in each row")
	flag.DurationVar(&o.budget, "budget", 4*time.Second, "a launcher that has used this time stops after three runs")
	flag.StringVar(&o.only, "only", "", "run only launchers whose names start so, such as gorun,Hydra")
	flag.BoolVar(&o.slow, "slow", false, "also run horovodrun, once, where it takes minutes")
	flag.StringVar(&o.against, "against", "", "also run the gorun in this `file`, such as a release, wherever gorun runs")
	flag.Usage = usage
	flag.Parse()
	chosen, err := chooseRows(flag.Args())
	if err == nil && o.repeats < 1 {
		err = fmt.Errorf("-repeats %d: it takes at least one run", o.repeats)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	fmt.Println(machine())
	status := 0
	for _, r := range chosen {
		if err := cluster.Script(func(t cluster.T) { r.measure(t, o, os.Stdout) }); err != nil {
			fmt.Fprintf(os.Stderr, "bench: row %s: %v\n", r.name, err)
			status = 1
		}
	}
	os.Exit(status)
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: go run ./test/bench [flags] [ROW...]")
	flag.PrintDefaults()
	fmt.Fprintln(os.Stderr, "rows (all by default):")
	for _, r := range rows {
		fmt.Fprintf(os.Stderr, "  %-9s %s\n", r.name, r.title)
	}
}

func chooseRows(names []string) ([]row, error) {
	if len(names) == 0 {
		return rows, nil
	}
	var chosen []row
	for _, name := range names {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; -help lists them, and flags go before them", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

func (r row) measure(t cluster.T, o options, out io.Writer) {
	b := &bench{t: t, options: o, out: out}
	b.printf("\n%s: %s\n", r.name, r.title)
	b.Cluster = cluster.New(t, cluster.Config{
		Hosts: cluster.Names(r.hosts), PrivateHomes: r.privateHomes, StockKeyExchange: true,
	})
	if o.against != "" {
		binary, err := os.ReadFile(o.against)
		b.check(err)
		b.Head.WriteFile(rivalDir+"/gorun", string(binary), 0o755)
	}
	r.run(b)
}

// machine describes the hardware, and how busy it was.
func machine() string {
	field := func(file, name string) string {
		text, _ := os.ReadFile(file)
		_, rest, _ := strings.Cut(string(text), name)
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Trim(line, ": \t")
	}
	load, _, _ := strings.Cut(field("/proc/loadavg", ""), " ")
	return fmt.Sprintf("%d CPUs (%s), %s of memory\nLinux %s, %s, load %s",
		runtime.NumCPU(), field("/proc/cpuinfo", "model name"), field("/proc/meminfo", "MemTotal"),
		field("/proc/sys/kernel/osrelease", ""), runtime.Version(), load)
}
