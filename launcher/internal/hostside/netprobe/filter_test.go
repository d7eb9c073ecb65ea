package netprobe

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

func TestParseFilterRefuses(t *testing.T) {
	for _, text := range []string{"10.0.0.0/33", "10.0.0/24", "eth0/24", "/", "eth[", "^docker0", "=eth0", "fd00::/129"} {
		if _, err := ParseFilter([]string{"eth0," + text}); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func FuzzParseFilter(f *testing.F) {
	f.Add("eth0, ib*,10.0.0.0/8,fd00::1,,")
	f.Fuzz(func(t *testing.T, text string) {
		filter, err := ParseFilter([]string{text})
		if err != nil {
			return
		}
		again, err := ParseFilter([]string{filter.String()})
		addr := netip.MustParseAddr("10.0.0.1")
		if err != nil || again.admit("eth0", addr) != filter.admit("eth0", addr) {
			t.Errorf("%q printed as %q, which means something else: %v", text, filter, err)
		}
	})
}
