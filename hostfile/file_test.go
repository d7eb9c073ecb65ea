package hostfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEveryFormatGivesTheSameHosts(t *testing.T) {
	want := []Host{{Name: "a", Slots: 2}, {Name: "b", Slots: 1}}
	for name, text := range map[string]string{
		"Horovod and DeepSpeed": "a slots=2\nb slots=1\n",
		"Open MPI":              "a slots = 2 max-slots=8\nb count=1 max_slots=0\n",
		"max_slots alone":       "a max_slots=2\nb\n",
		"Hydra":                 "a:2\nb:1",
		"one name per slot":     "a\nb\na\n",
		"a list":                "a:2, b:1,\n",
		"comments and tabs":     "# rack 1\n\n\ta\tslots=2 \t# big\n   \nb#small\n",
		"Windows":               "\ufeffa slots=2\r\n\r\nb slots=1\r\n",
		"bare carriage returns": "a slots=2\rb slots=1\r",
		"UTF-16":                "\xff\xfea\x00:\x002\x00\r\x00\n\x00b\x00",
		"Latin-1 comment":       "a:2 # caf\xe9\nb\n",
		"pasted from a page":    "a\u00a0slots=2\nb\n",
		"letter case":           "a SLOTS=1\nA Slots=1\nb\n",
	} {
		got, err := ReadFile(saved(t, text))
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Host{}, "MaxSlots")); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestSettings(t *testing.T) {
	const text = `
n[1-2] slots=1 gpus=1, 3 port=2222 user=bob
n1 slots=2 gpus=3,0
ann@c
2001:db8::1:4 slots=0
`
	want := []Host{
		{Name: "n1", User: "bob", Port: 2222, Slots: 3, GPUs: []string{"1", "3", "0"}},
		{Name: "n2", User: "bob", Port: 2222, Slots: 1, GPUs: []string{"1", "3"}},
		{Name: "c", User: "ann", Slots: 8},
		{Name: "2001:db8::1:4"},
	}
	got, err := Parse("hosts", strings.NewReader(text), 8)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestBadLines(t *testing.T) {
	for text, want := range map[string]string{
		"a slot=4":                          `unknown key "slot"; did you mean slots?`,
		"a interface=eth0":                  "the keys are slots, max_slots",
		"a 4":                               "write slots=4",
		"a b":                               "own line",
		"slots=4":                           "start with a host name",
		"a,slots=4":                         "start with a host name",
		",":                                 "name is missing",
		"a slots=":                          "whole number",
		"a slots= port=22":                  "slots must be",
		"a slots=2.0":                       "whole number",
		"a slots=1 cpu=2":                   "slots= is given twice",
		"a:2222 slots=4":                    "port=N",
		"a slots=4 max_slots=2":             "more than max_slots=2",
		"a port=0":                          "from 1 to 65535",
		"a port=1\na port=2":                "hosts:2: \"a port=2\": a was listed before with port 1",
		"ann@a user=bob":                    "both ann and",
		"a user=-oX":                        "cannot start with '-'",
		"a gpus=x":                          "not a GPU",
		"a gpus=0-255\na gpus=GPU-a":        "more than 256 GPUs",
		"\x7fELF\x00":                       "cannot contain",
		strings.Repeat("a", maxLineBytes+1): "longer than 1 MiB",
	} {
		_, err := Parse("hosts", strings.NewReader(text), 1)
		wantError(t, text, err, want)
	}
}

func TestAllErrorsComeAtOnce(t *testing.T) {
	_, err := Parse("hosts", strings.NewReader("a slots=x prot=22\r\nb\r\n\r\n-c # why\r\n"), 1)
	want := `hosts:1: "a slots=x prot=22": unknown key "prot"; did you mean port?
hosts:1: "a slots=x prot=22": slots must be a whole number from 0 to 1000000, not "x"
hosts:4: "-c": a host name cannot start with '-'`
	if diff := cmp.Diff(want, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func TestAFloodOfErrorsIsCutShort(t *testing.T) {
	_, err := Parse("hosts", strings.NewReader(strings.Repeat("a b c\n", 5000)), 1)
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != maxProblems+1 || !strings.Contains(lines[maxProblems], "stopped reading") {
		t.Errorf("got %d lines, ending %q", len(lines), lines[len(lines)-1])
	}
}

func TestUnusableFiles(t *testing.T) {
	for path, want := range map[string]string{
		saved(t, "# none\n"):                 "lists no hosts",
		filepath.Join(t.TempDir(), "absent"): "no such file",
		t.TempDir():                          "is a directory",
		"/dev/zero":                          "larger than 64 MiB",
	} {
		_, err := ReadFile(path)
		wantError(t, path, err, want)
	}
	if hosts, err := Parse("script", strings.NewReader("\n"), 1); hosts != nil || err != nil {
		t.Errorf("empty text gave %v, %v", hosts, err)
	}
}

func TestGridEngineFile(t *testing.T) {
	hosts, err := ReadGridEngineFile(saved(t, "n2 4 all.q@n2 UNDEFINED\nn1 2 all.q@n1 0,0:0,1\nn2 1 big.q@n2 <NULL>\n"))
	if got := Format(hosts); err != nil || got != "n2:5,n1:2" {
		t.Errorf("got %q, %v", got, err)
	}
	for text, want := range map[string]string{"n1": "then its slots", "n1 all.q": "whole number", "-n1 2": "cannot start"} {
		_, err := ReadGridEngineFile(saved(t, text))
		wantError(t, text, err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a slots = 2 max_slots=4 port=22 # x\r\nbob@n[1-2]:2 gpus=0-1,GPU-a\n\n::1 user=ann")
	f.Fuzz(func(t *testing.T, text string) {
		hosts, err := Parse("hosts", strings.NewReader(text), 1)
		if err != nil && !strings.HasPrefix(err.Error(), "hosts:") {
			t.Fatalf("the error names no line: %v", err)
		}
		checkHarmless(t, hosts)
	})
}

func BenchmarkReadAndAssign(b *testing.B) {
	for _, count := range []int{1000, 10000} {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, "node%05d slots=8\n", i)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				hosts, err := Parse("hosts", strings.NewReader(text.String()), 1)
				if _, assignErr := Assign(hosts, 0); err != nil || assignErr != nil {
					b.Fatal(err, assignErr)
				}
			}
		})
	}
}
