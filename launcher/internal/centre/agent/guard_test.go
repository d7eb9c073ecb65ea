package agent

import (
	"maps"
	"os"
	"slices"
	"testing"
	"time"
)

func newGuardLink(t *testing.T) (guardLink, *os.File) {
	guards, agents, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = guards.Close(), agents.Close() })
	return guardLink{agents}, guards
}

func TestTheGuardTakesPathsWhole(t *testing.T) {
	link, notes := newGuardLink(t)
	want := []string{"/x/data tmp/gorun-1", "/x/line\nbreak\t\xff"}
	for _, path := range append(want, "/x/gone") {
		link.Own(path)
	}
	link.Disown("/x/gone")
	_ = link.socket.Close()
	owned, stoodStill := readNotes(notes, func() bool { return false }, nil)
	if got := slices.Sorted(maps.Keys(owned)); !slices.Equal(got, want) || stoodStill {
		t.Errorf("it would remove %q; stood still: %v", got, stoodStill)
	}
}

func TestTheGuardNoticesAnAgentThatStandsStill(t *testing.T) {
	link, notes := newGuardLink(t)
	link.note(noteAlive, time.Millisecond.String())
	link.Own("/x")
	if owned, stoodStill := readNotes(notes, func() bool { return false }, nil); !stoodStill || !owned["/x"] {
		t.Errorf("it would remove %v; stood still: %v", owned, stoodStill)
	}
}
