package control

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rs/zerolog"
)

// The release at 32402c9 wrote testdata/release: the records and logs of three detached
// jobs, and what it printed of them on stdout. Never write those files again.
func TestTheReleasesJobsOpenWhole(t *testing.T) {
	state := t.TempDir()
	if err := os.CopyFS(filepath.Join(state, "gorun", "jobs"), os.DirFS("testdata/release/jobs")); err != nil {
		t.Fatal(err)
	}
	local := time.Local
	time.Local = time.UTC
	defer func() { time.Local = local }()
	// The table has a new order, and no longer cuts a row. It must still have all that it had.
	var table strings.Builder
	_, err := Command{Verb: "list", Environ: []string{"XDG_STATE_HOME=" + state}, Stdout: &table}.Run(t.Context())
	rows, readErr := os.ReadFile("testdata/release/answers/list.out")
	if err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	for row := range strings.Lines(string(rows)) {
		if !strings.Contains(table.String(), strings.TrimSpace(row)) {
			t.Errorf("the list lacks %q:\n%s", row, &table)
		}
	}
	for _, c := range []struct {
		Command
		status         int
		answer, stderr string
	}{
		{Command{Verb: "list", JSON: true}, 0, "list-json", ""},
		{Command{Verb: "status", Job: "good"}, 0, "status-good", ""},
		{Command{Verb: "status", Job: "bad"}, 0, "status-bad", ""},
		{Command{Verb: "status", Job: "killed"}, 0, "status-killed", ""},
		{Command{Verb: "status", Job: "good", JSON: true}, 0, "status-json-good", ""},
		{Command{Verb: "status", Job: "bad", JSON: true}, 0, "status-json-bad", ""},
		{Command{Verb: "status", Job: "killed", JSON: true}, 0, "status-json-killed", ""},
		{Command{Verb: "logs", Job: "good"}, 0, "logs-good", "[0]<stderr>:careful\n"},
		{Command{Verb: "logs", Job: "bad"}, 0, "", "[1]<stderr>:out of memory\ngorun: the first failure: rank 1"},
		{Command{Verb: "logs", Job: "killed"}, 0, "logs-killed", "it is stale"},
		{Command{Verb: "attach", Job: "good"}, 0, "logs-good", "[0]<stderr>:careful\n"},
		{Command{Verb: "wait", Job: "good"}, 0, "", ""},
		{Command{Verb: "wait", Job: "bad"}, 7, "", "exited with status 7"},
		{Command{Verb: "wait", Job: "killed"}, 1, "", "it is stale"},
	} {
		var stdout, stderr strings.Builder
		c.Environ, c.Stdout, c.Stderr, c.Log = []string{"XDG_STATE_HOME=" + state}, &stdout, &stderr, zerolog.New(&stderr)
		status, err := c.Run(t.Context())
		if err != nil {
			stderr.WriteString(err.Error())
		}
		if status != c.status || !strings.Contains(stderr.String(), c.stderr) || c.stderr == "" && stderr.Len() > 0 {
			t.Errorf("%s %s: status %d, and stderr %q", c.Verb, c.Job, status, &stderr)
		}
		var want []byte
		if c.answer != "" {
			want, err = os.ReadFile("testdata/release/answers/" + c.answer + ".out")
			if err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(string(want), stdout.String()); diff != "" {
			t.Errorf("%s %s: stdout differs from the release's:\n%s", c.Verb, c.Job, diff)
		}
	}
}
