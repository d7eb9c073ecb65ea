package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// asSaved returns a text as editors on various systems write it.
func asSaved(t *testing.T, text string) map[string]string {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	check(t, err)
	return map[string]string{
		"clean": text, "BOM": "\uFEFF" + text, "UTF-16": wide, "no last newline": strings.TrimSpace(text),
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"),
		"trailing space": strings.ReplaceAll(text, "\n", " \n\n"),
	}
}

// readFile gives content to a flag, and returns the variables and the messages,
// in which the file is called F.
func readFile(t *testing.T, flag, content string) (env []string, said string) {
	path := writeFile(t, "file", content)
	r := read([]string{flag, path, "prog"})
	return r.options.Env, strings.ReplaceAll(strings.Join(messages(r), "\n"), path, "F")
}

func TestEnvFile(t *testing.T) {
	const file = `# a comment
PLAIN=a b#c
export SPACED = two words  # why
	EMPTY=
BLANK= # nothing
FORWARDED # x=1
SINGLE='$HOME \n # kept'
DOUBLE="say \"hi\" \$5 C:\dir\\" # why
EQUALS=a=b
NAME=Zoë
`
	want := []string{"PLAIN=a b#c", "SPACED=two words", "EMPTY=", "BLANK=", "FORWARDED",
		`SINGLE=$HOME \n # kept`, `DOUBLE=say "hi" $5 C:\dir\`, "EQUALS=a=b", "NAME=Zoë"}
	for name, content := range asSaved(t, file) {
		t.Run(name, func(t *testing.T) {
			env, said := readFile(t, "--env-file", content)
			wantEqual(t, said, "")
			wantEqual(t, env, want)
		})
	}
}

func TestBadEnvFilesAreExplainedWithoutValues(t *testing.T) {
	const badName = "want NAME=value, with letters, digits and _ in the name"
	for content, want := range map[string]string{
		"A: secret\n\n=secret":              "F:1: " + badName + "\nF:3: " + badName,
		"A=\"secret\nB=1":                   "F:1: A: the quote is not closed on this line",
		"A='sec'ret":                        "F:1: A: text follows the closing quote",
		"A=$PATH:/secret":                   "warning: F:1: $ is not expanded; put the value in single quotes if that is meant",
		"A\x00=\x001\x00":                   "--env-file: F is not text; save it as UTF-8",
		strings.Repeat("\n", maxFileSize+1): "--env-file: F is over the limit of 1 MiB",
	} {
		_, said := readFile(t, "--env-file", content)
		wantEqual(t, said, want)
	}
}

func TestConfigFileReadsTheSameHoweverSaved(t *testing.T) {
	file, err := os.ReadFile("testdata/full.yaml")
	check(t, err)
	want, _ := readFile(t, "--config-file", string(file))
	wantEqual(t, len(want), 23)
	wantEqual(t, want[:2], []string{"HOROVOD_FUSION_THRESHOLD=50331648", "HOROVOD_CYCLE_TIME=2.5"})
	for name, content := range asSaved(t, string(file)) {
		t.Run(name, func(t *testing.T) {
			env, said := readFile(t, "--config-file", content)
			wantEqual(t, said, "")
			wantEqual(t, env, want)
		})
	}
}

func TestBadConfigFilesAreExplained(t *testing.T) {
	for content, want := range map[string]string{
		"":                              "",
		"params: &p {<<: *p}":           "",
		"Params: {}":                    `warning: F:1: ignoring unknown key "Params"; did you mean params?`,
		"params:\n  cycle-time-ms: 1":   `warning: F:2: ignoring unknown key "cycle-time-ms"; did you mean cycle_time_ms?`,
		"params:\ncache_capacity: 1":    `warning: F:2: ignoring unknown key "cache_capacity"; it belongs under params`,
		"params: {}\nparams: {}":        "warning: F:1: params is overridden on line 2",
		"controller: nccl":              `F:1: controller: want gloo, mpi, srun or jsrun, not "nccl"`,
		"autotune: true":                `F:1: autotune: want "key: value" lines, not "true"`,
		"- a":                           `F:1: the file: want "key: value" lines, not a list`,
		"params:\n\tcache_capacity: 1":  "F: line 2 is indented with a tab; YAML needs spaces",
		"a: 1\nb: c: d":                 "F: not valid YAML: line 2: mapping values are not allowed in this context",
		"a:\u00a01\nb: 2":               "F: line 1 has a no-break space; YAML needs plain ones",
		"```yaml\na: 1\n```":            "F: line 1 is a Markdown fence; delete it",
		"a: 1\n---\nb: 2":               "F: line 2 starts a second document; keep one",
		"autotune:\n  enabled: 'no'":    `F:2: autotune.enabled: want true or false, not the quoted text "no"`,
		"autotune:\n  enabled: 2":       `F:2: autotune.enabled: want true or false, not "2"`,
		"timeline:\n  filename: [a]":    "F:2: timeline.filename: want a file name, not a list",
		"logging:\n  level: loud":       `F:2: logging.level: want TRACE, DEBUG, INFO, WARNING, ERROR or FATAL, not "loud"`,
		"params:\n  cycle_time_ms: 2,5": `F:2: params.cycle_time_ms: want a number, not "2,5"`,
		"params:\n  cycle_time_ms: -1\n  cache_capacity: 1.5": "F:2: params.cycle_time_ms: want 0 or more, not -1\n" +
			"F:3: params.cache_capacity: want a whole number, not 1.5",
	} {
		_, said := readFile(t, "--config-file", content)
		wantEqual(t, said, want)
	}
}

func TestMergesGiveWayToOwnKeysAndToEarlierMerges(t *testing.T) {
	env, _ := readFile(t, "--config-file", `
base: &base {cache_capacity: 1, cycle_time_ms: 1, fusion_threshold_mb: 1}
site: &site {<<: *base, cycle_time_ms: 2}
late: &late {cache_capacity: 3, cycle_time_ms: 3}
params: {fusion_threshold_mb: 4, <<: [*site, *late]}`)
	wantEqual(t, env, []string{"HOROVOD_FUSION_THRESHOLD=4194304", "HOROVOD_CYCLE_TIME=2", "HOROVOD_CACHE_CAPACITY=1"})
}

// Work is counted in bytes allocated, which a busy machine does not change.
func TestALongChainOfMergesTakesLinearWork(t *testing.T) {
	file := []byte("chain:\n- &m0 {cache_capacity: 7}\n")
	for i := 1; i <= 8000; i++ {
		file = fmt.Appendf(file, "- &m%d {<<: *m%d, key%[1]d: 1}\n", i, i-1)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	env, _ := readFile(t, "--config-file", string(file)+"params: *m8000")
	runtime.ReadMemStats(&after)
	wantEqual(t, env, []string{"HOROVOD_CACHE_CAPACITY=7"})
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > uint64(1000*len(file)) {
		t.Errorf("reading %d bytes allocated %d", len(file), allocated)
	}
}

func TestAFileOfTheWrongKindGetsABoundedAnswer(t *testing.T) {
	for _, c := range []struct{ flag, content, last string }{
		{"--env-file", strings.Repeat("?\n", 5000), "only the first 100 problems are shown"},
		{"--config-file", strings.Repeat("a: 1\n", 5000), "warning: only the first 100 warnings are shown"},
	} {
		_, said := readFile(t, c.flag, c.content)
		wantEqual(t, strings.Split(said, "\n")[maxMessages:], []string{c.last})
	}
	_, said := readFile(t, "--config-file", "? "+strings.Repeat("k", 2000)+"\n: 1")
	wantEqual(t, said, "F:1: the file: a key is over the limit of 1024 bytes")
	_, said = readFile(t, "--config-file", strings.Repeat("%TAG !a! b\n", 101)+"---")
	wantEqual(t, said, "F: it is over the limit of 100 %TAG directives")
}

// No file yields an entry that is not one variable.
func FuzzFiles(f *testing.F) {
	f.Add("export A=\"b\\\"\" # c\nD\n")
	f.Add("a: &a {cache_capacity: 1}\nparams: {<<: [*a, *a], torus_allreduce: on}\n")
	f.Fuzz(func(t *testing.T, content string) {
		for _, flag := range []string{"--env-file", "--config-file"} {
			env, _ := readFile(t, flag, content)
			for _, entry := range env {
				if name, _, _ := strings.Cut(entry, "="); !isName(name) || strings.ContainsRune(entry, 0) {
					t.Errorf("%s gave %q", flag, entry)
				}
			}
		}
	})
}
