package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

func TestANumberOfHostsSizesTheJob(t *testing.T) {
	for _, c := range []struct {
		hosts string
		o     Options
		want  string
	}{
		{"a,b,c", Options{MinHosts: 2, MaxHosts: 2, SlotsPerHost: 4}, "a:4,b:4 least 0"},
		{"a:0,b:2,c:3,d", Options{MinHosts: 2, MaxHosts: 2}, "b:2,c:3 least 0"},
		{"a:4,b:4", Options{MinHosts: 2, MaxHosts: 2, NumProc: 4}, "a:2,b:2 least 0"},
		{"a:2,b:2,c:2", Options{MinHosts: 2, MaxHosts: 8, MaxRestarts: 1}, "a:2,b:2,c:2 least 4"},
		{"", Options{MinHosts: 1, MaxHosts: 1, NumProc: 3}, "localhost:3 least 0"},
		{"", Options{MinHosts: 2, MaxHosts: 2}, "none is named"},
		{"a,b", Options{MinHosts: 2, MaxHosts: 2, Exclude: []string{"a"}}, "has only 1"},
		{"a,b", Options{MinHosts: 2, MaxHosts: 2, SlotsPerHost: 2, NumProc: 3}, "-np 3 does not fit"},
		{"a,b", Options{MinHosts: 2, MaxHosts: 2, NumProc: 1}, "-np 1 does not fit"},
		{"a,b", Options{MinHosts: 2, MaxHosts: 2, Elastic: &ElasticOptions{MinProc: 1}}, "--min-np"},
	} {
		c.o.Command, c.o.Backend = []string{"true"}, Builtin
		c.o.Hosts, _ = hostfile.ParseList(c.hosts)
		plan, err := NewPlan(t.Context(), c.o)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(hostfile.Format(plan.Hosts), " least ", plan.decided.spec.ShrinkTo)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.hosts, got, c.want)
		}
	}
}

func TestOnlyAFileThatCannotRunByItselfGetsPython(t *testing.T) {
	s := fakeSite{t, t.TempDir()}
	for _, name := range []string{"env/python", "system/python", "system/python3", "system/tool.py", "own.py"} {
		s.write(name, "#!/bin/sh")
	}
	s.write("plain.py", "import torch")
	for command, want := range map[string]string{
		"plain.py -x": "python plain.py -x", "./plain.py": "python ./plain.py", "own.py": "python own.py", "absent.py": "python absent.py",
		"./own.py": "./own.py", "tool.py": "tool.py", "/elsewhere/x.py": "/elsewhere/x.py", "sh plain.py": "sh plain.py",
	} {
		o := Options{Command: strings.Fields(command), Dir: s.dir, Environ: []string{"PATH=" + s.dir + "/env:" + s.dir + "/system"}}
		if got := strings.Join(o.withPython(), " "); got != want {
			t.Errorf("%s: got %s, want %s", command, got, want)
		}
	}
	o := Options{Command: []string{"pkg"}, Module: true, Environ: []string{"PATH=" + s.dir + "/env"}, Env: []string{"PATH=" + s.dir + "/system"}}
	if got := strings.Join(o.withPython(), " "); got != "python3 -m pkg" {
		t.Errorf("a module: got %s", got)
	}
}

func TestAReportMayLieInAnOutputDirectoryThatIsYetToBeMade(t *testing.T) {
	for report, allowed := range map[string]bool{"runs/L/r.json": true, "runs/L/sub/r.json": true, "runs/r.json": true, "runs/L2/r.json": false, "other/r.json": false} {
		dir := t.TempDir()
		o := Options{OutputDir: filepath.Join(dir, "runs/L"), ReportFile: filepath.Join(dir, report)}
		checked, written := o.checkReportFile(), ReportRefusal(o, 2, os.ErrInvalid)
		if _, err := os.Stat(o.ReportFile); (checked == nil) != allowed || (err == nil) != allowed || written != nil {
			t.Errorf("%s: %v, %v, %v", report, checked, written, err)
		}
	}
}
