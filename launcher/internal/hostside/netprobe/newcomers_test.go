package netprobe

import (
	"strings"
	"testing"
)

func TestOnlyNewcomersThatTheEvidenceNamesAreBlamed(t *testing.T) {
	cut := func(from, to string) Fault {
		return Fault{From: strings.Fields(from), Hosts: strings.Fields(to), cutOff: from != ""}
	}
	passed := map[string]bool{"a": true, "b": true}
	for name, test := range map[string]struct {
		faults []Fault
		want   string
	}{
		"one lacks the interface":       {[]Fault{cut("", "x")}, "x"},
		"an old host lacks it too":      {[]Fault{cut("", "a x")}, ""},
		"one of two is cut off":         {[]Fault{cut("a b y", "x"), cut("x", "a b y")}, "x"},
		"one cannot dial":               {[]Fault{cut("x", "a b y")}, "x"},
		"an old host is cut off":        {[]Fault{cut("b x", "a"), cut("a", "b x")}, ""},
		"two miss only each other":      {[]Fault{cut("x", "y")}, ""},
		"two miss different interfaces": {[]Fault{{From: []string{"x", "y"}, Hosts: []string{"a"}}}, ""},
	} {
		e := &Error{Faults: test.faults}
		if got := strings.Join(e.Newcomers(passed), " "); got != test.want {
			t.Errorf("%s: blamed %q, want %q", name, got, test.want)
		}
		if got := e.Newcomers(nil); got != nil {
			t.Errorf("%s: blamed %q in a job's first test", name, got)
		}
	}
}
