package run

import (
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

func TestAServiceThatFailsAsTheRanksSucceedIsMentioned(t *testing.T) {
	r := New(Config{Hosts: []hostfile.Host{{Name: "a", Slots: 1}}, NumProc: 1})
	failed := outcome.Service{Name: "s", Host: "a", State: outcome.Failed, ExitCode: new(3)}
	var said strings.Builder
	for _, in := range []Input{Begin{}, Prepared{Slots: []hostfile.Slot{{Host: "a"}}}, RankExited{ID: 1},
		ServiceFailed{Service: failed}, Cleared{Services: []outcome.Service{failed}}, Closed{}, Flushed{Whole: true}} {
		for _, order := range r.Step(time.Unix(1, 0), in) {
			publish, _ := order.(Publish)
			if message, ok := publish.Event.(event.Message); ok {
				said.WriteString(message.Text)
			}
		}
	}
	if !strings.Contains(said.String(), "service s on a exited with status 3") || r.Verdict().Status() != 0 {
		t.Errorf("status %d, and said %q", r.Verdict().Status(), said.String())
	}
}
