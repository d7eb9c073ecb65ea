package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gorun/gorun/test/cluster"
)

// horovodOption is an option as horovodrun's parser describes it.
type horovodOption struct {
	Names, Choices []string
	Values         int
	Type           string
}

// meaning is what a command line asks of either launcher.
type meaning struct {
	Env, Command, Interfaces, MPIArgs, BindingArgs               []string
	Backend, Hosts, Hostfile, Script, Identity, OutputDir        string
	NumProc, Port, StartTimeout, Min, Max, Slots, ElasticTimeout int
	Verbose, Timestamps, DisableCache                            bool
	ResetLimit                                                   *int
	Cooldown                                                     [2]int
}

func meaningToGorun(args []string) (*meaning, error) {
	r := newRequest(nil)
	r.parse(args)
	if r.configFile != "" {
		r.readConfig(r.configFile)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	o, e := r.options, r.elastic
	return &meaning{
		Env: slices.Sorted(slices.Values(r.tuningEnv())), Command: o.Command, Backend: string(o.Backend),
		Interfaces: slices.Compact(slices.Sorted(slices.Values(o.Interfaces))), MPIArgs: o.MPIArgs, BindingArgs: o.BindingArgs,
		Hosts: r.hosts, Hostfile: r.hostfile, Script: e.DiscoveryCommand, Identity: o.IdentityFile, OutputDir: o.OutputDir,
		NumProc: o.NumProc, Port: o.SSHPort, StartTimeout: int(o.StartTimeout.Seconds()), Slots: o.SlotsPerHost,
		Min: e.MinProc, Max: e.MaxProc, ElasticTimeout: int(e.Timeout.Seconds()), ResetLimit: e.ResetLimit,
		Cooldown: [2]int{int(e.CooldownMin.Seconds()), int(e.CooldownMax.Seconds())},
		Verbose:  r.verbose, Timestamps: o.Timestamps, DisableCache: o.DisableCache,
	}, nil
}

func TestCommandLinesMeanWhatTheyDoToHorovodrun(t *testing.T) {
	oracle := exec.CommandContext(t.Context(), cluster.Tool(t, "horovod/bin/python"), "testdata/horovodrun_oracle.py")
	oracle.Env, oracle.Stderr = []string{"HOME=" + t.TempDir(), "COLUMNS=80"}, os.Stderr
	questions, err := oracle.StdinPipe()
	check(t, err)
	stdout, err := oracle.StdoutPipe()
	check(t, err)
	check(t, oracle.Start())
	answers := json.NewDecoder(stdout)

	var options []horovodOption
	check(t, answers.Decode(&options))
	compareOptions(t, options)
	// These print and exit, and the config file has cases of its own.
	options = slices.DeleteFunc(options, func(o horovodOption) bool {
		return slices.Contains([]string{"-h", "-v", "-cb", "--config-file"}, o.Names[0])
	})
	strict := slices.Concat(spellingCases(options), valueCases(options), configCases(t), mixedCases(options))
	var lines [][]string
	for _, flags := range slices.Concat(strict, abbreviationCases(options)) {
		lines = append(lines, slices.Concat([]string{"-np", "2"}, flags, []string{"sh", "--gloo", "-np", "9"}))
	}
	check(t, json.NewEncoder(questions).Encode(lines))
	check(t, questions.Close())
	var wants []*meaning
	check(t, answers.Decode(&wants))
	check(t, oracle.Wait())

	refused := 0
	for i, line := range lines {
		got, err := meaningToGorun(line)
		if wants[i] == nil {
			refused++
			if i >= len(strict) {
				continue // gorun may take an abbreviation that horovodrun does not
			}
		}
		if diff := cmp.Diff(wants[i], got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q: error %v (-horovodrun +gorun):\n%s", line, err, diff)
		}
	}
	t.Logf("horovodrun refused %d of %d command lines", refused, len(lines))
	if refused == 0 || refused > len(lines)/2 {
		t.Error("the cases test too little")
	}
}

// compareOptions checks that the table marks exactly horovodrun's flags as such.
func compareOptions(t *testing.T, options []horovodOption) {
	want, got := map[string]int{}, map[string]int{}
	for _, o := range options {
		for _, name := range o.Names {
			want[name] = o.Values
		}
	}
	for _, f := range newRequest(nil).table.flags() {
		for _, name := range f.spellings() {
			if !f.added {
				got[name] = len(strings.Fields(f.arg))
			}
		}
	}
	wantEqual(t, got, want)
}

// use gives the option, under that name, values that it accepts.
func (o horovodOption) use(name string, n int) []string {
	switch {
	case o.Values == 0:
		return []string{name}
	case o.Values == 2:
		return []string{name, fmt.Sprint(n), fmt.Sprint(10 * n)}
	case o.Choices != nil:
		return []string{name, o.Choices[n%len(o.Choices)]}
	case o.Type == "int":
		return []string{name, fmt.Sprint(n)}
	case o.Type == "float":
		return []string{name, fmt.Sprint(1 / float64(n))}
	case strings.HasSuffix(o.Names[0], "-args"):
		return []string{name, fmt.Sprintf("--map-by 'slot %d'", n)}
	}
	return []string{name, fmt.Sprintf("a%d,b", n)}
}

// enabled lets the autotune and timeline variables through.
func enabled(flags ...string) []string {
	return append([]string{"--autotune", "--timeline-filename", "t.json"}, flags...)
}

func spellingCases(options []horovodOption) (cases [][]string) {
	for _, o := range options {
		for _, name := range o.Names {
			words := o.use(name, 3)
			cases = append(cases, words, enabled(words...), enabled(append(words, o.use(o.Names[0], 4)...)...),
				enabled(name+"="+strings.Join(words[1:], " ")), []string{name, "--verbose"})
			if len(name) == 2 {
				cases = append(cases, []string{name + words[1]})
			}
		}
	}
	// Every pair of switches and host flags, for the exclusions.
	exclusive := slices.DeleteFunc(slices.Clone(options), func(o horovodOption) bool {
		return o.Values > 0 && !strings.HasPrefix(o.Names[len(o.Names)-1], "--host")
	})
	for i, a := range exclusive {
		for _, b := range exclusive[:i] {
			cases = append(cases, append(a.use(a.Names[0], 1), b.use(b.Names[0], 2)...))
		}
	}
	return cases
}

func valueCases(options []horovodOption) (cases [][]string) {
	table := newRequest(nil).table
	for _, o := range options {
		values := []string{"010", "+7", " 12 ", "1_000", "many", "", "0x10"}
		switch {
		case o.Type == "str" && o.Choices == nil || o.Values != 1:
			continue
		case table.named(o.Names[0]).setting.variable != "":
			values = append(values, "0", "-1", "1", "1.5", ".5", "-0.5", "1e-5", "0.0001", "1e16", "123456789012", "debug")
		}
		for _, value := range values {
			cases = append(cases, enabled(o.Names[0], value))
		}
	}
	return cases
}

func abbreviationCases(options []horovodOption) (cases [][]string) {
	table := newRequest(nil).table
	for _, o := range options {
		for _, name := range o.Names {
			for end := 2; end < len(name); end++ {
				if f := table.named(name[:end]); name[:end] != "--" && (f == nil || f.added) {
					cases = append(cases, enabled(o.use(name[:end], 3)...))
				}
			}
		}
	}
	// Both are also whole names of gorun's own flags.
	return append(cases, []string{"--prefix", "--gloo"}, []string{"--bind=--bind-to core"})
}

func configCases(t *testing.T) (cases [][]string) {
	files := []string{
		"controller: MPI", "controller: nccl", "controller:", "controller: ''", "params:", "unknown: 1",
		"params: {cycle_time_ms: 10}", "params: {cycle_time_ms: 10.0}", "params: {cycle_time_ms: -0.5}",
		"params: {fusion_threshold_mb: 0.5}", "params: {fusion_threshold_mb: -1}", "params: {fusion_threshold_mb: lots}",
		"params: {cache_capacity: '8'}", "params: {cache_capacity: [8]}", "params: {cache_capacity: null}", "params: [1]",
		"params: {cache_capacity: 010}", "params: {cache_capacity: 0x10}", "params: {cache_capacity: 1_000}", "params: {cache_capacity: 8.0}",
		"params: {hierarchical_allreduce: yes, hierarchical_allgather: Off, torus_allreduce: 1}", "params: {torus_allreduce: 0}",
		"params: {cache_capacity: 1, cache_capacity: 2}", "params: {cache_capacity: 1}\nparams: {cycle_time_ms: 2}",
		"base: &b {cache_capacity: 1, cycle_time_ms: &n 2}\nparams: {<<: *b, cache_capacity: 3, fusion_threshold_mb: *n}",
		"a: &a {cache_capacity: 1}\nb: &b {cache_capacity: 2, cycle_time_ms: 2}\nparams: {<<: [*a, *b]}",
		"autotune: {warmup_samples: 4}", "autotune: {enabled: false, warmup_samples: -4}", "autotune: {enabled: true}",
		"autotune: {enabled: true, gaussian_process_noise: 1}", "autotune: {gaussian_process_noise: 1.5}",
		"timeline: {mark_cycles: true}", "timeline: {filename: DYNAMIC, mark_cycles: false}", "timeline: {filename: ''}",
		"stall_check: {warning_time_seconds: 5}", "stall_check: {enabled: true}", "stall_check: {}", "stall_check: {other: 1}",
		"logging: {level: info, with_timestamp: true}", "logging: {hide_timestamp: true}",
		"---\nparams: {cache_capacity: 1}\n...\n", "params: {cache_capacity: 1}\n---\nparams: {cache_capacity: 2}", "params: {", "- a",
	}
	for _, content := range files {
		path := writeFile(t, "config.yaml", content)
		cases = append(cases, []string{"--config-file", path}, enabled("--config-file", path, "--mpi", "--fusion-threshold-mb", "1", "--no-stall-check"))
	}
	return append(cases, []string{"--config-file", "testdata/full.yaml"}, []string{"--config-file", "missing.yaml"})
}

// mixedCases are seeded lines of several options, half with the full config file.
func mixedCases(options []horovodOption) (cases [][]string) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 200 {
		var groups [][]string
		for range 1 + random.IntN(8) {
			o := options[random.IntN(len(options))]
			groups = append(groups, o.use(o.Names[random.IntN(len(o.Names))], 1+random.IntN(50)))
		}
		// To horovodrun, the file's controller beats --jsrun.
		if i%2 == 0 && !slices.Contains(slices.Concat(groups...), "--jsrun") {
			groups = slices.Insert(groups, random.IntN(len(groups)), []string{"--config-file", "testdata/full.yaml"})
		}
		cases = append(cases, slices.Concat(groups...))
	}
	return cases
}
