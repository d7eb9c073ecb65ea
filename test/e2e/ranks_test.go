package e2e

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const (
	puppet   = cluster.Puppet
	describe = testdata + "describe.sh"
)

// A description is what describe.sh says of one rank.
type description struct {
	args []string // after the program's name
	env  map[string]string
	dir  string
}

// descriptions reads the output of np ranks of describe.sh.
func descriptions(t *testing.T, r cluster.Result, np int) []description {
	t.Helper()
	output := byRank(r.Want(0).Stdout)
	wantEqual(t, "ranks that printed", len(output), np)
	ranks := make([]description, np)
	for rank := range ranks {
		var parts [][]string
		for _, line := range output[rank] {
			data, err := base64.StdEncoding.DecodeString(line)
			if err != nil {
				t.Fatalf("rank %d: %v: %s", rank, err, r)
			}
			parts = append(parts, strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00"))
		}
		if len(parts) != 3 {
			t.Fatalf("want three lines from rank %d, but %s", rank, r)
		}
		ranks[rank] = description{args: parts[0][2:], env: map[string]string{}, dir: parts[2][0]}
		for _, entry := range parts[1] {
			name, value, _ := strings.Cut(entry, "=")
			if _, twice := ranks[rank].env[name]; twice {
				t.Errorf("rank %d has %s twice", rank, name)
			}
			ranks[rank].env[name] = value
		}
	}
	return ranks
}

// wantEnv checks variables: NAME=value must be so, and a bare NAME unset.
func (d description) wantEnv(t *testing.T, want ...string) {
	t.Helper()
	got := make([]string, len(want))
	for i, entry := range want {
		got[i], _, _ = strings.Cut(entry, "=")
		if value, ok := d.env[got[i]]; ok {
			got[i] += "=" + value
		}
	}
	wantEqual(t, "variables of rank "+d.env["RANK"], got, want)
}

// wantSummary checks what gorun says after the last line of any rank.
func wantSummary(t *testing.T, r cluster.Result, texts ...string) {
	t.Helper()
	summary := r.Stderr
	if lines := rankLine.FindAllStringIndex(summary, -1); lines != nil {
		summary = summary[lines[len(lines)-1][1]:]
	}
	for _, text := range texts {
		if !strings.Contains(summary, text) {
			t.Fatalf("want %q in the closing summary, but %s", text, r)
		}
	}
}
