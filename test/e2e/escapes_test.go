package e2e

import (
	"strings"
	"testing"
)

func TestTerminalEscapesInGorunsOwnMessagesAreSpeltOut(t *testing.T) {
	const raw, spelt = "\x1b]0;title\a", `\x1b]0;title\a`
	c := newCluster(t)
	c.Head.WriteFile("twice.yaml", strings.Repeat(`"\e]0;title\a": 1`+"\n", 2), 0o644)
	c.Head.WriteFile("discover", "echo '"+raw+"' >&2; exit 1", 0o644)
	for _, args := range [][]string{
		{"-np", "1", "--wdir", "/gone" + raw, "true"},
		{"-np", "1", "--config-file", "twice.yaml", "true"},
		{"-np", "1", "--host-discovery-script", ". ./discover", "true"},
		{"-np", "1", "--hostfile", "gone" + raw, "true"},
		{"-np", "1", "gone" + raw},
		{"--dry-run", "-np", "1", "--wdir", "/gone" + raw, "echo", raw},
		{"doctor", "--wdir", "/gone" + raw, "true"},
		{"--check-build", "--mpirun", "/gone" + raw},
	} {
		if r := c.Gorun(args...).WantNo("\x1b", "\a"); !strings.Contains(r.Stdout+r.Stderr, spelt) {
			t.Errorf("want %s, but %s", spelt, r)
		}
	}
	// What a rank prints is the user's to see as it is.
	wantRanks(t, c.Gorun("-np", "1", "echo", raw).Want(0), raw)
}
