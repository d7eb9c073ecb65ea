package run

import (
	"strings"
	"testing"
)

// The host that is set apart is written in capitals.
func TestAHostThatIsSetApartIsReplacedLikeAnyOther(t *testing.T) {
	for _, row := range []struct {
		hosts        string
		least        int
		script, want string
	}{
		{"a,b,s,g", 0, "begin,lose g", "abG abS"},
		{"a,b,s,g", 0, "begin,lose a", "abG sbG"},
		{"a,b,g", 0, "begin,ecc a", "abG abG"},
		{"a,b,g", 0, "begin,lose g", "abG abG"},
		{"a,b,g", 1, "begin,lose a", "abG bG"},
		{"a,b,g", 1, "begin,lose g", "abG aB"},
	} {
		s := newStage(t, row.hosts, Config{NumProc: 2, Apart: 1, ShrinkTo: row.least, MaxRestarts: 9})
		for step := range strings.SplitSeq(row.script, ",") {
			s.act(step)
		}
		var attempts []string
		for _, order := range s.orders {
			if prepare, ok := order.(Prepare); ok {
				hosts := ""
				for _, slot := range prepare.Slots {
					hosts += slot.Host
				}
				attempts = append(attempts, hosts+strings.ToUpper(prepare.Apart[0].Name))
			}
		}
		if got := strings.Join(attempts, " "); got != row.want {
			t.Errorf("%s after %s: got %q, want %q\n%s", row.hosts, row.script, got, row.want, s.said)
		}
	}
}
